//! Whether a queued run may start, given what its row says now.

use crate::run::Run;
use crate::task::{TaskRow, Work};
use crate::time::Moment;

/// The work to do, or `None` if an edit stands in the way. Such a run is held for `review`.
///
/// `sibling_leased` says whether another shard of the round is running.
pub fn startable(run: &Run, task: &TaskRow, sibling_leased: bool, at: Moment) -> Option<Work> {
    let free_to_start = run.belongs_to(task)
        && task.progress.is_active()
        && !is_withdrawn(run, task, sibling_leased, at);
    let work = free_to_start.then(|| task.work().ok()).flatten()?;
    (work.placement.route == run.placement.route).then_some(work)
}

/// A new time withdraws a round, unless one of its runs is running or has ended.
pub(super) fn is_withdrawn(run: &Run, task: &TaskRow, any_leased: bool, at: Moment) -> bool {
    let none_ended = task.progress.open.as_ref().is_some_and(|round| round.runs == run.shards);
    none_ended && !any_leased && run.was_rescheduled(task, at)
}
