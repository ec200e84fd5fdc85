//! What callers can ask to see, as a query string says it. A blank value is none.

use serde::{Deserialize, Serialize};
use taskbell_backends::store::admin::{HistoryFilter, TaskFilter};
use taskbell_core::name::Name;
use taskbell_core::run::history::Outcome;
use taskbell_core::word::Word;
use utoipa::IntoParams;

use super::{ApiError, Result};

const PAGE: usize = 50;
pub const LARGEST_PAGE: usize = 500;

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct TaskQuery {
    /// A part of the id, in any letter case.
    pub search: Option<String>,
    #[serde(rename = "type")]
    pub task_type: Option<String>,
    /// waiting, running, paused, done, failed or invalid.
    pub state: Option<String>,
    pub canary: Option<String>,
    pub mutex: Option<String>,
    pub recurring: Option<bool>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// From 1 to 500; 50 by default.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct HistoryQuery {
    /// A task's whole id.
    pub task: Option<String>,
    #[serde(rename = "type")]
    pub task_type: Option<String>,
    /// An outcome, or `failures` for failed, timed_out, gave_up and lost.
    pub outcome: Option<String>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// From 1 to 500; 50 by default.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct AuditQuery {
    /// A task's whole id.
    pub task: Option<String>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// From 1 to 500; 50 by default.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct FireTimesQuery {
    pub cron: Option<String>,
    pub time_zone: Option<String>,
    /// With no offset, it is a time in `time_zone`.
    pub at: Option<String>,
    /// As JSON, for its `calendar`, `until` and `max_rounds`.
    pub options: Option<String>,
    /// The id of the task that would be edited so, which may then keep its time.
    pub task: Option<String>,
}

impl TaskQuery {
    pub(super) fn filter(&self) -> Result<TaskFilter> {
        let own = |text| filled(text).map(str::to_owned);
        Ok(TaskFilter {
            search: own(&self.search),
            task_type: own(&self.task_type),
            state: filled(&self.state).map(|text| word("state", text)).transpose()?,
            canary: own(&self.canary),
            mutex: own(&self.mutex),
            recurring: self.recurring,
        })
    }
}

impl HistoryQuery {
    pub(super) fn filter(&self) -> Result<HistoryFilter> {
        let outcomes = match filled(&self.outcome) {
            None => Vec::new(),
            Some(text) if text.eq_ignore_ascii_case("failures") => {
                Outcome::ALL.iter().copied().filter(|it| it.is_failure()).collect()
            }
            Some(text) => vec![word("outcome", text)?],
        };
        let task_type = Name::optional(self.task_type.as_deref());
        Ok(HistoryFilter { task: whole_id(&self.task).map(str::to_owned), task_type, outcomes })
    }
}

pub fn filled(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

/// Spaces can be part of an id.
pub(super) fn whole_id(id: &Option<String>) -> Option<&str> {
    id.as_deref().filter(|id| !id.is_empty())
}

fn word<T: Word>(field: &'static str, text: &str) -> Result<T> {
    T::from_word(&text.to_lowercase()).ok_or_else(|| {
        let known: Vec<_> = T::ALL.iter().map(|it| it.word()).collect();
        ApiError::invalid(field, format!("{text:?} is not one of {}", known.join(", ")))
    })
}

pub(super) fn page_size(limit: Option<usize>) -> Result<usize> {
    let size = Some(limit.unwrap_or(PAGE)).filter(|size| (1..=LARGEST_PAGE).contains(size));
    size.ok_or_else(|| ApiError::invalid("limit", format!("must be from 1 to {LARGEST_PAGE}")))
}
