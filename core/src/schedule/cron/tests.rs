//! Edges that the case files leave out, and properties of every expression.

use std::iter::successors;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::{Cron, CronError};
use crate::property;
use crate::time::zone;

pub(super) fn times(cron: &Cron, after: Timestamp, count: usize) -> Vec<Timestamp> {
    successors(cron.next_after(after), |time| cron.next_after(*time)).take(count).collect()
}

fn cron(expression: &str, zone: &str) -> Cron {
    Cron::parse(expression, zone::parse(zone).unwrap()).expect(expression)
}

fn at(time: &str) -> Timestamp {
    time.parse().unwrap()
}

#[test]
fn fractions_of_a_second_round_down() {
    let every_second = cron("* * * * * ?", "UTC");
    for after in ["2030-01-01T00:00:00Z", "2030-01-01T00:00:00.001Z", "2030-01-01T00:00:00.999Z"] {
        assert_eq!(every_second.next_after(at(after)), Some(at("2030-01-01T00:00:01Z")));
    }
    assert_eq!(every_second.next_after(at("1969-12-31T23:59:59.5Z")), Some(Timestamp::UNIX_EPOCH));
}

#[test]
fn the_ends_of_time_are_safe() {
    let every_second = cron("* * * * * ?", "+08:00");
    assert_eq!(every_second.next_after(Timestamp::MIN), Some(at("1970-01-01T00:00:00+08:00")));
    assert_eq!(every_second.next_after(Timestamp::MAX), None);
    assert_eq!(every_second.latest_until(Timestamp::MAX, Timestamp::MIN), None);
    assert_eq!(
        every_second.latest_until(Timestamp::MIN, Timestamp::MAX),
        Some(at("4999-12-31T23:59:59+08:00"))
    );
}

#[test]
fn rare_days_are_found() {
    let leap_monday = cron("0 0 0 ? 2 MON#5", "UTC");
    let expected = [at("2072-02-29T00:00:00Z"), at("2112-02-29T00:00:00Z")];
    assert_eq!(times(&leap_monday, at("2045-01-01T00:00:00Z"), 2), expected);
}

#[test]
fn day_fields_combine_as_each_dialect_has_it() {
    // 1 January 2030 is a Tuesday.
    for (expression, days) in [
        ("0 0 13 * FRI", ["2030-01-04", "2030-01-11", "2030-01-13"]),
        ("0 0 */2 * FRI", ["2030-01-11", "2030-01-25", "2030-02-01"]),
        ("0 0 0 13 * FRI", ["2030-09-13", "2030-12-13", "2031-06-13"]),
        ("0 0 * * SAT-MON", ["2030-01-05", "2030-01-06", "2030-01-07"]),
        ("0 0 * * 7#1,5L", ["2030-01-06", "2030-01-25", "2030-02-03"]),
        ("0 0 0 * * Monday#2", ["2030-01-14", "2030-02-11", "2030-03-11"]),
        ("0 0 0 5W,L * ?", ["2030-01-04", "2030-01-31", "2030-02-05"]),
        ("0 0 0 2,LW 3,4 ?", ["2030-03-02", "2030-03-29", "2030-04-02"]),
        ("0 0 0 L-0W 3-5 ?", ["2030-03-29", "2030-04-30", "2030-05-31"]),
        ("0 0 0 L-30W * ?", ["2030-03-01", "2030-05-01", "2030-07-01"]),
    ] {
        let found = times(&cron(expression, "UTC"), at("2030-01-01T00:00:00Z"), 3);
        assert_eq!(found, days.map(|day| at(&format!("{day}T00:00:00Z"))), "{expression}");
    }
}

#[test]
fn a_day_that_a_zone_skipped_still_fires_once() {
    // Samoa went from 29 to 31 December 2011.
    let found = times(&cron("0 12 * * *", "Pacific/Apia"), at("2011-12-29T13:00:00-10:00"), 2);
    assert_eq!(found, [at("2011-12-31T00:00:00+14:00"), at("2011-12-31T12:00:00+14:00")]);
}

#[test]
fn an_interval_that_always_falls_in_a_gap_never_fires() {
    let in_the_gap = cron("0 */5 2 ? MAR SUN#2", "America/New_York");
    assert_eq!(in_the_gap.next_after(at("2030-01-01T00:00:00Z")), None);
}

#[test]
fn an_interval_ends_only_after_its_second_pass() {
    let last_night = cron("0 */30 1 3 11 ? 2030", "America/New_York");
    let expected = [at("2030-11-03T01:00:00-05:00"), at("2030-11-03T01:30:00-05:00")];
    assert_eq!(times(&last_night, at("2030-11-03T01:30:00-04:00"), 5), expected);
}

#[test]
fn an_error_names_the_field_and_the_cause() {
    for (expression, message) in [
        ("", "but found 0"),
        ("0 0 24 * * ?", r#"hour field "24": "24" is not a number from 0 to 23"#),
        ("*/90 * * * *", r#"minute field "*/90": the step after / must be a number from 1 to 60"#),
        ("0 0 1, 2 * * ?", r#"hour field "1,": a list has an empty item"#),
        ("0 0 9 * * 1-5", r#"weekday field "1-5": 1 is Sunday in Quartz but Monday in Spring"#),
        ("0 0 9 * * */2", "Spring"),
        ("0 0 9 ? * 0", "from 1 to 7 or a name from SUN to SAT"),
        ("0 0 12 * ?", "add the missing field"),
        ("0 ? 12 * * ?", r#"minute field "?": ? belongs alone"#),
        ("0 0 0 L-1,5 * ?", "cannot be part of a list"),
        ("0 0 L-1 * MON", "needs * in the weekday field"),
        ("0 0 0 1 1 ? 2031-2030", r#"year field "2031-2030": 2031 is after 2030"#),
        ("@every 5m", "write the fields out"),
        ("CRON_TZ=UTC 0 3 * * *", "give it separately"),
        (&"1,".repeat(2000), "longer than"),
    ] {
        let error = Cron::parse(expression, TimeZone::UTC).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

/// One of the words in `choices`.
fn one_of(choices: &'static str) -> impl Strategy<Value = &'static str> {
    select(Vec::from_iter(choices.split(' ')))
}

/// A zone, and an instant at which its clocks change.
fn clock_change() -> impl Strategy<Value = (TimeZone, Timestamp)> {
    let zones = "America/New_York Europe/Dublin Australia/Lord_Howe America/Santiago \
                 Antarctica/Troll America/Havana Pacific/Chatham";
    (one_of(zones), 1_200_000_000..4_000_000_000i64).prop_map(|(name, second)| {
        let zone = zone::parse(name).unwrap();
        let from = Timestamp::from_second(second).unwrap();
        let change = zone.following(from).next().unwrap().timestamp();
        (zone, change)
    })
}

#[test]
fn times_rise_and_latest_until_agrees_with_next_after() {
    let fields = ["0 0 59 */20 *", "0 30 * */15 0/20 50-10", "* 0 1 2 0-3 23 0/2", "* * * L-2 LW"];
    // Each is the index of a time found, and whether to probe before, at or after it.
    let probes = vec((0..19usize, -1..=1i64), 5);
    let case = (fields.map(one_of), clock_change(), -7_200_000..3_600_000i64, probes);
    property::check(400, case, |(fields, (zone, change), millis, probes)| {
        let cron = Cron::parse(&(fields.join(" ") + " * ?"), zone).unwrap();
        let from = change + SignedDuration::from_millis(millis);
        let found = times(&cron, from, 20);
        assert_eq!(found.len(), 20, "{cron:?} after {from}");
        assert!(from < found[0] && found.is_sorted_by(|a, b| a < b), "{cron:?} after {from}");
        for (index, side) in probes {
            let until = found[index] + SignedDuration::from_millis(side * 700);
            let expected = found.iter().copied().rfind(|time| *time <= until);
            assert_eq!(cron.latest_until(from, until), expected, "{cron:?} {from} to {until}");
        }
    });
}

#[test]
fn clock_changes_agree_with_watching_the_clock() {
    const MINUTE: SignedDuration = SignedDuration::from_mins(1);
    let case = (
        clock_change(),
        select(vec![23i8, 0, 1, 2, 3]),
        select(vec![0i8, 15, 30, 45]),
        any::<bool>(),
    );
    property::check(200, case, |((zone, change), hour, minute, real_time)| {
        let minutes = if real_time { "*/15".to_owned() } else { minute.to_string() };
        let cron = Cron::parse(&format!("{minutes} {hour} * * *"), zone.clone()).unwrap();
        let matches = |wall: jiff::civil::DateTime| {
            wall.hour() == hour
                && if real_time { wall.minute() % 15 == 0 } else { wall.minute() == minute }
        };

        let start = change - MINUTE * 240;
        let mut furthest = zone.to_datetime(start);
        let mut expected = Vec::new();
        for now in (1..=480).map(|minutes| start + MINUTE * minutes) {
            let wall = zone.to_datetime(now);
            let mut newly_passed = false;
            while furthest < wall {
                furthest += MINUTE;
                newly_passed |= matches(furthest);
            }
            expected.extend((if real_time { matches(wall) } else { newly_passed }).then_some(now));
        }

        for after in (0..480).step_by(13).map(|minutes| start + MINUTE * minutes) {
            let found = cron.next_after(after).filter(|time| *time <= start + MINUTE * 480);
            let next = expected.iter().copied().find(|time| *time > after);
            assert_eq!(found, next, "{cron:?} after {after}");
        }
    });
}

#[test]
fn garbage_is_read_or_rejected_without_a_panic() {
    let pieces =
        "* ? , - / # L W L- 0 1 5 7 31 59 2030 65535 99999999999 MON dec @ + : GMT é 八 ， \0";
    let case = (vec(one_of(pieces), 1..5), 5..8usize, any::<Index>());
    let parsed = property::check(20_000, case, |(pieces, field_count, field)| {
        let garbage = pieces.concat();
        let _ = zone::parse_offset(&garbage);
        let mut fields = vec!["*"; field_count];
        *field.get_mut(&mut fields) = &garbage;
        let parsed = Cron::parse(&fields.join(" "), TimeZone::UTC);
        match &parsed {
            Ok(cron) => assert!(cron.next_after(Timestamp::MIN).is_some(), "{cron:?}"),
            Err(error) => {
                assert!(!matches!(error, CronError::Unsupported(_)), "{fields:?} {error}")
            }
        }
        parsed.is_ok()
    });
    let accepted = parsed.into_iter().filter(|is_accepted| *is_accepted).count();
    assert!(accepted > 500, "only {accepted} expressions got past the parser");
}

#[test]
fn the_last_minutes_of_the_last_year_lead_nowhere() {
    let cron = cron("*/13 * * * *", "America/New_York");
    let last = at("4999-12-31T23:52:00-05:00");
    assert_eq!(cron.next_after(last), None);
    assert_eq!(cron.latest_until(at("2030-01-01T00:00:00Z"), Timestamp::MAX), Some(last));
}
