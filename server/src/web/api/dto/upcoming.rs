//! The JSON forms of a chain's graph and of the timeline.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use taskbell_backends::store::admin::ChainGraph;
use taskbell_core::admin::graph::{Node, NodeState};
use taskbell_core::admin::timeline::TimelineRow;
use utoipa::ToSchema;

use crate::admin::Timeline;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ChainView {
    /// The period that is shown. Null if the task has no periods.
    pub period: Option<Timestamp>,
    /// The task's latest periods, newest first.
    pub periods: Vec<Timestamp>,
    /// Each task comes after its parents.
    pub tasks: Vec<NodeView>,
    /// Whether the chain has more than the 200 tasks that are listed.
    pub is_truncated: bool,
}

impl From<ChainGraph> for ChainView {
    fn from(ChainGraph { nodes, is_truncated, period, periods }: ChainGraph) -> Self {
        let view = |Node { id, parents, state, planned_at, round, .. }| NodeView {
            id,
            after: parents,
            state,
            planned_at,
            round,
        };
        Self { period, periods, tasks: nodes.into_iter().map(view).collect(), is_truncated }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeView {
    pub id: String,
    pub after: Vec<String>,
    /// waiting, running, succeeded, failed, skipped, paused, invalid, missing or unknown.
    #[schema(value_type = String)]
    pub state: NodeState,
    /// The planned time of its round for the period.
    pub planned_at: Option<Timestamp>,
    pub round: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TimelineView {
    /// The first 200 to fire.
    pub items: Vec<TimelineRowView>,
    pub has_more: bool,
    /// The types that have so many tasks that only the earliest were read.
    pub truncated_types: Vec<String>,
}

impl From<Timeline> for TimelineView {
    fn from(timeline: Timeline) -> Self {
        let view = |TimelineRow { task, tasks, times, is_thinned }| TimelineRowView {
            cron: task.cron_string.clone().filter(|_| task.is_recurring()),
            task: task.id,
            task_type: task.task_type,
            tasks,
            times,
            is_thinned,
        };
        Self {
            items: timeline.rows.into_iter().map(view).collect(),
            has_more: timeline.has_more_rows,
            truncated_types: timeline.truncated_types.into_iter().collect(),
        }
    }
}

/// The tasks of one type that share a schedule, or its one-shot tasks.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TimelineRowView {
    /// The id of one of them.
    pub task: String,
    pub tasks: u64,
    #[serde(rename = "type")]
    pub task_type: String,
    pub cron: Option<String>,
    pub times: Vec<Timestamp>,
    /// There are over 96 times, so `times` has only the first in each 15 minutes.
    pub is_thinned: bool,
}
