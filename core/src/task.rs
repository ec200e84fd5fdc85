//! A row of the `Task` table as users wrote it, and its values once they are validated.

mod columns;
pub mod debounce;
pub mod definition;
pub mod options;
mod placement;
mod plan;
pub mod schedule;
mod schedule_key;
pub mod strategy;
#[cfg(test)]
mod tests;
mod timing;

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use serde_json::Value;

use self::columns::{check_json, instant, json_text};
pub(crate) use self::columns::{check_length, filled, valid_json};
pub use self::columns::{group, name};
use self::debounce::Burst;
use self::options::Options;
pub use self::placement::Placement;
pub use self::plan::SchedulePlan;
pub use self::schedule_key::REJECTED;
pub use self::timing::Timing;
pub(crate) use self::timing::{fire_time_from, fire_times_digest, first_due, new_plan};
use crate::name::Name;
use crate::schedule::recurrence::Recurrence;
use crate::time::zone;
use crate::{limits, time, words};

/// The values of the `status` column.
pub mod status {
    pub const WAITING: i64 = 0;
    pub const RUNNING: i64 = 1;
    pub const PAUSED: i64 = 2;
    pub const DONE: i64 = 3;
    pub const FAILED: i64 = 4;
    pub const INVALID: i64 = 5;
}

pub const DEFAULT_PRIORITY: u8 = 2;
/// 9000-01-01. A one-shot task whose time is this or later runs only when an operator asks.
pub const MANUAL_ONLY: Timestamp = Timestamp::constant(221_845_392_000, 0);

words! {
    /// A task's status as operators see it.
    pub enum State {
        Waiting = "waiting",
        /// It has an open round, whose runs may still be queued.
        Running = "running",
        Paused = "paused",
        Done = "done",
        Failed = "failed",
        Invalid = "invalid",
    }
}

impl State {
    #[cfg(feature = "admin")]
    pub fn of(progress: &Progress) -> Self {
        match progress.status {
            status::PAUSED => Self::Paused,
            _ if progress.open.is_some() => Self::Running,
            status::WAITING | status::RUNNING => Self::Waiting,
            status::DONE => Self::Done,
            status::FAILED => Self::Failed,
            _ => Self::Invalid,
        }
    }
}

/// A row of `Task`. Nothing in it is validated, because anyone with SQL access may have written it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaskRow {
    pub id: String,
    pub task_type: String,
    pub first_trigger_time: Option<String>,
    pub cron_string: Option<String>,
    pub data_map: Option<String>,
    pub time_zone_id: Option<String>,
    pub mutex_id: Option<String>,
    pub canary_version: Option<String>,
    pub context_map: Option<String>,
    pub priority: i64,
    pub options: Option<String>,
    pub group_id: Option<String>,
    /// Set by the first request for an extra round. A row that replaces this one starts without it,
    /// and so does not inherit the requests.
    pub requested: bool,
    /// A generated column, computed from the columns that say when the task runs.
    pub schedule_key: Option<String>,
    /// The row has no `insertOrder`: it is older than the column, or MySQL left out the default
    /// because its INSERT named no columns.
    pub lacks_insert_order: bool,
    pub progress: Progress,
}

/// The part of a task's row that Taskbell writes as the task runs: its status, round count, next
/// time and open round. It is unrelated to the progress that a handler reports.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub status: i64,
    pub round: i64,
    pub next_trigger_time: Option<String>,
    /// Users write `status` too, so only this says whether a round is open.
    pub open: Option<OpenRound>,
    /// The `scheduleSeen` column: the schedule key that a server last checked. See
    /// [`TaskRow::is_edited`].
    pub checked_key: Option<String>,
    pub plan: SchedulePlan,
    /// When Taskbell first wrote to the row. Earlier history under its id is a deleted task's.
    pub first_seen: Option<Timestamp>,
    /// When the last round failed, unless the status already says that it did.
    pub last_failed_at: Option<Timestamp>,
    pub burst: Burst,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OpenRound {
    pub id: String,
    /// Runs that have not ended.
    pub runs: u32,
    /// Runs that have ended or have committed a checkpoint. With any, the round cannot be
    /// withdrawn.
    pub ended: u32,
    /// Runs that failed permanently.
    pub failed: u32,
    /// An operator has cancelled the round.
    pub cancelled: bool,
}

/// Why a row cannot run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{column}: {cause}")]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Invalid {
    /// The column of `Task`, or the argument, that is wrong.
    pub column: &'static str,
    /// What is wrong with it.
    pub cause: String,
}

impl Invalid {
    #[doc(hidden)]
    pub fn new(column: &'static str, cause: impl ToString) -> Self {
        Self { column, cause: cause.to_string() }
    }

    #[doc(hidden)]
    pub fn unknown_calendar(name: &Name) -> Self {
        Self::new("options", format!("calendar: `{name}` is not defined"))
    }
}

/// What a worker needs from a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Work {
    pub placement: Placement,
    /// Valid JSON, as it was written.
    pub data: String,
    pub context: String,
    pub options: Options,
    pub recurring: bool,
}

/// A time in the year 9999 is a common way to say "never".
pub(crate) fn is_never(time: Timestamp) -> bool {
    Offset::UTC.to_datetime(time).year() >= 9999
}

impl Progress {
    /// Whether its runs may start: it is not paused, ended, invalid or of an unknown status.
    pub fn is_active(&self) -> bool {
        matches!(self.status, status::WAITING | status::RUNNING)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.status, status::DONE | status::FAILED)
    }

    pub fn is_cancelled(&self) -> bool {
        self.open.as_ref().is_some_and(|round| round.cancelled)
    }

    pub(crate) fn next_time(&self, column_zone: Offset) -> Result<Option<Timestamp>, Invalid> {
        instant("nextTriggerTime", &self.next_trigger_time, column_zone)
    }

    /// Sets a next time that Taskbell computed, as opposed to one that the user wrote.
    pub(crate) fn set_time(&mut self, time: Option<Timestamp>, column_zone: Offset) {
        let time = time.map(|time| time::to_column(time, column_zone));
        self.plan.by_user &= time == self.next_trigger_time;
        self.plan.time = time.clone();
        self.next_trigger_time = time;
    }

    /// Closes the open round, if any, and sets an active task to waiting. A pause is kept.
    pub(crate) fn wait(&mut self) {
        self.open = None;
        if self.is_active() {
            self.status = status::WAITING;
        }
    }
}

impl TaskRow {
    pub fn is_recurring(&self) -> bool {
        filled(&self.cron_string).is_some()
    }

    /// The ids in its `after`; none if its options cannot be read.
    pub fn parents(&self) -> Vec<String> {
        self.options().ok().and_then(|options| options.after).unwrap_or_default()
    }

    pub fn is_ordered(&self) -> bool {
        self.mutex_id.is_some() && self.options().is_ok_and(|options| options.is_ordered())
    }

    pub(crate) fn expires_after(&self) -> Option<Duration> {
        self.options.as_ref()?;
        Some(self.options().ok()?.expires_after?.0)
    }

    pub fn has_parents(&self) -> bool {
        !self.parents().is_empty()
    }

    /// Whether the task has run and is done, so that its children never wait for it again.
    pub fn has_succeeded_permanently(&self) -> bool {
        self.progress.status == status::DONE && self.progress.round > 0
    }

    pub fn clamped_priority(&self) -> u8 {
        self.priority.clamp(0, limits::MAX_PRIORITY.into()) as u8
    }

    /// `nextTriggerTime`, unless it is missing, unreadable or stands for "never".
    pub fn next_time(&self, column_zone: Offset) -> Option<Timestamp> {
        let next = self.progress.next_time(column_zone);
        next.ok().flatten().filter(|time| !is_never(*time))
    }

    pub fn status_when_paused(&self) -> Result<i64, Invalid> {
        self.reject_ended().map(|()| status::PAUSED)
    }

    pub fn status_when_resumed(&self, column_zone: Offset) -> Result<i64, Invalid> {
        self.reject_ended()?;
        self.work()?;
        self.timing(column_zone)?;
        Ok(if self.progress.open.is_some() { status::RUNNING } else { status::WAITING })
    }

    fn reject_ended(&self) -> Result<(), Invalid> {
        match self.progress.has_ended() {
            true => Err(Invalid::new("task", "has ended; run it now, or give it a new time")),
            false => Ok(()),
        }
    }

    /// Validates and returns what a worker needs.
    pub fn work(&self) -> Result<Work, Invalid> {
        if !(0..i32::MAX.into()).contains(&self.progress.round) {
            return Err(Invalid::new("round", format!("{} is out of range", self.progress.round)));
        }
        if self.lacks_insert_order && self.is_ordered() {
            let cause = "ordered: the row's place in the order is unknown; delete it, and add it \
                         again with an INSERT that names its columns";
            return Err(Invalid::new("options", cause));
        }
        let data = valid_json("dataMap", &self.data_map)?;
        let context = json_text("contextMap", &self.context_map)?;
        check_json::<Value>("contextMap", context)?;
        let (placement, options) = (self.placement()?, self.options()?);
        if options.is_ordered() && placement.mutex.is_none() {
            return Err(Invalid::new("options", "ordered: needs a mutexId"));
        }
        Ok(Work {
            placement,
            data: data.to_owned(),
            context: context.to_owned(),
            options,
            recurring: self.is_recurring(),
        })
    }

    pub fn options(&self) -> Result<Options, Invalid> {
        Options::parse(json_text("options", &self.options)?)
            .and_then(|options| options.check_for(self.is_recurring()).map(|()| options))
            .map_err(|cause| Invalid::new("options", cause))
    }

    pub fn zone(&self) -> Result<TimeZone, Invalid> {
        check_length("timeZoneId", self.time_zone_id.as_deref(), limits::ZONE_CHARS)?;
        let zone = zone::parse(filled(&self.time_zone_id).unwrap_or(""));
        zone.map_err(|cause| Invalid::new("timeZoneId", cause))
    }

    pub fn recurrence(&self) -> Result<Option<Recurrence>, Invalid> {
        check_length("cronString", self.cron_string.as_deref(), limits::CRON_CHARS)?;
        let zone = self.zone()?;
        let recurrence = filled(&self.cron_string).map(|text| Recurrence::parse(text, zone));
        recurrence.transpose().map_err(|cause| Invalid::new("cronString", cause))
    }

    pub fn timing(&self, column_zone: Offset) -> Result<Timing, Invalid> {
        Ok(Timing {
            first: instant("firstTriggerTime", &self.first_trigger_time, column_zone)?,
            next: self.progress.next_time(column_zone)?,
            recurrence: self.recurrence()?,
            zone: self.zone()?,
        })
    }
}
