//! The JSON forms of an action on all the tasks that match a filter.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use taskbell_backends::store::admin::{Bulk, BulkRequest};
use taskbell_core::admin::bulk::BulkState;
use taskbell_core::operation::Operation;
use utoipa::ToSchema;

use super::{BackfillBody, TaskAction};
use crate::admin::{ApiError, Result, TaskQuery};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BulkActionBody {
    pub action: TaskAction,
    /// The filters of a search. `{}` matches every task, and a blank value is refused.
    pub filter: TaskQuery,
    /// The most tasks to change in a given time, such as `100/s` or `600/m`.
    pub rate: Option<String>,
    /// Required for a backfill.
    pub range: Option<BackfillBody>,
    /// For a rerun: start the shards without their checkpoints and steps, so that `step_once`
    /// calls are made again.
    #[serde(default)]
    pub from_start: bool,
}

impl BulkActionBody {
    pub fn request(self) -> Result<BulkRequest> {
        self.action.check_range(&self.range)?;
        // A script's unset variable must not widen the filter.
        for (name, value) in given_fields(&self.filter) {
            if ["cursor", "limit"].contains(&name.as_str()) {
                return Err(ApiError::invalid("filter", format!("takes no {name}")));
            } else if value.trim().is_empty() {
                return Err(ApiError::invalid("filter", format!("{name} is blank")));
            }
        }
        let mut operation = self.action.operation(String::new(), self.range.as_ref());
        if let Operation::Rerun { from_start, .. } = &mut operation {
            *from_start = self.from_start;
        }
        Ok(BulkRequest::new(operation, self.filter.filter()?, self.rate))
    }
}

/// The fields of a struct that are not null, as text.
pub fn given_fields(fields: &impl Serialize) -> BTreeMap<String, String> {
    let Value::Object(fields) = json!(fields) else { return BTreeMap::new() };
    let given = fields.into_iter().filter_map(|(name, value)| match value {
        Value::Null => None,
        Value::String(text) => Some((name, text)),
        other => Some((name, other.to_string())),
    });
    given.collect()
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct CountView {
    pub tasks: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct BulkActionView {
    pub id: u64,
    pub action: TaskAction,
    pub filter: BTreeMap<String, String>,
    pub rate: Option<String>,
    pub actor: String,
    /// listing, running, done or stopped.
    #[schema(value_type = String)]
    pub state: BulkState,
    pub total: u64,
    pub changed: u64,
    /// Tasks that needed no change, or no longer matched.
    pub unchanged: u64,
    /// Tasks that it could not change.
    pub refused: u64,
    /// The cause for the first 100 of those, by id. A list of actions leaves it empty.
    pub refusals: BTreeMap<String, String>,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub stopped_by: Option<String>,
}

impl BulkActionView {
    pub fn of(bulk: &Bulk, refusals: Vec<(String, String)>) -> Self {
        let request = bulk.request();
        Self {
            id: bulk.id,
            action: TaskAction::of(&request.operation),
            filter: given_fields(&request.filter),
            rate: request.rate.clone(),
            actor: bulk.actor.clone(),
            state: bulk.state,
            total: bulk.total,
            changed: bulk.changed,
            unchanged: bulk.unchanged,
            refused: bulk.refused,
            refusals: refusals.into_iter().collect(),
            started_at: bulk.created_at,
            ended_at: bulk.ended_at,
            stopped_by: bulk.stopped_by.clone(),
        }
    }

    pub fn finished(&self) -> u64 {
        self.changed + self.unchanged + self.refused
    }
}
