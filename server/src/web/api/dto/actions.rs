//! The JSON forms of actions on one task or on many, and of their results.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use taskbell_backends::store::admin::{Defined, Import};
use taskbell_core::operation::Operation;
use taskbell_core::rules::backfill::{BackfillPlan, Range};
use utoipa::{IntoParams, ToSchema};

use super::Problem;
use super::tasks::{RawJson, TaskBody};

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
    /// Start the shards without a checkpoint. By default, each continues from its last checkpoint.
    #[serde(default)]
    pub from_start: bool,
}

/// A range that includes both ends. A date means that whole day. A date, or a time without an
/// offset, is in the task's time zone.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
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

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskAction {
    Pause,
    Resume,
    Run,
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
    /// Only a backfill uses `range`, `limit` and `no_downstream`.
    pub fn operation(
        self,
        task: String,
        range: Range,
        limit: Option<u64>,
        no_downstream: bool,
    ) -> Operation {
        match self {
            Self::Pause => Operation::Pause { task },
            Self::Resume => Operation::Resume { task },
            Self::Run => Operation::RunNow { task, data: None },
            Self::Cancel => Operation::Cancel { task },
            Self::Rerun => Operation::Rerun { task, round: None, from_start: false },
            Self::Backfill => Operation::Backfill { task, range, limit, no_downstream },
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

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ApplyBody {
    /// The name of the set, so that a later `prune` knows which tasks were in it.
    pub set: String,
    /// At most 1,000. Each needs an id.
    pub tasks: Vec<TaskBody>,
    /// Delete the tasks that were last applied in this set and are no longer in it. Needs the admin
    /// role.
    #[serde(default)]
    pub prune: bool,
    #[serde(default)]
    pub dry_run: bool,
    /// Makes the request an import, which only adds tasks. Existing tasks are not changed, and
    /// tasks that were deleted after an import stay deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub import: Option<ImportBody>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ImportBody {
    /// The ids of the tasks to create as paused.
    pub paused: Vec<String>,
    /// Replace existing tasks, and create deleted ones again.
    pub overwrite: bool,
}

impl From<ImportBody> for Import {
    fn from(ImportBody { paused, overwrite }: ImportBody) -> Self {
        Self { paused: paused.into_iter().collect(), overwrite }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Created,
    Updated,
    Unchanged,
    Deleted,
    /// The task differs from the imported one, but was left unchanged.
    Kept,
    /// The task was deleted after an import, and was not created again.
    Gone,
    /// An earlier import created the task, but this import does not contain it.
    Orphaned,
}

impl Change {
    pub fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Counts the results with this change, as text such as `2 created`.
    pub fn count_in(self, results: &[ApplyResult]) -> String {
        format!("{} {}", results.iter().filter(|result| result.change == self).count(), self.word())
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ApplyResult {
    pub id: String,
    pub change: Change,
    /// The fields that were updated, or in which a kept task differs.
    pub fields: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct AppliedTask {
    #[serde(flatten)]
    pub result: ApplyResult,
    /// The same as a task's `cron_note`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron_note: Option<String>,
}

impl From<(String, Defined)> for ApplyResult {
    fn from((id, defined): (String, Defined)) -> Self {
        let (change, fields) = match defined {
            Defined::Created => (Change::Created, Vec::new()),
            Defined::Updated(fields) => (Change::Updated, fields),
            Defined::Unchanged => (Change::Unchanged, Vec::new()),
            Defined::Deleted => (Change::Deleted, Vec::new()),
            Defined::Kept(fields) => (Change::Kept, fields),
            Defined::Gone => (Change::Gone, Vec::new()),
            Defined::Orphaned => (Change::Orphaned, Vec::new()),
        };
        Self { id, change, fields: fields.into_iter().map(str::to_owned).collect() }
    }
}
