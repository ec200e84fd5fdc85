//! Finding the open rounds whose rows were edited, and making them follow.

pub(crate) mod pages;
pub(crate) mod scan;

use std::collections::HashMap;

use serde_json::json;
use taskbell_core::rules::{self, Changes};
use taskbell_core::run::{Run, RunKey};
use taskbell_core::task::status::{INVALID, WAITING};

pub use self::scan::{EditScan, Edits};
use crate::db::Sql;
use crate::db::engine::Locking;
use crate::store::queues::readable_run;
use crate::store::tables::lanes::{OPEN_LANE, UNKNOWN_STATUS_LANE};
use crate::store::tables::{RUN_COLUMNS, Reading, TASK_ID, changes, distinct, lanes};
use crate::store::{AdminStore, Committed, Result, RunStore, controls, tables};

const PAGE_RUNS: usize = 1000;
const MAX_EXAMPLES: usize = 10;

#[derive(Debug)]
pub struct RunPage {
    /// The ids to pass to [`RunStore::review`].
    pub edited: Vec<String>,
    /// Where the next page starts; `None` after the last.
    pub next: Option<RunKey>,
}

impl RunStore {
    /// For a caller that must see every edit now, whatever that costs.
    pub async fn page_runs(&self, after: Option<&RunKey>) -> Result<RunPage> {
        self.db
            .with_connection(async |db| {
                let filter =
                    after.map_or("", |_| "WHERE r.taskId > ? OR (r.taskId = ? AND r.shard > ?)");
                let mut sql = Sql::new(format!(
                    "SELECT r.taskId, r.shard, {} FROM {} {} {filter} \
                 ORDER BY r.taskId, r.shard LIMIT {PAGE_RUNS}",
                    scan::run_and_task(),
                    tables::runs_by_task(db),
                    tables::with_tasks(db),
                ));
                if let Some(RunKey { task_id, shard }) = after {
                    sql = sql.bind(task_id.clone()).bind(task_id.clone()).int(*shard);
                }
                let mut rows = db.select(sql).await?;
                let keys: Vec<_> =
                    rows.iter_mut().map(|row| row.run_key()).collect::<Result<_>>()?;
                let edited = scan::edited(rows, &controls::whole_snapshot(db).await?)?;
                Ok(RunPage { edited, next: keys.into_iter().nth(PAGE_RUNS - 1) })
            })
            .await
    }

    /// Applies edits to the runs of these tasks. One with a locked row is left for the next time.
    pub async fn reconcile(&self, task_ids: &[String]) -> Result<Committed> {
        let ids = distinct(task_ids.iter().map(String::as_str).collect());
        self.db.with_connection(async |db| {
            db.begin().await?;
            let tasks = tables::tasks(db, ids.clone(), Reading::Whole, Locking::Skip).await?;
            let id_rows = || ids.iter().map(|id| json!([id])).collect();
            let (batch, runs) = (db.engine.batch(&[TASK_ID]), tables::runs_by_task(db));

            // The leased ones are not locked, or a server that froze here would stop their renewal.
            let locking = db.engine.locking(Locking::Skip);
            let mut found: HashMap<String, Vec<Run>> = HashMap::new();
            for condition in [format!("<> 'leased' {locking}"), "= 'leased'".into()] {
                let sql = format!(
                    "SELECT j.taskId, {RUN_COLUMNS} FROM {batch} {} {runs} ON r.taskId = j.taskId \
                     WHERE r.state {condition}",
                    db.engine.join(),
                );
                for mut row in db.select_batch(sql, id_rows()).await? {
                    found.entry(row.text()?).or_default().extend(readable_run(&mut row));
                }
            }

            // Counted after the locking reads, to tell rows that were skipped from rows that are gone.
            let sql = format!(
                "SELECT j.taskId, (SELECT COUNT(*) FROM Task AS t WHERE t.id = j.taskId), \
                 (SELECT COUNT(*) FROM {runs} WHERE r.taskId = j.taskId) FROM {batch}"
            );
            // After the runs, so that it has every worker that they were assigned to.
            let snapshot = controls::whole_snapshot(db).await?;
            let mut changes = Changes::default();
            for mut row in db.select_batch(sql, id_rows()).await? {
                let (id, exists, stored) = (row.text()?, row.int::<u8>()? > 0, row.int::<usize>()?);
                let (task, runs) = (tasks.get(&id), found.remove(&id).unwrap_or_default());
                if task.is_some() == exists && runs.len() == stored {
                    rules::reconcile(task, runs, &snapshot, &mut changes);
                }
            }
            changes::apply_and_commit(db, changes, snapshot.at).await
        })
        .await
    }
}

impl AdminStore {
    /// The id and status of a few tasks whose status means nothing to Taskbell.
    pub async fn unknown_statuses(&self) -> Result<Vec<(String, i64)>> {
        self.db
            .with_connection(async |db| {
                let (tasks, open) =
                    (lanes::tasks_by_time(db), format!("lane = {OPEN_LANE} AND status"));
                let parts = [
                    format!("lane = {UNKNOWN_STATUS_LANE}"),
                    format!("{open} < {WAITING}"),
                    format!("{open} > {INVALID}"),
                ];
                let select = |part| {
                    format!("SELECT id, status FROM {tasks} WHERE {part} LIMIT {MAX_EXAMPLES}")
                };
                let mut rows = db.script(parts.map(select).join("; ")).await?;
                rows.iter_mut().map(|row| Ok((row.text()?, row.int()?))).collect()
            })
            .await
    }
}
