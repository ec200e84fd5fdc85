//! Kills a stopped handler's transaction, which may hold locks that the next attempt needs.

use taskbell_core::run::Lease;
use tracing::warn;

use crate::db::Db;
use crate::log_limit::should_log;
use crate::store::Result;

/// Finds the transactions by their named locks. That is enough if the caller has locked the runs'
/// rows, which a mark would have prevented.
pub(super) async fn by_lock(db: &mut Db<'_>, leases: Vec<&Lease>) -> Result<()> {
    for lease in candidates(db, leases).await? {
        kill_lock_holder(db, lease).await;
    }
    Ok(())
}

/// Also finds a transaction that has marked its run and has no named lock. `db` must not be in a
/// transaction.
pub(super) async fn by_lock_or_mark(db: &mut Db<'_>, leases: Vec<&Lease>) -> Result<()> {
    for lease in candidates(db, leases).await? {
        kill_lock_holder(db, lease).await;
        let run = format!(
            "taskId = {} AND shard = {} AND token = {}",
            db.literal(&lease.run.task_id),
            lease.run.shard,
            lease.token
        );
        warn_unless_killed(lease, db.engine.kill_marking_transaction(db.connection, &run).await);
    }
    Ok(())
}

/// Returns the leases that may have a transaction to kill.
async fn candidates<'a>(db: &mut Db<'_>, mut leases: Vec<&'a Lease>) -> Result<Vec<&'a Lease>> {
    if !leases.is_empty() {
        let tokens = leases.iter().map(|lease| lease.token).collect();
        let open = db.engine.open_transactions(db.connection, tokens).await?;
        leases.retain(|lease| open.contains(&lease.token));
    }
    Ok(leases)
}

async fn kill_lock_holder(db: &mut Db<'_>, lease: &Lease) {
    warn_unless_killed(lease, db.engine.kill_handler_transaction(db.connection, lease.token).await);
}

fn warn_unless_killed(lease: &Lease, killed: Result<()>) {
    let task = &lease.run.task_id;
    if let Err(error) = killed
        && should_log(&["not killed", task])
    {
        warn!(task, %error, "cannot end a stopped handler's transaction");
    }
}
