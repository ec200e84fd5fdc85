//! How often a schedule fires. Only its holidays depend on the year, so a chain keeps its lead.

use std::collections::HashMap;
use std::iter::successors;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, ToSpan};

use crate::schedule::calendar::Calendar;
use crate::schedule::cron::Cron;

const DAY_SECONDS: i64 = 86_400;
const MAX_CACHED: usize = 4096;

/// Caches the counts, because each takes a few hundred searches of the expression.
static CACHE: LazyLock<Mutex<HashMap<String, Weekdays>>> = LazyLock::new(Mutex::default);

/// The number of fire times on each weekday from Monday, in 52 weeks and in a year. Both are
/// needed: the first makes Mondays as frequent as Tuesdays, and the second makes the first of each
/// month as frequent as the last.
type Weekdays = [[f64; 7]; 2];

#[derive(Clone, Copy, Debug)]
pub(super) struct Frequency {
    /// In 52 weeks and in a year.
    times: [f64; 2],
    holidays: isize,
}

impl Frequency {
    pub fn of_interval(interval: Duration, calendar: Option<&Calendar>) -> Self {
        let daily = DAY_SECONDS as f64 / interval.as_secs_f64();
        Self::new([[52.0 * daily; 7], [365.0 / 7.0 * daily; 7]], calendar)
    }

    pub fn of_cron(expression: &str, calendar: Option<&Calendar>) -> Self {
        let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        let count = || count_weekdays(expression).unwrap_or_default();
        Self::new(*cache.entry(expression.to_owned()).or_insert_with(count), calendar)
    }

    fn new(weekdays: Weekdays, calendar: Option<&Calendar>) -> Self {
        let is_worked =
            |(day, _): &(i8, f64)| calendar.is_none_or(|calendar| !calendar.is_weekend(*day));
        let sum = |days: [f64; 7]| (1..).zip(days).filter(is_worked).map(|(_, count)| count).sum();
        Self { times: weekdays.map(sum), holidays: 0 }
    }

    /// Holidays in the year of `day` decide between schedules that are otherwise alike.
    pub fn with_holidays(self, calendar: Option<&Calendar>, day: Date) -> Self {
        Self { holidays: calendar.map_or(0, |calendar| calendar.net_days_off(day)), ..self }
    }

    pub fn is_below(&self, other: &Self) -> bool {
        // The margin absorbs rounding errors, which would otherwise make `@every 24h` differ from
        // `@daily`.
        let is_less = |one: &Self, other: &Self| {
            one.times.iter().zip(other.times).all(|(one, other)| one * (1.0 + 1e-9) < other)
        };
        is_less(self, other) || (!is_less(other, self) && self.holidays > other.holidays)
    }
}

/// Counts the fire times in the first year that the expression fires in, ignoring daylight saving.
fn count_weekdays(expression: &str) -> Option<Weekdays> {
    let cron = Cron::parse(expression, TimeZone::UTC).ok()?;
    let from =
        |second: i64| Some(cron.next_after(Timestamp::from_second(second - 1).ok()?)?.as_second());
    let first = from(0)?;
    // The first fire time in each `unit` that has any, from the very first to the second `end`.
    let units = |unit: i64, end: i64| {
        successors(Some(first), move |time| from(time - time % unit + unit))
            .take_while(move |time| *time < end)
    };
    // Every day that it fires on has the same hours, every hour the same minutes, and every minute
    // the same seconds.
    let count = |unit, whole: i64| units(unit, first - first % whole + whole).count();
    let daily = (count(3600, DAY_SECONDS) * count(60, 3600) * count(1, 60)) as f64;

    let date = |second| Some(Offset::UTC.to_datetime(Timestamp::from_second(second).ok()?).date());
    let new_year: Date = date(first)?.first_of_year().checked_add(1.year()).ok()?;
    let end = Offset::UTC.to_timestamp(new_year.into()).ok()?.as_second();
    let mut weekdays = Weekdays::default();
    for day in units(DAY_SECONDS, end).filter_map(date) {
        let weekday = day.weekday().to_monday_zero_offset() as usize;
        weekdays[0][weekday] += if day.day_of_year() <= 52 * 7 { daily } else { 0.0 };
        weekdays[1][weekday] += daily;
    }
    Some(weekdays)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedules_are_ranked_by_how_often_they_fire() {
        let cron = |text| Frequency::of_cron(text, None);
        let every = |seconds| Frequency::of_interval(Duration::from_secs(seconds), None);
        let day = "2030-06-01".parse().unwrap();
        let on = |it| Frequency::of_cron("0 1 * * *", Some(&it)).with_holidays(Some(&it), day);
        let next_years = Calendar::new().days_off(["2031-01-01".parse().unwrap()]);
        let holiday = Calendar::new().days_off(["2030-01-01".parse().unwrap()]);
        let rarest_first = [
            vec![cron("@yearly"), cron("0 0 0 1 7 ? 2098")],
            vec![cron("0 0 0 1 * ?"), cron("0 0 23 L * ?")],
            vec![cron("0 1 * * THU"), cron("0 2 * * FRI"), every(7 * 86_400)],
            vec![on(holiday)],
            vec![on(next_years), cron("0 1 * * MON-FRI"), cron("0 1 * * TUE-SAT")],
            vec![cron("0 1 * * *"), cron("59 23 * * *"), every(86_400)],
            vec![cron("0,1 0 * * *"), cron("0 3,15 * * *")],
            vec![cron("*/2 * * * * ?"), cron("1/2 * * * * ?"), every(2)],
            vec![cron("* * * * * ?")],
        ];
        let ranked = || {
            (0..).zip(&rarest_first).flat_map(|(rank, ties)| ties.iter().map(move |it| (rank, it)))
        };
        for (rank, one) in ranked() {
            for (other_rank, other) in ranked() {
                assert_eq!(one.is_below(other), rank < other_rank, "{one:?} and {other:?}");
            }
        }
    }
}
