//! Finds edits by reading every run. The test kit uses it, because it must see each edit at once.

use taskbell_core::run::RunKey;

use super::scan;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::runs::RunStore;
use crate::store::tables::{snapshot, task_run};

const PAGE_RUNS: usize = 1000;

#[derive(Debug)]
pub struct RunPage {
    /// The ids to pass to [`RunStore::reconcile`].
    pub edited: Vec<String>,
    /// Where the next page starts; `None` after the last.
    pub next: Option<RunKey>,
}

impl RunStore {
    /// Checks one page of all runs for edits. Unlike `find_edits`, paging to the end sees every
    /// edit, at the cost of a full scan.
    pub async fn page_runs(&self, after: Option<&RunKey>) -> Result<RunPage> {
        self.db
            .with_connection(async |db| {
                let filter =
                    after.map_or("", |_| "WHERE r.taskId > ? OR (r.taskId = ? AND r.shard > ?)");
                let mut sql = Sql::new(format!(
                    "SELECT r.taskId, r.shard, {} FROM {} {} {filter} ORDER BY r.taskId, \
                     r.shard LIMIT {PAGE_RUNS}",
                    scan::run_and_task(db),
                    task_run::by_task(db),
                    task_run::with_tasks(db),
                ));
                if let Some(RunKey { task_id, shard }) = after {
                    sql = sql.bind(task_id.clone()).bind(task_id.clone()).bind(*shard);
                }
                let mut rows = db.select(sql).await?;
                let keys: Vec<_> =
                    rows.iter_mut().map(|row| row.run_key()).collect::<Result<_>>()?;
                let edited = scan::edited(rows, &snapshot::with_workers(db).await?)?;
                Ok(RunPage { edited, next: keys.into_iter().nth(PAGE_RUNS - 1) })
            })
            .await
    }
}
