//! The JSON forms of task types.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use taskbell_core::admin::cause::Cause;
use utoipa::ToSchema;

use super::stats::millis;
use super::{ConcernView, LimitsView, StepView};
use crate::admin::{TypeOverview, TypeSummary};

/// A type's statistics over the span, and its current state.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TypeView {
    #[serde(rename = "type")]
    pub task_type: String,
    pub succeeded: u64,
    pub failed: u64,
    pub failed_attempts: u64,
    pub mean_ms: Option<u64>,
    pub max_ms: Option<u64>,
    pub queued: usize,
    /// The same as `limits.runs`.
    pub limit: Option<u32>,
    #[serde(default)]
    pub limits: LimitsView,
    pub is_held: bool,
    /// The ids of the workers that take its runs.
    pub workers: Vec<String>,
}

impl From<TypeSummary> for TypeView {
    fn from(TypeSummary { name, stat, queued, limit, is_held, workers, .. }: TypeSummary) -> Self {
        Self {
            task_type: name.to_string(),
            succeeded: stat.succeeded,
            failed: stat.failed,
            failed_attempts: stat.failed_attempts,
            mean_ms: stat.mean_duration().map(millis),
            max_ms: stat.max_duration().map(millis),
            queued,
            limit: limit.runs,
            limits: limit.into(),
            is_held,
            workers: workers.into_iter().map(|worker| worker.registration.id).collect(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TypeDetail {
    #[serde(flatten)]
    pub summary: TypeView,
    /// How many of its tasks match the states executing, backlog, retrying, suspended and
    /// last_failed, up to 10,000.
    pub tasks: BTreeMap<String, u64>,
    pub concerns: Vec<ConcernView>,
    /// The latest 1,000 failed attempts of the span, with the most frequent cause first.
    pub causes: Vec<CauseView>,
    /// It has no lateness.
    pub series: Vec<StepView>,
}

impl From<TypeOverview> for TypeDetail {
    fn from(overview: TypeOverview) -> Self {
        Self {
            summary: overview.summary.into(),
            tasks: overview
                .tasks
                .into_iter()
                .map(|(state, count)| (state.as_str().into(), count))
                .collect(),
            concerns: overview.issues.into_iter().map(Into::into).collect(),
            causes: overview.causes.into_iter().map(Into::into).collect(),
            series: overview.series.into_iter().map(Into::into).collect(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct CauseView {
    /// The error's first line, with `*` for its ids and numbers. It works as the history's `error`.
    pub pattern: String,
    pub attempts: u64,
    pub last_task: String,
    pub last_at: Timestamp,
}

impl From<Cause> for CauseView {
    fn from(Cause { pattern, attempts, latest }: Cause) -> Self {
        Self { pattern, attempts, last_task: latest.task_id, last_at: latest.ended_at }
    }
}
