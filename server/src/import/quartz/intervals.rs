//! Writes calendar-interval and daily triggers as crons or intervals, where one fits exactly.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use taskbell_core::task::Invalid;

use super::{Obstacle, no_equivalent};
use crate::import::Timing;

const DAY_SECONDS: u64 = 86_400;
const WEEKDAYS: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];
/// Every month has this day.
const LAST_COMMON_DAY: i8 = 28;
/// Enough for a window's first hour, its last hour and two patterns between them.
const MAX_CRONS: usize = 4;

pub fn positive(column: &'static str, interval: i64) -> Result<u64, Invalid> {
    let interval = u64::try_from(interval).ok().filter(|interval| *interval > 0);
    interval.ok_or_else(|| Invalid::new(column, "must be above zero"))
}

fn seconds_in(unit: &str) -> Option<u64> {
    let units = [("SECOND", 1), ("MINUTE", 60), ("HOUR", 3600)];
    units.into_iter().find(|(name, _)| *name == unit).map(|(_, seconds)| seconds)
}

/// A calendar-interval trigger adds days, weeks and months to `start` as its zone's clocks show it.
pub fn by_calendar(
    interval: i64,
    unit: &str,
    zone: &TimeZone,
    start: Timestamp,
    next: Timestamp,
) -> Result<Timing, Obstacle> {
    let count = positive("interval", interval)?;
    let start = zone.to_datetime(start);
    let every =
        |unit: u64| Timing::Every(Duration::from_secs(count.saturating_mul(unit)), Some(next));
    let cron = |days: &str| {
        Timing::Cron(format!("{} {} {} {days}", start.second(), start.minute(), start.hour()))
    };
    let in_months = |step| {
        let months = (0..12).step_by(step).map(|n| (start.month() as u64 - 1 + n) % 12 + 1);
        cron(&format!("{} {} ?", start.day(), field(&months.collect(), 12)))
    };
    if let Some(seconds) = seconds_in(unit) {
        return Ok(every(seconds));
    }
    let has_fixed_days = zone.following(next).next().is_none();
    let is_in_each_month = start.day() <= LAST_COMMON_DAY;
    Ok(match (unit, count) {
        ("DAY", 1) => cron("* * ?"),
        ("DAY", 7) | ("WEEK", 1) => {
            cron(&format!("? * {}", WEEKDAYS[start.weekday().to_sunday_zero_offset() as usize]))
        }
        ("DAY", _) if has_fixed_days => every(DAY_SECONDS),
        ("WEEK", _) if has_fixed_days => every(7 * DAY_SECONDS),
        ("MONTH", 1 | 2 | 3 | 4 | 6 | 12) if is_in_each_month => in_months(count as usize),
        ("YEAR", 1) if is_in_each_month || start.month() != 2 => in_months(12),
        _ => {
            let reason = format!("no cron fires every {count} {unit} from {}", start.date());
            return Err(no_equivalent("CAL_INT", reason));
        }
    })
}

/// Returns a cron for each set of hours that fire at the same minutes and seconds, with what it
/// adds to the task's id.
pub fn daily(
    interval: i64,
    unit: &str,
    weekdays: &str,
    window: &str,
) -> Result<Vec<(String, Timing)>, Obstacle> {
    let unreadable = || Invalid::new("DAILY_I", "its unit, days or times cannot be read");
    let seconds = seconds_in(unit).ok_or_else(unreadable)?;
    let step = positive("interval", interval)?.saturating_mul(seconds).min(DAY_SECONDS);
    let (first, last) = seconds_of_day(window).ok_or_else(unreadable)?;
    let days = day_fields(weekdays).ok_or_else(unreadable)?;

    let mut by_hour = BTreeMap::<_, Vec<_>>::new();
    for time in (first..=last).step_by(step as usize) {
        by_hour.entry(time / 3600).or_default().push(time % 3600);
    }
    let mut patterns = Vec::<(Vec<u64>, BTreeSet<u64>)>::new();
    for (hour, times) in by_hour {
        match patterns.iter_mut().find(|(pattern, _)| *pattern == times) {
            Some((_, hours)) => hours.extend([hour]),
            None => patterns.push((times, [hour].into())),
        }
    }
    let cron = |(index, (times, hours)): (usize, &(Vec<u64>, BTreeSet<u64>))| {
        let minutes: BTreeSet<_> = times.iter().map(|time| time / 60).collect();
        let seconds: BTreeSet<_> = times.iter().map(|time| time % 60).collect();
        let suffix = if index == 0 { String::new() } else { format!("-{}h", hours.first()?) };
        let fields = [field(&seconds, 60), field(&minutes, 60), field(hours, 24), days.clone()];
        let is_exact = minutes.len() * seconds.len() == times.len();
        is_exact.then(|| (suffix, Timing::Cron(fields.join(" "))))
    };
    let crons = patterns.iter().enumerate().map(cron).collect::<Option<Vec<_>>>();
    let crons = crons.filter(|crons| (1..=MAX_CRONS).contains(&crons.len()));
    crons.ok_or_else(|| no_equivalent("DAILY_I", format!("no cron fires every {interval} {unit}")))
}

fn numbers(list: &str) -> Option<Vec<u8>> {
    let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
    items.map(|item| item.parse().ok()).collect()
}

/// The first and last second of a window such as `9,0,0,17,30,0`.
fn seconds_of_day(window: &str) -> Option<(u64, u64)> {
    let parts = numbers(window)?;
    let second = |time: &[u8]| time.iter().fold(0, |sum, part| sum * 60 + u64::from(*part));
    let mut times = parts.chunks_exact(3).map(second);
    let (first, last) = (times.next().unwrap_or(0), times.next().unwrap_or(DAY_SECONDS - 1));
    (parts.len().is_multiple_of(3) && last < DAY_SECONDS).then_some((first, last))
}

/// The day, month and weekday fields for a list such as `2,3`, where 1 is Sunday.
fn day_fields(weekdays: &str) -> Option<String> {
    let days = BTreeSet::from_iter(numbers(weekdays)?);
    let name = |day: &u8| WEEKDAYS.get(usize::from(*day).checked_sub(1)?).copied();
    let names = days.iter().map(name).collect::<Option<Vec<_>>>()?;
    Some(if names.len().is_multiple_of(7) {
        "* * ?".into()
    } else {
        format!("? * {}", names.join(","))
    })
}

/// Writes the values of a field that has `size` of them.
fn field(values: &BTreeSet<u64>, size: usize) -> String {
    let values = Vec::from_iter(values);
    let steps: BTreeSet<_> = values.windows(2).map(|pair| pair[1] - pair[0]).collect();
    match (&values[..], &Vec::from_iter(steps)[..]) {
        _ if values.len() == size => "*".into(),
        ([first, _, .., last], [1]) => format!("{first}-{last}"),
        ([first, _, .., last], [step]) => format!("{first}-{last}/{step}"),
        _ => values.iter().map(ToString::to_string).collect::<Vec<_>>().join(","),
    }
}
