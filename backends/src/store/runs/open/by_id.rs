//! Opening the rounds of chosen tasks, out of the order of their times.

use std::collections::HashMap;

use taskbell_core::name::Name;
use taskbell_core::rules::snapshot::Snapshot;

use super::batch::{OpenBatch, Opening};
use super::{BATCH_ROWS, has_no_runs, open_task};
use crate::db::Db;
use crate::db::batch::listed;
use crate::db::engine::Locking;
use crate::db::row::Row;
use crate::db::sql::Sql;
use crate::db::value::{CivilTime, cells};
use crate::store::Result;
use crate::store::runs::committed::Committed;
use crate::store::runs::due::DueQueue;
use crate::store::runs::{RunStore, due};
use crate::store::tables::task::lanes::{OPEN_LANE, UNTIMED_LANES};
use crate::store::tables::task::{Reading, lanes};
use crate::store::tables::task_run::keys_to_lock;
use crate::store::tables::{TASK_ID, snapshot};

/// How many due tasks are searched for those that need no crowded mutex.
const MAX_SEARCHED: usize = 50_000;

impl RunStore {
    /// Like `open_rounds`, but for the given tasks, and even if their queues are full.
    pub(crate) async fn open_tasks(&self, task_ids: &[String]) -> Result<Committed> {
        self.db
            .with_connection(async |db| {
                let mut snapshot = snapshot::begin_for_opening(db).await?;
                let batch =
                    OpenBatch::of_tasks(db, task_ids, &mut snapshot, Opening::InTurn(None)).await?;
                Ok(self.commit_opened(db, batch, snapshot.at).await?.committed)
            })
            .await
    }

    /// Opens the first due tasks that need none of `mutexes`, so that they do not wait until all the
    /// waiters before them have been parked.
    pub async fn open_past_mutexes(&self, due: &DueQueue, mutexes: &[Name]) -> Result<Committed> {
        self.db
            .with_connection(async |db| {
                let sql = Sql::new(format!(
                    "SELECT id FROM (SELECT CASE WHEN t.mutexId IS NULL OR LOWER(TRIM(t.mutexId)) NOT IN ({}) \
                     THEN t.id END AS id FROM {} WHERE {} {} LIMIT {MAX_SEARCHED}) AS due \
                     WHERE id IS NOT NULL LIMIT {BATCH_ROWS}",
                    listed(mutexes, |_| "?".into()),
                    lanes::tasks_by_lane(db),
                    due::in_queue(db, due),
                    if due.timed { "ORDER BY t.nextTriggerTime" } else { "" },
                ));
                let sql = due.bind(mutexes.iter().fold(sql, Sql::bind), db.moment().await?);
                let ids = db.select(sql).await?.iter_mut().map(Row::text).collect::<Result<Vec<_>>>()?;
                let mut snapshot = snapshot::begin_for_opening(db).await?;
                let batch = OpenBatch::of_tasks(db, &ids, &mut snapshot, Opening::Due(due)).await?;
                Ok(self.commit_opened(db, batch, snapshot.at).await?.committed)
            })
            .await
    }
}

impl OpenBatch {
    /// Locks those of the tasks that are due, and opens their rounds in the order given.
    pub(crate) async fn of_tasks(
        db: &mut Db<'_>,
        ids: &[String],
        snapshot: &mut Snapshot,
        opening: Opening<'_>,
    ) -> Result<Self> {
        let sql = format!(
            "SELECT {} FROM {} {} Task AS t {} ON t.id = j.taskId WHERE t.lane < {OPEN_LANE} \
             AND (t.lane >= {UNTIMED_LANES} OR t.nextTriggerTime <= ?) AND {} {}",
            Reading::Whole.columns(db),
            db.engine.batch(&[TASK_ID]),
            db.engine.ordered_join(),
            db.engine.force_index("PRIMARY"),
            has_no_runs(db),
            db.engine.locking(Locking::Skip),
        );
        let mut tasks = HashMap::new();
        if !ids.is_empty() {
            let keys = keys_to_lock(ids.iter().map(|id| cells![id]));
            let now = CivilTime::of(snapshot.at);
            for mut row in db.select_batch_with(sql, keys, |sql| sql.bind(&now)).await? {
                tasks.extend(row.task()?.map(|task| (task.id.clone(), task)));
            }
        }
        let mut batch = Self::default();
        for task in ids.iter().filter_map(|id| tasks.remove(id)) {
            let is_held = snapshot.controls.holds(&Name::fold(&task.task_type));
            let may_start = !is_held && !matches!(opening, Opening::TimesOnly);
            open_task(db, &task, may_start, snapshot, &mut batch.changes).await?;
            batch.note(task);
        }
        batch.set_waiting(db, snapshot, opening).await?;
        Ok(batch)
    }
}
