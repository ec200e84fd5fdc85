//! What the end of a scheduled round does to a recurring task's next time.

use jiff::Timestamp;

use super::Changes;
use super::edits::{first_slot, replanned};
use super::fire_times::{Slots, slot_from};
use crate::run::Run;
use crate::schedule::recurrence::Recurrence;
use crate::task::{Invalid, Plan, TaskRow};
use crate::time::Moment;

/// `ended` is the status of a task that has no more slots.
pub(super) fn advance(run: &Run, task: &TaskRow, ended: i64, at: Moment, changes: &mut Changes) {
    let plan = replanned(task, at).map(|progress| progress.plan);
    let progress = changes.progress(task);
    let noted = plan.as_ref().unwrap_or(&progress.plan).clone();
    progress.plan = Plan { last: Some(run.scheduled_at), last_ended: Some(at.now), ..noted };
    if run.was_rescheduled(task, at) {
        return;
    }
    // The slot that ran must not stay in the column, or mending the row would run it again.
    progress.set_time(None, at.column_zone);
    let next = plan.and_then(|_| {
        let Some(recurrence) = &task.recurrence()? else { return Ok(None) };
        let (zone, options) = (&task.zone()?, &task.options()?);
        let slots = Slots { recurrence, zone, options, calendar: None };
        let next = slot_after(recurrence, &progress.plan, run.scheduled_at, at.now)?;
        Ok(next.filter(|next| slots.reach(*next, progress.round)))
    });
    match next {
        Ok(Some(slot)) => {
            progress.plan.since = None;
            progress.set_time(Some(slot), at.column_zone);
        }
        Ok(None) => {
            progress.plan.is_over = !progress.has_ended();
            progress.status = ended;
        }
        Err(fault) if progress.is_active() => changes.invalidate(task, &fault, at.now),
        Err(_) => {}
    }
}

/// What follows a round for `slot` that ends at `end`. It counts from the slot, not from any clock,
/// so that rounds are consecutive. `None` if the task has ended with it.
pub(super) fn slot_after(
    recurrence: &Recurrence,
    plan: &Plan,
    slot: Timestamp,
    end: Timestamp,
) -> Result<Option<Timestamp>, Invalid> {
    let next = match plan.since.max(plan.first).filter(|from| *from > slot) {
        Some(_) => {
            let plan = Plan { last: Some(slot), last_ended: Some(end), ..plan.clone() };
            first_slot(recurrence, &plan, plan.since.unwrap_or(slot)).ok()
        }
        None if matches!(recurrence, Recurrence::Delay(_)) => {
            recurrence.next_after(slot, end.max(slot))
        }
        None => recurrence.next_after(slot, slot),
    };
    match next {
        // A cron that does not even have the slot that ran was edited into one that never fires.
        None => slot_from(recurrence, slot, slot).map(|_| None),
        next => Ok(next),
    }
}
