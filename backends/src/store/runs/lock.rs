//! Recording that a run holds its mutex. The run gets a new fencing token, because tokens must rise
//! in the order in which the mutex was held.

use std::time::Duration;

use taskbell_core::run::Lease;
use taskbell_core::time;
use tokio::time::{Instant, sleep};

use super::RunStore;
use crate::db::batch::listed;
use crate::db::sql::Sql;
use crate::lock::LockGrant;
use crate::store::Result;
use crate::store::tables::{task_run, task_token};

const RETRY_DELAY: Duration = Duration::from_millis(100);

impl RunStore {
    /// Renews the lease under a new fencing token. Returns `None` if the lease is lost.
    ///
    /// A try that fails may still have committed, and then only its token can finish the run. So
    /// this retries for as long as the lease could last.
    pub async fn record_lock(
        &self,
        lease: &Lease,
        lock_owner: &str,
        length: Duration,
    ) -> Result<Option<Lease>> {
        let began = Instant::now();
        let mut tokens = vec![lease.token];
        loop {
            match self.try_record_lock(lease, &mut tokens, lock_owner, length).await {
                Err(_) if began.elapsed() < length => sleep(RETRY_DELAY).await,
                result => return result,
            }
        }
    }

    /// Whether a run of this app holds the same mutex under another lock. Call it after
    /// `record_lock` has committed, so that if two runs both hold a lock, at least one sees the
    /// other.
    pub async fn has_other_holder(&self, held: &LockGrant) -> Result<bool> {
        self.db
            .with_connection(async |db| {
                let sql = Sql::new(format!(
                    "SELECT 1 FROM {} WHERE state = 'leased' AND line = ? AND lockOwner <> ? \
                 LIMIT 1",
                    task_run::by_state(db),
                ));
                let sql = sql.bind(&held.mutex).bind(&held.owner);
                Ok(!db.select(sql).await?.is_empty())
            })
            .await
    }

    /// Records that a run no longer holds its mutex, although it is still leased.
    pub async fn clear_lock_owner(&self, lease: &Lease) -> Result<()> {
        let sql =
            "UPDATE TaskRun SET lockOwner = NULL WHERE taskId = ? AND shard = ? AND token = ?";
        let sql = Sql::new(sql).bind(&lease.run.task_id).bind(lease.run.shard);
        self.db.with_connection(async |db| db.write(sql.bind(lease.token)).await.map(drop)).await
    }

    /// Replaces the run's token, which is one of `tokens`, and adds the new token to that list.
    async fn try_record_lock(
        &self,
        lease: &Lease,
        tokens: &mut Vec<u64>,
        lock_owner: &str,
        length: Duration,
    ) -> Result<Option<Lease>> {
        self.db
            .with_connection(async |db| {
                let at = db.begin().await?;
                let token = task_token::draw(db, &self.last_draw).await?;
                let sql = Sql::new(format!(
                    "UPDATE TaskRun SET token = ?, startedAt = ?, wakeAt = ?, lockOwner = ? \
                     WHERE taskId = ? AND shard = ? AND report IS NULL AND token IN ({})",
                    listed(&*tokens, |_| "?".into()),
                ));
                let sql = sql.bind(token).bind(at.now).bind(time::after(at.now, length));
                let sql = sql.bind(lock_owner).bind(&lease.run.task_id);
                let sql =
                    tokens.iter().fold(sql.bind(lease.run.shard), |sql, token| sql.bind(*token));
                let still_held = db.write(sql).await? == 1;
                tokens.push(token);
                db.commit().await?;
                Ok(still_held.then(|| Lease { run: lease.run.clone(), token }))
            })
            .await
    }
}
