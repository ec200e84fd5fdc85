//! What the server reads and writes beyond the life of a run: searches, statistics and alerts.

pub(crate) mod alerts;
pub(crate) mod definitions;
#[cfg(feature = "admin")]
pub(crate) mod doctor;
pub(crate) mod executors;
pub(crate) mod health;
pub(crate) mod history;
pub(crate) mod imports;
pub(crate) mod page;
pub(crate) mod purge;
pub(crate) mod rollup;
pub(crate) mod search;
pub(crate) mod sets;
pub(crate) mod sign_outs;
pub(crate) mod stats;
pub(crate) mod task_detail;
pub(crate) mod totals;
pub(crate) mod unfinished;
pub(crate) mod xxl_job;

pub use self::alerts::SharedValue;
pub use self::definitions::{Defined, Expect};
pub use self::doctor::{Access, Account, Privilege};
pub use self::executors::RegisteredExecutor;
pub use self::history::{AuditEntry, HistoryFilter};
pub use self::imports::Import;
pub use self::page::{Page, parse_cursor};
pub use self::purge::{PurgeCursor, Purged};
pub use self::search::TaskFilter;
pub use self::sets::TaskSet;
pub use self::task_detail::TaskDetail;
pub use self::totals::ChangedTotals;
pub(crate) use self::unfinished::OnTime;
pub use self::xxl_job::XxlJobs;
