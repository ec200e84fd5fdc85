//! Tests of comparing and checking definitions.

use super::*;
use crate::task::status::{DONE, WAITING};

fn text(text: &str) -> Option<String> {
    Some(text.into())
}

#[test]
fn another_spelling_is_no_change() {
    let old = Definition { data: text(r#"{"a":1,"b":2}"#), ..Definition::new("mail") };
    let new = Definition {
        data: text("{ \"b\": 2,\r\n \"a\": 1 }"),
        options: text("{}"),
        time_zone: text("gmt"),
        mutex: text(" "),
        ..Definition::new(" Mail")
    };
    assert_eq!(new.changes_from(&old), [""; 0]);
    assert_eq!(Definition { priority: 4, ..new }.changes_from(&old), ["priority"]);
}

#[test]
fn every_digit_of_a_long_number_counts() {
    let with = |last| Definition {
        context: Some(format!(r#"{{"ids":[12345678901234567890123{last}]}}"#)),
        ..Definition::new("mail")
    };
    assert_eq!(with(1).changes_from(&with(2)), ["context"]);
}

/// Whether the edit moves the time of a task with this cron and status.
fn retimes(cron: &str, status: i64, edit: impl Fn(&mut Definition)) -> bool {
    let task = Definition { cron: text(cron), options: text("{}"), ..Definition::new("mail") };
    let mut stored = task.checked("a").unwrap().0;
    stored.progress.status = status;
    stored.progress.next_trigger_time = text("2030-01-01 00:00:00.000");
    if status == DONE {
        stored.time_zone_id = text("China Standard Time");
    }
    let mut wanted = task;
    edit(&mut wanted);
    wanted.retimes(&stored, Offset::UTC)
}

#[test]
fn only_what_bears_on_a_tasks_times_moves_them() {
    let zone = |name| move |task: &mut Definition| task.time_zone = text(name);
    assert!(retimes("@daily", WAITING, zone("Asia/Tokyo")));
    assert!(!retimes("@daily", WAITING, zone("UTC")));
    assert!(!retimes("@every 24h", WAITING, zone("Asia/Tokyo")));
    assert!(!retimes("", WAITING, zone("Asia/Tokyo")));
    assert!(retimes("", WAITING, |task| task.at = Some(Timestamp::UNIX_EPOCH)));
}

#[test]
fn a_task_that_has_ended_is_revived_by_a_new_end_and_not_by_a_fixed_zone() {
    assert!(!retimes("", DONE, |_| {}));
    assert!(!retimes("@daily", DONE, |_| {}));
    assert!(retimes("@daily", DONE, |task| task.options = text(r#"{"max_rounds": 9}"#)));
}

#[test]
fn broken_data_that_comes_back_in_quotes_is_not_fixed() {
    let with = |data| Definition { data: text(data), ..Definition::new("mail") };
    assert!(with(r#""{oops""#).reject_quoted(&with("{oops")).is_err());
    assert!(with(r#""7""#).reject_quoted(&with("7")).is_ok());
}

#[test]
fn what_a_server_would_find_invalid_is_rejected() {
    let fault = |it: Definition| it.checked("a").unwrap_err().column;
    let plain = || Definition::new("mail");
    assert_eq!(fault(Definition::new(" ")), "type");
    assert_eq!(fault(Definition { data: text("{"), ..plain() }), "dataMap");
    assert_eq!(fault(Definition { cron: text("daily"), ..plain() }), "cronString");
    assert_eq!(fault(Definition { time_zone: text("Mars"), ..plain() }), "timeZoneId");
    assert_eq!(fault(Definition { priority: 5, ..plain() }), "priority");
    assert_eq!(plain().checked(" ").unwrap_err().column, "id");
}

#[test]
fn a_group_is_kept_and_compared_exactly() {
    let with = |group| Definition { group: text(group), ..Definition::new("mail") };
    let stored = Definition::of(&with("Acme").checked("a").unwrap().0, Offset::UTC);
    assert_eq!(with("Acme ").changes_from(&stored), [""; 0]);
    assert_eq!(with("acme").changes_from(&stored), ["group"]);
    assert_eq!(with(&"x".repeat(129)).checked("a").unwrap_err().column, "groupId");
}
