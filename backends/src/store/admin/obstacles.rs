//! Finds out what delays a task that is due.

use taskbell_core::admin::why::{Obstacles, Situation};
use taskbell_core::run::RunState;

use super::AdminStore;
use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::queues::room;
use crate::store::tables::{task_history, task_run};

impl AdminStore {
    pub async fn obstacles(&self, situation: &Situation) -> Result<Obstacles> {
        if self.db.is_read_only().await {
            return Ok(Obstacles { is_read_only: true, ..Obstacles::default() });
        }
        let Situation { task, runs, .. } = situation;
        let Ok(placement) = task.placement() else { return Ok(Obstacles::default()) };
        self.db
            .with_connection(async |db| {
                let queue = placement.queue();
                let sql = format!(
                    "SELECT 1 FROM {} WHERE state = 'queued' AND {} AND groupId IS NOT NULL LIMIT 1",
                    task_run::by_state(db),
                    task_run::of_type(db, &placement.route.task_type),
                );
                let takes_turns = !placement.group.is_empty() || !db.script(sql).await?.is_empty();
                let backlog =
                    room::backlogs(db, &[queue.clone()].into()).await?.remove(&queue).unwrap_or(0);
                let runs_ahead = match runs.iter().find(|run| run.state == RunState::Queued) {
                    Some(run) => {
                        let sql = Sql::new(format!(
                            "SELECT COUNT(*) FROM {} WHERE state = 'queued' AND line = ? \
                             AND (priority > ? OR (priority = ? AND wakeAt < ?))",
                            task_run::by_state(db)
                        ));
                        let priority = run.placement.priority;
                        let sql = sql.bind(run.route().key()).bind(priority).bind(priority);
                        db.select(sql.bind(run.wake_at))
                            .await?
                            .pop()
                            .map_or(Ok(0), |mut row| row.int())?
                    }
                    None => backlog as u64,
                };
                let sql = format!(
                    "SELECT {} FROM TaskHistory AS h ORDER BY id DESC LIMIT 1",
                    task_history::columns(db)
                );
                let last_attempt =
                    db.script(sql).await?.pop().map(|mut row| row.entry()).transpose()?;
                let is_locked = is_locked(db, "Task WHERE id = ?", &task.id).await?
                    || is_locked(db, "TaskRun WHERE taskId = ?", &task.id).await?;
                let is_queue_full = room::is_full(backlog);
                Ok(Obstacles {
                    is_locked,
                    runs_ahead,
                    is_queue_full,
                    takes_turns,
                    last_attempt,
                    ..Obstacles::default()
                })
            })
            .await
    }
}

/// Whether there are such rows, and none can be locked. Outside a transaction, the lock ends with
/// its statement.
async fn is_locked(db: &mut Db<'_>, rows: &str, id: &str) -> Result<bool> {
    let select = |locking| {
        Sql::new(format!("SELECT 1 FROM {rows} LIMIT 1 {}", db.engine.locking(locking))).bind(id)
    };
    let (any, unlocked) = (select(Locking::None), select(Locking::Skip));
    Ok(db.select(unlocked).await?.is_empty() && !db.select(any).await?.is_empty())
}
