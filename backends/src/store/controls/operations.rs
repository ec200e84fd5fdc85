//! Runs operators' actions. Each action that changes something is recorded in `TaskAudit`.

mod app;
mod extra_rounds;

use serde_json::json;
use taskbell_core::operation::{Effect, Operation, Precondition};
use taskbell_core::task::definition::Definition;
use taskbell_core::task::{Invalid, TaskRow};
use taskbell_core::time::Moment;

use super::ControlStore;
use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::error::ErrorClass;
use crate::db::sql::Sql;
use crate::store::runs::committed::Committed;
use crate::store::tables::{snapshot, task, task_audit, task_control, task_request};
use crate::store::tasks::Edit;
use crate::store::{Result, tasks};

const MAX_TRIES: usize = 10;

impl ControlStore {
    pub async fn operate(
        &self,
        actor: &str,
        operation: &Operation,
        seen: &Precondition,
    ) -> Result<(Effect, Committed)> {
        operation.check()?;
        let mut tries = 1..MAX_TRIES;
        let effect = loop {
            let transaction = self.db.with_connection(async |db| {
                let snapshot = snapshot::begin(db).await?;
                let effect = match operation.task() {
                    Some(id) => operate_on_task(db, actor, id, operation, seen).await?,
                    None => app::operate_on_app(db, actor, operation, seen, &snapshot).await?,
                };
                db.commit().await.map(|()| effect)
            });
            match transaction.await {
                // Actions that insert the same control at once can deadlock on its key.
                Err(error) if error.class() == ErrorClass::Deadlock && tries.next().is_some() => {}
                result => break result?,
            }
        };

        let mut committed = Committed::default();
        if effect != Effect::Changed {
            return Ok((effect, committed));
        }
        if let Operation::Cancel { task }
        | Operation::Resume { task }
        | Operation::RunNow { task, .. }
        | Operation::Delete { task } = operation
        {
            // A server reconciles the task later anyway, so a failure here is harmless.
            committed = self.runs.reconcile(std::slice::from_ref(task)).await.unwrap_or_default();
        }
        Ok((effect, Committed { due_in: Some(Default::default()), ..committed }))
    }
}

/// Runs an action on one task. The row lock serializes concurrent actions, so the second sees the
/// result of the first.
pub(crate) async fn operate_on_task(
    db: &mut Db<'_>,
    actor: &str,
    id: &str,
    operation: &Operation,
    seen: &Precondition,
) -> Result<Effect> {
    let task = &task::get(db, id, Locking::Wait).await?;
    // Read the time after locking, so that it is not before any time that the previous action
    // wrote.
    let at = db.moment().await?;
    if !seen.matches_task(task, operation, at.column_zone) {
        return Ok(Effect::Stale);
    }
    let mut detail = json!(operation);
    let has_changed = match operation {
        Operation::Pause { .. } => pause(db, task, at).await?,
        Operation::Resume { .. } => {
            task_control::check_calendar_exists(db, task).await?;
            let status = task.status_when_resumed(at.column_zone)?;
            !task.progress.is_active() && set_status(db, task, status).await?
        }
        Operation::Delete { .. } => {
            detail["definition"] = Definition::of(task, at.column_zone).summary();
            tasks::edit(db, &Edit::Delete(task.id.clone())).await?.0
        }
        Operation::RunNow { data, .. } => extra_rounds::run_now(db, task, data.clone(), at).await?,
        Operation::Backfill { range, limit, no_downstream, .. } => {
            let plan = extra_rounds::backfill(db, task, range, *limit, *no_downstream, at).await?;
            detail = json!({
                "action": detail["action"], "task": task.id,
                "from": plan.first, "until": plan.last, "rounds": plan.rounds,
            });
            plan.rounds > 0
        }
        Operation::Rerun { round, from_start, .. } => {
            extra_rounds::rerun(db, task, *round, *from_start, at).await.map(|()| true)?
        }
        Operation::SetShard { shard, enabled, .. } => set_shard(db, task, *shard, *enabled).await?,
        _ => cancel(db, task).await?,
    };
    if has_changed {
        task_audit::add(db, actor, Some(&task.id), detail, at).await?;
    }
    Ok(Effect::changed_if(has_changed))
}

async fn pause(db: &mut Db<'_>, task: &TaskRow, at: Moment) -> Result<bool> {
    let status = task.status_when_paused()?;
    let sql = Sql::new("UPDATE Task SET status = ?, schedulePlan = ? WHERE id = ?");
    let sql = sql.bind(status).bind(task.plan_when_paused(at.now).to_column()).bind(&task.id);
    Ok(status != task.progress.status && db.write(sql).await.map(|_| true)?)
}

async fn set_status(db: &mut Db<'_>, task: &TaskRow, status: i64) -> Result<bool> {
    let sql = Sql::new("UPDATE Task SET status = ? WHERE id = ?");
    let sql = sql.bind(status).bind(&task.id);
    Ok(status != task.progress.status && db.write(sql).await.map(|_| true)?)
}

async fn set_shard(db: &mut Db<'_>, task: &TaskRow, shard: u32, enabled: bool) -> Result<bool> {
    let options = task.options()?;
    if options.is_disabled(shard) != enabled {
        return Ok(false);
    }
    let sql = Sql::new("UPDATE Task SET options = ? WHERE id = ?");
    let options = options.with_shard(shard, enabled)?.to_json();
    db.write(sql.bind(options).bind(&task.id)).await.map(|_| true)
}

async fn cancel(db: &mut Db<'_>, task: &TaskRow) -> Result<bool> {
    let dropped = task_request::delete(db, &task.id, "AND roundId IS NULL").await?;
    // If `requested` is not set, the requests belonged to a deleted task with the same id.
    let has_dropped = dropped > 0 && task.requested;
    match &task.progress.open {
        Some(round) if !round.cancelled => {
            let sql = Sql::new("UPDATE Task SET cancelled = TRUE WHERE id = ?");
            db.write(sql.bind(&task.id)).await.map(|_| true)
        }
        None if !has_dropped => Err(Invalid::new("task", "has no round to cancel").into()),
        _ => Ok(has_dropped),
    }
}
