//! The planned times of a task with a cron or `@every`, in the past as well as the future.

use std::iter::successors;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

use super::Member;
use super::frequency::Frequency;
use crate::schedule::calendar::{Calendar, MAX_DAYS_OFF};
use crate::schedule::recurrence::Recurrence;
use crate::time::{self, Moment};

const DAY: Duration = Duration::from_secs(86_400);

/// A task's planned times. They extend back before its first round, as a backfill does.
pub(super) struct PlannedTimes {
    pub task_id: String,
    expression: String,
    recurrence: Recurrence,
    zone: TimeZone,
    calendar: Option<Calendar>,
    /// Any fire time of an interval.
    anchor: Timestamp,
    /// The task's next time. The schedule has already handled all earlier times.
    next: Timestamp,
    /// The time that Taskbell had planned, if the user has replaced it with a later one.
    postponed_from: Option<Timestamp>,
    end: Timestamp,
}

impl PlannedTimes {
    pub fn of(member: &Member, at: Moment) -> Option<Self> {
        let row = Some(&member.row).filter(|_| member.may_have_periods())?;
        let timing = row.timing(at.column_zone).ok()?;
        let recurrence =
            timing.recurrence.filter(|recurrence| !matches!(recurrence, Recurrence::Delay(_)))?;
        let options = row.options().unwrap_or_default();
        let until = options.until.as_ref().map(|until| until.0.in_zone(&timing.zone));
        let next = match timing.next {
            _ if row.progress.has_ended() => Timestamp::MAX,
            Some(next) => next,
            // A server is about to give it a time in the future.
            None if row.progress.is_active() => at.now,
            None => timing.first.unwrap_or(Timestamp::MIN),
        };
        let ended_at = match timing.next {
            Some(next) => Some(time::before(next, time::INSTANT)),
            None => member.last_recorded.filter(|_| options.max_rounds.is_some()),
        };
        let end = ended_at.filter(|_| row.progress.has_ended()).into_iter().chain(until).min();
        let plan = &row.progress.plan;
        let postponed_from =
            match plan.time.as_ref().and_then(|text| time::from_column(text, at.column_zone)) {
                Some(planned) if planned < next => Some(planned),
                _ => {
                    plan.last.filter(|_| plan.by_user).map(|last| time::after(last, time::INSTANT))
                }
            };
        Some(Self {
            postponed_from: postponed_from.filter(|_| !row.progress.has_ended()),
            task_id: row.id.clone(),
            expression: row.cron_string.clone()?,
            recurrence,
            zone: timing.zone,
            calendar: member.calendar.clone(),
            anchor: timing.next.or(member.last_recorded).or(timing.first).unwrap_or_default(),
            next,
            end: end.unwrap_or(Timestamp::MAX),
        })
    }

    /// Whether the round of `fire_time` has ended, was missed, or was never due.
    #[cfg(feature = "scheduler")]
    pub fn has_passed(&self, fire_time: Timestamp) -> bool {
        fire_time < self.next
    }

    /// Whether the user has postponed the round of `fire_time`, by writing a later time.
    #[cfg(feature = "scheduler")]
    pub fn is_postponed(&self, fire_time: Timestamp) -> bool {
        self.postponed_from.is_some_and(|from| from <= fire_time)
    }

    pub fn is_rarer_than(&self, other: &Self, time: Timestamp) -> bool {
        self.task_id != other.task_id && self.frequency(time).is_below(&other.frequency(time))
    }

    fn frequency(&self, time: Timestamp) -> Frequency {
        let calendar = self.calendar.as_ref();
        let frequency = match self.recurrence {
            Recurrence::Every(interval) => Frequency::of_interval(interval, calendar),
            _ => Frequency::of_cron(&self.expression, calendar),
        };
        frequency.with_holidays(calendar, Offset::UTC.to_datetime(time).date())
    }

    /// Whether the schedule has ended, and `time` is more than half an interval after its last fire
    /// time.
    pub fn has_ended_before(&self, time: Timestamp) -> bool {
        self.at_or_after(time).is_none()
            && self.at_or_before(time).is_none_or(|last| {
                let gap = self.before(last).map_or(DAY, |before| time::between(before, last));
                time::between(last, time) > gap / 2
            })
    }

    pub fn at_or_after(&self, mut earliest: Timestamp) -> Option<Timestamp> {
        for _ in 0..MAX_DAYS_OFF {
            let fire_time = self.recurrence.first_from(self.anchor, earliest)?;
            match self.day_off(fire_time) {
                _ if fire_time > self.end => break,
                Some([_, next_day]) => earliest = next_day,
                None => return Some(fire_time),
            }
        }
        None
    }

    pub fn at_or_before(&self, latest: Timestamp) -> Option<Timestamp> {
        let mut latest = latest.min(self.end);
        for _ in 0..MAX_DAYS_OFF {
            let fire_time = match &self.recurrence {
                // A short search first, since most tasks fire every day.
                Recurrence::Cron(cron) => (cron.latest_until(time::before(latest, DAY), latest))
                    .or_else(|| cron.latest_until(Timestamp::MIN, latest))?,
                Recurrence::Every(interval) | Recurrence::Delay(interval) => {
                    self.recurrence.next_after(self.anchor, time::before(latest, *interval))?
                }
            };
            match self.day_off(fire_time) {
                Some([start, _]) => latest = time::before(start.min(fire_time), time::INSTANT),
                None => return Some(fire_time),
            }
        }
        None
    }

    #[cfg(feature = "scheduler")]
    pub fn after(&self, fire_time: Timestamp) -> Option<Timestamp> {
        self.at_or_after(time::after(fire_time, time::INSTANT))
    }

    pub fn before(&self, fire_time: Timestamp) -> Option<Timestamp> {
        self.at_or_before(time::before(fire_time, time::INSTANT))
    }

    /// The fire times from `latest` backwards.
    #[cfg(feature = "scheduler")]
    pub fn up_to(&self, latest: Timestamp) -> impl Iterator<Item = Timestamp> {
        successors(self.at_or_before(latest), |fire_time| self.before(*fire_time))
    }

    /// The fire time nearest to `time`, or the earlier one on a tie.
    #[cfg(feature = "scheduler")]
    pub fn nearest(&self, time: Timestamp) -> Option<Timestamp> {
        let after = self.at_or_after(time);
        if after == Some(time) {
            return after;
        }
        let fire_times = self.at_or_before(time).into_iter().chain(after);
        fire_times.min_by_key(|fire_time| fire_time.duration_since(time).abs())
    }

    /// The inclusive range of times whose nearest fire time is `fire_time`.
    #[cfg(feature = "scheduler")]
    pub fn nearest_to(&self, fire_time: Timestamp) -> [Timestamp; 2] {
        let middle = |from: Timestamp, to| {
            let half = Duration::from_millis(time::between(from, to).as_millis() as u64 / 2);
            time::after(from, half)
        };
        [
            self.before(fire_time).map_or(Timestamp::MIN, |before| {
                time::after(middle(before, fire_time), time::INSTANT)
            }),
            self.after(fire_time).map_or(Timestamp::MAX, |after| middle(fire_time, after)),
        ]
    }

    /// The fire times before and after `fire_time`, or the minimum and maximum timestamps if there
    /// are none.
    #[cfg(feature = "scheduler")]
    pub fn around(&self, fire_time: Timestamp) -> [Timestamp; 2] {
        [
            self.before(fire_time).unwrap_or(Timestamp::MIN),
            self.after(fire_time).unwrap_or(Timestamp::MAX),
        ]
    }

    fn day_off(&self, fire_time: Timestamp) -> Option<[Timestamp; 2]> {
        Some(self.calendar.as_ref()?.day_off(fire_time, &self.zone)?.1)
    }
}
