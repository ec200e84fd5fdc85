//! Sets a recurring task's next time when a scheduled round ends.

use jiff::Timestamp;

use super::Changes;
use super::edits::{first_fire_time, replanned};
use super::fire_times::FireTimes;
use crate::run::Run;
use crate::schedule::recurrence::Recurrence;
use crate::task::{Invalid, SchedulePlan, TaskRow, fire_time_from};
use crate::time::Moment;

/// Moves the task to its next fire time. If it has no more, its status becomes `ended`.
pub(super) fn advance(run: &Run, task: &TaskRow, ended: i64, at: Moment, changes: &mut Changes) {
    let plan = replanned(task, at).map(|progress| progress.plan);
    let progress = changes.progress(task);
    let noted = plan.as_ref().unwrap_or(&progress.plan).clone();
    progress.plan =
        SchedulePlan { last: Some(run.scheduled_at), last_ended: Some(at.now), ..noted };
    if run.was_rescheduled(task, at) {
        return;
    }
    // Clear the fire time that ran. Otherwise, fixing an invalid row would run it again.
    progress.set_time(None, at.column_zone);
    let next = plan.and_then(|_| {
        let Some(recurrence) = &task.recurrence()? else { return Ok(None) };
        let zone = &task.zone()?;
        let options = &task.options()?;
        let fire_times = FireTimes { recurrence, zone, options, calendar: None };
        let next = fire_time_after(recurrence, &progress.plan, run.scheduled_at, at.now)?;
        Ok(next.filter(|next| fire_times.is_within_bounds(*next, progress.round)))
    });
    match next {
        Ok(Some(fire_time)) => {
            progress.plan.since = None;
            progress.set_time(Some(fire_time), at.column_zone);
        }
        Ok(None) => {
            progress.plan.is_over = !progress.has_ended();
            progress.status = ended;
        }
        Err(fault) if progress.is_active() => changes.invalidate(task, &fault, at.now),
        Err(_) => {}
    }
}

/// Returns the fire time that follows a round for `fire_time` that ends at `end`, or `None` if
/// there is none. It counts from the fire time rather than from the clock, so that rounds are
/// consecutive.
pub(super) fn fire_time_after(
    recurrence: &Recurrence,
    plan: &SchedulePlan,
    fire_time: Timestamp,
    end: Timestamp,
) -> Result<Option<Timestamp>, Invalid> {
    let next = match plan.since.max(plan.first).filter(|from| *from > fire_time) {
        Some(_) => {
            let plan =
                SchedulePlan { last: Some(fire_time), last_ended: Some(end), ..plan.clone() };
            first_fire_time(recurrence, &plan, plan.since.unwrap_or(fire_time)).ok()
        }
        None if matches!(recurrence, Recurrence::Delay(_)) => {
            recurrence.next_after(fire_time, end.max(fire_time))
        }
        None => recurrence.next_after(fire_time, fire_time),
    };
    match next {
        // If the cron does not even match the fire time that ran, it was edited into one that never
        // fires, which is an error.
        None => fire_time_from(recurrence, fire_time, fire_time).map(|_| None),
        next => Ok(next),
    }
}
