//! The register of an app's workers.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use taskbell_core::name::Name;
use taskbell_core::route::Route;
use taskbell_core::time;

use super::session::Sql;
use super::{Result, Store, StoreError};

/// What a worker says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    pub id: String,
    pub host: String,
    pub pid: u32,
    pub canary: Option<Name>,
    pub types: Vec<Name>,
    pub slots: usize,
    pub lock_kind: String,
    pub namespace: String,
}

impl Registration {
    pub fn serves(&self, route: &Route) -> bool {
        self.canary == route.canary && self.types.contains(&route.task_type)
    }
}

#[derive(Clone, Debug)]
pub struct WorkerRecord {
    pub registration: Registration,
    pub alive_until: Timestamp,
    pub is_alive: bool,
}

impl Store {
    /// Registers the worker if need be, and counts it as alive for `length`. Zero signs it off.
    pub async fn heartbeat(
        &self,
        worker: &Registration,
        running: usize,
        length: Duration,
    ) -> Result<()> {
        self.step(async |db| {
            let now = db.moment().await?.now;
            let beat = |sql: &str| {
                Sql::new(sql)
                    .int(running)
                    .time(now)
                    .time(time::after(now, length))
                    .bind(worker.id.clone())
            };
            let update =
                "UPDATE TaskWorker SET running = ?, heartbeatAt = ?, aliveUntil = ? WHERE id = ?";
            if db.write(beat(update)).await? > 0 {
                return Ok(());
            }
            let insert = beat(
                "INSERT INTO TaskWorker (running, heartbeatAt, aliveUntil, id, startedAt, host, \
                 pid, canaryVersion, types, slots, lockKind, namespace) \
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            );
            let insert = (insert.time(now).bind(worker.host.clone()).int(worker.pid))
                .bind(worker.canary.as_ref().map(Name::to_string))
                .bind(json!(worker.types).to_string())
                .int(worker.slots)
                .bind(worker.lock_kind.clone())
                .bind(worker.namespace.clone());
            db.insert(insert).await.map(drop)
        })
        .await
    }

    /// Every registered worker, those that stopped lately too.
    pub async fn workers(&self) -> Result<Vec<WorkerRecord>> {
        self.step(async |db| {
            let sql = Sql::new(format!(
                "SELECT id, host, pid, canaryVersion, types, slots, lockKind, namespace, \
                 CAST(aliveUntil AS CHAR), aliveUntil > {} FROM TaskWorker ORDER BY id",
                db.engine.now(),
            ));
            let mut workers = Vec::new();
            for mut row in db.select(sql).await? {
                let registration = Registration {
                    id: row.text()?,
                    host: row.text()?,
                    pid: row.int()?,
                    canary: row.name()?,
                    types: row.text().and_then(|json| {
                        serde_json::from_str(&json).map_err(|_| StoreError::Corrupt(json))
                    })?,
                    slots: row.int()?,
                    lock_kind: row.text()?,
                    namespace: row.text()?,
                };
                let (alive_until, is_alive) = (row.time()?, row.int::<u8>()? == 1);
                workers.push(WorkerRecord { registration, alive_until, is_alive });
            }
            Ok(workers)
        })
        .await
    }

    /// Forgets workers, and table locks, that have been dead for `age`.
    pub async fn prune_dead(&self, age: Duration) -> Result<()> {
        self.step(async |db| {
            let cutoff = time::before(db.moment().await?.now, age);
            db.write(Sql::new("DELETE FROM TaskWorker WHERE aliveUntil < ?").time(cutoff)).await?;
            db.write(Sql::new("DELETE FROM TaskLock WHERE expiresAt < ?").time(cutoff)).await?;
            Ok(())
        })
        .await
    }
}
