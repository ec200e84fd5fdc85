//! Counting fire times without visiting each. A cron fires equally often in every day, hour and
//! minute in which it fires at all, unless the clocks change, so one of each is counted.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{BackfillPlan, span_of};
use crate::schedule::calendar::Calendar;
use crate::schedule::recurrence::Recurrence;
use crate::time;

const NANOSECOND: Duration = Duration::from_nanos(1);
/// For a day, an hour and a minute: the length in seconds, and how long before its start a clock
/// change can still make a part of it repeat.
const UNITS: [(i64, i64); 3] = [(86_400, 7200), (3600, 7200), (60, 0)];

struct Counter<'a> {
    recurrence: &'a Recurrence,
    zone: &'a TimeZone,
    /// Any fire time.
    anchor: Timestamp,
    /// The fire times in each of [`UNITS`], once known.
    per_unit: [Option<u64>; 3],
}

/// Adds the fire times from the fire time `first` to `until` that are on working days.
pub(super) fn add(
    plan: &mut BackfillPlan,
    recurrence: &Recurrence,
    calendar: Option<&Calendar>,
    [first, until]: [Timestamp; 2],
) {
    let zone = &plan.zone;
    let mut counter = Counter { recurrence, zone, anchor: first, per_unit: [None; 3] };
    let mut from = first;
    let end = until.checked_add(NANOSECOND).unwrap_or(until);
    let mut last_span = None;
    while let Some(fire_time) = counter.first_in(from, end) {
        let day = zone.to_datetime(fire_time).date();
        let next_day = span_of(day, zone)[1].max(time::after(fire_time, NANOSECOND));
        let stop = calendar.map_or(end, |_| next_day.min(end));
        if calendar.is_none_or(|calendar| calendar.is_working_day(day)) {
            plan.rounds += counter.count(0, from, stop);
            plan.first = Some(plan.first.map_or(fire_time, |first| first.min(fire_time)));
            last_span = Some((fire_time, time::before(stop, NANOSECOND)));
        }
        from = stop;
    }
    let last = last_span
        .map(|(fire_time, until)| recurrence.latest_until(fire_time, until).unwrap_or(fire_time));
    plan.last = plan.last.max(last);
}

impl Counter<'_> {
    fn first_in(&self, from: Timestamp, end: Timestamp) -> Option<Timestamp> {
        let fire_time = (from < end).then(|| self.recurrence.first_from(self.anchor, from))?;
        fire_time.filter(|fire_time| *fire_time < end)
    }

    /// The fire times from `from` to before `end`, in units of this level and smaller.
    fn count(&mut self, level: usize, mut from: Timestamp, end: Timestamp) -> u64 {
        if let Recurrence::Every(period) | Recurrence::Delay(period) = self.recurrence {
            let span = self.first_in(from, end).map(|fire_time| time::between(fire_time, end));
            return span.map_or(0, |span| span.as_nanos().div_ceil(period.as_nanos()) as u64);
        }
        let at = |second| Timestamp::from_second(second).unwrap_or(Timestamp::MAX);
        let mut total = 0;
        while let Some(fire_time) = self.first_in(from, end) {
            let second = fire_time.as_second();
            let Some((length, margin)) = UNITS.get(level) else {
                total += 1;
                from = at(second + 1);
                continue;
            };
            let on_the_clock = second + i64::from(self.zone.to_offset(fire_time).seconds());
            let start = second - on_the_clock.rem_euclid(*length);
            let change = self.zone.following(at(start - margin - 1)).next();
            let (start, stop) = (at(start), at(start + length));
            let is_regular = from <= start
                && stop <= end
                && change.is_none_or(|change| change.timestamp() > stop);
            let known = self.per_unit[level].filter(|_| is_regular);
            let count =
                known.unwrap_or_else(|| self.count(level + 1, from.max(start), stop.min(end)));
            if is_regular {
                self.per_unit[level] = Some(count);
            }
            total += count;
            from = stop;
        }
        total
    }
}
