//! Tests of single rules, and the in-memory task that they share.

mod bounds;
mod debounce;
mod early;
mod edit_walks;
mod edits;
mod marks;
mod polling;
mod too_late;

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::Offset;

use super::snapshot::Snapshot;
use super::startable::startable;
use super::*;
use crate::run::history::{Entry, Outcome};
use crate::run::retry::{Defaults, Policy};
use crate::run::{Holder, Phase, Run, RunState, Via};
use crate::task::{Progress, TaskRow, status};
use crate::time::{self, Moment};

/// One task and its runs, driven by the rules with no database.
struct Table {
    task: TaskRow,
    runs: Vec<Run>,
    history: Vec<Entry>,
    at: Moment,
    ids: u64,
}

impl Table {
    fn new(cron: &str, next: Option<&str>, options: &str) -> Self {
        let task = TaskRow {
            id: "a".into(),
            task_type: "report".into(),
            cron_string: Some(cron.into()),
            options: Some(options.into()),
            progress: Progress { next_trigger_time: next.map(column), ..Progress::default() },
            ..TaskRow::default()
        };
        let at = Moment { now: time("12:00:00"), column_zone: Offset::UTC };
        Self { task, runs: vec![], history: vec![], at, ids: 0 }
    }

    fn opened(cron: &str, options: &str) -> Self {
        let mut table = Self::new(cron, Some("12:00:00"), options);
        table.open();
        table
    }

    fn apply(&mut self, changes: Changes) {
        if let Some(progress) = changes.tasks.into_values().next() {
            self.task.progress = progress;
        }
        let replaced = |run: &Run| changes.changed_runs.iter().any(|new| new.key == run.key);
        self.runs.retain(|run| !changes.removed_runs.contains(&run.key) && !replaced(run));
        self.runs.extend(changes.new_runs.into_iter().chain(changes.changed_runs));
        self.runs.sort_by_key(|run| run.key.shard);
        self.history.extend(changes.history);
    }

    fn open(&mut self) {
        self.ids += 1;
        let mut changes = Changes::default();
        open(&self.task, Some(self.ids.to_string()), &self.snapshot(), &mut changes);
        self.apply(changes);
        if self.runs.first().is_some_and(|run| run.phase == Phase::Before) {
            let parts = vec![Part::Run(None); self.runs[0].shards as usize];
            self.report(
                Ending::Succeeded,
                Some(Split { parts, had_before: false, has_after: false }),
            );
        }
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot::at(self.at)
    }

    fn lease(&mut self) {
        let run = &mut self.runs[0];
        run.state = RunState::Leased;
        run.attempt += 1;
        let worker = "w".into();
        let started_at = self.at.now;
        run.holder = Some(Holder { token: 1, worker, via: Via::Queue, started_at });
    }

    fn end(&mut self, ending: Ending) {
        self.report(ending, None);
    }

    fn report(&mut self, ending: Ending, split: Option<Split>) {
        if self.runs[0].state != RunState::Leased {
            self.lease();
        }
        let run = self.runs[0].clone();
        let report = Report { split, ..Report::new(run.lease().unwrap(), ending) };
        let mut changes = Changes::default();
        finish(run, Some(&self.task), &report, 0.5, self.at, &mut changes);
        self.apply(changes);
    }

    fn fail(&mut self) {
        let policy =
            Policy::of(&self.task.work().unwrap(), &Defaults::default(), self.runs[0].failures);
        self.end(Ending::Failed("no".into(), policy));
    }

    fn reconcile(&mut self) {
        assert!(self.runs.iter().any(|run| needs_reconciling(
            run,
            Some(&self.task),
            &self.snapshot()
        )));
        let mut changes = Changes::default();
        reconcile(Some(&self.task), self.runs.clone(), &self.snapshot(), &mut changes);
        self.apply(changes);
    }

    fn may_start(&self) -> bool {
        startable(&self.runs[0], &self.task, false, &self.snapshot()).is_some()
    }

    /// Status, round and the time of day that it is next due.
    fn row(&self) -> (i64, i64, Option<&str>) {
        let Progress { status, round, next_trigger_time, .. } = &self.task.progress;
        (*status, *round, next_trigger_time.as_deref().map(|text| &text[11..19]))
    }
}

fn time(of_day: &str) -> Timestamp {
    format!("2030-06-01T{of_day}Z").parse().unwrap()
}

fn column(of_day: &str) -> String {
    time::to_column(time(of_day), Offset::UTC)
}

const EVERY_FIVE: &str = "*/5 * * * *";

#[test]
fn a_one_shot_task_with_no_time_runs_now_and_ends() {
    let mut table = Table::new("", None, "");
    table.open();
    assert_eq!(table.row(), (status::RUNNING, 0, Some("12:00:00")));
    table.end(Ending::Succeeded);
    assert_eq!(table.row(), (status::DONE, 1, Some("12:00:00")));
    assert!(table.runs.is_empty());
}

#[test]
fn the_first_trigger_time_is_a_lower_bound() {
    for (cron, next, due) in [
        ("", None, "13:01:00"),
        ("", Some("11:00:00"), "13:01:00"),
        (EVERY_FIVE, None, "13:05:00"),
        (EVERY_FIVE, Some("11:00:00"), "13:05:00"),
        ("* * * * *", None, "13:01:00"),
    ] {
        let mut table = Table::new(cron, next, "");
        table.task.first_trigger_time = Some(column("13:01:00"));
        table.open();
        assert_eq!(table.row(), (status::WAITING, 0, Some(due)));
    }
}

#[test]
fn thirty_six_missed_fire_times_give_one_none_or_all() {
    for (policy, rounds, note) in [
        ("once", 1, Some("skipped 35 missed fire times")),
        ("skip", 0, Some("skipped 36 missed fire times")),
        ("all", 36, None),
    ] {
        let options = format!(r#"{{"misfire":"{policy}"}}"#);
        let mut table = Table::new(EVERY_FIVE, Some("09:05:00"), &options);
        table.at.now = time("12:02:00");
        table.open();
        while !table.runs.is_empty() {
            table.end(Ending::Succeeded);
            table.open();
        }
        assert_eq!(table.row(), (status::WAITING, rounds, Some("12:05:00")), "{policy}");
        let skipped = table.history.iter().find(|entry| entry.outcome == Outcome::Skipped);
        assert_eq!(skipped.and_then(|entry| entry.note.as_ref()?.split(',').next()), note);
    }
}

#[test]
fn a_fire_time_that_opens_on_time_is_never_missed() {
    let options = r#"{"misfire":"skip","misfire_after":"0s"}"#;
    let mut table = Table::new(EVERY_FIVE, Some("12:00:00"), options);
    table.at.now = time("12:00:00.020");
    table.open();
    assert_eq!(table.runs.len(), 1);
}

#[test]
fn a_late_one_shot_task_is_never_skipped() {
    let mut table = Table::new("", Some("01:00:00"), r#"{"misfire":"skip"}"#);
    table.open();
    assert_eq!(table.runs[0].scheduled_at, time("01:00:00"));
}

#[test]
fn the_next_fire_time_follows_the_last_whatever_the_clock_says() {
    let mut table = Table::opened(EVERY_FIVE, "");
    table.at.now = time("11:59:00");
    table.end(Ending::Succeeded);
    assert_eq!(table.row(), (status::WAITING, 1, Some("12:05:00")));
}

#[test]
fn a_cron_that_ends_is_done_and_one_that_never_fires_is_invalid() {
    let mut table = Table::opened("0 0 12 1 6 ? 2030", "");
    table.end(Ending::Succeeded);
    assert_eq!(table.row(), (status::DONE, 1, None));

    assert_eq!(Table::opened("0 0 30 2 *", "").row().0, status::INVALID);

    let mut table = Table::opened(EVERY_FIVE, "");
    table.task.cron_string = Some("0 0 30 2 *".into());
    table.end(Ending::Succeeded);
    assert_eq!(table.row(), (status::INVALID, 1, None));
}

#[test]
fn only_failures_use_up_attempts() {
    let mut table = Table::opened("", r#"{"max_attempts":2}"#);
    table.fail();
    table.end(Ending::Snoozed(Duration::from_secs(1)));
    table.end(Ending::Interrupted);
    table.end(Ending::Blocked);
    table.end(Ending::Lost("gone".into()));
    assert_eq!(table.row().0, status::RUNNING);
    table.fail();
    assert_eq!(table.row().0, status::FAILED);
    let attempts: Vec<_> = table.history.iter().map(|entry| entry.attempt).collect();
    assert_eq!(attempts, [1, 2, 3, 4, 5]);
}

#[test]
fn five_deaths_in_a_row_fail_the_run_and_outages_do_not() {
    let mut table = Table::opened("", "");
    (0..30).for_each(|_| table.end(Ending::Lost("no answer".into())));
    (0..4).for_each(|_| table.end(Ending::Died("gone".into())));
    table.fail();
    (0..4).for_each(|_| table.end(Ending::Died("gone".into())));
    assert_eq!(table.row().0, status::RUNNING);
    table.end(Ending::Died("gone".into()));
    assert_eq!(table.row().0, status::FAILED);
}

#[test]
fn with_failover_off_only_a_handler_that_never_started_or_that_failed_starts_again() {
    let stopped = [Ending::Interrupted, Ending::Lost("?".into()), Ending::Died("?".into())];
    for options in [r#"{"failover":false}"#, r#"{"failover":false,"shards":"broadcast"}"#] {
        for ending in stopped.clone() {
            let mut table = Table::opened("", options);
            table.end(Ending::NotStarted);
            table.fail();
            assert_eq!(table.row().0, status::RUNNING);
            table.end(ending);
            assert_eq!(table.row().0, status::FAILED, "{options}");
        }
    }
}

#[test]
fn a_broken_connection_is_no_lost_lease_until_there_have_been_twenty_attempts() {
    let mut table = Table::opened("", "");
    (0..4).for_each(|_| table.end(Ending::Died("gone".into())));
    (4..20).for_each(|_| table.end(Ending::Disconnected("cut".into())));
    assert_eq!(table.row().0, status::RUNNING);
    table.end(Ending::Disconnected("cut".into()));
    assert_eq!(table.row().0, status::FAILED);
}

#[test]
fn a_recurring_task_goes_on_after_a_failed_round() {
    let mut table = Table::opened(EVERY_FIVE, "");
    (0..3).for_each(|_| table.fail());
    assert_eq!(table.row(), (status::WAITING, 1, Some("12:05:00")));
}

#[test]
fn a_round_ends_with_its_last_shard_and_remembers_a_failed_one() {
    let mut table = Table::opened("", r#"{"shards":3}"#);
    table.end(Ending::GaveUp("no".into()));
    table.end(Ending::Succeeded);
    assert_eq!(table.row().1, 0);
    table.end(Ending::Succeeded);
    assert_eq!(table.row(), (status::FAILED, 1, Some("12:00:00")));
}

#[test]
fn a_pause_holds_runs_and_outlasts_the_round() {
    let mut table = Table::opened(EVERY_FIVE, "");
    table.task.progress.status = status::PAUSED;
    assert!(!table.may_start());
    table.reconcile();
    assert_eq!(table.runs[0].state, RunState::Held);

    table.task.progress.status = status::WAITING;
    table.reconcile();
    assert_eq!(table.runs[0].state, RunState::Queued);
    table.lease();
    table.task.progress.status = status::PAUSED;
    table.end(Ending::Succeeded);
    assert_eq!(table.row(), (status::PAUSED, 1, Some("12:05:00")));
}

#[test]
fn a_new_time_withdraws_a_round_that_has_not_started() {
    let mut table = Table::opened("", "");
    table.task.progress.next_trigger_time = Some(column("15:00:00"));
    assert!(!table.may_start());
    table.reconcile();
    assert!(table.runs.is_empty());
    assert_eq!(table.row(), (status::WAITING, 0, Some("15:00:00")));
}

#[test]
fn a_new_time_is_kept_for_after_a_round_that_has_started() {
    let mut table = Table::opened("", r#"{"shards":2}"#);
    table.end(Ending::Succeeded);
    table.task.progress.next_trigger_time = Some(column("15:00:00"));
    assert!(table.may_start());
    table.end(Ending::Succeeded);
    assert_eq!(table.row(), (status::WAITING, 1, Some("15:00:00")));
}

#[test]
fn a_waiting_run_follows_its_row_to_another_route() {
    let mut table = Table::opened("", "");
    table.task.canary_version = Some("V2".into());
    assert!(!table.may_start());
    table.reconcile();
    assert_eq!(table.runs[0].route().key(), "report\tv2");
    assert!(table.may_start());
}

#[test]
fn a_row_broken_in_mid_round_is_invalid_until_fixed() {
    let mut table = Table::opened("", "");
    table.task.data_map = Some("{".into());
    assert!(!table.may_start());
    table.runs[0].state = RunState::Held;
    table.reconcile();
    assert_eq!((table.row().0, table.runs[0].state), (status::INVALID, RunState::Held));

    table.task.data_map = None;
    table.task.progress.status = status::WAITING;
    table.reconcile();
    assert!(table.may_start());
}

#[test]
fn a_replaced_row_is_not_advanced_by_the_old_round() {
    let mut table = Table::opened("", "");
    table.lease();
    table.task.progress = Progress::default();
    table.end(Ending::Succeeded);
    assert_eq!(table.row(), (status::WAITING, 0, None));
    assert!(table.runs.is_empty());
}
