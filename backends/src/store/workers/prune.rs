//! Deletes the rows of workers that died long ago.

use std::time::Duration;

use jiff::Timestamp;
use taskbell_core::time;

use super::WorkerStore;
use crate::db::Db;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::tables::{task_run, task_worker};

/// A heartbeat further in the future than this was written before the clock jumped back.
const CLOCK_JUMP_THRESHOLD: Duration = Duration::from_secs(5);

/// Deletes dead workers and returns how many. This includes workers that died before the clock
/// jumped back, which would otherwise seem alive again once the clock catches up.
async fn delete_dead_workers(db: &mut Db<'_>, now: Timestamp, cutoff: Timestamp) -> Result<u64> {
    let expired = Sql::new("DELETE FROM TaskWorker WHERE aliveUntil < ?").bind(cutoff);
    let mut deleted = db.write(expired).await?;
    let future = time::after(now, CLOCK_JUMP_THRESHOLD);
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

impl WorkerStore {
    /// Deletes workers and table locks that expired more than `age` ago.
    pub async fn prune_dead(&self, age: Duration) -> Result<()> {
        self.db
            .with_connection(async |db| {
                let now = db.moment().await?.now;
                let cutoff = time::before(now, age);
                // After a clock jump, a lock that is still held can seem that old.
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
