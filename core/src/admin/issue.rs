//! Issues that need an operator's attention. The overview, the alerts and the log all use them.

mod calendars;
mod detect;
mod failures;
mod servers;
mod unfinished;

use std::time::Duration;

use jiff::Timestamp;

pub use self::calendars::EndingCalendar;
pub use self::detect::{
    MIN_LONG_RUN, USUAL_OVER, held, invalid, missing_parent, name_slot_holders, of_queues,
    of_workers, overdue, rolled_back, running_long, unknown_status,
};
pub use self::failures::{failed, failing, still_failed};
pub use self::servers::{SERVER_HEARTBEAT_INTERVAL, no_server};
pub use self::unfinished::unfinished;
use crate::name::Name;
use crate::sentence::Sentence;
use crate::words;

/// Counting stops here, so a count of this size means "or more".
pub const MAX_COUNTED: u64 = 10_000;
/// The count at which a [`Sample`] stops. It is lower, because a health check takes one for each
/// type.
pub const MAX_SAMPLED: u64 = 1000;
pub const MAX_EXAMPLES: usize = 5;

words! {
    /// The most severe first.
    #[derive(PartialOrd, Ord)]
    pub enum Kind {
        /// A server cannot reach a database, the broker or the lock service, or no server has
        /// reached the app's database. No health check of an app reports this.
        Unreachable = "unreachable",
        NoWorker = "no_worker",
        /// Rounds that failed permanently.
        Failed = "failed",
        /// A type's attempts are failing, and being retried.
        Failing = "failing",
        /// Rounds that have not succeeded by their `finish_by`.
        Unfinished = "unfinished",
        Invalid = "invalid",
        RolledBack = "rolled_back",
        Overdue = "overdue",
        RunningLong = "running_long",
        UnknownStatus = "unknown_status",
        MissingParent = "missing_parent",
        /// Tasks use a calendar whose dates end soon.
        CalendarEnding = "calendar_ending",
        /// A worker listens on other queues than the server uses.
        WorkerMismatch = "worker_mismatch",
        NoFreeSlot = "no_free_slot",
        /// An operator set the hold deliberately, but it is easy to forget.
        Held = "held",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Issue {
    pub kind: Kind,
    /// Distinguishes it from other issues of its kind, for as long as it lasts.
    pub subject: String,
    pub task_type: Option<Name>,
    /// The ids of a few of its tasks.
    pub tasks: Vec<String>,
    /// How many rounds, tasks, runs or workers it is about.
    pub count: u64,
    /// When it last happened, if it is an event and not a state.
    pub happened_at: Option<Timestamp>,
    pub sentence: Sentence,
}

impl Issue {
    /// An issue about a single subject that is neither a task nor a type.
    pub fn new(kind: Kind, subject: impl Into<String>, sentence: Sentence) -> Self {
        Self {
            kind,
            subject: subject.into(),
            task_type: None,
            tasks: Vec::new(),
            count: 1,
            happened_at: None,
            sentence,
        }
    }
}

/// How many tasks or runs an issue affects, and the ids of a few.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    pub count: u64,
    pub tasks: Vec<String>,
}

impl Sample {
    /// `count` is read after `tasks`, when some of them may have changed.
    pub fn new(tasks: Vec<String>, count: u64) -> Self {
        Self { count: count.max(tasks.len() as u64), tasks }
    }

    pub fn add(&mut self, count: u64, tasks: impl IntoIterator<Item = String>) {
        self.count = MAX_SAMPLED.min(self.count + count);
        for task in tasks {
            if self.tasks.len() < MAX_EXAMPLES && !self.tasks.contains(&task) {
                self.tasks.push(task);
            }
        }
    }

    fn shown(&self) -> String {
        format!("{}{}", self.count, if self.count >= MAX_SAMPLED { "+" } else { "" })
    }
}

/// What a server expects of an app.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expectations {
    pub app: String,
    pub namespace: String,
    pub has_broker: bool,
    pub overdue_after: Duration,
}

/// Each count stops at [`MAX_COUNTED`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    /// Tasks that are due and have no open round yet.
    pub due: u64,
    /// Runs that wait for a worker.
    pub queued: u64,
    /// Runs that wait for a retry, a mutex, a limit, or the end of a pause or hold.
    pub waiting: u64,
    /// Those of `waiting` that wait for a mutex, a limit, or the end of a pause or hold.
    pub blocked: u64,
    /// Those of `waiting` that wait for their next attempt.
    pub retrying: u64,
    pub running: u64,
    /// Runs that wait for the end of a delay, or for a signal. No other count has them.
    pub suspended: u64,
}

/// The result of an app's health check.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    /// By the database's clock.
    pub at: Timestamp,
    pub backlog: Backlog,
    /// The most severe first.
    pub issues: Vec<Issue>,
}

/// A backlog's count as it is shown: `12`, or `10000+` where counting stopped.
pub fn counted(count: u64) -> String {
    if count >= MAX_COUNTED { format!("{count}+") } else { count.to_string() }
}

#[cfg(test)]
mod tests;
