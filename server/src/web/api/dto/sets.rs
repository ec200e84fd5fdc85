//! The JSON forms of a set of definitions, and of the results of applying it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use taskbell_backends::store::admin::{Defined, Import};
use utoipa::ToSchema;

use super::{CalendarBody, LimitEntry, TaskBody};
use crate::admin::Export;

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ApplyBody {
    /// The name of the set, so that a later `prune` knows which tasks were in it.
    pub set: String,
    /// At most 1,000. Each needs an id.
    pub tasks: Vec<TaskBody>,
    /// Calendars to create or replace, by name. Needs the admin role. `prune` deletes none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub calendars: BTreeMap<String, CalendarBody>,
    /// The same for limits, by type. Each entry replaces all limits of its type.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, LimitEntry>,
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
    /// Makes the request one batch of a larger import. The set's other tasks are left alone, and
    /// only these count as orphaned, for `prune` to delete. At most 1,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orphans: Option<Vec<String>>,
}

impl From<ImportBody> for Import {
    fn from(ImportBody { paused, overwrite, orphans }: ImportBody) -> Self {
        Self { paused: paused.into_iter().collect(), overwrite, orphans }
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

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ApplyResult {
    pub id: String,
    pub change: Change,
    /// The fields that were updated, or in which a kept task differs.
    pub fields: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ApplyView {
    pub items: Vec<AppliedTask>,
    pub controls: Vec<AppliedControl>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AppliedControl {
    /// calendar or limit.
    pub kind: String,
    pub name: String,
    pub changed: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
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

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ExportView {
    pub tasks: Vec<TaskBody>,
    pub calendars: BTreeMap<String, CalendarBody>,
    pub limits: BTreeMap<String, LimitEntry>,
}

impl From<Export> for ExportView {
    fn from(Export { tasks, calendars, limits }: Export) -> Self {
        Self {
            tasks: tasks
                .into_iter()
                .map(|(id, task)| TaskBody { id: Some(id), ..TaskBody::of(task) })
                .collect(),
            calendars: calendars
                .into_iter()
                .map(|(name, calendar)| (name.to_string(), calendar.into()))
                .collect(),
            limits: limits
                .into_iter()
                .map(|(name, limit)| (name.to_string(), limit.into()))
                .collect(),
        }
    }
}
