//! Whether a run's task and the app's controls still let the run start.

use super::early::has_outdated_options;
use super::edits::replanned;
use super::fire_times::FireTimes;
use super::snapshot::Snapshot;
use super::too_late;
use crate::run::{Origin, Phase, Run};
use crate::task::{Invalid, TaskRow, Work, status};
use crate::time::Moment;

/// Returns the work to do, or `None` if the run must be held until it is reconciled.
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
        && version.is_none_or(|version| !snapshot.controls.is_aborted(&version))
        && !is_withdrawn(run, task, sibling_leased, snapshot.at);
    let work = free_to_start.then(|| task.work().ok()).flatten()?;
    let has_expired = work.options.expires_after.is_some()
        && too_late::exceeded(run, task, snapshot.at.now).is_some();
    (!has_expired && work.placement.route == run.placement.route).then_some(work)
}

/// Whether both the task's status and the holds let the run start.
pub(super) fn is_allowed(run: &Run, task: &TaskRow, snapshot: &Snapshot) -> bool {
    let is_paused = task.progress.status == status::PAUSED && !run.ignores_pause;
    run.origin.may_run(&task.progress)
        && !is_paused
        && !snapshot.controls.holds(&run.placement.route.task_type)
}

/// Whether the round must be withdrawn. A new `nextTriggerTime` withdraws it unless one of its runs
/// is running or has ended. A round that has not started at all is also withdrawn if it is no
/// longer in its task's schedule, or was opened early under other options.
pub(super) fn is_withdrawn(run: &Run, task: &TaskRow, any_leased: bool, at: Moment) -> bool {
    let none_ended = task.progress.open.as_ref().is_some_and(|round| round.ended == 0);
    let is_unstarted = run.origin == Origin::Schedule
        && run.attempt == 0
        && matches!(run.phase, Phase::Whole | Phase::Before);
    none_ended
        && !any_leased
        && (run.was_rescheduled(task, at)
            || (is_unstarted && has_outdated_options(run, task))
            || (is_unstarted && is_unscheduled(run, task, at) == Ok(true)))
}

/// Whether an edit has removed the round's fire time, or the task's end has passed.
fn is_unscheduled(run: &Run, task: &TaskRow, at: Moment) -> Result<bool, Invalid> {
    if task.first_trigger_time.is_none() && !task.is_recurring() {
        return Ok(false);
    }
    let fire_time = run.scheduled_at;
    let timing = task.timing(at.column_zone)?;
    let is_early = timing.first > Some(fire_time);
    let Some(recurrence) = &timing.recurrence else { return Ok(is_early) };
    let fire_times =
        FireTimes { recurrence, zone: &timing.zone, options: &task.options()?, calendar: None };
    let mut waiting = task.clone();
    waiting.progress.open = None;
    Ok(is_early
        || !fire_times.may_start(fire_time, task.progress.round, at.now)
        || replanned(&waiting, at)?.next_trigger_time != task.progress.next_trigger_time)
}
