//! The `expires_after` option: skips a round that has not started in time.

use std::time::Duration;

use jiff::Timestamp;

use super::advance::advance;
use super::fire_times::expiry_cause;
use super::round::end_run;
use super::{Changes, RoundEnd};
use crate::run::history::{Entry, Outcome};
use crate::run::{Origin, Phase, Run};
use crate::task::{TaskRow, status};
use crate::time::{self, Moment};

/// Returns the task's `expires_after`, if the run's round has not started within it.
///
/// A round that an operator asked for never expires, because its planned time is usually long past.
/// Nor does a one-shot task that was set to wait again without a new time.
pub(super) fn exceeded(run: &Run, task: &TaskRow, now: Timestamp) -> Option<Duration> {
    let is_unstarted = run.attempt == 0 && matches!(run.phase, Phase::Whole | Phase::Before);
    let is_planned = matches!(run.origin, Origin::Schedule | Origin::Parents | Origin::LastParents)
        && task.progress.plan.ended != Some(run.scheduled_at);
    if !is_unstarted || !is_planned {
        return None;
    }
    task.expires_after().filter(|limit| time::between(run.scheduled_at, now) > *limit)
}

/// Ends the round of `run` without starting it. A recurring task goes on as after a misfire. Any
/// other round fails, so that it can be rerun.
pub(super) fn skip(run: &Run, task: &TaskRow, limit: Duration, at: Moment, changes: &mut Changes) {
    let cause = Some(expiry_cause(limit));
    let entry = Entry::of_task(task, Outcome::Skipped, at.now);
    if !task.is_recurring() {
        let of_round = Entry::of_attempt(run, Outcome::Skipped, at.now);
        changes.history.push(Entry { error: cause, note: None, data: entry.data, ..of_round });
        return end_run(run, task, true, at, changes);
    }
    changes.history.push(Entry { note: cause, scheduled_at: Some(run.scheduled_at), ..entry });
    changes.round_ends.push(RoundEnd::skipped(task, run.scheduled_at, run.origin));
    changes.removed_runs.push(run.key.clone());
    changes.progress(task).wait();
    advance(run, task, status::DONE, at, changes);
}

/// Skips the task's round at once, if it has just opened too late.
#[cfg(feature = "scheduler")]
pub(super) fn skip_new_round(task: &TaskRow, at: Moment, changes: &mut Changes) {
    let Some(run) = changes.new_runs.last().filter(|run| run.key.task_id == task.id) else {
        return;
    };
    let Some(limit) = exceeded(run, task, at.now) else { return };
    let opened = TaskRow { progress: changes.progress(task).clone(), ..task.clone() };
    if let Some(run) = changes.new_runs.pop() {
        skip(&run, &opened, limit, at, changes);
    }
}
