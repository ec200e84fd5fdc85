//! What the server reads and writes beyond the life of a run: searches, statistics and alerts.

mod alerts;
mod definitions;
mod dossier;
mod fold;
mod memos;
mod search;
mod stats;
mod survey;
mod trails;

pub use self::definitions::{Defined, Expect, TaskSet};
pub use self::dossier::{Dossier, RunNews};
pub use self::search::{Page, TaskFilter};
pub use self::trails::{AuditEntry, HistoryFilter};
