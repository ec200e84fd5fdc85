//! Tests of which rounds are late after a chain's rows change. Each parent fires once a day.

use jiff::Timestamp;
use jiff::tz::Offset;
use serde_json::json;

use super::{Chain, Member, Pending, Record, RoundOutcome};
use crate::task::TaskRow;
use crate::time::{self, Moment};

/// Parses a day of January and an hour, such as `02T01`.
fn at(text: &str) -> Timestamp {
    format!("2030-01-{text}:00Z").parse().unwrap()
}

fn parent(id: &str, hour: u8, planned: &str, next: &str) -> TaskRow {
    let column = |time| Some(time::to_column(at(time), Offset::UTC));
    let cron_string = Some(format!("0 {hour} * * *"));
    let mut row = TaskRow { id: id.into(), cron_string, ..TaskRow::default() };
    row.progress.plan.time = column(planned);
    row.progress.next_trigger_time = column(next);
    row
}

fn succeeded(time: &str) -> Record {
    let round = Some(0);
    let outcome = Some(RoundOutcome::Succeeded);
    Record { scheduled_at: at(time), round, outcome, ..Record::default() }
}

fn waiting(time: &str) -> Record {
    Record { scheduled_at: at(time), pending: Some(Pending::Waiting), ..Record::default() }
}

/// Returns the rounds that are late at 07:00 on the 3rd, for a child that has existed since
/// `since`.
fn late(
    after: &[&str],
    parents: &[TaskRow],
    records: &[(&str, Record)],
    since: &str,
) -> Vec<Timestamp> {
    let options = Some(json!({"after": after, "finish_by": "06:00"}).to_string());
    let child = TaskRow { id: "c".into(), options, ..TaskRow::default() };
    let member =
        |row: &TaskRow| Member { row: row.clone(), parents: row.parents(), ..Member::default() };
    let members = parents.iter().chain([&child]).map(|row| (row.id.clone(), member(row)));
    let mut chain =
        Chain::new(members.collect(), Moment { now: at("03T07"), column_zone: Offset::UTC });
    records.iter().for_each(|(id, record)| chain.records.add(id, *record));
    chain.lateness("c", at(since)).rounds.iter().map(|it| it.scheduled_at).collect()
}

#[test]
fn a_period_is_late_whether_its_lead_parent_was_postponed_rescheduled_or_deleted() {
    let b = parent("b", 2, "04T02", "04T02");
    let postponed = [parent("a", 1, "03T01", "03T09")];
    assert_eq!(late(&["a"], &postponed, &[], "02T12"), [at("03T01")]);

    let moved_to_the_past = [parent("a", 0, "04T00", "04T00"), b];
    let records = [("b", succeeded("03T02")), ("c", waiting("03T00"))];
    assert_eq!(late(&["a", "b"], &moved_to_the_past, &records, "02T12"), [at("03T00")]);
    assert_eq!(late(&["a", "b"], &moved_to_the_past, &records, "03T01"), []);

    let records = [("c", succeeded("01T01")), ("c", succeeded("02T01"))];
    assert_eq!(late(&["deleted"], &[], &records, "01T00"), [at("03T01")]);
}

#[test]
fn a_period_that_succeeded_under_another_lead_parent_or_is_being_backfilled_is_not_late() {
    let parents = [parent("a", 1, "04T01", "04T01"), parent("b", 2, "04T02", "04T02")];
    let mut records = vec![("a", succeeded("03T01")), ("b", succeeded("03T02"))];
    assert_eq!(late(&["b", "a"], &parents, &records, "02T12"), [at("03T02")]);
    records.push(("c", succeeded("03T01")));
    assert_eq!(late(&["b", "a"], &parents, &records, "02T12"), []);
    assert_eq!(late(&["b"], &parents, &records, "02T12"), []);

    records[2].1 = Record { is_backfill: true, ..waiting("03T01") };
    assert_eq!(late(&["a", "b"], &parents, &records, "03T06"), []);
}
