//! Queries that only the server uses: searches, statistics, alerts, retention and checks.

mod alerts;
mod anomalies;
mod audit;
mod bulk;
mod definitions;
mod doctor;
mod executors;
mod failures;
mod flow;
mod graph;
mod health;
mod heartbeat;
mod history;
mod history_filter;
mod logs;
mod mysql;
mod obstacles;
mod page;
mod postgres;
mod purge;
mod quartz;
mod rollup;
mod scan;
mod search;
mod sets;
mod sign_outs;
mod stats;
mod steps;
mod summary;
mod task_detail;
mod task_filter;
mod terms;
mod timeline;
mod totals;
mod unfinished;

pub use self::alerts::SharedValue;
pub use self::audit::AuditFilter;
pub use self::bulk::{Bulk, BulkBatch, BulkRequest, BulkStep};
pub use self::definitions::{Defined, Expect};
pub use self::doctor::{Access, Privilege};
pub use self::executors::RegisteredExecutor;
pub use self::graph::ChainGraph;
pub use self::history_filter::HistoryFilter;
pub use self::logs::{AttemptFilter, LogPage};
pub use self::mysql::grants::Account;
pub use self::mysql::xxl_job::XxlJobs;
pub use self::page::{Page, Total};
pub use self::postgres::role::Role;
pub use self::postgres::vacuum::{VacuumObstacle, VacuumObstacleKind};
pub use self::purge::{PurgeCursor, Purged};
pub use self::quartz::{
    MissingTable, QuartzDialect, QuartzJob, QuartzKey, QuartzRows, QuartzSchedule, QuartzTables,
    QuartzTrigger,
};
pub use self::sets::{Applied, Import, TaskSet};
pub use self::steps::{
    Excerpt, RunSteps, RunWithSteps, STEPS_PER_PAGE, StepFilter, StepStatus, StepSummary,
    TaskSteps, UnreadSignal,
};
pub use self::task_detail::TaskDetail;
pub use self::task_filter::{StateFilter, TaskFilter};
pub use self::timeline::Upcoming;
pub use self::totals::ChangedTotals;
use self::unfinished::OnTime;
pub use super::tables::task_audit::AuditEntry;
use crate::db::Database;
use crate::store::controls::ControlStore;
use crate::store::queues::QueueStore;
use crate::store::runs::RunStore;

/// Searches, statistics, audit, retention and checks.
#[derive(Clone)]
pub struct AdminStore {
    pub(super) db: Database,
    pub(super) runs: RunStore,
    pub(super) queues: QueueStore,
    pub(super) controls: ControlStore,
    pub(super) on_time: OnTime,
}
