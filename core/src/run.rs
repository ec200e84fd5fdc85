//! A run: the work of one shard in an open round, stored as a row of `TaskRun`.

pub mod history;
pub mod request;
pub mod retry;
pub mod signal;
pub mod step;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::step::Suspension;
use crate::limits::MAX_PRIORITY;
use crate::name::Name;
use crate::route::Route;
use crate::task::{Placement, Progress, TaskRow, status};
use crate::time::{self, Moment};
use crate::words;

/// Where a run is stored. A task has one open round at most, so this names one run at a time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunKey {
    pub task_id: String,
    pub shard: u32,
}

words! {
    pub enum RunState {
        /// Any worker on its route may claim it.
        Queued = "queued",
        Leased = "leased",
        /// Waits for a retry, or for the end of a snooze or of its jitter.
        Delayed = "delayed",
        /// Waits for its mutex.
        Parked = "parked",
        /// Waits for room under its type's limits, or for its group's turn.
        Limited = "limited",
        /// Waits until the earlier ordered tasks of its mutex are done.
        Ordered = "ordered",
        /// Waits for a pause or hold to end, or for a server to reconcile it with an edit.
        Held = "held",
        /// Its handler waits for the end of a delay, or for a signal.
        Suspended = "suspended",
    }
}

words! {
    /// How a worker learned of a run.
    pub enum Via {
        Queue = "queue",
        Sweep = "sweep",
    }
}

words! {
    /// Which part of its round a run is: a shard, or what runs before or after the shards. A
    /// round opens as one run, and a worker splits it if necessary.
    pub enum Phase {
        /// The only shard, unless its worker has before-round or after-round handlers.
        Whole = "whole",
        /// Runs the before-round handler, if there is one, and splits the round into shards.
        Before = "before",
        Shard = "shard",
        After = "after",
    }
}

impl Phase {
    /// Whether this is a shard, rather than the before-round or after-round handler.
    pub fn is_shard(self) -> bool {
        matches!(self, Self::Whole | Self::Shard)
    }
}

words! {
    /// Why a round was opened.
    #[non_exhaustive]
    #[warn(missing_docs)]
    pub enum Origin {
        /// Its time came.
        Schedule = "schedule",
        /// The tasks in its `after` succeeded.
        Parents = "after",
        /// The tasks in its `after` succeeded and are all done, so this is its last round.
        LastParents = "after_last",
        /// The tasks in its `after` succeeded, after an operator reran the one that had failed.
        MendedParents = "after_rerun",
        /// An operator asked for it now.
        Manual = "manual",
        /// An operator asked for a failed round again.
        Rerun = "rerun",
        /// An operator asked for a range of past fire times.
        Backfill = "backfill",
    }
}

impl Origin {
    /// Whether this is an extra round, which does not advance the task's schedule.
    #[doc(hidden)]
    pub fn is_extra(self) -> bool {
        !matches!(self, Self::Schedule | Self::LastParents)
    }

    /// Whether the task's status lets such a round open. Asking for one round overrides a pause.
    #[doc(hidden)]
    pub fn may_run(self, task: &Progress) -> bool {
        let manual = matches!(self, Self::Manual | Self::Rerun);
        task.is_active()
            || (self.is_extra() && task.has_ended())
            || (manual && task.status == status::PAUSED)
    }
}

words! {
    /// What happens to a shard whose worker is gone.
    pub enum Failover {
        /// Another worker takes it.
        Move = "move",
        /// It fails.
        Fail = "fail",
        /// It is dropped, because a broadcast's shard is meant only for its own worker.
        Drop = "drop",
    }
}

/// A route override: it sends a run to another version's workers than its task's row names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RouteOverride {
    /// Its canary version has no worker, so it goes to the stable ones.
    Fallback,
    /// Its canary version was aborted.
    Abort,
    /// It is in the share of this version's rollout.
    Rollout(Name),
}

impl RouteOverride {
    pub fn to_column(&self) -> String {
        match self {
            Self::Fallback => "fallback".into(),
            Self::Abort => "abort".into(),
            Self::Rollout(version) => format!("rollout:{version}"),
        }
    }

    pub fn from_column(text: &str) -> Self {
        match text.strip_prefix("rollout:") {
            Some(version) => Self::Rollout(Name::fold(version)),
            None if text == "abort" => Self::Abort,
            None => Self::Fallback,
        }
    }
}

/// Who holds a leased run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub token: u64,
    pub worker: String,
    pub via: Via,
    pub started_at: Timestamp,
}

/// Identifies one lease of a run. Its fencing token is never used again.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lease {
    pub run: RunKey,
    pub token: u64,
}

/// What shows that a lease's worker is alive. Renewals skip a row that a mark has locked, so marks
/// count too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Renewal {
    /// Each renewal changes it.
    pub until: Timestamp,
    pub marks: u64,
}

/// The mark with which a handler's own transaction has completed its run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The attempt that wrote it. Only the before-round handler can have a later attempt, which
    /// skips the handler and splits the round.
    pub attempt: u32,
    pub result: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub key: RunKey,
    pub shards: u32,
    pub round_id: String,
    pub round: u32,
    pub scheduled_at: Timestamp,
    pub placement: Placement,
    pub origin: Origin,
    pub phase: Phase,
    /// The round has a handler that runs after its last shard.
    pub has_after: bool,
    /// Its round was requested while its task was paused, so the pause does not hold it.
    pub ignores_pause: bool,
    /// An attempt has saved a checkpoint or a step. On a run that is not stored yet, this tells the
    /// store to look for those of the failed round that this one may resume.
    pub has_checkpoint: bool,
    pub route_override: Option<RouteOverride>,
    /// The worker that a strategy chose.
    pub assignee: Option<String>,
    pub failover: Failover,
    pub state: RunState,
    /// Depends on the state. Queued: when it was queued. Leased: when the lease expires. Delayed
    /// or suspended: when to queue it. Parked, limited or ordered: its planned time, which orders
    /// the waiters.
    pub wake_at: Timestamp,
    /// Starts of the handler, however they ended.
    pub attempt: u32,
    pub failures: u32,
    pub lost_leases: u32,
    pub holder: Option<Holder>,
    pub suspension: Option<Box<Suspension>>,
    /// The checkpoints and steps that the current attempt has committed.
    pub commits: u32,
    pub completion: Option<Completion>,
    /// If its round was opened before it was due, a digest of the options that shaped it.
    pub early_options: Option<String>,
}

/// How the lines of one queue's limited runs start. A `:` and the group follow.
pub fn limited_lines(route: &Route, priority: u8) -> String {
    format!("{}\t{}\t{priority}", route.task_type, route.canary.as_ref().map_or("", Name::as_str))
}

impl Run {
    /// Its route, ignoring any worker that it is assigned to.
    pub fn shared_route(&self) -> Route {
        match &self.route_override {
            None => self.placement.route.clone(),
            Some(RouteOverride::Rollout(version)) => {
                self.placement.route.at_version(Some(version.clone()))
            }
            Some(RouteOverride::Fallback | RouteOverride::Abort) => {
                self.placement.route.at_version(None)
            }
        }
    }

    /// The workers that may claim it.
    pub fn route(&self) -> Route {
        match &self.assignee {
            Some(worker) => self.placement.route.to_worker(worker),
            None => self.shared_route(),
        }
    }

    /// How many runs it counts as in its queue. The before-round handler counts as all of its
    /// shards.
    pub fn weight(&self) -> u32 {
        if self.phase == Phase::Before { self.shards } else { 1 }
    }

    #[cfg(test)]
    pub(crate) fn lease(&self) -> Option<Lease> {
        self.holder.as_ref().map(|holder| Lease { run: self.key.clone(), token: holder.token })
    }

    pub fn is_held_by(&self, lease: &Lease) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.token == lease.token)
    }

    /// Whether an attempt before the current one has committed the handler's work.
    pub fn was_completed_earlier(&self) -> bool {
        self.completion.as_ref().is_some_and(|completion| completion.attempt < self.attempt)
    }

    /// Whether the run is part of the task's open round. False once its task was deleted, even if a
    /// new task has the same id.
    pub fn belongs_to(&self, task: &TaskRow) -> bool {
        task.progress.open.as_ref().is_some_and(|round| round.id == self.round_id)
    }

    /// Whether someone changed `nextTriggerTime` after the round was opened.
    pub fn was_rescheduled(&self, task: &TaskRow, at: Moment) -> bool {
        let opened_with = Some(time::to_column(self.scheduled_at, at.column_zone));
        !self.origin.is_extra() && task.progress.next_trigger_time != opened_with
    }

    /// The line that the run waits in, and its priority rank there (lowest first). Together with
    /// the state and the wake time, these let one index serve every query for runs. They are
    /// stored in the columns `line` and `place`. A delayed run has no line, unless the store has
    /// deferred it because its queue is full.
    pub fn line(&self) -> (String, u8) {
        let rank = MAX_PRIORITY - self.placement.priority;
        let mutex = || self.placement.mutex.as_ref().map(ToString::to_string).unwrap_or_default();
        match self.state {
            RunState::Queued => (self.route().key(), rank),
            RunState::Parked | RunState::Ordered | RunState::Leased => (mutex(), rank),
            RunState::Limited => {
                let Placement { route, priority, group, .. } = &self.placement;
                (format!("{}:{group}", limited_lines(route, *priority)), rank)
            }
            RunState::Delayed | RunState::Suspended | RunState::Held => (String::new(), 0),
        }
    }

    /// The run in another state, without a holder.
    #[must_use]
    pub fn moved(self, state: RunState, wake_at: Timestamp) -> Self {
        Self { state, wake_at, holder: None, suspension: None, commits: 0, ..self }
    }

    /// The run, waiting for a limit or its turn. Waiters go by planned time. That of a rerun or a
    /// backfill is long past, so it joins the end of the line instead.
    #[must_use]
    pub fn limited(self, now: Timestamp) -> Self {
        let is_for_past = matches!(self.origin, Origin::Rerun | Origin::Backfill);
        let position = if is_for_past { now } else { self.scheduled_at };
        self.moved(RunState::Limited, position)
    }

    /// A new run in the same round, ready to start.
    pub(crate) fn sibling(&self, phase: Phase, shard: u32, now: Timestamp) -> Self {
        Self {
            key: RunKey { task_id: self.key.task_id.clone(), shard },
            phase,
            assignee: None,
            has_checkpoint: false,
            attempt: 0,
            failures: 0,
            lost_leases: 0,
            completion: None,
            early_options: None,
            ..self.clone().moved(RunState::Queued, now)
        }
    }
}
