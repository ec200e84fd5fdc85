//! The register of an app's workers.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;
use taskbell_core::name::Name;
use taskbell_core::time;
use taskbell_core::worker::{Load, Registration, WorkerRecord};

use super::Result;
use crate::db::{Db, Sql};
use crate::store::{WorkerStore, tables};

const CLEARLY_AHEAD: Duration = Duration::from_secs(5);

impl WorkerStore {
    /// Registers the worker if need be, and counts it as alive for `length`. Zero signs it off.
    pub async fn heartbeat(
        &self,
        worker: &Registration,
        load: Load,
        length: Duration,
    ) -> Result<()> {
        self.db.with_connection(async |db| {
            let now = db.moment().await?.now;
            let beat = |sql: &str| {
                Sql::new(sql)
                    .int(load.running)
                    .int(load.stopping)
                    .time(now)
                    .time(time::after(now, length))
                    .bind(worker.lock_kind.clone())
                    .bind(worker.id.clone())
            };
            let update = "UPDATE TaskWorker SET running = ?, stopping = ?, heartbeatAt = ?, \
                          aliveUntil = ?, lockKind = ? WHERE id = ?";
            if db.write(beat(update)).await? > 0 {
                return Ok(());
            }
            let insert = beat(
                "INSERT INTO TaskWorker (running, stopping, heartbeatAt, aliveUntil, lockKind, id, \
                 startedAt, host, pid, canaryVersion, types, slots, app, namespace) \
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            );
            let insert = (insert.time(now).bind(worker.host.clone()).int(worker.pid))
                .bind(worker.canary.as_ref().map(Name::to_string))
                .bind(json!(worker.types).to_string())
                .int(worker.slots)
                .bind(worker.app.clone())
                .bind(worker.namespace.clone());
            db.insert(insert).await.map(drop)
        })
        .await
    }

    /// Every registered worker, those that stopped lately too.
    pub async fn list(&self) -> Result<Vec<WorkerRecord>> {
        self.db.with_connection(async |db| workers(db).await).await
    }

    /// Forgets workers, and table locks, that have been dead for `age`.
    pub async fn prune_dead(&self, age: Duration) -> Result<()> {
        self.db
            .with_connection(async |db| {
                let now = db.moment().await?.now;
                let cutoff = time::before(now, age);
                // After a step of the clock, a lock that is held can look that old.
                let locks = Sql::new(format!(
                    "DELETE FROM TaskLock WHERE expiresAt < ? AND NOT EXISTS \
                 (SELECT 1 FROM {} WHERE r.state = 'leased' AND r.line = TaskLock.mutexId)",
                    tables::runs_by_state(db),
                ));
                db.write(locks.time(cutoff)).await?;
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

pub(crate) async fn workers(db: &mut Db<'_>) -> Result<Vec<WorkerRecord>> {
    let sql = format!(
        "SELECT id, host, pid, canaryVersion, types, slots, app, lockKind, namespace, running, \
         stopping, CAST(heartbeatAt AS CHAR), CAST(aliveUntil AS CHAR) FROM TaskWorker \
         ORDER BY id; SELECT {}",
        db.engine.now(),
    );
    let sent = Instant::now();
    let mut rows = db.script(sql).await?;
    let now = db.clock.note(rows.pop().ok_or(sqlx::Error::RowNotFound)?.time()?, sent);
    let mut workers = Vec::new();
    for mut row in rows {
        let registration = Registration {
            id: row.text()?,
            host: row.text()?,
            pid: row.int()?,
            canary: row.name()?,
            types: row.json()?,
            slots: row.int()?,
            app: row.optional_text()?,
            lock_kind: row.text()?,
            namespace: row.text()?,
        };
        let load = Load { running: row.int()?, stopping: row.flag()? };
        let alive_until = db.clock.alive_until(row.time()?, row.time()?, now);
        let is_alive = alive_until > now.time;
        workers.push(WorkerRecord { registration, load, alive_until, is_alive });
    }
    Ok(workers)
}

/// Gives their number. One that died before the clock stepped back would otherwise seem alive
/// again when the clock has caught up.
async fn delete_dead_workers(db: &mut Db<'_>, now: Timestamp, cutoff: Timestamp) -> Result<u64> {
    let expired = Sql::new("DELETE FROM TaskWorker WHERE aliveUntil < ?").time(cutoff);
    let mut deleted = db.write(expired).await?;
    let future = time::after(now, CLEARLY_AHEAD);
    let ahead = Sql::new("SELECT id FROM TaskWorker WHERE heartbeatAt > ?").time(future);
    if db.select(ahead).await?.is_empty() {
        return Ok(deleted);
    }
    for dead in workers(db).await?.into_iter().filter(|worker| !worker.is_alive) {
        let sql = Sql::new("DELETE FROM TaskWorker WHERE id = ? AND heartbeatAt > ?");
        deleted += db.write(sql.bind(dead.registration.id).time(future)).await?;
    }
    Ok(deleted)
}
