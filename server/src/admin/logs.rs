//! Reads an attempt's log.

use serde::{Deserialize, Serialize};
use taskbell_backends::store::admin::{AttemptFilter, LogPage};
use utoipa::IntoParams;

use super::queries::parse_word;
use super::{ApiError, AppHandle, Result, non_blank};

/// Selects the running attempt that has all the given values, or else the latest.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct LogQuery {
    pub round: Option<u32>,
    pub shard: Option<u32>,
    /// before or after.
    pub step: Option<String>,
    pub attempt: Option<u32>,
    /// The attempt's fencing token, which identifies it.
    pub token: Option<u64>,
    /// The `next` value of the previous page.
    pub from: Option<u64>,
    /// The task's id if it is `.` or `..`, which a path cannot hold. Put `-` in the path instead.
    pub id: Option<String>,
}

impl AppHandle {
    pub async fn log(&self, id: &str, query: &LogQuery) -> Result<LogPage> {
        let LogQuery { round, shard, attempt, token, from, .. } = *query;
        let step = non_blank(&query.step).map(|text| parse_word("step", text)).transpose()?;
        let filter = AttemptFilter { round, shard, phase: step, attempt, token };
        let store = self.store().await?;
        let page = store.admin().log(id, &filter, from.unwrap_or(0).min(i64::MAX as u64)).await?;
        let mut page = page.ok_or_else(|| ApiError::NoSuchAttempt(id.to_owned()))?;
        let redactor = self.redactor_for(id).await?;
        page.error.iter_mut().chain([&mut page.text]).for_each(|text| redactor.hide_text(text));
        Ok(page)
    }

    /// Joins all the pages that are stored now.
    pub async fn whole_log(&self, id: &str, query: &LogQuery) -> Result<LogPage> {
        let mut log = self.log(id, query).await?;
        while log.has_more {
            let rest = LogQuery {
                token: Some(log.holder.token),
                from: Some(log.next),
                ..LogQuery::default()
            };
            let page = self.log(id, &rest).await?;
            log = LogPage { text: log.text + &page.text, ..page };
        }
        Ok(log)
    }
}
