//! Reads a task's steps, its unread signals and its result.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use taskbell_backends::store::TaskResult;
use taskbell_backends::store::admin::{StepFilter, TaskSteps};
use taskbell_core::duration;
use taskbell_core::run::Phase;
use utoipa::IntoParams;

use super::{ApiError, AppHandle, Result, non_blank};

/// Shorter than the time for which a server keeps a silent connection.
const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct StepsQuery {
    pub round: Option<u32>,
    pub shard: Option<u32>,
    /// before or after.
    pub phase: Option<String>,
    /// Only the steps and signals with this name, with their whole values.
    pub name: Option<String>,
    /// The position of each run's first step, from 0. The default gives its last steps.
    pub from: Option<usize>,
    /// The task's id if it is `.` or `..`, which a path cannot hold. Put `-` in the path instead.
    pub id: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct ResultQuery {
    /// How long to wait for the task to end, such as `30s`. The maximum is `1m`, and the default is
    /// not to wait.
    pub wait: Option<String>,
    /// The task's id if it is `.` or `..`, which a path cannot hold. Put `-` in the path instead.
    pub id: Option<String>,
}

impl AppHandle {
    pub async fn steps(&self, id: &str, query: &StepsQuery) -> Result<TaskSteps> {
        let StepsQuery { round, shard, from, .. } = *query;
        let phase = match non_blank(&query.phase) {
            None => None,
            Some("before") => Some(Phase::Before),
            Some("after") => Some(Phase::After),
            Some(_) => return Err(ApiError::invalid("phase", "must be before or after")),
        };
        let name = non_blank(&query.name).map(str::to_owned);
        let filter = StepFilter { round, shard, phase, name, from };
        let mut steps = self.store().await?.admin().steps(id, &filter).await?;
        self.hide_in_steps(id, &mut steps).await?;
        Ok(steps)
    }

    /// Returns those of the tasks that have failed with steps.
    pub async fn failed_with_steps<'a>(&self, ids: &'a [String]) -> Result<Vec<&'a str>> {
        let store = self.store().await?;
        let mut found = Vec::new();
        for id in ids {
            match store.admin().has_failed_with_steps(id).await.map_err(ApiError::from) {
                Ok(true) => found.push(id.as_str()),
                Err(outage @ ApiError::Unavailable(_)) => return Err(outage),
                _ => {}
            }
        }
        Ok(found)
    }

    pub async fn result(&self, id: &str, query: &ResultQuery) -> Result<TaskResult> {
        let wait = non_blank(&query.wait).map(duration::parse).transpose();
        let wait = wait.map_err(|cause| ApiError::invalid("wait", cause))?.unwrap_or_default();
        if wait > MAX_WAIT {
            return Err(ApiError::invalid("wait", "is longer than 1m; ask again to wait longer"));
        }
        let mut result = self.store().await?.tasks().wait_for_result(id, wait).await?;
        self.hide_in_result(id, &mut result).await?;
        Ok(result)
    }
}
