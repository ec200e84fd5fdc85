//! Tests of what the rules do with a debounced save.

use super::*;
use crate::task::debounce::Burst;

/// What a save does to a task whose round is open.
fn save(table: &mut Table) {
    table.task.progress.burst =
        Burst { until: Some(column("12:05:00")), again_at: Some(column("12:01:00")) };
}

#[test]
fn a_save_during_the_run_gives_one_more_however_the_run_ends() {
    for ending in [Ending::Succeeded, Ending::GaveUp("no".into())] {
        let mut table = Table::opened("", "");
        table.lease();
        save(&mut table);
        table.end(ending);
        assert_eq!(table.row(), (status::WAITING, 1, Some("12:01:00")));
        assert!(table.task.progress.burst.until.is_some(), "the burst goes on");
        table.at.now = time("12:01:00");
        table.open();
        assert_eq!(table.task.progress.burst, Burst::default());
        table.end(Ending::Succeeded);
        assert_eq!(table.row().0, status::DONE);
    }
}

#[test]
fn a_round_that_still_waits_covers_a_save() {
    let mut table = Table::opened("", "");
    save(&mut table);
    assert!(table.may_start());
    table.reconcile();
    table.end(Ending::Succeeded);
    assert_eq!(table.row().0, status::DONE);
}

#[test]
fn a_round_that_is_running_or_partly_done_does_not_cover_a_save() {
    let mut table = Table::opened("", r#"{"shards": 2}"#);
    table.lease();
    save(&mut table);
    table.reconcile();
    table.end(Ending::Succeeded);
    assert!(!needs_reconciling(&table.runs[0], Some(&table.task), &table.snapshot()));
    table.end(Ending::Succeeded);
    assert_eq!(table.row(), (status::WAITING, 1, Some("12:01:00")));
}

#[test]
fn a_save_outlasts_a_round_that_expires() {
    let mut table = Table::opened("", r#"{"expires_after": "30s"}"#);
    save(&mut table);
    assert!(!needs_reconciling(&table.runs[0], Some(&table.task), &table.snapshot()));
    table.at.now = time("12:00:31");
    table.reconcile();
    assert_eq!(table.row(), (status::WAITING, 1, Some("12:01:00")));
}

#[test]
fn a_save_does_not_expire_behind_a_long_run() {
    let mut table = Table::opened("", r#"{"expires_after": "30s"}"#);
    table.lease();
    save(&mut table);
    table.at.now = time("12:20:00");
    table.end(Ending::Succeeded);
    table.open();
    assert!(table.may_start());
}
