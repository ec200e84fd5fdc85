//! Operators' actions on an app and on its tasks.

pub(crate) mod operations;
#[cfg(feature = "admin")]
mod queries;
#[cfg(feature = "admin")]
mod redacted_keys;
mod rollouts;

use taskbell_core::control::Controls;
use taskbell_core::rules::snapshot::Snapshot;

use crate::db::Database;
use crate::store::Result;
use crate::store::runs::RunStore;
use crate::store::tables::snapshot;

/// Operators' actions: extra rounds, holds, drains, limits, calendars and rollouts.
#[derive(Clone)]
pub struct ControlStore {
    pub(super) db: Database,
    /// Applies an action on a task to its runs at once.
    pub(super) runs: RunStore,
}

impl ControlStore {
    pub async fn load(&self) -> Result<Controls> {
        self.db.with_connection(async |db| snapshot::controls(db).await).await
    }

    /// Returns the current time, the controls and the workers.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        self.db.with_connection(async |db| snapshot::with_workers(db).await).await
    }
}
