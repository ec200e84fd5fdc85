//! When a recurring task's next round is, given its misfire policy, calendar and end.

use std::iter;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::chain::RECENT_ROUNDS;
use crate::schedule::calendar::Calendar;
use crate::schedule::recurrence::Recurrence;
use crate::task::options::{Misfire, Options};
use crate::task::{Invalid, TaskRow, Timing};
use crate::time;

/// How long a round may take to start on time. Without it, a slot at `until` could never run.
const START_GRACE: Duration = Duration::from_secs(2);
/// Counting a month of missed seconds would hold up every other task.
const MAX_SLOTS_COUNTED: usize = 100;

/// When a task's next round is due, before any misfire policy.
pub fn first_due(timing: &Timing, now: Timestamp) -> Result<Timestamp, Invalid> {
    let Timing { first, next, .. } = *timing;
    let (recurrence, earliest) = match (&timing.recurrence, next) {
        (Some(cron @ Recurrence::Cron(_)), _) => {
            // Strictly after now, so that clearing the time as a slot has run does not repeat it.
            (cron, next.unwrap_or(time::after(now, time::INSTANT)))
        }
        (Some(interval), None) => (interval, now),
        _ => return Ok(next.max(first).unwrap_or(now)),
    };
    let earliest = first.map_or(earliest, |first| first.max(earliest));
    match next.filter(|next| *next == earliest) {
        // The user's time may lie past the last slot, but the cron must have one.
        Some(next) => slot_from(recurrence, next, next.min(now)).map(|_| next),
        None => slot_from(recurrence, first.unwrap_or(earliest), earliest),
    }
}

pub(super) fn slot_from(
    recurrence: &Recurrence,
    anchor: Timestamp,
    earliest: Timestamp,
) -> Result<Timestamp, Invalid> {
    let never = || Invalid::new("cronString", format!("never fires after {earliest:.0}"));
    recurrence.first_from(anchor, earliest).ok_or_else(never)
}

/// `jitter`, or less where that could put the start of `slot` past the task's end.
pub(super) fn longest_jitter(
    jitter: Duration,
    slot: Timestamp,
    task: &TaskRow,
    options: &Options,
) -> Duration {
    let end = options.until.as_ref().and_then(|until| Some(until.0.in_zone(&task.zone().ok()?)));
    end.map_or(jitter, |end| jitter.min(time::between(slot, end).saturating_sub(START_GRACE)))
}

/// A recurring task's slots.
pub(super) struct Slots<'a> {
    pub recurrence: &'a Recurrence,
    pub zone: &'a TimeZone,
    pub options: &'a Options,
    pub calendar: Option<&'a Calendar>,
}

/// Slots that do not run.
pub(super) struct Skip {
    /// The slot to go on with; `None` if there are no more.
    pub resume: Option<Timestamp>,
    pub note: String,
    /// The first few that were missed, and the last.
    pub missed: Vec<Timestamp>,
}

impl Slots<'_> {
    /// Whether the task still runs at `slot`, having ended `rounds`.
    pub fn reach(&self, slot: Timestamp, rounds: i64) -> bool {
        slot <= self.end() && self.options.max_rounds.is_none_or(|most| rounds < most.into())
    }

    /// Whether a round for `slot` may start at `now`. A late one may not, once the task has ended.
    pub fn may_start(&self, slot: Timestamp, rounds: i64, now: Timestamp) -> bool {
        self.reach(slot, rounds) && now <= self.end().max(time::after(slot, START_GRACE))
    }

    /// `slot`, or the first one from `since` on if that is later.
    pub fn not_before(&self, slot: Timestamp, since: Option<Timestamp>) -> Option<Timestamp> {
        match since.filter(|since| *since > slot) {
            Some(since) => self.recurrence.first_from(slot, since),
            None => Some(slot),
        }
    }

    /// Passes over the rest of the day, if `due` is on a day off.
    pub fn skip_day_off(&self, due: Timestamp) -> Option<Skip> {
        let (day, [_, next_day]) = self.calendar?.day_off(due, self.zone)?;
        let name = self.options.calendar.as_ref()?;
        let note = format!("{day} is a day off in the calendar `{name}`");
        Some(Skip { resume: self.recurrence.first_from(due, next_day), note, missed: Vec::new() })
    }

    /// Passes over `due` and those after it as the misfire policy says. Between `due` and
    /// `since`, when the schedule was changed, there are none.
    pub fn skip_missed(
        &self,
        due: Timestamp,
        since: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<Skip> {
        let is_delay = matches!(self.recurrence, Recurrence::Delay(_));
        if is_delay || time::between(due, now) <= self.options.misfire_threshold() {
            return None;
        }
        let resume = match self.options.misfire.unwrap_or_default() {
            Misfire::All => return None,
            Misfire::Once => {
                let latest = self.latest_working(due, now.min(self.end()));
                Some(latest.filter(|slot| Some(*slot) >= since)?)
            }
            Misfire::Skip => {
                let fresh = time::before(now, self.options.misfire_threshold());
                self.recurrence.first_from(due, fresh.max(since.unwrap_or(fresh)))
            }
        };
        let end = resume.map_or(now, |slot| time::before(slot, time::INSTANT));
        let last = self.recurrence.latest_until(due, end).filter(|slot| Some(*slot) >= since);
        let last = last.unwrap_or(due);
        let after = since.map_or(due, |since| due.max(time::before(since, time::INSTANT)));
        let slots = iter::once(due).chain(self.recurrence.upcoming(due, after));
        let mut missed: Vec<_> =
            slots.take_while(|slot| *slot <= last).take(MAX_SLOTS_COUNTED + 1).collect();
        let note = match missed.len() {
            1 => format!("skipped 1 missed slot, {due}"),
            count @ ..=MAX_SLOTS_COUNTED => {
                format!("skipped {count} missed slots, {due} to {last}")
            }
            _ => format!("skipped over {MAX_SLOTS_COUNTED} missed slots, {due} to {last}"),
        };
        missed.truncate(RECENT_ROUNDS);
        missed.extend(Some(last).filter(|last| !missed.contains(last)));
        missed.retain(|slot| self.skip_day_off(*slot).is_none());
        Some(Skip { resume, note, missed })
    }

    fn latest_working(&self, after: Timestamp, mut until: Timestamp) -> Option<Timestamp> {
        loop {
            let slot = self.recurrence.latest_until(after, until)?;
            match self.calendar.and_then(|calendar| calendar.day_off(slot, self.zone)) {
                Some((_, [start, _])) => until = time::before(start.min(slot), time::INSTANT),
                None => return Some(slot),
            }
        }
    }

    pub fn end(&self) -> Timestamp {
        self.options.until.as_ref().map_or(Timestamp::MAX, |until| until.0.in_zone(self.zone))
    }
}
