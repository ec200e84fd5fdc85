//! When a task is due, before its misfire policy and calendar apply.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{Invalid, SchedulePlan, TaskRow, filled};
use crate::name::digest;
use crate::schedule::recurrence::Recurrence;
use crate::time;

/// The parsed columns that say when a task runs.
#[derive(Clone, Debug)]
pub struct Timing {
    pub first: Option<Timestamp>,
    pub next: Option<Timestamp>,
    pub recurrence: Option<Recurrence>,
    pub zone: TimeZone,
}

/// When a task's next round is due, before any misfire policy.
pub(crate) fn first_due(timing: &Timing, now: Timestamp) -> Result<Timestamp, Invalid> {
    let Timing { first, next, .. } = *timing;
    let (recurrence, earliest) = match (&timing.recurrence, next) {
        (Some(cron @ Recurrence::Cron(_)), _) => {
            // Strictly after now, so that clearing the time just after a round does not repeat its
            // fire time.
            (cron, next.unwrap_or(time::after(now, time::INSTANT)))
        }
        (Some(interval), None) => (interval, now),
        _ => return Ok(next.max(first).unwrap_or(now)),
    };
    let earliest = first.map_or(earliest, |first| first.max(earliest));
    match next.filter(|next| *next == earliest) {
        // The user's time may be after the last fire time, but a cron that never fires is still an
        // error.
        Some(next) => fire_time_from(recurrence, next, next.min(now)).map(|_| next),
        None => fire_time_from(recurrence, first.unwrap_or(earliest), earliest),
    }
}

/// Returns the first fire time at or after `earliest`, or an error if there is none.
pub(crate) fn fire_time_from(
    recurrence: &Recurrence,
    anchor: Timestamp,
    earliest: Timestamp,
) -> Result<Timestamp, Invalid> {
    let never = || Invalid::new("cronString", format!("never fires after {earliest:.0}"));
    recurrence.first_from(anchor, earliest).ok_or_else(never)
}

/// Returns the plan of a row whose next time Taskbell has just computed.
pub(crate) fn new_plan(task: &TaskRow, timing: &Timing) -> SchedulePlan {
    let time = task.progress.next_trigger_time.clone();
    let first = timing.first;
    SchedulePlan {
        fire_times_digest: Some(fire_times_digest(task, timing)),
        time,
        first,
        ..SchedulePlan::default()
    }
}

/// A digest that changes whenever the cron, the interval or the cron's zone does.
pub(crate) fn fire_times_digest(task: &TaskRow, timing: &Timing) -> String {
    let text = filled(&task.cron_string).unwrap_or_default();
    let mut digest = match (&timing.recurrence, timing.zone.to_fixed_offset()) {
        (None, _) => return String::new(),
        (Some(Recurrence::Cron(_)), Ok(offset)) => digest(&[text, &offset.to_string()]),
        (Some(Recurrence::Cron(_)), Err(_)) => {
            digest(&[text, timing.zone.iana_name().unwrap_or_default()])
        }
        (Some(Recurrence::Every(period)), _) => {
            digest(&["@every", &period.as_millis().to_string()])
        }
        (Some(Recurrence::Delay(delay)), _) => digest(&["@delay", &delay.as_millis().to_string()]),
    };
    digest.truncate(16);
    digest
}
