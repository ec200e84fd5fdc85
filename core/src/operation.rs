//! What an operator can do. The SDK, API, console and command line all use this one list.

mod limit_change;
mod plan;
mod revision;

use serde::{Deserialize, Serialize};

pub use self::limit_change::{LimitChange, present};
pub use self::revision::{ABSENT, Effect, Precondition, is_same_definition, stamped};
#[cfg(feature = "admin")]
pub use self::revision::{Revisions, stable_revision, task_revision};
use crate::control::Control;
use crate::control::canary::{Rollout, Verdict};
use crate::control::limit::Limit;
use crate::limits;
use crate::name::Name;
use crate::rules::backfill::Range;
use crate::schedule::calendar::Calendar;
use crate::task::{Invalid, name};

/// The kind that calendars are stored under, beside the controls.
pub const CALENDAR: &str = "calendar";

/// A change that an operator makes. Where a type is optional, none means the whole app.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
pub enum Operation {
    Pause {
        task: String,
    },
    /// Also puts an invalid task back to work, once it has been fixed.
    Resume {
        task: String,
    },
    Delete {
        task: String,
    },
    /// Brings forward the run that a task waits for, or else adds a round, with other data if
    /// given.
    RunNow {
        task: String,
        /// JSON, kept as text so that no digit of a long number is lost.
        data: Option<String>,
    },
    /// Makes the runs that wait for a retry due now.
    Retry {
        task: String,
    },
    /// Ends the open round as failed, and drops the extra rounds that wait.
    Cancel {
        task: String,
    },
    /// One extra round with the planned time of a failed one, for the shards that did not succeed.
    Rerun {
        task: String,
        /// `None` is the last that ended.
        round: Option<u32>,
        /// Start the shards from the beginning, without their checkpoints and steps.
        #[serde(default)]
        from_start: bool,
    },
    /// Sends a signal, which the task keeps until a run waits for its name.
    Signal {
        task: String,
        name: String,
        /// JSON. It may be private, so it is left out of the audit trail.
        #[serde(skip)]
        data: Option<String>,
    },
    /// An extra round for each fire time in a past range, in order.
    Backfill {
        task: String,
        range: Range,
        /// Overrides the default maximum number of rounds.
        limit: Option<u64>,
        /// Leaves out the tasks that run after it.
        #[serde(default)]
        no_downstream: bool,
    },
    /// Enables or disables a shard, from the next round on.
    SetShard {
        task: String,
        shard: u32,
        enabled: bool,
    },
    /// Nothing of the type starts until it is released, whenever its row was inserted.
    Hold {
        task_type: Option<Name>,
    },
    Release {
        task_type: Option<Name>,
    },
    /// The worker finishes its runs and takes no more.
    SetWorker {
        worker: String,
        drained: bool,
    },
    /// Drains or undrains every worker on a host, including those that start later.
    SetHost {
        host: Name,
        drained: bool,
    },
    /// Sets or removes some of a type's limits.
    SetLimit {
        task_type: Name,
        #[serde(flatten)]
        change: LimitChange,
    },
    /// `None` removes the calendar.
    SetCalendar {
        name: Name,
        calendar: Option<Calendar>,
    },
    /// Starts a rollout, or changes the one that the type or app has.
    RollOut {
        rollout: Rollout,
    },
    EndRollout {
        task_type: Option<Name>,
    },
    /// Ends the version's rollouts. `None` makes it a plain canary again.
    SetVerdict {
        version: Name,
        verdict: Option<Verdict>,
    },
}

impl Operation {
    /// Validates the arguments. These checks do not depend on the app's state.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), Invalid> {
        let fits = |what, text: &str, max| match name(what, Some(text), max)? {
            Some(_) => Ok(()),
            None => Err(Invalid::new(what, "is blank")),
        };
        let type_fits = |task_type: Option<&Name>| {
            task_type.map_or(Ok(()), |name| fits("type", name.as_str(), limits::TYPE_CHARS))
        };
        let version_fits = |version: &Name| fits("version", version.as_str(), limits::CANARY_CHARS);
        let require =
            |holds: bool, what, cause: &str| holds.then_some(()).ok_or(Invalid::new(what, cause));
        match self {
            Self::Pause { .. }
            | Self::Resume { .. }
            | Self::Delete { .. }
            | Self::RunNow { .. }
            | Self::Retry { .. }
            | Self::Cancel { .. }
            | Self::Rerun { .. }
            | Self::Signal { .. }
            | Self::Backfill { .. } => Ok(()),
            Self::SetShard { shard, .. } => {
                require(*shard < limits::SHARDS, "shard", "is too high")
            }
            Self::Hold { task_type }
            | Self::Release { task_type }
            | Self::EndRollout { task_type } => type_fits(task_type.as_ref()),
            Self::SetWorker { worker, .. } => fits("worker", worker, limits::ID_CHARS),
            Self::SetHost { host, .. } => fits("host", host.as_str(), limits::ID_CHARS),
            Self::SetLimit { task_type, change } => {
                type_fits(Some(task_type))?;
                change.applied_to(Limit::default()).check()
            }
            Self::SetCalendar { name, calendar } => {
                fits("calendar", name.as_str(), limits::ID_CHARS)?;
                let checked = calendar.as_ref().map_or(Ok(()), Calendar::check);
                checked.map_err(|cause| Invalid::new("calendar", cause))
            }
            Self::RollOut { rollout } => {
                version_fits(&rollout.version)?;
                type_fits(rollout.task_type.as_ref())?;
                require(rollout.percent <= 100, "percent", "is above 100")?;
                let rate = rollout.max_failure_rate.unwrap_or(0.0);
                require((0.0..1.0).contains(&rate), "max_failure_rate", "must be from 0 to below 1")
            }
            Self::SetVerdict { version, .. } => version_fits(version),
        }
    }

    /// The task that it is about, if it is about one.
    pub fn task(&self) -> Option<&str> {
        match self {
            Self::Pause { task }
            | Self::Resume { task }
            | Self::Delete { task }
            | Self::RunNow { task, .. }
            | Self::Retry { task }
            | Self::Cancel { task }
            | Self::Rerun { task, .. }
            | Self::Signal { task, .. }
            | Self::Backfill { task, .. }
            | Self::SetShard { task, .. } => Some(task),
            _ => None,
        }
    }

    /// For an operation that only sets or clears a control: the control, and whether it is set.
    #[doc(hidden)]
    pub fn control(&self) -> Option<(Control, bool)> {
        Some(match self.clone() {
            Self::Hold { task_type } => (Control::Hold { task_type }, true),
            Self::Release { task_type } => (Control::Hold { task_type }, false),
            Self::SetWorker { worker, drained } => (Control::DrainWorker { id: worker }, drained),
            Self::SetHost { host, drained } => (Control::DrainHost { host }, drained),
            Self::EndRollout { task_type } => {
                let mut rollout = Rollout::new("", 0);
                rollout.task_type = task_type;
                (Control::Rollout(rollout), false)
            }
            Self::SetVerdict { version, verdict } => {
                let is_set = verdict.is_some();
                (Control::Verdict { version, verdict: verdict.unwrap_or(Verdict::Aborted) }, is_set)
            }
            _ => return None,
        })
    }
}
