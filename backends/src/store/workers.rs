//! The registry of an app's workers.

#[cfg(feature = "scheduler")]
mod prune;

use std::time::Duration;

use taskbell_core::worker::{Load, Registration, WorkerRecord};

use crate::db::Database;
use crate::store::Result;
use crate::store::tables::task_worker;

/// The app's workers and their heartbeats.
#[derive(Clone)]
pub struct WorkerStore {
    pub(super) db: Database,
}

impl WorkerStore {
    /// Registers the worker if needed, and marks it alive for `ttl`. A zero `ttl` marks it stopped.
    pub async fn heartbeat(&self, worker: &Registration, load: Load, ttl: Duration) -> Result<()> {
        self.db
            .with_connection(async |db| task_worker::heartbeat(db, worker, load, ttl).await)
            .await
    }

    /// Returns every registered worker, including those that stopped recently.
    pub async fn list(&self) -> Result<Vec<WorkerRecord>> {
        self.db.with_connection(async |db| task_worker::all(db).await).await
    }
}
