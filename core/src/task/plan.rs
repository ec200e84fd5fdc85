//! The `schedulePlan` column.

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::name::{Name, digest};

/// The inputs from which a task's next time was computed, stored as JSON. Comparing them with the
/// row shows what an edit by SQL has changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SchedulePlan {
    /// A digest of the cron and its zone, or empty for a one-shot task. `None` if Taskbell has not
    /// checked the row yet.
    #[serde(rename = "slots")]
    pub(crate) fire_times_digest: Option<String>,
    pub(crate) first: Option<Timestamp>,
    pub(crate) until: Option<Timestamp>,
    /// See [`Self::calendar_key`]. The schema puts rows whose plan has a calendar in a separate
    /// lane.
    pub(crate) calendar: Option<String>,
    /// `nextTriggerTime` as Taskbell last saw it.
    pub(crate) time: Option<String>,
    /// The user wrote that time.
    pub(crate) by_user: bool,
    /// When the schedule last changed. None of its new fire times is due before this.
    pub(crate) since: Option<Timestamp>,
    /// The planned time of the last scheduled round, and when that ended.
    pub(crate) last: Option<Timestamp>,
    pub(crate) last_ended: Option<Timestamp>,
    /// The last day off that was recorded in the history, so that each is recorded once.
    pub(crate) day_off: Option<Date>,
    /// The task ended because it had no more fire times, and not because a user ended it.
    pub(crate) is_over: bool,
    /// A one-shot task's time before and after "run now" moved it. The first is still its `at`.
    pub(crate) moved: Option<[Timestamp; 2]>,
    /// When an operator last paused the task, which distinguishes that pause from an earlier one.
    pub(crate) paused: Option<Timestamp>,
    /// The planned time of a one-shot task's last round, if the task has `expires_after`. Another
    /// round for that time does not expire.
    pub(crate) ended: Option<Timestamp>,
}

impl SchedulePlan {
    /// An unreadable plan counts as an empty one.
    pub fn from_column(text: Option<&str>) -> Self {
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn to_column(&self) -> Option<String> {
        let mut plan = json!(Some(self).filter(|plan| **plan != Self::default())?);
        plan.as_object_mut()?.retain(|_, value| !matches!(value, Value::Null | Value::Bool(false)));
        Some(plan.to_string())
    }

    /// The digest that identifies a calendar in the column, so that SQL can find its tasks with
    /// LIKE.
    pub fn calendar_key(name: &Name) -> String {
        digest(&["calendar", name.as_str()])
    }

    pub(crate) fn is_recurring(&self) -> bool {
        self.fire_times_digest.as_ref().is_some_and(|fire_times| !fire_times.is_empty())
    }

    pub(crate) fn is_one_shot(&self) -> bool {
        self.fire_times_digest.as_ref().is_some_and(String::is_empty)
    }
}
