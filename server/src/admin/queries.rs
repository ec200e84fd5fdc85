//! The query strings of searches and listings. A blank value counts as absent.

use serde::{Deserialize, Serialize};
use taskbell_backends::store::admin::{HistoryFilter, TaskFilter};
use taskbell_core::name::Name;
use taskbell_core::run::history::Outcome;
use taskbell_core::word::Word;
use utoipa::IntoParams;

use super::{ApiError, Result};

const DEFAULT_PAGE_SIZE: usize = 50;
pub const MAX_PAGE_SIZE: usize = 500;

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct TaskQuery {
    /// Matches any part of the id, ignoring case.
    pub search: Option<String>,
    #[serde(rename = "type")]
    pub task_type: Option<String>,
    /// waiting, running, paused, done, failed or invalid.
    pub state: Option<String>,
    pub canary: Option<String>,
    pub mutex: Option<String>,
    pub recurring: Option<bool>,
    /// The `next` value of the previous page.
    pub cursor: Option<String>,
    /// The page size, from 1 to 500. The default is 50.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct HistoryQuery {
    /// A task's exact id.
    pub task: Option<String>,
    #[serde(rename = "type")]
    pub task_type: Option<String>,
    /// An outcome, or `failures` for failed, timed_out, gave_up and lost.
    pub outcome: Option<String>,
    /// The `next` value of the previous page.
    pub cursor: Option<String>,
    /// The page size, from 1 to 500. The default is 50.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct AuditQuery {
    /// A task's exact id.
    pub task: Option<String>,
    /// The `next` value of the previous page.
    pub cursor: Option<String>,
    /// The page size, from 1 to 500. The default is 50.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct FireTimesQuery {
    pub cron: Option<String>,
    pub time_zone: Option<String>,
    /// A time without an offset is in `time_zone`.
    pub at: Option<String>,
    /// The task's options as JSON. Only `calendar`, `until` and `max_rounds` matter here.
    pub options: Option<String>,
    /// The id of an existing task, to preview an edit of it. The task may keep its next time.
    pub task: Option<String>,
}

impl TaskQuery {
    pub(super) fn filter(&self) -> Result<TaskFilter> {
        let owned = |text| non_blank(text).map(str::to_owned);
        Ok(TaskFilter {
            search: owned(&self.search),
            task_type: owned(&self.task_type),
            state: non_blank(&self.state).map(|text| parse_word("state", text)).transpose()?,
            canary: owned(&self.canary),
            mutex: owned(&self.mutex),
            recurring: self.recurring,
        })
    }
}

impl HistoryQuery {
    pub(super) fn filter(&self) -> Result<HistoryFilter> {
        let outcomes = match non_blank(&self.outcome) {
            None => Vec::new(),
            Some(text) if text.eq_ignore_ascii_case("failures") => {
                Outcome::ALL.iter().copied().filter(|outcome| outcome.is_failure()).collect()
            }
            Some(text) => vec![parse_word("outcome", text)?],
        };
        let task_type = Name::optional(self.task_type.as_deref());
        Ok(HistoryFilter { task: exact_id(&self.task).map(str::to_owned), task_type, outcomes })
    }
}

/// Returns the trimmed text, unless it is blank.
pub fn non_blank(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

/// Returns the id unless it is empty. It is not trimmed, because spaces can be part of an id.
pub(super) fn exact_id(id: &Option<String>) -> Option<&str> {
    id.as_deref().filter(|id| !id.is_empty())
}

fn parse_word<T: Word>(field: &'static str, text: &str) -> Result<T> {
    T::from_word(&text.to_lowercase()).ok_or_else(|| {
        let known: Vec<_> = T::ALL.iter().map(|value| value.word()).collect();
        ApiError::invalid(field, format!("{text:?} is not one of {}", known.join(", ")))
    })
}

pub(super) fn page_size(limit: Option<usize>) -> Result<usize> {
    let size = limit.unwrap_or(DEFAULT_PAGE_SIZE);
    if !(1..=MAX_PAGE_SIZE).contains(&size) {
        return Err(ApiError::invalid("limit", format!("must be from 1 to {MAX_PAGE_SIZE}")));
    }
    Ok(size)
}
