//! Reading a run's steps, and storing those that are not part of a handler's transaction.

use jiff::Timestamp;
use taskbell_core::rules::{self, Waited};
use taskbell_core::run::step::{self, Step, StepError, Wait};
use taskbell_core::run::{Lease, Run};

use super::RunStore;
use super::mark::{Mark, MarkKind, TaskCheck};
use super::transaction::CommitResult;
use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::tables::{task_signal, task_step};

impl RunStore {
    /// The latest state of each step, in the order in which they began.
    pub async fn steps(&self, steps_id: u64) -> Result<Vec<Step>> {
        let rows = self.db.with_connection(async |db| task_step::list(db, steps_id, None).await);
        Ok(step::latest(rows.await?))
    }

    /// Deletes the unread signals with these names that the run could take.
    pub async fn drop_signals(&self, run: &Run, names: &[String]) -> Result<()> {
        self.db
            .with_connection(async |db| {
                while let Some(signal) =
                    task_signal::oldest(db, &run.key.task_id, &run.round_id, names).await?
                {
                    task_signal::take(db, signal.id).await?;
                }
                Ok(())
            })
            .await
    }

    pub(super) async fn store_step(
        &self,
        lease: &Lease,
        mark: Mark<'_>,
        is_done: bool,
    ) -> Result<CommitResult> {
        // Work must not start for a deleted task. Its value is worth storing in any case, and should
        // not wait for a user who has locked the task's row.
        let check = if is_done { TaskCheck::Skipped } else { TaskCheck::Required };
        let storing = async |db: &mut Db<'_>| {
            db.script(db.engine.begin()).await?;
            let is_stored = mark.write(db, check, lease).await?;
            db.commit().await.map(|()| is_stored)
        };
        if self.db.with_connection(storing).await? {
            return Ok(CommitResult::Committed);
        }
        Ok(self.mark_state(lease, mark.commits).await?.into())
    }

    /// Starts the wait if it is new, and ends it if a signal or its time has come. Returns `None` if
    /// the lease is lost. It is safe to repeat.
    ///
    /// This is the only place where a wait gets its signal or its timeout, and it holds the run's
    /// row. So a wait never gets both.
    pub async fn wait(
        &self,
        lease: &Lease,
        wait: &Wait,
    ) -> Result<Option<Result<Waited, StepError>>> {
        if let Err(error) = wait.start().check() {
            return Ok(Some(Err(error)));
        }
        self.db
            .with_connection(async |db| {
                let now = db.begin().await?.now;
                let waited = decide_and_store(db, lease, wait, now).await?;
                db.script(if waited.is_some() { db.engine.commit() } else { db.engine.rollback() })
                    .await?;
                Ok(waited)
            })
            .await
    }
}

async fn decide_and_store(
    db: &mut Db<'_>,
    lease: &Lease,
    wait: &Wait,
    mut now: Timestamp,
) -> Result<Option<Result<Waited, StepError>>> {
    let task_id = &lease.run.task_id;
    let sql = Sql::new(format!(
        "SELECT roundId, stepsId FROM TaskRun WHERE taskId = ? AND shard = ? AND token = ? {}",
        db.engine.locking(Locking::Wait),
    ));
    let sql = sql.bind(task_id).bind(lease.run.shard).bind(lease.token);
    let Some(mut run) = db.select(sql).await?.pop() else { return Ok(None) };
    let round_id = run.text()?;
    let steps_id = run.get::<Option<u64>>()?.unwrap_or(lease.token);
    let store = async |db: &mut Db<'_>, step: &Step| {
        Mark { kind: MarkKind::Step(step), commits: None }
            .write(db, TaskCheck::Skipped, lease)
            .await
    };

    let mut stored = task_step::list(db, steps_id, Some(&wait.name)).await?;
    if stored.is_empty() && store(db, &wait.start()).await? {
        stored = task_step::list(db, steps_id, Some(&wait.name)).await?;
        // No time has passed, even if the clock has just jumped.
        now = stored.first().map_or(now, |start| start.stored_at);
    }
    let Some(latest) = stored.pop() else { return Ok(None) };
    let kind_check = latest.step.check_kind(wait.kind());
    if kind_check.is_err() || latest.step.is_done() {
        return Ok(Some(kind_check.map(|()| Waited::Done(latest.step))));
    }
    loop {
        let signal = task_signal::oldest(db, task_id, &round_id, &wait.signals).await?;
        let waited = rules::wait(wait, &latest, signal.as_ref(), now);
        let Ok(Waited::Done(step)) = &waited else { return Ok(Some(waited)) };
        // Another shard of the task may have taken the signal.
        if let Some(signal) = signal
            && !task_signal::take(db, signal.id).await?
        {
            continue;
        }
        return Ok(store(db, step).await?.then_some(waited));
    }
}
