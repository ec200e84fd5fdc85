//! Opening a round before it is due.

use super::*;
use crate::control::Control;
use crate::name::Name;
use crate::rules::early::{MAX_EARLY, earliest_start, open_early};

/// A task that is due at 12:05, and that a server has checked.
fn waiting(cron: &str, options: &str) -> Table {
    let mut table = Table::new(cron, Some("12:05:00"), options);
    table.open();
    table.at.now = time("12:04:59.990");
    table
}

fn opened_early(table: &Table, snapshot: &Snapshot) -> Changes {
    let mut changes = Changes::default();
    open_early(&table.task, time("12:05:00"), "early".into(), snapshot, &mut changes);
    changes
}

#[test]
fn an_early_round_differs_from_a_punctual_one_only_in_when_it_was_queued() {
    for cron in ["", EVERY_FIVE, "@every 5m"] {
        let mut table = waiting(cron, "");
        let early = opened_early(&table, &table.snapshot());
        let queued_at = std::mem::replace(&mut table.at.now, time("12:05:00"));
        let mut punctual = Changes::default();
        open(&table.task, Some("early".into()), &table.snapshot(), &mut punctual);
        let early_options = early.new_runs[0].early_options.clone();
        assert_eq!(early.tasks, punctual.tasks);
        assert_eq!(
            early.new_runs,
            [Run { wake_at: queued_at, early_options, ..punctual.new_runs[0].clone() }]
        );
    }
}

#[test]
fn a_round_that_needs_more_than_a_claim_opens_when_it_is_due() {
    let options = [r#"{"jitter": "1m"}"#, r#"{"failover": false}"#, r#"{"calendar": "cn"}"#];
    let mut tables = Vec::from(options.map(|options| waiting(EVERY_FIVE, options)));
    tables.extend([waiting("", ""), waiting("", "")]);
    tables[3].task.mutex_id = Some("m".into());
    tables[4].task.requested = true;
    for table in tables {
        assert_eq!(opened_early(&table, &table.snapshot()).rows(), 0, "{:?}", table.task);
    }
    let table = waiting("", "");
    let mut limited = table.snapshot();
    limited.controls.0.push(Control::Limit {
        task_type: Name::fold("report"),
        limit: crate::control::limit::Limit::runs(5),
    });
    assert_eq!(opened_early(&table, &limited).rows(), 0);
}

#[test]
fn an_edit_of_its_options_withdraws_an_early_round() {
    for options in [r#"{"shards": 3}"#, r#"{"jitter": "1h"}"#, r#"{"after": ["parent"]}"#] {
        let mut table = waiting("", "");
        table.apply(opened_early(&table, &table.snapshot()));
        table.at.now = time("12:05:00");
        assert!(table.may_start());
        table.task.options = Some(options.into());
        assert!(!table.may_start(), "{options}");
        table.reconcile();
        assert_eq!((table.row(), table.runs.len()), ((status::WAITING, 0, Some("12:05:00")), 0));
    }
}

#[test]
fn a_claim_waits_for_the_due_time_but_not_for_a_clock_that_was_set_back() {
    let run = &Table::opened("", "").runs[0];
    for (now, start) in [("11:59:59.990", "12:00:00"), ("12:00:01", "12:00:01")] {
        assert_eq!(earliest_start(run, time(now)), time(start));
    }
    assert_eq!(earliest_start(run, time("11:00:00")), time("11:00:00") + MAX_EARLY);
}
