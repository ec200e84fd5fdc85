//! A new token for a run that has just taken its mutex: tokens must rise in the order that the lock
//! was held.

use std::time::Duration;

use taskbell_core::run::Lease;
use taskbell_core::time;
use tokio::time::{Instant, sleep};

use crate::db::Sql;
use crate::db::batch::listed;
use crate::store::runs::claim;
use crate::store::{Result, RunStore};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

impl RunStore {
    /// Renews the lease under a fresh token. `None` if it is lost.
    ///
    /// A try that fails may have committed, and then only its token can end the run. So this goes
    /// on trying for as long as the lease could last.
    pub async fn refence(
        &self,
        lease: &Lease,
        lock_owner: &str,
        length: Duration,
    ) -> Result<Option<Lease>> {
        let (began, mut tokens) = (Instant::now(), vec![lease.token]);
        loop {
            match self.try_refence(lease, &mut tokens, lock_owner, length).await {
                Err(_) if began.elapsed() < length => sleep(RETRY_PAUSE).await,
                result => return result,
            }
        }
    }

    /// The run is under one of `tokens`. This adds its own.
    async fn try_refence(
        &self,
        lease: &Lease,
        tokens: &mut Vec<u64>,
        lock_owner: &str,
        length: Duration,
    ) -> Result<Option<Lease>> {
        self.db
            .with_connection(async |db| {
                let at = db.begin().await?;
                let token = claim::draw_tokens(db).await?;
                let sql = Sql::new(format!(
                    "UPDATE TaskRun SET token = ?, startedAt = ?, wakeAt = ?, lockOwner = ? \
                 WHERE taskId = ? AND shard = ? AND report IS NULL AND token IN ({})",
                    listed(&*tokens, |_| "?".into()),
                ));
                let sql = sql.int(token).time(at.now).time(time::after(at.now, length));
                let sql = sql.bind(lock_owner.to_owned()).bind(lease.run.task_id.clone());
                let sql =
                    tokens.iter().fold(sql.int(lease.run.shard), |sql, token| sql.int(*token));
                let still_held = db.write(sql).await? == 1;
                tokens.push(token);
                db.commit().await?;
                Ok(still_held.then(|| Lease { run: lease.run.clone(), token }))
            })
            .await
    }
}
