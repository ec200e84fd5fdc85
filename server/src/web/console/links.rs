//! The addresses of the rows behind a figure.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use taskbell_backends::store::admin::StateFilter;
use taskbell_core::time;

use super::context::PageContext;
use super::widgets::{query_url, task_url};
use crate::admin::{AppHandle, HistoryQuery, LogQuery, TaskQuery};
use crate::paths::with_query;

/// Makes links to the rows of an app, or of one of its types.
#[derive(Clone, Copy)]
pub struct Links<'a> {
    pub cx: &'a PageContext,
    pub app: &'a AppHandle,
    pub task_type: Option<&'a str>,
}

impl Links<'_> {
    pub fn tasks(self, state: StateFilter) -> String {
        let query = TaskQuery {
            task_type: self.task_type.map(Into::into),
            state: Some(state.as_str().into()),
            ..TaskQuery::default()
        };
        query_url(self.app, "/tasks", query)
    }

    /// The attempts with this outcome, if one is given, that ended from `since` on.
    pub fn attempts(self, outcome: Option<&str>, since: Option<Timestamp>) -> String {
        query_url(self.app, "/history", self.history_query(outcome, since))
    }

    /// The attempts that ended in one interval of a chart, which is whole minutes long.
    pub fn interval(self, start: Timestamp, length: Duration) -> String {
        let last_minute = time::after(start, length - Duration::from_secs(60));
        let query = HistoryQuery {
            until: Some(self.minute(last_minute)),
            by_end: Some(true),
            ..self.history_query(None, Some(start))
        };
        query_url(self.app, "/history", query)
    }

    /// The attempts that ended on one day.
    pub fn day(self, outcome: Option<&str>, day: Date) -> String {
        let day = Some(day.to_string());
        query_url(
            self.app,
            "/history",
            HistoryQuery {
                since: day.clone(),
                until: day,
                by_end: Some(true),
                ..self.history_query(outcome, None)
            },
        )
    }

    pub fn history_query(self, outcome: Option<&str>, since: Option<Timestamp>) -> HistoryQuery {
        HistoryQuery {
            task_type: self.task_type.map(Into::into),
            outcome: outcome.map(Into::into),
            since: since.map(|time| self.minute(time)),
            ..HistoryQuery::default()
        }
    }

    /// It has an offset only in the hour that a change of the clocks repeats.
    fn minute(self, time: Timestamp) -> String {
        let plain = self.cx.format_time(time, "%Y-%m-%d %H:%M");
        match time::parse(&plain, &self.cx.zone) == Ok(time) {
            true => plain,
            false => format!("{plain} {}", self.cx.zone.to_offset(time)),
        }
    }
}

/// `page` is `/log` or `/log.txt`.
pub fn log_url(app: &AppHandle, task: &str, page: &str, token: u64) -> String {
    with_query(&task_url(app, task, page), log_query(token))
}

pub fn log_query(token: u64) -> LogQuery {
    LogQuery { token: Some(token), ..LogQuery::default() }
}
