//! Locking a task whose shards keep writing marks. Their shared locks can overlap without end, so
//! a stage that only skips locked rows might never get its turn.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use taskbell_core::task::TaskRow;

use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::value::cells;
use crate::store::Result;
use crate::store::tables::task::Reading;
use crate::store::tables::{TASK_ID, distinct, task, task_run};

const SAVEPOINT: &str = "marked_tasks";
/// Long enough for the marks that are ahead to commit. A user's lock may outlast it.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);

/// Like `task::by_ids` with `Locking::Skip`, but waits briefly for the tasks that have marks. Later
/// marks queue behind that wait.
pub(super) async fn lock_tasks(
    db: &mut Db<'_>,
    ids: Vec<&str>,
    reading: Reading,
) -> Result<HashMap<String, TaskRow>> {
    let mut tasks = task::by_ids(db, ids.clone(), reading, Locking::Skip).await?;
    let skipped = distinct(ids).into_iter().filter(|id| !tasks.contains_key(*id));
    let sql = format!(
        "SELECT DISTINCT r.taskId FROM {} \
         WHERE r.state = 'leased' AND r.report IS NULL AND r.marks > 0",
        task_run::of_batch(db, &[TASK_ID]),
    );
    let mut marked = db.select_batch(sql, skipped.map(|id| cells![id]).collect()).await?;
    if marked.is_empty() {
        return Ok(tasks);
    }
    // In random order, so that a row which a user has locked does not always use up the time.
    fastrand::shuffle(&mut marked);
    let began = Instant::now();
    let mut timer = db.savepoint_with_timer(SAVEPOINT).await?;
    timer.timeout = LOCK_TIMEOUT;
    while let Some(mut row) = marked.pop().filter(|_| began.elapsed() < LOCK_TIMEOUT) {
        let id = row.text()?;
        match timer.watch(task::by_ids(db, vec![&id], reading, Locking::Wait)).await {
            Ok(locked) => tasks.extend(locked),
            // This fails if the whole transaction was rolled back.
            Err(_) if timer.has_cancelled => db.rollback_to(SAVEPOINT).await?,
            Err(error) => return Err(error),
        }
        db.savepoint(SAVEPOINT).await?;
    }
    Ok(tasks)
}
