//! Keeps a bulk action from starting runs faster than the workers take them.

use taskbell_core::operation::Operation;
use taskbell_core::route::Route;
use taskbell_core::task::TaskRow;
use taskbell_core::task::status::{PAUSED, WAITING};
use taskbell_core::time::{self, Moment};

use super::super::AdminStore;
use crate::db::batch::listed;
use crate::db::value::CivilTime;
use crate::store::tables::{snapshot, task_run};
use crate::store::{Committed, Result};

pub struct BulkBatch {
    pub committed: Vec<Committed>,
    /// The tasks that will run because of it.
    started: Vec<(String, Route)>,
    /// Set if they are resumed, and so start because they were due by this time.
    due_by: Option<Moment>,
}

impl BulkBatch {
    pub(super) fn new(operation: &Operation, changed: &[TaskRow], at: Moment) -> Self {
        use Operation::{Backfill, Rerun, Resume, Retry, RunNow};
        let is_due = |task: &TaskRow| {
            let time = task.progress.next_trigger_time.as_deref();
            let time = time.and_then(|time| time::from_column(time, at.column_zone));
            time.map_or(!task.is_recurring(), |time| time <= at.now)
                && task.options().is_ok_and(|options| options.after.is_none())
        };
        let starts = |task: &&TaskRow| match operation {
            Resume { .. } => is_due(task),
            _ => matches!(operation, Rerun { .. } | Retry { .. } | RunNow { .. } | Backfill { .. }),
        };
        let with_route = |task: &TaskRow| Some((task.id.clone(), task.placement().ok()?.route));
        Self {
            committed: Vec::new(),
            started: changed.iter().filter(starts).filter_map(with_route).collect(),
            due_by: matches!(operation, Resume { .. }).then_some(at),
        }
    }
}

impl AdminStore {
    /// Whether workers have yet to take most of a batch's runs. Adding more would delay live work.
    pub async fn is_batch_waiting(&self, batch: &mut BulkBatch) -> Result<bool> {
        if batch.started.is_empty() {
            return Ok(false);
        }
        self.db
            .with_connection(async |db| {
                let ids = listed(&batch.started, |(id, _)| db.literal(id));
                let queued = format!(
                    "{} WHERE taskId IN ({ids}) AND (state IN ('queued', 'limited') OR (state = 'delayed' AND wakeAt <= {}))",
                    task_run::by_task(db),
                    db.engine.now(),
                );
                let unopened = match batch.due_by {
                    Some(at) => format!(
                        "Task {} WHERE id IN ({ids}) AND openRound IS NULL AND status = {WAITING} \
                         AND (nextTriggerTime IS NULL OR nextTriggerTime <= {})",
                        db.engine.force_index("PRIMARY"),
                        db.literal(CivilTime::of(at)),
                    ),
                    None => format!(
                        "TaskRequest AS q {} JOIN Task AS t ON t.id = q.taskId WHERE q.taskId IN ({ids}) \
                         AND q.roundId IS NULL AND t.openRound IS NULL AND t.status <> {PAUSED}",
                        db.engine.force_index("IX_TaskRequest_task"),
                    ),
                };
                let sql = format!("SELECT (SELECT COUNT(*) FROM {queued}) + (SELECT COUNT(*) FROM {unopened})");
                if db.script_row(sql).await?.int::<usize>()? <= batch.started.len() / 2 {
                    return Ok(false);
                }
                // Without a worker, or on hold, a run would never be taken.
                let snapshot = snapshot::with_workers(db).await?;
                batch.started.retain(|(_, route)| snapshot.is_served(route) && !snapshot.controls.holds(&route.task_type));
                Ok(!batch.started.is_empty())
            })
            .await
    }
}
