//! Tests of `expires_after`.

use super::*;
use crate::run::Origin;
use crate::run::request::Request;

const TEN_MINUTES: &str = r#"{"expires_after": "10m"}"#;

#[test]
fn a_waiting_run_cannot_start_late_and_its_task_fails() {
    for state in [RunState::Queued, RunState::Parked, RunState::Limited, RunState::Held] {
        let mut table = Table::opened("", TEN_MINUTES);
        table.at.now = time("12:10:00");
        assert!(table.may_start());
        table.at.now = time("12:10:00.001");
        assert!(!table.may_start());
        table.runs[0].state = state;
        table.reconcile();
        assert_eq!((table.row(), table.runs.len()), ((status::FAILED, 1, Some("12:00:00")), 0));
        assert!(table.history[0].has_expired() && Request::any_failed(&table.history));
    }
}

#[test]
fn a_task_that_is_found_late_fails_and_runs_when_it_is_set_to_wait_again() {
    let mut table = Table::new("", Some("11:00:00"), TEN_MINUTES);
    table.open();
    assert_eq!((table.row().0, table.runs.len()), (status::FAILED, 0));
    table.task.progress.status = status::WAITING;
    table.open();
    assert!(table.may_start());
    table.end(Ending::Succeeded);

    table.task.progress.status = status::WAITING;
    table.task.progress.next_trigger_time = Some(column("11:30:00"));
    table.open();
    assert_eq!(table.row().0, status::FAILED, "a new time counts again");
}

#[test]
fn retries_and_rounds_that_an_operator_asked_for_do_not_expire() {
    let mut table = Table::opened("", TEN_MINUTES);
    table.fail();
    table.at.now = time("13:00:00");
    assert!(table.may_start());
    table.runs[0].attempt = 0;
    let origins = [Origin::Manual, Origin::Rerun, Origin::Backfill, Origin::MendedParents];
    for origin in origins.into_iter().chain([Origin::Parents]) {
        table.runs[0].origin = origin;
        assert_eq!(table.may_start(), origin != Origin::Parents, "{origin:?}");
    }
}

#[test]
fn a_recurring_task_goes_on_without_counting_the_round() {
    for (cron, next) in [("0 * * * *", "13:00:00"), ("@delay 5m", "12:16:00")] {
        let mut table = Table::opened(cron, TEN_MINUTES);
        table.runs[0].state = RunState::Parked;
        table.at.now = time("12:11:00");
        table.reconcile();
        assert_eq!((table.row(), table.runs.len()), ((status::WAITING, 0, Some(next)), 0));
        assert!(table.history[0].note.as_ref().unwrap().contains("within 10m"));
    }
}

#[test]
fn expired_fire_times_are_skipped_together_whatever_the_misfire_policy() {
    for (cron, misfire, next, runs) in [
        (EVERY_FIVE, "all", "11:55:00", 1),
        (EVERY_FIVE, "once", "12:00:00", 1),
        ("30 * * * *", "once", "12:30:00", 0),
    ] {
        let options = format!(r#"{{"expires_after": "7m", "misfire": "{misfire}"}}"#);
        let mut table = Table::new(cron, Some("09:30:00"), &options);
        table.open();
        assert_eq!((table.row().2, table.runs.len(), table.history.len()), (Some(next), runs, 1));
    }
}

#[test]
fn jitter_leaves_time_to_start() {
    let table = Table::opened(EVERY_FIVE, r#"{"expires_after": "10s", "jitter": "24h"}"#);
    assert!(table.runs[0].wake_at <= time("12:00:05"));
}
