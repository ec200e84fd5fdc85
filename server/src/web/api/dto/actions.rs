//! What can be done to one task or to many, and how it went.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use taskbell_backends::store::admin::{Defined, Import};
use taskbell_core::control::operation::Operation;
use taskbell_core::run::request::{BackfillPlan, Range};
use utoipa::{IntoParams, ToSchema};

use super::Problem;
use super::tasks::{TaskBody, Verbatim};

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RunBody {
    /// In place of the task's, for this round.
    #[schema(value_type = Option<Value>)]
    pub data: Option<Verbatim>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RerunBody {
    /// By default, the last that ended.
    pub round: Option<u32>,
    /// Start those shards with no checkpoint. By default, each goes on from its last.
    #[serde(default)]
    pub from_start: bool,
}

/// Both ends are included. A date is that whole day, and a date or a time with no offset is in the
/// task's zone.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BackfillBody {
    pub from: String,
    /// Now by default.
    pub until: Option<String>,
    /// A range with more rounds is refused; 10,000 by default.
    pub limit: Option<u64>,
    /// Leaves out the tasks that run after this one.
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
    /// As in the body of a backfill.
    #[serde(default)]
    pub from: String,
    pub until: Option<String>,
    /// With `-` in the path, an id that a path cannot hold: `.` or `..`.
    #[serde(rename = "id")]
    _id: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct BackfillView {
    /// Without those on days off.
    pub rounds: u64,
    /// The planned times of the first and the last, if there are any.
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
    /// The same for people, in the task's zone.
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
    /// The last round that ended.
    Rerun,
    Backfill,
    Delete,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BulkBody {
    pub action: TaskAction,
    /// 1,000 at most.
    pub ids: Vec<String>,
    /// For a backfill.
    pub range: Option<BackfillBody>,
    /// By id, how tasks were when they were read. One that has changed since gets 409.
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
    /// All but `task` is for a backfill.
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
    /// As a request for this task alone would have had it.
    pub status: u16,
    /// False if it was refused, or was so already.
    pub changed: bool,
    pub error: Option<Problem>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ApplyBody {
    /// Names the set, so that a later `prune` knows which tasks were in it.
    pub set: String,
    /// 1,000 at most, each with its id.
    pub tasks: Vec<TaskBody>,
    /// Deletes the tasks that were last applied in this set and no longer are. For admins.
    #[serde(default)]
    pub prune: bool,
    #[serde(default)]
    pub dry_run: bool,
    /// Only adds: tasks that exist, or were deleted after an import, are left so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub import: Option<ImportBody>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ImportBody {
    /// The ids of the tasks that are paused as they are created.
    pub paused: Vec<String>,
    /// Replaces the tasks that exist, and creates deleted ones again.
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
    /// An import left it as it is, though it differs.
    Kept,
    /// It was deleted after an import, and stays so.
    Gone,
    /// An earlier import made it, and this one no longer has it.
    Orphaned,
}

impl Change {
    pub fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Such as `2 created`.
    pub fn count_in(self, results: &[ApplyResult]) -> String {
        format!("{} {}", results.iter().filter(|it| it.change == self).count(), self.word())
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ApplyResult {
    pub id: String,
    pub change: Change,
    /// Those that were updated, or in which a kept task differs.
    pub fields: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct AppliedTask {
    #[serde(flatten)]
    pub result: ApplyResult,
    /// As in a task.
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
