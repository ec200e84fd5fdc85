//! The runs that are in a queue: counting them, and taking them out when they are too many.

use jiff::Timestamp;
use taskbell_core::limits::{MAX_PRIORITY, QUEUE_CAP};
use taskbell_core::route::QueueKey;
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::rules::turns::MAX_QUEUE_WAIT;
use taskbell_core::time;

use crate::db::Db;
use crate::db::engine::Locking;
use crate::store::Result;
use crate::store::runs::committed::Committed;
use crate::store::runs::requeue::requeue;
use crate::store::tables::{snapshot, task_run, task_worker};

/// Returns the condition that a run is in the queue. A rollout may have put it in any line of its
/// type. A run for one worker is left out, because it is not in the way of others.
fn in_queue(db: &Db<'_>, (route, priority): &QueueKey) -> String {
    format!(
        "state = 'queued' AND {} AND place = {} AND canaryVersion {} {} AND assignee IS NULL",
        task_run::of_type(db, &route.task_type),
        MAX_PRIORITY - priority,
        db.engine.null_safe_equals(),
        db.literal(&route.canary),
    )
}

/// Counts the queue's runs, and those of them that have waited too long.
pub(super) async fn count_queued(
    db: &mut Db<'_>,
    queue: &QueueKey,
    now: Timestamp,
) -> Result<(usize, usize)> {
    let sql = format!(
        "SELECT COUNT(*), COUNT(CASE WHEN wakeAt < {} THEN 1 END) FROM {} WHERE {}",
        db.literal(time::before(now, MAX_QUEUE_WAIT)),
        task_run::by_state(db),
        in_queue(db, queue),
    );
    let mut row = db.script_row(sql).await?;
    Ok((row.int()?, row.int()?))
}

/// Makes the queue's runs wait for their turns again. Workers drop their messages.
pub(super) async fn shorten(db: &mut Db<'_>, queue: &QueueKey) -> Result<Committed> {
    let snapshot = Snapshot { workers: task_worker::all(db).await?, ..snapshot::begin(db).await? };
    let mut runs = Vec::new();
    // Runs that no worker serves stay queued, where servers report them.
    if snapshot.is_served(&queue.0) {
        let sql = format!(
            "SELECT {} FROM {} WHERE {} LIMIT {} {}",
            task_run::columns(db),
            task_run::by_state(db),
            in_queue(db, queue),
            QUEUE_CAP * 2,
            db.engine.locking(Locking::Skip),
        );
        runs.extend(db.script(sql).await?.iter_mut().filter_map(task_run::readable_run));
    }
    requeue(db, runs, &snapshot, |_| true).await
}
