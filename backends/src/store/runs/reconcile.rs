//! Finds the open rounds whose tasks were edited, and updates their runs to match.

#[cfg(feature = "scheduler")]
mod full_scan;
#[cfg(feature = "scheduler")]
mod pages;
#[cfg(feature = "scheduler")]
mod scan;

use std::collections::HashMap;

use taskbell_core::rules::{self, Changes};
use taskbell_core::run::Run;

#[cfg(feature = "scheduler")]
pub use self::full_scan::RunPage;
#[cfg(feature = "scheduler")]
pub use self::scan::{EditScan, Edits};
use super::committed::Committed;
use super::{RunStore, marked_tasks};
use crate::db::engine::Locking;
use crate::db::value::cells;
use crate::store::Result;
use crate::store::tables::task::Reading;
use crate::store::tables::task_run::readable_run;
use crate::store::tables::{TASK_ID, distinct, snapshot, task_run};

impl RunStore {
    /// Applies edits to the runs of these tasks. A task with a locked row is skipped until the next
    /// call.
    pub async fn reconcile(&self, task_ids: &[String]) -> Result<Committed> {
        let ids = distinct(task_ids.iter().map(String::as_str).collect());
        self.db
            .with_connection(async |db| {
                db.begin().await?;
                let tasks = marked_tasks::lock_tasks(db, ids.clone(), Reading::Whole).await?;
                let id_rows = || ids.iter().map(|id| cells![id]).collect();
                let (batch, runs) = (db.engine.batch(&[TASK_ID]), task_run::by_task(db));

                // Leased runs are not locked, because a server that froze here would block their
                // renewal.
                let locking = db.engine.locking(Locking::Skip);
                let mut found: HashMap<String, Vec<Run>> = HashMap::new();
                for condition in [format!("<> 'leased' {locking}"), "= 'leased'".into()] {
                    let sql = format!(
                        "SELECT j.taskId, {run_columns} FROM {} WHERE r.state {condition}",
                        task_run::of_batch(db, &[TASK_ID]),
                        run_columns = task_run::columns(db)
                    );
                    for mut row in db.select_batch(sql, id_rows()).await? {
                        found.entry(row.text()?).or_default().extend(readable_run(&mut row));
                    }
                }

                // Count the rows after the locking reads, to distinguish skipped rows from deleted
                // ones.
                let sql = format!(
                    "SELECT j.taskId, (SELECT COUNT(*) FROM Task AS t WHERE t.id = j.taskId), \
                 (SELECT COUNT(*) FROM {runs} WHERE r.taskId = j.taskId) FROM {batch}"
                );
                // Read the workers after the runs, so that the snapshot has every worker that a run
                // was assigned to.
                let snapshot = snapshot::with_workers(db).await?;
                let mut changes = Changes::default();
                for mut row in db.select_batch(sql, id_rows()).await? {
                    let (id, exists, stored) =
                        (row.text()?, row.int::<u8>()? > 0, row.int::<usize>()?);
                    let (task, runs) = (tasks.get(&id), found.remove(&id).unwrap_or_default());
                    if task.is_some() == exists && runs.len() == stored {
                        rules::reconcile(task, runs, &snapshot, &mut changes);
                    }
                }
                let committed = self.writer.write(db, changes, snapshot.at).await?;
                db.commit().await?;
                Ok(committed)
            })
            .await
    }
}
