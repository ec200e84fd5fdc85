//! One shard of an open round.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::limits::HIGHEST_PRIORITY;
use crate::route::Route;
use crate::task::{Placement, TaskRow};
use crate::time::{self, Moment};

/// Where a run is stored. A task has one open round at most, so this names one run at a time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunKey {
    pub task_id: String,
    pub shard: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    /// Any worker on its route may claim it.
    Queued,
    Leased,
    /// Waits for a retry, or for the end of a snooze.
    Delayed,
    /// Waits for its mutex.
    Parked,
    /// Waits for its task to be resumed, or for a server to look at an edit.
    Held,
}

impl RunState {
    pub const ALL: [Self; 5] =
        [Self::Queued, Self::Leased, Self::Delayed, Self::Parked, Self::Held];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Leased => "leased",
            Self::Delayed => "delayed",
            Self::Parked => "parked",
            Self::Held => "held",
        }
    }
}

/// How a worker learned of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    Queue,
    Sweep,
}

impl Via {
    pub const ALL: [Self; 2] = [Self::Queue, Self::Sweep];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Sweep => "sweep",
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

/// What a worker shows to act on a run. Its token is never drawn again.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lease {
    pub run: RunKey,
    pub token: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub key: RunKey,
    pub shards: u32,
    pub round_id: String,
    pub round: u32,
    pub scheduled_at: Timestamp,
    pub placement: Placement,
    /// Its canary version had no worker for too long, so it goes to the stable ones.
    pub fell_back: bool,
    pub state: RunState,
    /// Queued: since when. Leased: until when. Delayed: when to queue it. Parked: its turn.
    pub wake_at: Timestamp,
    /// Starts of the handler, however they ended.
    pub attempt: u32,
    pub failures: u32,
    pub lost_leases: u32,
    pub holder: Option<Holder>,
}

impl Run {
    /// The workers that may claim it.
    pub fn route(&self) -> Route {
        if self.fell_back { self.placement.route.stable() } else { self.placement.route.clone() }
    }

    pub fn lease(&self) -> Option<Lease> {
        self.holder.as_ref().map(|holder| Lease { run: self.key.clone(), token: holder.token })
    }

    pub fn is_held_by(&self, lease: &Lease) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.token == lease.token)
    }

    /// False once its task was deleted, even if another row has taken the id since.
    pub fn belongs_to(&self, task: &TaskRow) -> bool {
        task.progress.open.as_ref().is_some_and(|round| round.id == self.round_id)
    }

    /// Whether someone changed `nextTriggerTime` after the round was opened.
    pub fn was_rescheduled(&self, task: &TaskRow, at: Moment) -> bool {
        task.progress.next_trigger_time != Some(time::to_column(self.scheduled_at, at.column_zone))
    }

    /// The line it stands in and its place there, lower first. With the state and the wake time,
    /// these let one index answer every search for runs.
    pub fn line(&self) -> (String, u8) {
        let place = HIGHEST_PRIORITY - self.placement.priority;
        let mutex = || self.placement.mutex.as_ref().map(ToString::to_string).unwrap_or_default();
        match self.state {
            RunState::Queued => (self.route().key(), place),
            RunState::Parked | RunState::Leased => (mutex(), place),
            RunState::Delayed | RunState::Held => (String::new(), 0),
        }
    }

    /// The run in another state, without a holder.
    #[must_use]
    pub fn moved(self, state: RunState, wake_at: Timestamp) -> Self {
        Self { state, wake_at, holder: None, ..self }
    }
}
