//! The registry of XXL-JOB executors. An executor may call any server, but only one server acts as
//! its proxy.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use taskbell_core::run::{Lease, RunKey};
use taskbell_core::time;

use super::AdminStore;
use crate::db::sql::Sql;
use crate::db::value::Json;
use crate::store::Result;
use crate::store::tables::task_run;

/// The history has no index by worker, so only its newest rows are searched.
const RECENT_HISTORY: u64 = 50_000;
const MAX_LOSSES: usize = 1000;
/// The `registeredUntil` value of an executor that has unregistered.
const UNREGISTERED: Timestamp = Timestamp::UNIX_EPOCH;

/// A row of `TaskExecutor`.
#[derive(Clone, Debug)]
pub struct RegisteredExecutor {
    pub address: String,
    /// The app name, as the executor spells it.
    pub name: String,
    pub is_registered: bool,
    /// Whether the executor has unregistered. False if its registration has only expired.
    pub is_stopping: bool,
}

impl AdminStore {
    /// Registers the executor for `ttl`. Returns false if it is new and there are already `limit`
    /// executors.
    pub async fn register_executor(
        &self,
        address: &str,
        name: &str,
        ttl: Duration,
        limit: usize,
    ) -> Result<bool> {
        self.db
            .with_connection(async |db| {
                let now = db.moment().await?.now;
                let write = |sql| {
                    let sql = Sql::new(sql).bind(name).bind(time::after(now, ttl));
                    sql.bind(address)
                };
                let update =
                    "UPDATE TaskExecutor SET name = ?, registeredUntil = ? WHERE address = ?";
                if db.write(write(update)).await? > 0 {
                    return Ok(true);
                }
                if db.script_row("SELECT COUNT(*) FROM TaskExecutor").await?.int::<usize>()?
                    >= limit
                {
                    return Ok(false);
                }
                let insert = "INSERT INTO TaskExecutor (name, registeredUntil, address, heldUntil) \
                          VALUES (?, ?, ?, ?)";
                db.insert_if_absent(write(insert).bind(now)).await.map(|_| true)
            })
            .await
    }

    /// Marks the executor as unregistered. It may still have jobs, so its row stays until its
    /// server releases it.
    pub async fn unregister_executor(&self, address: &str, name: &str) -> Result<()> {
        self.db
            .with_connection(async |db| {
                let sql =
                    "UPDATE TaskExecutor SET registeredUntil = ? WHERE address = ? AND name = ?";
                let sql = Sql::new(sql).bind(UNREGISTERED);
                db.write(sql.bind(address).bind(name)).await.map(drop)
            })
            .await
    }

    pub async fn has_unregistered(&self, address: &str) -> Result<bool> {
        self.db
            .with_connection(async |db| {
                let sql = Sql::new(
                    "SELECT 1 FROM TaskExecutor WHERE address = ? AND registeredUntil <= ?",
                );
                Ok(!db.select(sql.bind(address).bind(UNREGISTERED)).await?.is_empty())
            })
            .await
    }

    /// Assigns to `server`, for `ttl`, the executors that it already has and those that no server
    /// has. Returns them all.
    pub async fn hold_executors(
        &self,
        server: &str,
        ttl: Duration,
    ) -> Result<Vec<RegisteredExecutor>> {
        self.db
            .with_connection(async |db| {
                let now = db.moment().await?.now;
                let hold = Sql::new(
                    "UPDATE TaskExecutor SET server = ?, heldUntil = ? WHERE server = ? OR \
                     heldUntil <= ?",
                );
                let hold = hold.bind(server).bind(time::after(now, ttl));
                db.write(hold.bind(server).bind(now)).await?;
                let read = Sql::new(
                    "SELECT address, name, registeredUntil > ?, registeredUntil <= ? FROM \
                     TaskExecutor WHERE server = ?",
                );
                let mut held = Vec::new();
                for mut row in db.select(read.bind(now).bind(UNREGISTERED).bind(server)).await? {
                    let (address, name) = (row.text()?, row.text()?);
                    let (is_registered, is_stopping) = (row.flag()?, row.flag()?);
                    held.push(RegisteredExecutor { address, name, is_registered, is_stopping });
                }
                Ok(held)
            })
            .await
    }

    /// Lets any server take the executor, or deletes it if it is no longer registered.
    pub async fn release_executor(&self, address: &str, server: &str) -> Result<()> {
        self.db
            .with_connection(async |db| {
                let now = db.moment().await?.now;
                for sql in [
                    "DELETE FROM TaskExecutor WHERE registeredUntil <= ? AND address = ? AND \
                 server = ?",
                    "UPDATE TaskExecutor SET server = NULL, heldUntil = ? WHERE address = ? AND \
                 server = ?",
                ] {
                    let sql = Sql::new(sql).bind(now).bind(address);
                    db.write(sql.bind(server)).await?;
                }
                Ok(())
            })
            .await
    }

    /// Stores a callback in the run's row, for the server that holds the run now or takes it over.
    pub async fn store_callback(
        &self,
        Lease { run, token }: &Lease,
        callback: &impl Serialize,
    ) -> Result<()> {
        self.db
            .with_connection(async |db| {
                let sql = Sql::new(
                    "UPDATE TaskRun SET callback = ? WHERE taskId = ? AND shard = ? AND token = ?",
                );
                let sql = sql.bind(Json(callback)).bind(&run.task_id);
                db.write(sql.bind(run.shard).bind(*token)).await.map(drop)
            })
            .await
    }

    /// Returns the callbacks stored with leased runs. Some may be from an earlier attempt.
    pub async fn callbacks<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.db
            .with_connection(async |db| {
                let sql = Sql::new(format!(
                    "SELECT callback FROM {} WHERE state = 'leased' AND callback IS NOT NULL",
                    task_run::by_state(db),
                ));
                db.select(sql).await?.iter_mut().map(|row| row.json()).collect()
            })
            .await
    }

    /// Returns the runs whose leases this worker lost recently.
    pub async fn lost_by(&self, worker: &str) -> Result<Vec<RunKey>> {
        self.db
            .with_connection(async |db| {
                let newest: u64 = db.script_row("SELECT MAX(id) FROM TaskHistory").await?.int()?;
                let sql = Sql::new(format!(
                    "SELECT taskId, shard FROM TaskHistory WHERE id > ? AND outcome = 'lost' \
                 AND worker = ? ORDER BY id DESC LIMIT {MAX_LOSSES}"
                ));
                let sql = sql.bind(newest.saturating_sub(RECENT_HISTORY)).bind(worker);
                db.select(sql).await?.iter_mut().map(|row| row.run_key()).collect()
            })
            .await
    }

    /// Deletes a dead worker's row. A registration is written only once, so a worker that comes
    /// back with its old id needs a new row.
    pub async fn delete_dead_worker(&self, id: &str) -> Result<()> {
        self.db
            .with_connection(async |db| {
                let now = db.engine.now();
                let sql = format!("DELETE FROM TaskWorker WHERE id = ? AND aliveUntil <= {now}");
                db.write(Sql::new(sql).bind(id)).await.map(drop)
            })
            .await
    }
}
