//! The register of an app's workers.

use std::time::Duration;

use jiff::Timestamp;
use taskbell_core::time;
use taskbell_core::worker::{Load, Registration, WorkerRecord};

use crate::db::sql::Sql;
use crate::db::{Database, Db};
use crate::store::Result;
use crate::store::tables::{task_run, task_worker};

const CLEARLY_AHEAD: Duration = Duration::from_secs(5);

/// The app's workers and their heartbeats.
#[derive(Clone)]
pub struct WorkerStore {
    pub(super) db: Database,
}

impl WorkerStore {
    /// Registers the worker if need be, and counts it as alive for `length`. Zero signs it off.
    pub async fn heartbeat(
        &self,
        worker: &Registration,
        load: Load,
        length: Duration,
    ) -> Result<()> {
        self.db
            .with_connection(async |db| task_worker::heartbeat(db, worker, load, length).await)
            .await
    }

    /// Every registered worker, those that stopped lately too.
    pub async fn list(&self) -> Result<Vec<WorkerRecord>> {
        self.db.with_connection(async |db| task_worker::all(db).await).await
    }

    /// Forgets workers, and table locks, that have been dead for `age`.
    pub async fn prune_dead(&self, age: Duration) -> Result<()> {
        self.db
            .with_connection(async |db| {
                let now = db.moment().await?.now;
                let cutoff = time::before(now, age);
                // After a step of the clock, a lock that is held can look that old.
                let locks = Sql::new(format!(
                    "DELETE FROM TaskLock WHERE expiresAt < ? AND NOT EXISTS (SELECT 1 FROM {} \
                     WHERE r.state = 'leased' AND r.line = TaskLock.mutexId)",
                    task_run::by_state(db),
                ));
                db.write(locks.bind(cutoff)).await?;
                let drains = "DELETE FROM TaskControl WHERE kind = 'drain_worker' \
                          AND name NOT IN (SELECT id FROM TaskWorker)";
                if delete_dead_workers(db, now, cutoff).await? > 0 {
                    db.write(Sql::new(drains)).await?;
                }
                Ok(())
            })
            .await
    }
}

/// Gives their number. One that died before the clock stepped back would otherwise seem alive
/// again when the clock has caught up.
async fn delete_dead_workers(db: &mut Db<'_>, now: Timestamp, cutoff: Timestamp) -> Result<u64> {
    let expired = Sql::new("DELETE FROM TaskWorker WHERE aliveUntil < ?").bind(cutoff);
    let mut deleted = db.write(expired).await?;
    let future = time::after(now, CLEARLY_AHEAD);
    let ahead = Sql::new("SELECT id FROM TaskWorker WHERE heartbeatAt > ?").bind(future);
    if db.select(ahead).await?.is_empty() {
        return Ok(deleted);
    }
    for dead in task_worker::all(db).await?.into_iter().filter(|worker| !worker.is_alive) {
        let sql = Sql::new("DELETE FROM TaskWorker WHERE id = ? AND heartbeatAt > ?");
        deleted += db.write(sql.bind(dead.registration.id).bind(future)).await?;
    }
    Ok(deleted)
}
