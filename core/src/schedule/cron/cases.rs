//! Runs the cases in `core/cases`, whose README says where the answers come from.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::tests::times;
use super::{Cron, CronError};
use crate::time::zone;

fn read<Case: DeserializeOwned>(lines: &str) -> Vec<Case> {
    assert!(!lines.is_empty());
    lines.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

fn check_next_times(lines: &str) {
    #[derive(Debug, Deserialize)]
    struct Case {
        cron: String,
        zone: String,
        after: Timestamp,
        next: Vec<Timestamp>,
    }
    for case in read::<Case>(lines) {
        let cron = Cron::parse(&case.cron, zone::parse(&case.zone).unwrap()).expect(&case.cron);
        assert_eq!(times(&cron, case.after, 5), case.next, "{case:?}");
        if let Some(last) = case.next.last() {
            assert_eq!(cron.latest_until(case.after, *last), Some(*last), "{case:?}");
        }
    }
}

#[test]
fn quartz() {
    check_next_times(include_str!("../../../cases/quartz.jsonl"));
}

#[test]
fn unix() {
    check_next_times(include_str!("../../../cases/unix.jsonl"));
}

#[test]
fn daylight_saving() {
    check_next_times(include_str!("../../../cases/dst.jsonl"));
}

#[test]
fn never() {
    check_next_times(include_str!("../../../cases/never.jsonl"));
}

#[test]
fn invalid() {
    #[derive(Deserialize)]
    struct Case {
        cron: String,
        why: String,
    }
    for case in read::<Case>(include_str!("../../../cases/invalid.jsonl")) {
        let error = Cron::parse(&case.cron, TimeZone::UTC).expect_err(&case.why);
        assert!(!matches!(error, CronError::Unsupported(_)), "{}: {error}", case.why);
    }
}

#[test]
fn typed() {
    #[derive(Deserialize)]
    struct Case {
        cron: String,
        same_as: String,
    }
    let first_times = |expression: &str| {
        let cron = Cron::parse(expression, TimeZone::UTC).expect(expression);
        times(&cron, Timestamp::UNIX_EPOCH, 20)
    };
    for case in read::<Case>(include_str!("../../../cases/typed.jsonl")) {
        assert_eq!(first_times(&case.cron), first_times(&case.same_as), "{}", case.cron);
    }
}

#[test]
fn zones() {
    /// A zone that must be rejected has no instant and no offset.
    #[derive(Deserialize)]
    struct Case {
        zone: String,
        #[serde(default)]
        at: Timestamp,
        offset_seconds: Option<i32>,
    }
    for case in read::<Case>(include_str!("../../../cases/zones.jsonl")) {
        let offset = zone::parse(&case.zone).map(|zone| zone.to_offset(case.at).seconds());
        assert_eq!(offset.ok(), case.offset_seconds, "{}", case.zone);
    }
}
