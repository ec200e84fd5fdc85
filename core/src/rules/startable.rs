//! Whether a run's task and the app's controls still let the run start.

use super::edits::replanned;
use super::fire_times::Slots;
use super::snapshot::Snapshot;
use crate::run::{Origin, Run, Step};
use crate::task::{Invalid, TaskRow, Work, status};
use crate::time::Moment;

/// The work to do, or `None` if an edit stands in the way. Such a run is held for `review`.
///
/// `sibling_leased` says whether another shard of the round is running.
pub(super) fn startable(
    run: &Run,
    task: &TaskRow,
    sibling_leased: bool,
    snapshot: &Snapshot,
) -> Option<Work> {
    let version = run.shared_route().canary;
    let free_to_start = run.belongs_to(task)
        && is_allowed(run, task, snapshot)
        && !task.progress.is_cancelled()
        && version.is_none_or(|it| !snapshot.controls.is_aborted(&it))
        && !is_withdrawn(run, task, sibling_leased, snapshot.at);
    let work = free_to_start.then(|| task.work().ok()).flatten()?;
    (work.placement.route == run.placement.route).then_some(work)
}

/// Neither its task's status nor a hold keeps it back.
pub(super) fn is_allowed(run: &Run, task: &TaskRow, snapshot: &Snapshot) -> bool {
    let is_paused = task.progress.status == status::PAUSED && !run.in_pause;
    run.origin.may_run(&task.progress)
        && !is_paused
        && !snapshot.controls.holds(&run.placement.route.task_type)
}

/// A new time withdraws a round, unless one of its runs is running or has ended. One that has not
/// started at all must also still be in its task's schedule.
pub(super) fn is_withdrawn(run: &Run, task: &TaskRow, any_leased: bool, at: Moment) -> bool {
    let none_ended = task.progress.open.as_ref().is_some_and(|round| round.ended == 0);
    let is_unstarted = run.origin == Origin::Schedule
        && run.attempt == 0
        && matches!(run.step, Step::Whole | Step::Before);
    none_ended
        && !any_leased
        && (run.was_rescheduled(task, at)
            || (is_unstarted && is_unscheduled(run, task, at) == Ok(true)))
}

/// Whether an edit has removed the round's slot, or the task's end has passed.
fn is_unscheduled(run: &Run, task: &TaskRow, at: Moment) -> Result<bool, Invalid> {
    if task.first_trigger_time.is_none() && !task.is_recurring() {
        return Ok(false);
    }
    let (slot, timing) = (run.scheduled_at, task.timing(at.column_zone)?);
    let is_early = timing.first > Some(slot);
    let Some(recurrence) = &timing.recurrence else { return Ok(is_early) };
    let slots = Slots { recurrence, zone: &timing.zone, options: &task.options()?, calendar: None };
    let mut waiting = task.clone();
    waiting.progress.open = None;
    Ok(is_early
        || !slots.may_start(slot, task.progress.round, at.now)
        || replanned(&waiting, at)?.next_trigger_time != task.progress.next_trigger_time)
}
