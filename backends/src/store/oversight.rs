//! What the server reads and writes beyond the life of a run: searches, statistics and alerts.

mod alerts;
mod definitions;
mod dossier;
mod executors;
mod fold;
mod imports;
mod memos;
mod page;
mod search;
mod sets;
mod sign_outs;
mod stats;
mod survey;
mod totals;
mod trails;
mod unfinished;
mod xxl_job;

pub use self::definitions::{Defined, Expect};
pub use self::dossier::Dossier;
pub use self::executors::Enrolled;
pub use self::imports::Import;
pub use self::page::{Page, parse_cursor};
pub use self::search::TaskFilter;
pub use self::sets::TaskSet;
pub use self::totals::ChangedTotals;
pub use self::trails::{AuditEntry, HistoryFilter};
pub(super) use self::unfinished::OnTime;
