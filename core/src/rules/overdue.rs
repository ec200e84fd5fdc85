//! Sharing a task's overdue fire times between its schedule and a backfill, so that each runs once.

use jiff::Timestamp;

use super::backfill::Range;
use super::edits::replanned;
use super::fire_times::FireTimes;
use super::snapshot::Snapshot;
use crate::schedule::recurrence::Recurrence;
use crate::task::options::Misfire;
use crate::task::{Invalid, Progress, TaskRow, Timing, first_due};
use crate::time;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Overdue {
    /// The inclusive time ranges that the backfill leaves to the schedule.
    pub left_out: Vec<[Timestamp; 2]>,
    /// The task's progress, with its next time moved past the fire times that the backfill takes
    /// over.
    pub moved: Option<Progress>,
}

impl Overdue {
    /// `is_running` says that a scheduled round is open. `is_own` says that the backfill was
    /// requested for this task rather than for one of its descendants.
    pub fn of(
        task: &TaskRow,
        range: &Range,
        is_running: bool,
        is_own: bool,
        snapshot: &Snapshot,
    ) -> Result<Self, Invalid> {
        let at = snapshot.at;
        let mut overdue = Self::default();
        let stored = task.timing(at.column_zone)?;
        let options = &task.options()?;
        let (Some(recurrence @ (Recurrence::Cron(_) | Recurrence::Every(_))), Ok(mut progress)) =
            (&stored.recurrence, replanned(task, at))
        else {
            return Ok(overdue);
        };
        let timing = Timing { next: progress.next_time(at.column_zone)?, ..stored.clone() };
        let due = timing.next.and_then(|_| first_due(&timing, at.now).ok());
        let Some(mut next) = due.filter(|due| *due <= at.now && !progress.has_ended()) else {
            return Ok(overdue);
        };
        if is_running {
            overdue.left_out.push([next; 2]);
            let Some(following) = recurrence.next_after(next, next) else { return Ok(overdue) };
            next = following;
        }

        let calendar =
            options.calendar.as_ref().and_then(|name| snapshot.calendars.get(name)?.as_ref());
        let fire_times = FireTimes { recurrence, zone: &timing.zone, options, calendar };
        let skip = fire_times.skip_missed(next, progress.plan.since, at.now);
        let first_to_run = skip.map_or(Some(next), |skip| skip.resume);
        let may_start =
            |fire_time: &Timestamp| fire_times.may_start(*fire_time, progress.round, at.now);
        let Some(first_to_run) = first_to_run.filter(may_start) else { return Ok(overdue) };

        // Unless the misfire policy is `all`, a fire time left to a paused schedule may be missed
        // by the time that it resumes, so the backfill takes it over. It cannot while a scheduled
        // round is open, because a new time would withdraw that round.
        let may_move = is_own
            && !is_running
            && !progress.is_cancelled()
            && options.misfire != Some(Misfire::All);
        let [from, until] = range.resolve(&timing.zone, at.now)?;
        let covers = |time| {
            recurrence
                .first_from(next, time)
                .is_some_and(|fire_time| (from..=until).contains(&fire_time))
        };
        let after = recurrence.first_from(next, time::after(until, time::INSTANT));
        if may_move && after.is_some() && (covers(next) || covers(first_to_run)) {
            progress.set_time(after, at.column_zone);
            overdue.moved = Some(progress);
        } else {
            overdue.left_out.push([first_to_run, fire_times.end()]);
        }
        Ok(overdue)
    }
}
