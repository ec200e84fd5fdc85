//! What `TaskRun` knows of who holds a mutex, whatever the lock service remembers.

use taskbell_core::run::Lease;

use crate::db::Sql;
use crate::lock::Held;
use crate::store::{Result, RunStore, tables};

impl RunStore {
    /// Whether a run of this app holds the mutex under another lock. Ask after `refence` has
    /// committed: of two runs that both have a lock, at least one then sees the other.
    pub async fn has_other_holder(&self, held: &Held) -> Result<bool> {
        self.db.with_connection(async |db| {
            let sql = Sql::new(format!(
                "SELECT 1 FROM {} WHERE state = 'leased' AND line = ? AND lockOwner <> ? LIMIT 1",
                tables::runs_by_state(db),
            ));
            let sql = sql.bind(held.mutex.to_string()).bind(held.owner.clone());
            Ok(!db.select(sql).await?.is_empty())
        })
        .await
    }

    /// For a run that is still leased, but needs its mutex no more.
    pub async fn clear_lock_owner(&self, lease: &Lease) -> Result<()> {
        let sql =
            "UPDATE TaskRun SET lockOwner = NULL WHERE taskId = ? AND shard = ? AND token = ?";
        let sql = Sql::new(sql).bind(lease.run.task_id.clone()).int(lease.run.shard);
        self.db.with_connection(async |db| db.write(sql.int(lease.token)).await.map(drop)).await
    }
}
