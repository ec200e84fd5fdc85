//! What `TaskHistory` records.

use jiff::Timestamp;

use crate::limits::{self, truncate};
use crate::name::Name;
use crate::run::{Holder, Origin, Phase, RouteOverride, Run};
use crate::task::{Progress, TaskRow, status};
use crate::word::Word;
use crate::words;

words! {
    /// How an attempt ended, as the history records it.
    #[non_exhaustive]
    #[warn(missing_docs)]
    pub enum Outcome {
        /// The run is complete.
        Succeeded = "succeeded",
        /// The handler returned an error, or panicked.
        Failed = "failed",
        /// It outlasted its timeout.
        TimedOut = "timed_out",
        /// The handler said that a retry would not help, or the data did not fit it.
        GaveUp = "gave_up",
        /// The handler asked to run again later.
        Snoozed = "snoozed",
        /// The handler began to wait for a delay or a signal.
        Suspended = "suspended",
        /// Handed back by a worker that was shutting down.
        Interrupted = "interrupted",
        /// Its worker died, or could not confirm its lease, lock or commit.
        Lost = "lost",
        /// Its round was cancelled, or its task was deleted or replaced.
        Cancelled = "cancelled",
        /// Not an attempt: fire times or a shard that were left out.
        Skipped = "skipped",
        /// Not an attempt: the row could not be read.
        Invalid = "invalid",
    }
}

impl Outcome {
    /// Whether it counts as a failure of the handler in statistics and rollouts.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut | Self::GaveUp | Self::Lost)
    }

    pub fn failures() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|outcome| outcome.is_failure())
    }
}

/// A row of `TaskHistory`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub task_id: String,
    pub task_type: String,
    pub round: u32,
    pub round_id: Option<String>,
    pub origin: Option<Origin>,
    /// `Before` or `After`; none for a shard.
    pub phase: Option<Phase>,
    pub shard: u32,
    pub shards: u32,
    pub attempt: u32,
    pub outcome: Outcome,
    pub error: Option<String>,
    pub note: Option<String>,
    pub output: Option<String>,
    pub result: Option<String>,
    pub data: Option<String>,
    pub holder: Option<Holder>,
    /// The version of the worker that ran it.
    pub canary: Option<Name>,
    pub scheduled_at: Option<Timestamp>,
    pub ended_at: Timestamp,
    pub retry_at: Option<Timestamp>,
    /// The run had a checkpoint or steps. The entry of its last attempt keeps them, for a rerun.
    pub has_checkpoint: bool,
    /// The row's id. It is loaded only when reading how a round ended.
    pub id: Option<u64>,
}

impl Entry {
    /// Whether this is the final failure of a manual run or a rerun, which may have had other data
    /// than the task's row.
    pub fn fails_round_manually(&self) -> bool {
        matches!(self.origin, Some(Origin::Manual | Origin::Rerun))
            && self.retry_at.is_none()
            && !matches!(self.outcome, Outcome::Succeeded | Outcome::Skipped)
    }

    /// Whether it can be the cause of a failed round.
    pub fn went_wrong(&self) -> bool {
        self.outcome.is_failure() || self.outcome == Outcome::Cancelled || self.has_expired()
    }

    /// Whether its round failed because it did not start within `expires_after`.
    pub fn has_expired(&self) -> bool {
        self.outcome == Outcome::Skipped && self.error.is_some()
    }

    /// An entry for an event outside any attempt, such as a skipped round.
    pub(crate) fn of_task(task: &TaskRow, outcome: Outcome, now: Timestamp) -> Self {
        Self {
            task_id: task.id.clone(),
            task_type: truncate(Name::fold(&task.task_type).as_str(), limits::TYPE_CHARS).into(),
            round: task.progress.round.clamp(0, i32::MAX.into()) as u32,
            round_id: None,
            origin: None,
            phase: None,
            shard: 0,
            shards: 0,
            attempt: 0,
            outcome,
            error: None,
            note: None,
            output: None,
            result: None,
            data: task.data_map.as_deref().map(excerpt),
            holder: None,
            canary: None,
            scheduled_at: None,
            has_checkpoint: false,
            id: None,
            ended_at: now,
            retry_at: None,
        }
    }

    pub(crate) fn of_attempt(run: &Run, outcome: Outcome, now: Timestamp) -> Self {
        let note = match (&run.route_override, &run.placement.route.canary) {
            (Some(RouteOverride::Fallback), Some(version)) => Some(format!(
                "canary fallback: ran on a stable worker, as no `{version}` worker was alive"
            )),
            (Some(RouteOverride::Abort), Some(version)) => {
                Some(format!("ran on a stable worker, as `{version}` was aborted"))
            }
            _ => None,
        };
        Self {
            task_id: run.key.task_id.clone(),
            task_type: run.placement.route.task_type.to_string(),
            round: run.round,
            round_id: Some(run.round_id.clone()),
            origin: Some(run.origin),
            phase: Some(run.phase).filter(|phase| !phase.is_shard()),
            shard: run.key.shard,
            shards: run.shards,
            attempt: run.attempt,
            outcome,
            error: None,
            note,
            output: None,
            result: None,
            data: None,
            holder: run.holder.clone(),
            canary: run.shared_route().canary,
            scheduled_at: Some(run.scheduled_at),
            has_checkpoint: run.has_checkpoint,
            id: None,
            ended_at: now,
            retry_at: None,
        }
    }
}

/// Distinguishes a task's history from that of a deleted task with the same id.
impl Progress {
    pub fn owns(&self, entry: &Entry) -> bool {
        let began = entry.holder.as_ref().map_or(entry.ended_at, |holder| holder.started_at);
        self.existed_at(began)
    }

    pub(crate) fn existed_at(&self, time: Timestamp) -> bool {
        let has_a_past = self.has_ended() || !self.is_new();
        self.first_seen.map_or(has_a_past, |first_seen| time >= first_seen)
    }

    /// The value of `first_seen` after a write at `now`. A row that an earlier release has run gets
    /// none, and so keeps all of its history. If the clock jumps back, so does this time, so that
    /// no later entry is dated before it.
    pub fn first_seen_after_write(&self, now: Timestamp) -> Option<Timestamp> {
        self.first_seen.map(|time| time.min(now)).or(self.is_new().then_some(now))
    }

    fn is_new(&self) -> bool {
        self.round == 0 && self.open.is_none() && self.status != status::INVALID
    }
}

/// The part of a task's data that its history keeps.
pub fn excerpt(data: &str) -> String {
    truncate(data, limits::DATA_EXCERPT_CHARS).to_owned()
}
