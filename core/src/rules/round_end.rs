//! What the end of a round means to the task's children, and to its `finish_by`.

use jiff::Timestamp;

use crate::chain::RoundOutcome;
use crate::run::{Origin, Run};
use crate::task::TaskRow;
use crate::words;

words! {
    /// How a round of a parent with no planned times ended. Each word is a column of `TaskLink`.
    pub enum LinkEvent {
        Succeeded = "succeeded",
        Failed = "failed",
        /// A round that an operator asked for has succeeded.
        Recovered = "mended",
    }
}

/// The result of a whole round, as opposed to that of one attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RoundEnd {
    pub task_id: String,
    pub scheduled_at: Timestamp,
    /// Its number and id, unless it was skipped.
    pub round: Option<(u32, String)>,
    pub origin: Origin,
    pub outcome: RoundOutcome,
    /// The event to send to children that have no periods.
    pub event: Option<LinkEvent>,
    pub recording: Recording,
}

/// When a round gets a row in `TaskRound`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recording {
    Never,
    WithChildren,
    Always,
}

impl RoundEnd {
    pub(super) fn of(run: &Run, task: &TaskRow, succeeded: bool) -> Self {
        let event = match (run.origin, succeeded) {
            (Origin::Schedule | Origin::Parents | Origin::LastParents, true) => {
                Some(LinkEvent::Succeeded)
            }
            (Origin::Schedule | Origin::Parents | Origin::LastParents, false) => {
                Some(LinkEvent::Failed)
            }
            (Origin::Backfill, _) | (_, false) => None,
            (_, true) => Some(LinkEvent::Recovered),
        };
        Self {
            round: Some((run.round, run.round_id.clone())),
            outcome: if succeeded { RoundOutcome::Succeeded } else { RoundOutcome::Failed },
            event,
            ..Self::skipped(task, run.scheduled_at, run.origin)
        }
    }

    pub(super) fn skipped(task: &TaskRow, scheduled_at: Timestamp, origin: Origin) -> Self {
        let options = task.options.as_ref().and_then(|_| task.options().ok()).unwrap_or_default();
        let recording = match task.is_recurring() {
            true if options.finish_by.is_some() => Recording::Always,
            true => Recording::WithChildren,
            false if options.after.is_some() => Recording::Always,
            false => Recording::Never,
        };
        let task_id = task.id.clone();
        let outcome = RoundOutcome::Skipped;
        Self { task_id, scheduled_at, round: None, origin, outcome, event: None, recording }
    }
}
