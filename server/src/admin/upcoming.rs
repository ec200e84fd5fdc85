//! A chain's graph, and the timeline of the next 24 hours.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use taskbell_backends::store::admin::{ChainGraph, Upcoming};
use taskbell_core::admin::timeline::{self, TimelineRow};
use taskbell_core::time::range;
use utoipa::IntoParams;

use super::queries::{exact_id, parse_zone};
use super::{ApiError, AppHandle, Result, non_blank};

const MAX_TIMELINE_ROWS: usize = 200;

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct ChainQuery {
    /// Shows the task's last period at or before this time, or on this date. The default is now.
    pub period: Option<String>,
    /// The zone of a `period` that has no offset. The default is GMT.
    pub time_zone: Option<String>,
    /// The task's id if it is `.` or `..`, which a path cannot hold. Put `-` in the path instead.
    pub id: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct TimelineQuery {
    #[serde(rename = "type")]
    pub task_type: Option<String>,
    /// A task's id. Lists the tasks that share its row, each in a row of its own.
    pub row_of: Option<String>,
}

pub struct Timeline {
    pub from: Timestamp,
    /// In the order in which they first fire.
    pub rows: Vec<TimelineRow>,
    pub has_more_rows: bool,
    /// The types that have so many tasks that only the earliest were read.
    pub truncated_types: BTreeSet<String>,
}

impl AppHandle {
    pub async fn chain(&self, id: &str, query: &ChainQuery) -> Result<ChainGraph> {
        let zone = parse_zone(&query.time_zone)?;
        let before =
            non_blank(&query.period).map(|text| range::parse_end(text, &zone, Timestamp::now()));
        let before = before.transpose().map_err(|cause| ApiError::invalid("period", cause))?;
        Ok(self.store().await?.admin().chain_graph(id, before).await?)
    }

    pub async fn timeline(&self, query: &TimelineQuery) -> Result<Timeline> {
        let calendars = self.calendars().await?;
        let row_of = exact_id(&query.row_of).map(str::to_owned);
        let store = self.store().await?;
        let task_type = match &row_of {
            Some(id) => Some(store.admin().task(id).await?.task_type),
            None => query.task_type.clone(),
        };
        let Upcoming { tasks, truncated_types, at } =
            store.admin().upcoming(non_blank(&task_type)).await?;
        // Evaluating thousands of crons would hold up the scheduler's thread.
        let rows = tokio::task::spawn_blocking(move || {
            timeline::rows(tasks, row_of.as_deref(), &calendars, at, MAX_TIMELINE_ROWS)
        });
        let (rows, has_more_rows) =
            rows.await.map_err(|error| ApiError::Unavailable(error.to_string()))?;
        Ok(Timeline { from: at.now, rows, has_more_rows, truncated_types })
    }
}
