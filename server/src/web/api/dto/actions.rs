//! The JSON forms of actions on one task or on many, and of their results.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use taskbell_core::operation::Operation;
use taskbell_core::rules::backfill::{BackfillPlan, Range};
use utoipa::{IntoParams, ToSchema};

use super::Problem;
use super::tasks::RawJson;
use crate::admin::ApiError;

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RunBody {
    /// Replaces the task's data for this round.
    #[schema(value_type = Option<Value>)]
    pub data: Option<RawJson>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RerunBody {
    /// The round to rerun. The default is the last round that ended.
    pub round: Option<u32>,
    /// Start the shards without their checkpoints and steps, so that `step_once` calls are made
    /// again. By default, each keeps them.
    #[serde(default)]
    pub from_start: bool,
}

/// A range that includes both ends. A date means that whole day. A date, or a time without an
/// offset, is in the task's time zone.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BackfillBody {
    pub from: String,
    /// The default is now.
    pub until: Option<String>,
    /// A range with more rounds than this is rejected. The default is 10,000.
    pub limit: Option<u64>,
    /// Do not run the tasks that come after this one.
    #[serde(default)]
    pub no_downstream: bool,
}

impl BackfillBody {
    pub fn range(&self) -> Range {
        Range { from: self.from.clone(), until: self.until.clone() }
    }
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct BackfillQuery {
    /// The start of the range, as in the body of a backfill.
    #[serde(default)]
    pub from: String,
    pub until: Option<String>,
    /// The task's id if it is `.` or `..`, which a path cannot hold. Put `-` in the path instead.
    #[serde(rename = "id")]
    _id: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct BackfillView {
    /// The number of rounds, excluding days off.
    pub rounds: u64,
    /// The planned times of the first and the last round, if there are any rounds.
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
    /// A summary for people, with times in the task's time zone.
    pub sentence: String,
}

impl From<BackfillPlan> for BackfillView {
    fn from(plan: BackfillPlan) -> Self {
        let sentence = plan.sentence().to_string();
        Self { rounds: plan.rounds, first: plan.first, last: plan.last, sentence }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ShardBody {
    pub shard: u32,
    pub enabled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskAction {
    Pause,
    Resume,
    Run,
    /// Start the runs that wait for a retry now.
    Retry,
    Cancel,
    /// Rerun the last round that ended.
    Rerun,
    Backfill,
    Delete,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BulkBody {
    pub action: TaskAction,
    /// At most 1,000.
    pub ids: Vec<String>,
    /// Required for a backfill.
    pub range: Option<BackfillBody>,
    /// Each task's revision and round when it was read, by id. A task that has changed since gets
    /// 409.
    #[serde(default)]
    pub seen: BTreeMap<String, SeenBody>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SeenBody {
    pub revision: Option<String>,
    pub round: Option<i64>,
}

impl TaskAction {
    pub fn of(operation: &Operation) -> Self {
        match operation {
            Operation::Pause { .. } => Self::Pause,
            Operation::Resume { .. } => Self::Resume,
            Operation::Retry { .. } => Self::Retry,
            Operation::Cancel { .. } => Self::Cancel,
            Operation::Rerun { .. } => Self::Rerun,
            Operation::Backfill { .. } => Self::Backfill,
            Operation::Delete { .. } => Self::Delete,
            _ => Self::Run,
        }
    }

    pub fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn check_range(self, range: &Option<BackfillBody>) -> Result<(), ApiError> {
        match (self, range) {
            (Self::Backfill, None) => Err(ApiError::invalid("range", "a backfill needs one")),
            _ => Ok(()),
        }
    }

    pub fn operation(self, task: String, backfill: Option<&BackfillBody>) -> Operation {
        match self {
            Self::Pause => Operation::Pause { task },
            Self::Resume => Operation::Resume { task },
            Self::Run => Operation::RunNow { task, data: None },
            Self::Retry => Operation::Retry { task },
            Self::Cancel => Operation::Cancel { task },
            Self::Rerun => Operation::Rerun { task, round: None, from_start: false },
            Self::Backfill => {
                let body = backfill.cloned().unwrap_or_default();
                Operation::Backfill {
                    task,
                    range: body.range(),
                    limit: body.limit,
                    no_downstream: body.no_downstream,
                }
            }
            Self::Delete => Operation::Delete { task },
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct BulkResult {
    pub id: String,
    /// The HTTP status that a request for this task alone would have returned.
    pub status: u16,
    /// False if the action failed or had nothing to change.
    pub changed: bool,
    pub error: Option<Problem>,
}
