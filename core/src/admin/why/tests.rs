//! Tests of the explanations of why a task is not running.

mod delays;

use std::collections::HashSet;

use jiff::SignedDuration;
use jiff::tz::Offset;

use super::*;
use crate::admin::slot_usage::SlotHolder;
use crate::control::Control;
use crate::control::canary::Verdict;
use crate::name::Name;
use crate::run::step::Suspension;
use crate::run::{Failover, Holder, Origin, Phase, RouteOverride, RunKey, Via};
use crate::task::OpenRound;
use crate::time::Moment;
use crate::word::Word;
use crate::worker::{Registration, WorkerRecord};

fn at(seconds: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_secs(1_000_000 + seconds)
}

fn task(id: &str, status: i64) -> TaskRow {
    let mut task = TaskRow { id: id.into(), task_type: "mail".into(), ..TaskRow::default() };
    task.progress.status = status;
    task
}

/// A task that is due in `seconds`. Its worker is alive and has both slots free.
fn due_in(seconds: i64) -> Situation {
    let id = "w1".into();
    let types = vec![Name::fold("mail")];
    let registration = Registration { id, types, slots: 2, ..Registration::default() };
    let mut snapshot = Snapshot::at(Moment { now: at(0), column_zone: Offset::UTC });
    snapshot.workers.push(WorkerRecord { registration, is_alive: true, ..WorkerRecord::default() });
    let mut task = task("a", status::WAITING);
    task.progress.next_trigger_time = Some(time::to_column(at(seconds), Offset::UTC));
    let changed_at = Some(at(-3600));
    Situation {
        task,
        runs: Vec::new(),
        detached: Vec::new(),
        history: Vec::new(),
        parents: Vec::new(),
        mutex_holder: None,
        earlier_task: None,
        reached_limit: None,
        requests: Vec::new(),
        stuck_ancestor: None,
        pending_periods: Vec::new(),
        backfill_root: None,
        has_unrecorded_result: false,
        slot_usage: None,
        changed_at,
        paused_by: None,
        held_by: None,
        obstacles: Obstacles::default(),
        snapshot,
    }
}

fn run(id: &str, state: RunState, wake_in: i64) -> Run {
    let holder = Holder { token: 1, worker: "w1".into(), via: Via::Queue, started_at: at(-90) };
    let task = TaskRow { mutex_id: Some("books".into()), ..task(id, status::RUNNING) };
    Run {
        key: RunKey { task_id: id.into(), shard: 0 },
        shards: 1,
        round_id: "r".into(),
        round: 7,
        scheduled_at: at(-100),
        placement: task.placement().unwrap(),
        origin: Origin::Schedule,
        phase: Phase::Whole,
        has_after: false,
        ignores_pause: false,
        has_checkpoint: false,
        completion: None,
        early_options: None,
        suspension: None,
        commits: 0,
        route_override: None,
        assignee: None,
        failover: Failover::Move,
        state,
        wake_at: at(wake_in),
        attempt: 0,
        failures: 0,
        lost_leases: 0,
        holder: (state == RunState::Leased).then_some(holder),
    }
}

fn with_run(state: RunState, wake_in: i64) -> Situation {
    due_in(-100).but(|it| {
        it.task.progress.open = Some(OpenRound { id: "r".into(), runs: 1, ..OpenRound::default() });
        it.runs.push(run("a", state, wake_in));
    })
}

fn with_status(status: i64) -> Situation {
    due_in(60).but(|it| it.task.progress.status = status)
}

fn after(parents: &[Option<i64>]) -> Situation {
    let parent = |(index, status): (usize, &Option<i64>)| {
        (format!("p{index}"), status.map(|status| task(&format!("p{index}"), status)))
    };
    due_in(60).but(|it| it.parents = parents.iter().enumerate().map(parent).collect())
}

impl Situation {
    fn but(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn under(self, control: Control) -> Self {
        self.but(|it| it.snapshot.controls.0.push(control))
    }

    fn having(mut self, outcome: Outcome) -> Self {
        let entry = Entry::of_attempt(&run("a", RunState::Leased, 0), outcome, at(-1));
        self.history.insert(0, Entry { error: Some("no route\n  at line 3".into()), ..entry });
        self.but(|it| it.runs.iter_mut().for_each(|run| run.attempt += 1))
    }

    fn full(self) -> Self {
        self.but(|it| it.snapshot.workers[0].load.running = 2)
    }

    fn for_canary(self) -> Self {
        self.but(|it| it.task.canary_version = Some("V2".into()))
    }

    fn with_extra_round(self) -> Self {
        self.but(|it| it.requests = vec![Request::new(Origin::Manual, it.snapshot.at.now)])
    }
}

fn suspended(signals: &[&str], seconds: i64) -> Situation {
    with_run(RunState::Suspended, seconds).but(|it| {
        let signals = signals.iter().map(ToString::to_string).collect();
        let suspension = Suspension { name: "nap".into(), signals, until: it.runs[0].wake_at };
        it.runs[0].suspension = Some(Box::new(suspension));
    })
}

#[rustfmt::skip]
fn cases() -> Vec<(Situation, Reason, &'static str)> {
    use RunState::{Delayed, Leased, Parked, Queued};
    use Reason::*;
    let mail = || Name::fold("mail");
    let running = || with_run(Leased, 5);
    let pause = |it: &mut Situation| it.task.progress.status = status::PAUSED;
    let cancel = |it: &mut Situation| it.task.progress.open.as_mut().unwrap().cancelled = true;
    let abort = Control::Verdict { version: Name::fold("v2"), verdict: Verdict::Aborted };
    let limit = |it: &mut Situation| it.reached_limit = Some(Reached::Runs(3));
    let earlier = |it: &mut Situation| {
it.task.mutex_id = Some("books".into());
it.earlier_task = Some(task("paid", status::RUNNING));
};
    vec![
        (running(), Running, "running on w1 for 1m 30s."),
        (running().but(pause), Running, "running on w1"),
        (running().but(|it| it.runs[0].shards = 4), Running, "1 of 4 shards still to finish"),
        (running().but(cancel), Cancelling, "its handler on w1 has not stopped"),
        (running().but(|it| it.task.progress.open = None), Starting, "the task that it replaced"),
        (with_run(Leased, -60).but(|it| it.has_unrecorded_result = true), Overdue, "be recorded"),
        (with_run(Leased, -1), Retry, "w1 has stopped responding"),
        (with_run(Leased, -60), Overdue, "w1 has stopped responding"),
        (due_in(3600), Scheduled, "due in 1h."),
        (due_in(3600).full(), Scheduled, "due in 1h."),
        (due_in(-1), Starting, "waits for a server"),
        (due_in(-60), Overdue, "due 1m ago"),
        (due_in(-60).but(|it| it.changed_at = Some(at(-1))), Starting, "waits for a server"),
        (due_in(-60).full(), SlotsBusy, "all 2 slots"),
        (with_status(status::DONE), Done, "will not run again"),
        (with_status(status::DONE).with_extra_round(), Starting, "An extra round"),
        (with_status(status::FAILED), Failed, "failed permanently."),
        (with_status(status::FAILED).having(Outcome::GaveUp), Failed, "permanently: no route"),
        (with_status(status::FAILED).having(Outcome::Cancelled), Failed, "was cancelled"),
        (with_status(status::PAUSED), Paused, "is paused"),
        (with_status(status::PAUSED).with_extra_round(), Starting, "An extra round"),
        (with_run(RunState::Held, 0).but(pause).with_extra_round(), Paused, "is paused"),
        (due_in(60).but(|it| it.task.data_map = Some("{".into())), Invalid, "dataMap: not JSON"),
        (with_status(status::INVALID).having(Outcome::Invalid), Invalid, "invalid (no route)"),
        (with_status(9), Invalid, "status is 9"),
        (due_in(60).under(Control::Hold { task_type: None }), Held, "whole app"),
        (due_in(60).under(Control::Hold { task_type: Some(mail()) }), Held, "type mail is on"),
        (due_in(60).under(Control::Hold { task_type: Some(Name::fold("x")) }), Scheduled, "due"),
        (due_in(60).but(|it| it.task.task_type = "fax".into()), NoWorker, "its type fax"),
        (due_in(60).for_canary(), NoWorker, "version v2"),
        (due_in(60).for_canary().under(abort), Scheduled, "due"),
        (due_in(60).under(Control::DrainWorker { id: "w1".into() }), NoWorker, "is drained"),
        (with_run(Parked, 0).but(|it| it.snapshot.workers[0].is_alive = false), NoWorker, "No stable"),
        (with_run(Queued, -2), Starting, "queued for 2s"),
        (with_run(Queued, -2).full(), SlotsBusy, "all 2 slots"),
        (with_run(RunState::Limited, 0).but(limit), Limited, "limit of 3"),
        (due_in(-60).but(limit), Limited, "limit of 3"),
        (due_in(60).but(limit), Scheduled, "due in 1m"),
        (with_run(RunState::Limited, 0), SlotsBusy, "waits its turn"),
        (with_run(RunState::Limited, -60), Overdue, "No server"),
        (with_run(RunState::Ordered, 0).but(earlier), Ordered, "waits for paid"),
        (with_run(Parked, 0), Mutex, "mutex books, which no known run holds"),
        (with_run(Delayed, 20), Starting, "in 20s, after its jitter"),
        (with_run(Delayed, 20).having(Outcome::Snoozed), Snoozed, "again in 20s"),
        (suspended(&[], 20), Delay, "in 20s, after the delay `nap`"),
        (suspended(&["bank"], 20), Signal, "the signal `bank`, and times out in 20s"),
        (suspended(&["bank"], -60), Overdue, "due 1m ago"),
        (with_run(Delayed, 20).having(Outcome::Failed), Retry, "Attempt 1 failed: no route"),
        (with_run(Delayed, -60).having(Outcome::Failed), Overdue, "due 1m ago"),
        (after(&[Some(status::RUNNING)]), Parent, "waits for p0 to succeed"),
    ]
}

#[test]
fn each_situation_has_its_reason_and_a_sentence_with_the_facts() {
    for (situation, reason, words) in cases() {
        let why = situation.why();
        let sentence = why.sentence.to_string();
        assert!(why.reason == reason && sentence.contains(words), "not {words:?}: {why:?}");
        assert!(!sentence.contains(['{', '\n']), "{sentence}");
    }
}

#[test]
fn a_queued_run_needs_attention_only_behind_unusually_long_runs() {
    let why = |runs, longest_success| {
        let worker = "w1".into();
        let task_type = Name::fold("fax");
        let holders = [SlotHolder { worker, task_type, runs, last_start: at(-60) }];
        let mut situation = with_run(RunState::Queued, -20).full();
        let usage = SlotUsage::of(&situation.runs[0].route(), &holders, &situation.snapshot);
        situation.slot_usage = usage.map(|it| SlotUsage { longest_success, ..it });
        let why = situation.why();
        (why.needs_someone, why.sentences().any(|it| it.to_string().contains("of type fax")))
    };
    assert_eq!(why(2, None), (true, true));
    assert_eq!(why(2, Some(Duration::from_secs(1))), (true, true));
    assert_eq!(why(2, Some(Duration::from_secs(40))), (false, true));
    assert_eq!(why(1, None), (false, false));
}

#[test]
fn every_reason_has_a_case() {
    let covered: HashSet<_> = cases().into_iter().map(|(_, reason, _)| reason).collect();
    assert_eq!(covered, Reason::ALL.iter().copied().collect());
}

#[test]
fn a_mutex_is_traced_to_its_holder_in_any_app() {
    for (app, name) in [(None, "b"), (Some("billing".to_owned()), "billing/b")] {
        let holder = Some((app.clone(), run("b", RunState::Leased, 5)));
        let why = with_run(RunState::Parked, 0).but(|it| it.mutex_holder = holder).why();
        let facts = format!("which {name} (round 7, shard 0) has held on w1 for 1m 30s.");
        assert!(why.sentence.to_string().ends_with(&facts), "{why:?}");
        assert_eq!(why.blocker, Some(Blocker { app, task_id: "b".into() }));
    }
}

#[test]
fn a_stuck_parent_is_named_and_needs_attention() {
    for (status, words) in [
        (None, "does not exist"),
        (Some(status::PAUSED), "is paused"),
        (Some(status::FAILED), "has failed"),
        (Some(status::INVALID), "is invalid"),
        (Some(9), "is invalid"),
    ] {
        let why = after(&[Some(status::DONE), Some(status::WAITING), status]).why();
        assert_eq!(why.sentence.to_string(), format!("It runs after p2, which {words}."));
        assert!(why.needs_someone && why.blocker.is_some() == status.is_some(), "{why:?}");
    }
    assert!(!after(&[Some(status::DONE), Some(status::WAITING)]).why().needs_someone);
}

#[test]
fn the_shard_that_needs_attention_gives_the_reason() {
    let rollout = Some(RouteOverride::Rollout(Name::fold("v2")));
    let stranded = Run { route_override: rollout, ..run("a", RunState::Queued, 0) };
    let why = with_run(RunState::Delayed, 20).but(|it| it.runs.push(stranded)).why();
    assert_eq!((why.reason, why.needs_someone), (Reason::NoWorker, true));
}

fn explanation(situation: Situation) -> String {
    situation.why().sentences().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}

#[test]
fn extra_rounds_are_reported_with_what_blocks_them() {
    let behind_a_retry = with_run(RunState::Delayed, 9).with_extra_round();
    assert!(explanation(behind_a_retry).ends_with("Extra rounds that wait their turn: 1."));
    let backfill = due_in(60).with_extra_round().but(|it| it.requests[0].origin = Origin::Backfill);
    assert_eq!(
        backfill.but(|it| it.task.progress.status = status::PAUSED).why().reason,
        Reason::Paused
    );
    let unopened = due_in(60).with_extra_round().but(|it| it.requests[0].scheduled_at = at(-30));
    assert_eq!(unopened.why().reason, Reason::Overdue);
}

#[test]
fn a_next_round_is_reported_only_if_it_will_run() {
    let daily = |options: &str| {
        let cron = Some("@every 24h".to_owned());
        let options = Some(options.to_owned());
        due_in(60)
            .but(|it| (it.task.cron_string, it.task.options) = (cron.clone(), options.clone()))
    };
    assert!(explanation(daily(r#"{"until": "1970-01-02"}"#)).contains("no more rounds"));
    let on_working_days = || daily(r#"{"calendar": "c"}"#);
    assert!(explanation(on_working_days()).contains("`c` is not defined"));
    let today_off =
        crate::schedule::calendar::Calendar::new().days_off(["1970-01-12".parse().unwrap()]);
    let on_a_day_off = on_working_days()
        .but(|it| _ = it.snapshot.calendars.insert(Name::fold("c"), Some(today_off.clone())));
    assert_eq!(explanation(on_a_day_off), "Its next round is due in 1d.");
    let never = due_in(0).but(|it| it.task.progress.next_trigger_time = Some("9999-12-31".into()));
    assert!(explanation(never).contains("only manually"));
}

#[test]
fn a_failed_last_round_is_reported() {
    let failed = Entry::of_attempt(&run("a", RunState::Leased, 0), Outcome::Failed, at(-9));
    let why = due_in(60).but(|it| it.history = vec![failed.clone()]).why();
    assert!(why.reason == Reason::Scheduled && why.last_round_failed);
}
