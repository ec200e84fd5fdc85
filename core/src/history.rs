//! What `TaskHistory` records.

use jiff::Timestamp;

use crate::limits::{self, start_of};
use crate::name::Name;
use crate::run::{Holder, Run};
use crate::task::TaskRow;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Succeeded,
    Failed,
    TimedOut,
    GaveUp,
    Snoozed,
    /// Handed back by a worker that was shutting down.
    Interrupted,
    /// Its worker died, or could not confirm its lease, lock or commit.
    Lost,
    /// Its task was deleted or replaced.
    Cancelled,
    /// Not an attempt: slots that the misfire policy left out.
    Skipped,
    /// Not an attempt: the row could not be read.
    Invalid,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::GaveUp => "gave_up",
            Self::Snoozed => "snoozed",
            Self::Interrupted => "interrupted",
            Self::Lost => "lost",
            Self::Cancelled => "cancelled",
            Self::Skipped => "skipped",
            Self::Invalid => "invalid",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub task_id: String,
    pub task_type: String,
    pub round: u32,
    pub round_id: Option<String>,
    pub shard: u32,
    pub attempt: u32,
    pub outcome: Outcome,
    pub error: Option<String>,
    pub note: Option<String>,
    pub output: Option<String>,
    pub data: Option<String>,
    pub holder: Option<Holder>,
    /// The version of the worker that ran it.
    pub canary: Option<Name>,
    pub scheduled_at: Option<Timestamp>,
    pub ended_at: Timestamp,
    pub retry_at: Option<Timestamp>,
}

impl Entry {
    /// Something that befell a task outside any attempt.
    pub(crate) fn of_task(task: &TaskRow, outcome: Outcome, now: Timestamp) -> Self {
        Self {
            task_id: task.id.clone(),
            task_type: start_of(Name::fold(&task.task_type).as_str(), limits::TYPE_CHARS).into(),
            round: task.progress.round.clamp(0, i32::MAX.into()) as u32,
            round_id: None,
            shard: 0,
            attempt: 0,
            outcome,
            error: None,
            note: None,
            output: None,
            data: task.data_map.as_deref().map(excerpt),
            holder: None,
            canary: None,
            scheduled_at: None,
            ended_at: now,
            retry_at: None,
        }
    }

    pub(crate) fn of_attempt(run: &Run, outcome: Outcome, now: Timestamp) -> Self {
        let missed_canary = run.placement.route.canary.as_ref().filter(|_| run.fell_back);
        Self {
            task_id: run.key.task_id.clone(),
            task_type: run.placement.route.task_type.to_string(),
            round: run.round,
            round_id: Some(run.round_id.clone()),
            shard: run.key.shard,
            attempt: run.attempt,
            outcome,
            error: None,
            note: missed_canary.map(|version| {
                format!(
                    "canary fallback: ran on a stable worker, as no `{version}` worker was alive"
                )
            }),
            output: None,
            data: None,
            holder: run.holder.clone(),
            canary: run.route().canary,
            scheduled_at: Some(run.scheduled_at),
            ended_at: now,
            retry_at: None,
        }
    }
}

/// The part of a task's data that its history keeps.
pub fn excerpt(data: &str) -> String {
    start_of(data, limits::DATA_EXCERPT_CHARS).to_owned()
}
