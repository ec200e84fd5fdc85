//! The query strings of searches and listings. A blank value counts as absent.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use taskbell_backends::store::admin::{AuditFilter, HistoryFilter, StateFilter, TaskFilter};
use taskbell_core::limits::ID_CHARS;
use taskbell_core::name::Name;
use taskbell_core::run::history::Outcome;
use taskbell_core::time::{range, zone};
use taskbell_core::word::Word;
use utoipa::{IntoParams, ToSchema};

use super::{ApiError, Result};

const DEFAULT_PAGE_SIZE: usize = 50;
pub const MAX_PAGE_SIZE: usize = 500;

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct TaskQuery {
    /// Matches any part of the id or the description, ignoring case.
    pub search: Option<String>,
    #[serde(rename = "type")]
    pub task_type: Option<String>,
    /// waiting, running, paused, done, failed or invalid. Or last_failed (its last round failed,
    /// even if it recurs), unfinished, retrying, suspended, backlog or executing.
    pub state: Option<String>,
    pub canary: Option<String>,
    pub mutex: Option<String>,
    /// The exact `groupId`.
    pub group: Option<String>,
    pub recurring: Option<bool>,
    /// With the state failed or last_failed: its last attempt ended at or after this time. It may
    /// also be a date, or a duration such as `2h` for that long ago.
    pub since: Option<String>,
    /// The zone of times that have no offset. The default is GMT.
    pub time_zone: Option<String>,
    /// The `next` or `previous` value of another page.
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
    /// Matches any part of a task's id, ignoring case, or the start of a deleted task's id.
    pub search: Option<String>,
    #[serde(rename = "type")]
    pub task_type: Option<String>,
    /// An outcome, or `failures` for failed, timed_out, gave_up and lost, or `final_failures` for
    /// those of them that were not retried. `final` adds the successes to those.
    pub outcome: Option<String>,
    /// Matches any part of the worker's id.
    pub worker: Option<String>,
    /// Matches any part of the error. A `*` stands for any text.
    pub error: Option<String>,
    /// A time, a date, or a duration such as `2h` for that long ago.
    pub since: Option<String>,
    /// The same. It includes the whole day, minute or second that it names.
    pub until: Option<String>,
    /// Only the attempts that ended in that range, instead of all that overlap it.
    pub by_end: Option<bool>,
    /// The zone of times that have no offset. The default is GMT.
    pub time_zone: Option<String>,
    /// The `next` or `previous` value of another page.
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
    /// Matches any part of the name of who acted.
    pub actor: Option<String>,
    pub action: Option<String>,
    /// A time, a date, or a duration such as `2h` for that long ago.
    pub since: Option<String>,
    /// The same. It includes the whole day, minute or second that it names.
    pub until: Option<String>,
    /// The zone of times that have no offset. The default is GMT.
    pub time_zone: Option<String>,
    /// The `next` or `previous` value of another page.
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
    pub fn filter(&self) -> Result<TaskFilter> {
        let state = non_blank(&self.state).map(|text| parse_word("state", text)).transpose()?;
        let [since, _] = parse_range(&self.since, &None, &self.time_zone)?;
        if since.is_some() && !matches!(state, Some(StateFilter::Failed | StateFilter::LastFailed))
        {
            return Err(ApiError::invalid("since", "needs the state failed or last_failed"));
        }
        Ok(TaskFilter {
            search: text("search", &self.search)?,
            task_type: text("type", &self.task_type)?,
            state,
            canary: text("canary", &self.canary)?,
            mutex: text("mutex", &self.mutex)?,
            group: text("group", &self.group)?,
            recurring: self.recurring,
            since,
        })
    }
}

impl HistoryQuery {
    pub(super) fn filter(&self) -> Result<HistoryFilter> {
        let (outcomes, only_final) =
            non_blank(&self.outcome).map(parse_outcomes).transpose()?.unwrap_or_default();
        let [since, end] = parse_range(&self.since, &self.until, &self.time_zone)?;
        let by_end = self.by_end == Some(true);
        Ok(HistoryFilter {
            task: exact_id(&self.task).map(str::to_owned),
            search: text("search", &self.search)?,
            task_type: Name::optional(self.task_type.as_deref()),
            outcomes,
            only_final,
            worker: text("worker", &self.worker)?,
            error: text("error", &self.error)?,
            since,
            started_before: end.filter(|_| !by_end),
            ended_before: end.filter(|_| by_end),
        })
    }
}

impl AuditQuery {
    pub(super) fn filter(&self) -> Result<AuditFilter> {
        let [since, before] = parse_range(&self.since, &self.until, &self.time_zone)?;
        Ok(AuditFilter {
            task: exact_id(&self.task).map(str::to_owned),
            actor: text("actor", &self.actor)?,
            action: non_blank(&self.action).map(|text| parse_word("action", text)).transpose()?,
            since,
            before,
        })
    }
}

/// Returns the outcomes that `text` names, and whether it leaves out retried attempts.
fn parse_outcomes(text: &str) -> Result<(Vec<Outcome>, bool)> {
    let failures = Outcome::failures();
    Ok(match as_word(text).as_str() {
        "failures" => (failures.collect(), false),
        "final_failures" => (failures.collect(), true),
        "final" => (failures.chain([Outcome::Succeeded]).collect(), true),
        word => {
            let known =
                Vec::from_iter(Outcome::ALL.iter().map(|outcome| outcome.as_str())).join(", ");
            let cause =
                || format!("{text:?} is not one of {known}, failures, final_failures, final");
            (
                vec![
                    Outcome::from_word(word)
                        .ok_or_else(|| ApiError::invalid("outcome", cause()))?,
                ],
                false,
            )
        }
    })
}

fn as_word(text: &str) -> String {
    text.to_lowercase().replace([' ', '-'], "_")
}

fn text(field: &'static str, value: &Option<String>) -> Result<Option<String>> {
    let max = 2 * ID_CHARS;
    match non_blank(value) {
        Some(text) if text.chars().count() > max => {
            Err(ApiError::invalid(field, format!("is longer than {max} characters")))
        }
        text => Ok(text.map(str::to_owned)),
    }
}

pub(super) fn parse_zone(name: &Option<String>) -> Result<TimeZone> {
    zone::parse(non_blank(name).unwrap_or_default())
        .map_err(|cause| ApiError::invalid("time_zone", cause))
}

/// Returns the first time in the range, and the first after it.
fn parse_range(
    since: &Option<String>,
    until: &Option<String>,
    zone: &Option<String>,
) -> Result<[Option<Timestamp>; 2]> {
    let (zone, now) = (parse_zone(zone)?, Timestamp::now());
    let start = non_blank(since).map(|text| range::parse_start(text, &zone, now)).transpose();
    let end = non_blank(until).map(|text| range::parse_end(text, &zone, now)).transpose();
    let start = start.map_err(|cause| ApiError::invalid("since", cause))?;
    let end = end.map_err(|cause| ApiError::invalid("until", cause))?;
    if start.zip(end).is_some_and(|(start, end)| start >= end) {
        return Err(ApiError::invalid("since", "is after until"));
    }
    Ok([start, end])
}

/// Returns the trimmed text, unless it is blank.
pub fn non_blank(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

/// Returns the id unless it is empty. It is not trimmed, because spaces can be part of an id.
pub(super) fn exact_id(id: &Option<String>) -> Option<&str> {
    id.as_deref().filter(|id| !id.is_empty())
}

pub(super) fn parse_word<T: Word>(field: &'static str, text: &str) -> Result<T> {
    T::from_word(&as_word(text)).ok_or_else(|| {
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
