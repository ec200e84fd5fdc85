//! Wakes an ordered task once the tasks before it are done or deleted.
//!
//! Whoever ends an ordered task, or makes one wait, does this after their commit. So if two do that
//! together, at least one sees what the other has done.

use taskbell_core::name::Name;
use taskbell_core::run::RunState;

use super::RunStore;
use super::committed::Committed;
use super::requeue::requeue;
use crate::db::Db;
use crate::db::batch::{Column, Kind};
use crate::db::value::cells;
use crate::store::Result;
use crate::store::tables::task::order;
use crate::store::tables::{TASK_ID, distinct, snapshot, task_run};

impl RunStore {
    /// Queues the first ordered task of each mutex, if it is waiting for the order.
    pub async fn wake_ordered(&self, mutexes: &[Name]) -> Result<Committed> {
        self.db.with_connection(async |db| wake_ordered(db, mutexes).await).await
    }
}

pub(super) async fn wake_ordered(db: &mut Db<'_>, mutexes: &[Name]) -> Result<Committed> {
    // Go through a waiting run's task, because only the database knows the mutex's `orderKey`.
    let sql = format!(
        "SELECT (SELECT r.taskId FROM {} WHERE r.state = 'ordered' AND r.line = j.line LIMIT 1) FROM {}",
        task_run::by_state(db),
        db.engine.batch(&[Column("line", Kind::Short)]),
    );
    let mutexes = distinct(mutexes.iter().collect()).into_iter().map(|mutex| cells![mutex]);
    let mut waiters = Vec::new();
    for mut row in db.select_batch(sql, mutexes.collect()).await? {
        waiters.extend(row.optional_text()?);
    }
    let firsts = order::first_tasks(db, waiters.iter().map(String::as_str).collect()).await?;
    let firsts = distinct(firsts.into_values().collect());
    let sql = format!(
        "SELECT r.taskId, r.shard FROM {} WHERE r.state = 'ordered'",
        task_run::of_batch(db, &[TASK_ID]),
    );
    let mut rows = db.select_batch(sql, firsts.iter().map(|id| cells![id]).collect()).await?;
    let keys = rows.iter_mut().map(|row| row.run_key()).collect::<Result<Vec<_>>>()?;
    if keys.is_empty() {
        return Ok(Committed::default());
    }
    let snapshot = snapshot::begin_with_limits(db).await?;
    let runs = task_run::lock_in_state(db, keys.iter().collect(), RunState::Ordered).await?;
    requeue(db, runs.into_values().collect(), &snapshot, |_| false).await
}
