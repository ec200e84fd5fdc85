//! The JSON and CSV forms of overviews and reports.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use taskbell_core::admin::issue::{Backlog, Issue, Kind};
use taskbell_core::admin::stats::Stat;
use utoipa::ToSchema;

use crate::admin::{Overview, Report};

/// An app's current state. Each count of the backlog is capped at 10,000.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct OverviewView {
    /// Tasks that are due and have no open round yet.
    pub due: u64,
    /// Runs that wait for a worker.
    pub queued: u64,
    /// Runs that wait for a retry, a mutex, a limit, or the end of a pause or hold.
    pub waiting: u64,
    /// Those of `waiting` that wait for a mutex, a limit, or the end of a pause or hold.
    pub blocked: u64,
    /// Those of `waiting` that wait for their next attempt.
    pub retrying: u64,
    pub running: u64,
    /// Runs that wait for the end of a delay, or for a signal. No other count has them.
    #[serde(default)]
    pub suspended: u64,
    /// The issues that need attention, the most severe first.
    pub concerns: Vec<ConcernView>,
    pub series: Vec<StepView>,
}

impl From<Overview> for OverviewView {
    fn from(Overview { health, series }: Overview) -> Self {
        let Backlog { due, queued, waiting, blocked, retrying, running, suspended } =
            health.backlog;
        let concerns = health.issues.into_iter().map(ConcernView::from).collect();
        let series = series.into_iter().map(StepView::from).collect();
        Self { due, queued, waiting, blocked, retrying, running, suspended, concerns, series }
    }
}

/// An issue that needs attention.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ConcernView {
    #[schema(value_type = String)]
    pub kind: Kind,
    pub sentence: String,
    #[serde(rename = "type")]
    pub task_type: Option<String>,
    pub count: u64,
    /// The ids of a few of the affected tasks.
    pub tasks: Vec<String>,
}

impl From<Issue> for ConcernView {
    fn from(Issue { kind, sentence, task_type, count, tasks, .. }: Issue) -> Self {
        let task_type = task_type.map(|name| name.to_string());
        Self { kind, sentence: sentence.to_string(), task_type, count, tasks }
    }
}

/// The runs that ended in one interval.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct StepView {
    pub from: Timestamp,
    pub succeeded: u64,
    /// Runs that failed permanently.
    pub failed: u64,
    pub failed_attempts: u64,
    pub lateness_p50_ms: Option<u64>,
    pub lateness_p95_ms: Option<u64>,
    pub lateness_p99_ms: Option<u64>,
}

impl From<(Timestamp, Stat)> for StepView {
    fn from((from, stat): (Timestamp, Stat)) -> Self {
        let lateness = |percent| stat.lateness_percentile(percent).map(millis);
        Self {
            from,
            succeeded: stat.succeeded,
            failed: stat.failed,
            failed_attempts: stat.failed_attempts,
            lateness_p50_ms: lateness(50.0),
            lateness_p95_ms: lateness(95.0),
            lateness_p99_ms: lateness(99.0),
        }
    }
}

/// The statistics of one type on one day. Durations cover only the attempts that succeeded.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ReportRow {
    pub day: Date,
    #[serde(rename = "type")]
    pub task_type: String,
    pub runs: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub failed_attempts: u64,
    /// From 0 to 1.
    pub success_rate: Option<f64>,
    pub mean_ms: Option<u64>,
    pub max_ms: Option<u64>,
}

impl From<(Date, String, Stat)> for ReportRow {
    fn from((day, task_type, stat): (Date, String, Stat)) -> Self {
        Self {
            day,
            task_type,
            runs: stat.ended(),
            succeeded: stat.succeeded,
            failed: stat.failed,
            failed_attempts: stat.failed_attempts,
            success_rate: stat.success_rate(),
            mean_ms: stat.mean_duration().map(millis),
            max_ms: stat.max_duration().map(millis),
        }
    }
}

/// The header is written explicitly, so that a report without rows has it too.
const CSV_HEADER: &str =
    "day,type,runs,succeeded,failed,failed_attempts,success_rate,mean_ms,max_ms,time_zone\n";

pub fn report_as_csv(report: Report) -> Vec<u8> {
    let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::from(CSV_HEADER));
    let time_zone = as_text(report.time_zone);
    for mut row in report.rows.into_iter().map(ReportRow::from) {
        row.task_type = as_text(row.task_type);
        csv.serialize((row, &time_zone)).expect("writing flat rows to memory cannot fail");
    }
    csv.into_inner().expect("writing flat rows to memory cannot fail")
}

/// Keeps a spreadsheet from treating a cell as a formula. A leading tab or carriage return needs no
/// check, because names contain no control characters.
fn as_text(cell: String) -> String {
    if cell.starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell }
}

pub(super) fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}
