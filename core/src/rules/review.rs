//! How an open round follows the edits that users make to its row.

use super::Changes;
use super::claim::is_withdrawn;
use crate::run::{Run, RunState};
use crate::task::{Placement, TaskRow};
use crate::time::Moment;

/// Whether `review` may have something to do about this run. It needs no lock, and no data.
pub fn needs_review(run: &Run, task: Option<&TaskRow>, at: Moment) -> bool {
    if run.state == RunState::Leased {
        return false;
    }
    let Some(task) = task.filter(|task| run.belongs_to(task)) else { return true };
    let active = task.progress.is_active();
    let placement = task.placement().ok();
    is_withdrawn(run, task, false, at)
        || (active && placement.is_none())
        || following(run, placement.as_ref(), active, at).is_some()
}

/// Brings `runs`, all that are stored under one task id, in line with the row that has that id.
/// Leased runs are left to their workers.
pub fn review(task: Option<&TaskRow>, runs: Vec<Run>, at: Moment, changes: &mut Changes) {
    let (own, orphans): (Vec<_>, Vec<_>) =
        runs.into_iter().partition(|run| task.is_some_and(|task| run.belongs_to(task)));
    let unleased = |run: &Run| run.state != RunState::Leased;
    changes.removed_runs.extend(orphans.into_iter().filter(unleased).map(|run| run.key));

    let Some(task) = task.filter(|task| task.progress.open.is_some()) else { return };
    let any_leased = !own.iter().all(unleased);
    // A round has no runs if its task was renamed, or they were deleted by hand.
    if own.first().is_none_or(|run| is_withdrawn(run, task, any_leased, at)) {
        changes.progress(task).wait();
        changes.removed_runs.extend(own.into_iter().map(|run| run.key));
        return;
    }

    let work = task.work();
    if let (Err(fault), true) = (&work, task.progress.is_active()) {
        changes.invalidate(task, fault, at.now);
    }
    let active = task.progress.is_active() && work.is_ok();
    let placement = task.placement().ok();
    let followed = own.iter().filter_map(|run| following(run, placement.as_ref(), active, at));
    changes.changed_runs.extend(followed);
}

/// The run as its row now has it, if that differs.
fn following(run: &Run, placement: Option<&Placement>, active: bool, at: Moment) -> Option<Run> {
    let placement = placement.unwrap_or(&run.placement);
    let (state, wake_at) = match run.state {
        RunState::Leased => return None,
        RunState::Delayed => (RunState::Delayed, run.wake_at),
        _ if !active => (RunState::Held, run.wake_at),
        RunState::Queued if *placement == run.placement => return None,
        RunState::Parked if placement.mutex == run.placement.mutex => (run.state, run.wake_at),
        _ => (RunState::Queued, at.now),
    };
    let followed = Run {
        fell_back: run.fell_back && placement.route == run.placement.route,
        placement: placement.clone(),
        ..run.clone().moved(state, wake_at)
    };
    (followed != *run).then_some(followed)
}
