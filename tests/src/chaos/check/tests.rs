//! Tests each rule with an event log that breaks it and a similar one that does not. Times are in
//! seconds.

mod flow;
mod refunds;

use std::ops::Range;

use super::Rule::*;
use super::*;
use crate::chaos::record::{Edit, FaultWindow, Freeze, Planned, UnaffectedTask};
use crate::event_log::Event;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// A task that is due at 0 and writes an effect.
fn task(id: &str) -> Planned {
    Planned {
        app: "shop",
        id: id.into(),
        due: at(0),
        period: None,
        shards: 1,
        mutex: None,
        is_ordered: false,
        group: None,
        has_effect: true,
        checkpoints: 0,
        failures: 0,
        refund: None,
        edit: None,
    }
}

/// A task that is expected to run at 0 and at 20.
fn recurring(id: &str) -> Planned {
    Planned { period: Some(Duration::from_secs(20)), ..task(id) }
}

fn edited(task: Planned, edit: Edit) -> Planned {
    Planned { edit: Some(edit), ..task }
}

/// An attempt: its `Started` entry, its end and its number of effects. Its pid equals its fencing
/// token.
#[derive(Clone)]
struct Run(Entry, Option<i64>, usize);

/// An attempt for the fire time 0 that commits one effect.
fn run(task: &str, token: u32, time: Range<i64>) -> Run {
    let entry = serde_json::json!({
        "event": "Started", "at": at(time.start), "app": "shop", "pid": token, "task": task,
        "task_type": "job", "round": 0, "shard": 0, "shards": 1, "attempt": 1, "token": token,
        "scheduled_at": at(0), "data": "{}", "context": {},
    });
    Run(serde_json::from_value(entry).unwrap(), Some(time.end), 1)
}

impl Run {
    fn with(mut self, change: impl FnOnce(&mut Entry)) -> Self {
        change(&mut self.0);
        self
    }

    fn fire_time(self, second: i64) -> Self {
        self.with(|entry| entry.scheduled_at = at(second))
    }

    fn uncommitted(self) -> Self {
        Self(self.0, self.1, 0)
    }

    fn unstopped(self) -> Self {
        Self(self.0, None, 0)
    }
}

fn effect(entry: &Entry, checkpoint: Option<u32>) -> Effect {
    Effect { app: entry.app.clone(), token: entry.token, checkpoint }
}

fn observed(tasks: &[Planned], runs: &[Run]) -> Observations {
    let (mut event_log, mut effects) = (Vec::new(), Vec::new());
    for Run(entry, end, count) in runs {
        event_log.push(entry.clone());
        event_log.extend(end.map(|end| Entry {
            event: Event::Stopped,
            at: at(end),
            ..entry.clone()
        }));
        effects.extend(vec![effect(entry, None); *count]);
    }
    let record = Record { tasks: tasks.to_vec(), ..Record::default() };
    let (lease, failed) = (Duration::from_secs(10), HashMap::new());
    let (gateway_types, leftovers) = (Vec::new(), Vec::new());
    Observations {
        record,
        event_log,
        effects,
        gateway_types,
        refunds: RefundObservations::default(),
        failed,
        leftovers,
        end: at(30),
        lease,
    }
}

fn rules(observed: &Observations) -> Vec<Rule> {
    check(observed).violations.into_iter().map(|(rule, _)| rule).collect()
}

fn broken(tasks: &[Planned], runs: &[Run]) -> Vec<Rule> {
    rules(&observed(tasks, runs))
}

fn frozen(mut observed: Observations, pid: u32, time: Range<i64>) -> Observations {
    observed.record.freezes.push(Freeze { pid, from: at(time.start), until: at(time.end) });
    observed
}

#[test]
fn a_task_is_lost_unless_an_attempt_ran_to_its_end() {
    assert_eq!(broken(&[task("a")], &[run("a", 1, 0..1)]), []);
    assert_eq!(broken(&[task("a")], &[]), [NothingLost]);
    assert_eq!(broken(&[task("a")], &[run("a", 1, 0..1).unstopped()]), [NothingLost]);
    let retrying = Planned { failures: 1, ..task("a") };
    assert_eq!(broken(&[retrying], &[run("a", 1, 0..1).uncommitted()]), [NothingLost]);
}

#[test]
fn a_task_may_fail_only_after_five_attempts_that_each_met_a_fault() {
    let failed_after = |attempts: u32, hit: u32| {
        let start = |index| i64::from(index) * 100;
        let runs = (0..attempts).map(|index| run("a", index, start(index)..start(index) + 1));
        let mut observed = observed(&[task("a")], &runs.map(Run::uncommitted).collect::<Vec<_>>());
        let window =
            |index| FaultWindow { pid: Some(index), from: at(start(index)), until: at(1000) };
        observed.record.fault_windows.extend((0..hit).map(window));
        observed.failed.insert(("shop".into(), "a".into()), "lost".into());
        observed
    };
    let result = check(&failed_after(5, 5));
    assert_eq!((result.violations.len(), result.given_up.len(), result.rounds_run), (0, 1, 0));
    assert_eq!(rules(&failed_after(5, 4)), [EffectOnce, NothingStuck]);
    assert_eq!(rules(&failed_after(4, 4)), [EffectOnce, NothingStuck]);
    assert_eq!(rules(&Observations { failed: HashMap::new(), ..failed_after(5, 5) }), [EffectOnce]);
}

#[test]
fn every_fire_time_and_every_shard_must_run() {
    let result = check(&observed(&[recurring("a")], &[run("a", 1, 20..21).fire_time(20)]));
    assert_eq!((result.rounds_run, result.rounds_expected), (1, 2));
    assert_eq!(result.violations[0].0, NothingLost);
    let sharded = [Planned { shards: 2, ..task("a") }];
    let second = run("a", 1, 1..3).with(|entry| entry.shard = 1);
    assert_eq!(broken(&sharded, &[run("a", 2, 0..2), second]), []);
    assert_eq!(broken(&sharded, &[run("a", 2, 0..2)]), [NothingLost]);
}

#[test]
fn a_run_has_exactly_one_effect_however_often_it_starts() {
    let (first, second) = (run("a", 1, 0..1), run("a", 2, 2..3));
    assert_eq!(broken(&[task("a")], &[first.clone().uncommitted(), second.clone()]), []);
    assert_eq!(broken(&[task("a")], &[first.clone(), second]), [EffectOnce]);
    assert_eq!(broken(&[task("a")], &[first.uncommitted()]), [EffectOnce]);
}

#[test]
fn an_effect_belongs_to_an_attempt_that_succeeded() {
    let retry = run("a", 2, 2..3).with(|entry| entry.attempt = 2).uncommitted();
    let retrying = Planned { failures: 1, ..task("a") };
    assert_eq!(broken(&[retrying], &[run("a", 1, 0..1), retry]), [EffectOnce]);
    let effects = vec![effect(&run("a", 9, 0..1).0, None)];
    assert_eq!(rules(&Observations { effects, ..observed(&[], &[]) }), [EffectOnce]);
}

#[test]
fn each_checkpoint_has_exactly_one_effect() {
    let committed = |by_first: &[u32], by_second: &[u32]| {
        let runs = [run("a", 1, 0..1).uncommitted(), run("a", 2, 2..3)];
        let mut observed = observed(&[Planned { checkpoints: 2, ..task("a") }], &runs);
        for (run, checkpoints) in runs.iter().zip([by_first, by_second]) {
            observed.effects.extend(checkpoints.iter().map(|at| effect(&run.0, Some(*at))));
        }
        rules(&observed)
    };
    assert_eq!(committed(&[1], &[2]), []);
    assert_eq!(committed(&[1], &[1, 2]), [EffectOnce]);
    assert_eq!(committed(&[1], &[1]), [EffectOnce]);
    assert_eq!(committed(&[1], &[]), [EffectOnce]);
}

#[test]
fn every_gateway_handler_must_commit_and_every_exact_fault_must_hit() {
    let served_by = |task_type| Observations {
        gateway_types: vec![task_type],
        ..observed(&[task("a")], &[run("a", 1, 0..1)])
    };
    assert_eq!(rules(&served_by("job")), []);
    assert_eq!(rules(&served_by("idle")), [NothingUntested]);
    let mut observed = served_by("job");
    observed.record.missed_faults.push("a fault");
    observed.record.held_runs.push("a run".into());
    assert_eq!(rules(&observed), [NothingStuck, NothingUntested]);
}

#[test]
fn nothing_starts_before_a_time_that_the_harness_gave_it() {
    let later = [Planned { due: at(5), ..task("a") }];
    assert_eq!(broken(&later, &[run("a", 1, 5..6).fire_time(5)]), []);
    assert_eq!(broken(&later, &[run("a", 1, 4..6).fire_time(5)]), [NothingEarly]);
    assert_eq!(
        broken(&later, &[run("a", 1, 1..2), run("a", 2, 5..6).fire_time(5)]),
        [NothingEarly]
    );
    assert_eq!(broken(&[], &[run("a", 1, 1..2)]), [NothingEarly]);
}

#[test]
fn neither_rounds_nor_attempts_of_one_task_overlap() {
    let next = run("a", 2, 20..22).fire_time(20);
    assert_eq!(broken(&[recurring("a")], &[run("a", 1, 0..20), next.clone()]), []);
    assert_eq!(broken(&[recurring("a")], &[run("a", 1, 0..21), next]), [RoundsApart]);
    let twins = [run("a", 1, 0..5).uncommitted(), run("a", 2, 1..2)];
    assert_eq!(broken(&[task("a")], &twins), [RoundsApart]);
}

#[test]
fn an_attempt_ends_with_its_process() {
    let killed_at = |second| {
        let mut observed =
            observed(&[task("a")], &[run("a", 1, 0..1).unstopped(), run("a", 2, 5..6)]);
        observed.record.deaths.push((1, at(second)));
        rules(&observed)
    };
    assert_eq!(killed_at(4), []);
    assert_eq!(killed_at(6), [RoundsApart]);
}

#[test]
fn holders_of_a_mutex_do_not_overlap_even_across_apps() {
    let under = |mutex: &str, app, id| Planned { app, mutex: Some(mutex.into()), ..task(id) };
    let runs = [run("a", 1, 0..2), run("b", 2, 1..3).with(|entry| entry.app = "depot".into())];
    assert_eq!(broken(&[under("m", "shop", "a"), under("n", "depot", "b")], &runs), []);
    let same = [under("m", "shop", "a"), under("m", "depot", "b")];
    assert_eq!(broken(&same, &runs), [MutexHoldersApart]);
}

#[test]
fn a_frozen_process_may_wake_beside_its_successor_for_a_moment() {
    let overlap =
        || observed(&[task("a")], &[run("a", 1, 0..16).uncommitted(), run("a", 2, 12..30)]);
    let result = check(&frozen(overlap(), 1, 1..15));
    assert_eq!((result.violations.len(), result.woken.len()), (0, 1));
    assert_eq!(rules(&frozen(overlap(), 1, 1..13)), [RoundsApart], "it went on for too long");
    assert_eq!(rules(&frozen(overlap(), 1, 13..15)), [RoundsApart], "it froze only afterwards");
    assert_eq!(rules(&frozen(overlap(), 3, 1..15)), [RoundsApart], "another process froze");
    assert_eq!(rules(&frozen(frozen(overlap(), 1, 1..12), 1, 13..15)), [], "it froze again");
    assert_eq!(rules(&frozen(frozen(overlap(), 1, 1..11), 1, 14..15)), [RoundsApart]);
}

#[test]
fn a_frozen_process_that_wakes_must_not_commit() {
    let overlap = observed(&[task("a")], &[run("a", 1, 0..16), run("a", 2, 12..30).uncommitted()]);
    assert_eq!(rules(&frozen(overlap, 1, 1..15)), [WokenCommitRefused]);
}

#[test]
fn tokens_rise_unless_a_stale_attempt_wakes() {
    let stale =
        || observed(&[task("a")], &[run("a", 2, 12..13), run("a", 1, 15..16).uncommitted()]);
    assert_eq!(rules(&stale()), [TokensRise]);
    assert_eq!(rules(&frozen(stale(), 1, 0..15)), []);
    let twice = [run("a", 1, 0..1), run("a", 1, 2..3).uncommitted()];
    assert_eq!(broken(&[task("a")], &twice), [TokensRise]);
}

#[test]
fn a_paused_task_starts_nothing_that_was_not_claimed() {
    let paused = [edited(task("a"), Edit::Paused { from: at(1), until: at(20) })];
    assert_eq!(broken(&paused, &[run("a", 1, 2..15)]), []);
    assert_eq!(broken(&paused, &[run("a", 1, 12..15)]), [EditsWin]);
    assert_eq!(broken(&paused, &[run("a", 1, 20..21)]), []);
}

#[test]
fn a_rescheduled_task_must_run_at_its_new_time() {
    let moved = [edited(task("a"), Edit::Rescheduled { to: at(9) })];
    assert_eq!(broken(&moved, &[run("a", 2, 9..10).fire_time(9)]), []);
    assert_eq!(broken(&moved, &[run("a", 1, 0..1), run("a", 2, 9..10).fire_time(9)]), []);
    assert_eq!(broken(&moved, &[run("a", 1, 0..1)]), [NothingLost]);
}

#[test]
fn a_removed_task_neither_commits_nor_comes_back() {
    let removed =
        |effects, successor| [edited(task("a"), Edit::Removed { at: at(2), effects, successor })];
    assert_eq!(broken(&removed(1, None), &[run("a", 1, 0..1)]), []);
    assert_eq!(broken(&removed(0, None), &[run("a", 1, 0..3)]), [EditsWin]);
    assert_eq!(broken(&removed(0, None), &[run("a", 1, 13..14).uncommitted()]), [EditsWin]);
    assert_eq!(broken(&removed(0, Some(at(3))), &[run("a", 1, 13..14).fire_time(3)]), []);
    assert_eq!(broken(&removed(0, Some(at(3))), &[]), [NothingLost]);
}

#[test]
fn nothing_is_left_over_and_no_process_ends_by_itself() {
    let mut observed = Observations { leftovers: vec!["a run".into()], ..observed(&[], &[]) };
    observed.record.crashes.push("a worker".into());
    assert_eq!(rules(&observed), [NothingStuck, NoCrash]);
}

#[test]
fn no_run_completes_twice_and_no_pause_ends_by_itself() {
    let mut observed = observed(&[], &[]);
    observed.record.completed_twice.push("a run".into());
    observed.record.undone_pauses.push("a task".into());
    assert_eq!(rules(&observed), [CompletedOnce, EditsWin]);
}

#[test]
fn early_is_measured_by_the_databases_clock() {
    let jumped_at = |second| {
        let tasks = [Planned { due: at(25), ..task("a") }];
        let mut observed = observed(&tasks, &[run("a", 1, 4..5).fire_time(25)]);
        observed.record.clock_jumps.push((at(second), Duration::from_secs(30)));
        rules(&observed)
    };
    assert_eq!(jumped_at(3), []);
    assert_eq!(jumped_at(5), [NothingEarly]);
}

#[test]
fn an_unaffected_task_is_on_time_unless_the_machine_stalls() {
    let recorded = |second: Option<i64>, stall: Range<i64>| {
        let mut observed = observed(&[task("a")], &[run("a", 1, 0..1)]);
        let recorded = second.map(at);
        observed.record.unaffected.push(UnaffectedTask {
            app: "shop",
            id: "a".into(),
            due: at(0),
            recorded,
        });
        observed.record.stalls.push(at(stall.start)..at(stall.end));
        rules(&observed)
    };
    assert_eq!(recorded(Some(4), 0..0), []);
    assert_eq!(recorded(Some(5), 0..0), [UnaffectedOnTime]);
    assert_eq!(recorded(None, 0..20), [UnaffectedOnTime]);
    assert_eq!(recorded(Some(7), 1..4), []);
    assert_eq!(recorded(Some(7), -9..2), [UnaffectedOnTime], "most of it came before");
    assert_eq!(recorded(Some(7), 7..20), [UnaffectedOnTime], "it came afterwards");
}

#[test]
fn a_slow_failover_of_the_broker_counts_only_without_other_faults() {
    let after = |seconds, has_only_failovers| {
        let mut observed = observed(&[], &[]);
        let took = Duration::from_secs(seconds);
        observed.record.broker_failovers.push(Failover { event: "kill".into(), took });
        observed.record.has_only_failovers = has_only_failovers;
        rules(&observed)
    };
    assert_eq!([after(15, true), after(16, false)], [[], []]);
    assert_eq!(after(16, true), [DeliveryReturns]);
}
