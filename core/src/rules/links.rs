//! A child's links to its parents, and how its row shows that it waits for them.

use super::{Changes, LinkEvent};
use crate::chain::EndedRound;
use crate::task::{SchedulePlan, TaskRow};
use crate::time::Moment;
use crate::words;

/// The `nextTriggerTime` of a task that waits for its parents.
const NEVER: &str = "9999-12-31 00:00:00.000";

words! {
    /// The result of a parent with no planned times, since its child was last triggered.
    pub enum LinkState {
        Unmet = "unmet",
        Met = "met",
        Failed = "failed",
    }
}

/// A row of `TaskLink`: a child's dependency on one of the tasks in its `after`.
#[cfg(feature = "scheduler")]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub parent: String,
    pub state: LinkState,
    /// The events since `state` was computed, for a parent with no planned times.
    pub events: Vec<LinkEvent>,
    /// The rounds that have ended since then, for a parent with planned times.
    pub ended_rounds: Vec<EndedRound>,
    /// The parent has succeeded and will not run again by itself, so its success counts
    /// permanently.
    pub parent_is_done: bool,
}

/// Sets the task's next time to "never", so that only its parents trigger it.
#[cfg(feature = "scheduler")]
pub fn await_parents(task: &TaskRow, changes: &mut Changes) {
    let progress = changes.progress(task);
    progress.wait();
    progress.next_trigger_time = Some(NEVER.into());
    // With a plan and a checked key, the row is watched, so a server notices an edit of its `after`
    // within one poll.
    progress.plan = SchedulePlan {
        fire_times_digest: Some(String::new()),
        time: Some(NEVER.into()),
        ..SchedulePlan::default()
    };
    progress.checked_key = task.schedule_key.clone();
}

pub(super) fn awaits_parents(task: &TaskRow) -> bool {
    task.progress.next_trigger_time.as_deref() == Some(NEVER)
}

/// Whether the task no longer runs after others, or ignores them until a later time.
#[cfg(feature = "scheduler")]
pub fn ignores_parents(task: &TaskRow, at: Moment) -> bool {
    let (Ok(options), Ok(timing)) = (task.options(), task.timing(at.column_zone)) else {
        return false;
    };
    let is_waiting = awaits_parents(task);
    let is_postponed = !is_waiting && timing.next > Some(at.now);
    let was_ended_manually = is_waiting && task.progress.has_ended();
    options.after.is_none() || timing.first > Some(at.now) || is_postponed || was_ended_manually
}

/// Clears the task's next time, so that a server links it again or runs it by its own schedule.
#[cfg(feature = "scheduler")]
pub fn stop_awaiting_parents(task: &TaskRow, changes: &mut Changes) {
    if awaits_parents(task) {
        changes.progress(task).next_trigger_time = None;
    }
}

/// The history's note for a round that was skipped because of `parent`.
#[cfg(feature = "scheduler")]
pub(super) fn skip_note(parent: &str, has_failed: bool) -> String {
    let result = if has_failed { "failed" } else { "was skipped" };
    format!("it runs after {parent:?}, whose round {result}")
}
