//! Overviews and reports.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::Serialize;
use taskbell_core::admin::issue::{Backlog, Issue, Kind};
use taskbell_core::admin::stats::Stat;
use utoipa::ToSchema;

use crate::admin::{Overview, Report};

/// The counts of the backlog stop at 10,000.
#[derive(Debug, Serialize, ToSchema)]
pub struct OverviewView {
    /// Tasks that are due and have no open round yet.
    pub due: u64,
    /// Runs that wait for a worker.
    pub queued: u64,
    /// Runs that wait for a retry, a mutex, a limit, or the end of a pause or hold.
    pub waiting: u64,
    pub running: u64,
    /// What needs attention, the gravest first.
    pub concerns: Vec<ConcernView>,
    pub series: Vec<StepView>,
}

impl From<Overview> for OverviewView {
    fn from(Overview { health, series }: Overview) -> Self {
        let Backlog { due, queued, waiting, running } = health.backlog;
        let concerns = health.issues.into_iter().map(ConcernView::from).collect();
        let series = series.into_iter().map(StepView::from).collect();
        Self { due, queued, waiting, running, concerns, series }
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ConcernView {
    #[schema(value_type = String)]
    pub kind: Kind,
    pub sentence: String,
    #[serde(rename = "type")]
    pub task_type: Option<String>,
    pub count: u64,
    /// The ids of a few of its tasks.
    pub tasks: Vec<String>,
}

impl From<Issue> for ConcernView {
    fn from(Issue { kind, sentence, task_type, count, tasks, .. }: Issue) -> Self {
        let task_type = task_type.map(|it| it.to_string());
        Self { kind, sentence: sentence.to_string(), task_type, count, tasks }
    }
}

/// The runs that ended in one step of time.
#[derive(Debug, Serialize, ToSchema)]
pub struct StepView {
    pub from: Timestamp,
    pub succeeded: u64,
    /// For good.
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

/// One type on one day. Durations are those of the attempts that succeeded.
#[derive(Debug, Serialize, ToSchema)]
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

/// Written out, so that a report with no rows has it too.
const CSV_HEADER: &str =
    "day,type,runs,succeeded,failed,failed_attempts,success_rate,mean_ms,max_ms\n";

pub fn report_as_csv(report: Report) -> Vec<u8> {
    let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::from(CSV_HEADER));
    for mut row in report.rows.into_iter().map(ReportRow::from) {
        // A spreadsheet would take such a cell for a formula. Names hold no control characters.
        if row.task_type.starts_with(['=', '+', '-', '@']) {
            row.task_type.insert(0, '\'');
        }
        csv.serialize(row).expect("a flat row fits in memory");
    }
    csv.into_inner().expect("a flat row fits in memory")
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}
