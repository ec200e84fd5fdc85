//! Runs operators' actions. Each action that changes something is recorded in `TaskAudit`.

pub(crate) mod app;
mod extra_rounds;
pub(crate) mod rerun;

use serde_json::{Value, json};
use taskbell_core::operation::{Effect, Operation, Precondition};
use taskbell_core::run::signal::NewSignal;
use taskbell_core::task::definition::Definition;
use taskbell_core::task::{Invalid, TaskRow, status};
use taskbell_core::time::Moment;

use super::ControlStore;
use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::error::ErrorClass;
use crate::db::sql::Sql;
use crate::store::runs::committed::Committed;
use crate::store::tables::{snapshot, task, task_audit, task_control, task_request, task_run};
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

        if effect != Effect::Changed {
            return Ok((effect, Committed::default()));
        }
        let ids = Vec::from_iter(operation.task().map(str::to_owned));
        Ok((effect, self.apply_to_runs(operation, &ids).await))
    }

    /// Applies a committed operation to the runs of the tasks that it changed.
    pub(crate) async fn apply_to_runs(&self, operation: &Operation, ids: &[String]) -> Committed {
        use Operation::{Cancel, Delete, Resume, RunNow};
        let mut committed = Committed::default();
        if matches!(operation, Cancel { .. } | Resume { .. } | RunNow { .. } | Delete { .. }) {
            // A server reconciles the tasks later anyway, so a failure here is harmless.
            committed = self.runs.reconcile(ids).await.unwrap_or_default();
        }
        Committed { due_in: Some(Default::default()), ..committed }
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
    let Some(detail) = change_task(db, task, operation, at).await? else {
        return Ok(Effect::Unchanged);
    };
    task_audit::add(db, actor, Some(&task.id), detail, at).await?;
    Ok(Effect::Changed)
}

/// Applies an operation to `task`, whose row is locked, whichever task the operation names. Returns
/// the detail for the audit trail, if anything changed.
pub(crate) async fn change_task(
    db: &mut Db<'_>,
    task: &TaskRow,
    operation: &Operation,
    at: Moment,
) -> Result<Option<Value>> {
    let mut detail = json!(operation);
    let has_changed = match operation {
        Operation::Pause { .. } => pause(db, task, at).await?,
        Operation::Resume { .. } => {
            task_control::check_calendar_exists(db, task).await?;
            resume(db, task, at).await?
        }
        Operation::Delete { .. } => {
            detail["definition"] = Definition::of(task, at.column_zone).summary();
            tasks::edit(db, &Edit::Delete(task.id.clone())).await?.0
        }
        Operation::RunNow { data, .. } => {
            extra_rounds::run_now(db, task, data.clone(), at).await?
                || reject_if_suspended(db, task).await.map(|()| false)?
        }
        Operation::Signal { name, data, .. } => {
            let (task_id, name, data) = (task.id.clone(), name.clone(), data.clone());
            tasks::edit(db, &Edit::Signal(NewSignal { task_id, name, data })).await?.0
        }
        Operation::Backfill { range, limit, no_downstream, .. } => {
            let plan = extra_rounds::backfill(db, task, range, *limit, *no_downstream, at).await?;
            detail = json!({
                "action": detail["action"], "task": task.id,
                "from": plan.first, "until": plan.last, "rounds": plan.rounds,
            });
            plan.rounds > 0
        }
        Operation::Rerun { round, from_start, .. } => {
            for result in rerun::rerun(db, &[task], *round, *from_start, at).await? {
                result?;
            }
            true
        }
        Operation::Retry { .. } => {
            retry(db, task, at).await? || reject_if_suspended(db, task).await.map(|()| false)?
        }
        Operation::SetShard { shard, enabled, .. } => set_shard(db, task, *shard, *enabled).await?,
        Operation::Cancel { .. } => cancel(db, task).await?,
        _ => return Err(Invalid::new("action", "is not about a task").into()),
    };
    Ok(has_changed.then_some(detail))
}

async fn pause(db: &mut Db<'_>, task: &TaskRow, at: Moment) -> Result<bool> {
    let status = task.status_when_paused()?;
    let sql = Sql::new("UPDATE Task SET status = ?, schedulePlan = ? WHERE id = ?");
    let sql = sql.bind(status).bind(task.plan_when_paused(at.now).to_column()).bind(&task.id);
    Ok(status != task.progress.status && db.write(sql).await.map(|_| true)?)
}

async fn resume(db: &mut Db<'_>, task: &TaskRow, at: Moment) -> Result<bool> {
    let status = task.status_when_resumed(at.column_zone)?;
    if task.progress.is_active() || status == task.progress.status {
        return Ok(false);
    }
    let sql = Sql::new("UPDATE Task SET status = ?, schedulePlan = ? WHERE id = ?");
    db.write(sql.bind(status).bind(task.plan_when_resumed().to_column()).bind(&task.id))
        .await
        .map(|_| true)
}

/// Asking again while the retry is already due or running changes nothing.
async fn retry(db: &mut Db<'_>, task: &TaskRow, at: Moment) -> Result<bool> {
    if task.progress.open.is_none() {
        return Err(Invalid::new(
            "task",
            "has no run that waits for a retry; rerun it if it has failed",
        )
        .into());
    }
    if task.progress.status == status::PAUSED {
        return Err(
            Invalid::new("task", "is paused, so its retry cannot start; resume it first").into()
        );
    }
    Ok(wake_delayed(db, task, "AND attempt > 0", at).await? > 0)
}

/// Explains why a retry or a run now has changed nothing, if the open round has a suspended run.
async fn reject_if_suspended(db: &mut Db<'_>, task: &TaskRow) -> Result<()> {
    let Some(round) = &task.progress.open else { return Ok(()) };
    let sql = Sql::new(format!(
        "SELECT {} FROM {} WHERE r.taskId = ? AND r.roundId = ? AND r.suspension IS NOT NULL \
         LIMIT 1",
        task_run::columns(db),
        task_run::by_task(db),
    ));
    let Some(mut row) = db.select(sql.bind(&task.id).bind(&round.id)).await?.pop() else {
        return Ok(());
    };
    let Some(suspension) = row.run()?.suspension else { return Ok(()) };
    let cause = match &suspension.signals[..] {
        [] => format!(
            "is suspended for the delay `{}`, which cannot be shortened; wait, or cancel the round",
            suspension.name
        ),
        signals => format!(
            "is suspended until the signal `{}` or its timeout; send the signal, or cancel the round",
            signals.join("` / `")
        ),
    };
    Err(Invalid::new("task", cause).into())
}

/// Makes the task's delayed runs due now, and returns their number. `filter` is SQL.
async fn wake_delayed(db: &mut Db<'_>, task: &TaskRow, filter: &str, at: Moment) -> Result<u64> {
    let sql = Sql::new(format!(
        "UPDATE TaskRun {} SET wakeAt = ? WHERE taskId = ? AND state = 'delayed' AND wakeAt > ? {filter}",
        db.engine.force_index("PRIMARY"),
    ));
    db.write(sql.bind(at.now).bind(&task.id).bind(at.now)).await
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
        None if !has_dropped => Err(Invalid::new(
            "task",
            "has no round to cancel; to keep it from running, pause it, or delete it (`task rm`)",
        )
        .into()),
        _ => Ok(has_dropped),
    }
}
