//! When a recurring task's next round is, given its misfire policy, calendar and end.

use std::iter;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::chain::RECENT_ROUNDS;
use crate::duration;
use crate::schedule::calendar::Calendar;
use crate::schedule::recurrence::Recurrence;
use crate::task::TaskRow;
use crate::task::options::{Misfire, Options};
use crate::time;

/// How late a round may start after the task's end. Without this grace period, a fire time exactly
/// at `until` could never run.
const START_GRACE: Duration = Duration::from_secs(2);
/// Missed fire times are counted only up to this many, because counting a month of seconds would
/// delay every other task.
const MAX_MISSED_COUNTED: usize = 100;

/// Returns `jitter`, reduced if it could delay the start of `fire_time` past the task's end, or
/// make the round expire.
#[cfg(feature = "scheduler")]
pub(super) fn max_jitter(
    jitter: Duration,
    fire_time: Timestamp,
    task: &TaskRow,
    options: &Options,
) -> Duration {
    let jitter = options.expires_after.map_or(jitter, |limit| jitter.min(limit.0 / 2));
    let end = options.until.as_ref().and_then(|until| Some(until.0.in_zone(&task.zone().ok()?)));
    end.map_or(jitter, |end| jitter.min(time::between(fire_time, end).saturating_sub(START_GRACE)))
}

/// A recurring task's fire times.
pub(super) struct FireTimes<'a> {
    pub recurrence: &'a Recurrence,
    pub zone: &'a TimeZone,
    pub options: &'a Options,
    pub calendar: Option<&'a Calendar>,
}

/// Fire times that do not run.
pub(super) struct Skip {
    /// The next fire time to consider, or `None` if there are no more.
    pub resume: Option<Timestamp>,
    pub note: String,
    /// The first few fire times that were missed, and the last one.
    pub missed: Vec<Timestamp>,
}

impl FireTimes<'_> {
    /// Whether `fire_time` is within the task's `until` and `max_rounds`, after `rounds` rounds.
    pub fn is_within_bounds(&self, fire_time: Timestamp, rounds: i64) -> bool {
        fire_time <= self.end() && self.options.max_rounds.is_none_or(|max| rounds < max.into())
    }

    /// Whether a round for `fire_time` may start at `now`. A late one may not, once the task has
    /// ended.
    pub fn may_start(&self, fire_time: Timestamp, rounds: i64, now: Timestamp) -> bool {
        self.is_within_bounds(fire_time, rounds)
            && now <= self.end().max(time::after(fire_time, START_GRACE))
    }

    /// `fire_time`, or the first one from `since` on if that is later.
    #[cfg(feature = "scheduler")]
    pub fn not_before(&self, fire_time: Timestamp, since: Option<Timestamp>) -> Option<Timestamp> {
        match since.filter(|since| *since > fire_time) {
            Some(since) => self.recurrence.first_from(fire_time, since),
            None => Some(fire_time),
        }
    }

    /// Skips the rest of the day, if `due` is on a day off.
    pub fn skip_day_off(&self, due: Timestamp) -> Option<Skip> {
        let (day, [_, next_day]) = self.calendar?.day_off(due, self.zone)?;
        let name = self.options.calendar.as_ref()?;
        let note = format!("{day} is a day off in the calendar `{name}`");
        Some(Skip { resume: self.recurrence.first_from(due, next_day), note, missed: Vec::new() })
    }

    /// Skips `due` and later fire times as the misfire policy and `expires_after` say. `since` is when
    /// the schedule was last changed; no fire times lie between `due` and it.
    pub fn skip_missed(
        &self,
        due: Timestamp,
        since: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<Skip> {
        if matches!(self.recurrence, Recurrence::Delay(_)) {
            return None;
        }
        let by_policy = self.resume_by_policy(due, since, now);
        let expiry = self.options.expires_after.map(|limit| limit.0);
        let expiry = expiry.filter(|limit| time::between(due, now) > *limit);
        let by_expiry = expiry.map(|limit| self.first_fresh(due, since, time::before(now, limit)));
        let resume = by_policy.into_iter().chain(by_expiry).reduce(|a, b| Some(a?.max(b?)))?;
        let end = resume.map_or(now, |fire_time| time::before(fire_time, time::INSTANT));
        let last =
            self.recurrence.latest_until(due, end).filter(|fire_time| Some(*fire_time) >= since);
        let last = last.unwrap_or(due);
        let after = since.map_or(due, |since| due.max(time::before(since, time::INSTANT)));
        let fire_times = iter::once(due).chain(self.recurrence.upcoming(due, after));
        let mut missed: Vec<_> = fire_times
            .take_while(|fire_time| *fire_time <= last)
            .take(MAX_MISSED_COUNTED + 1)
            .collect();
        let mut note = match missed.len() {
            1 => format!("skipped 1 missed fire time, {due}"),
            count @ ..=MAX_MISSED_COUNTED => {
                format!("skipped {count} missed fire times, {due} to {last}")
            }
            _ => format!("skipped over {MAX_MISSED_COUNTED} missed fire times, {due} to {last}"),
        };
        if let Some(limit) = expiry.filter(|_| by_policy != Some(resume)) {
            note = format!("{note}; {}", expiry_cause(limit));
        }
        missed.truncate(RECENT_ROUNDS);
        if !missed.contains(&last) {
            missed.push(last);
        }
        missed.retain(|fire_time| self.skip_day_off(*fire_time).is_none());
        Some(Skip { resume, note, missed })
    }

    /// Where the misfire policy resumes, or `None` if it skips nothing.
    fn resume_by_policy(
        &self,
        due: Timestamp,
        since: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<Option<Timestamp>> {
        let threshold = self.options.misfire_threshold();
        match self.options.misfire.unwrap_or_default() {
            _ if time::between(due, now) <= threshold => None,
            Misfire::All => None,
            Misfire::Once => {
                let latest = self.latest_working(due, now.min(self.end()));
                latest.filter(|fire_time| Some(*fire_time) >= since).map(Some)
            }
            Misfire::Skip => Some(self.first_fresh(due, since, time::before(now, threshold))),
        }
    }

    fn first_fresh(
        &self,
        due: Timestamp,
        since: Option<Timestamp>,
        fresh: Timestamp,
    ) -> Option<Timestamp> {
        self.recurrence.first_from(due, fresh.max(since.unwrap_or(fresh)))
    }

    fn latest_working(&self, after: Timestamp, mut until: Timestamp) -> Option<Timestamp> {
        loop {
            let fire_time = self.recurrence.latest_until(after, until)?;
            match self.calendar.and_then(|calendar| calendar.day_off(fire_time, self.zone)) {
                Some((_, [start, _])) => until = time::before(start.min(fire_time), time::INSTANT),
                None => return Some(fire_time),
            }
        }
    }

    pub fn end(&self) -> Timestamp {
        self.options.until.as_ref().map_or(Timestamp::MAX, |until| until.0.in_zone(self.zone))
    }
}

pub(super) fn expiry_cause(limit: Duration) -> String {
    format!("expired: not started within {} of the planned time", duration::format(limit))
}
