//! The transaction that a handler writes in, and that then completes its run.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use taskbell_core::run::Lease;
use taskbell_migrations::driver::Connection;
use tracing::warn;

use super::RunStore;
use super::mark::{Mark, MarkKind, MarkState, TaskCheck};
use crate::db::Db;
use crate::db::engine::{HANDLER_SAVEPOINT, HandlerTransaction};
use crate::db::error::ErrorClass;
use crate::lock::CommitGuard;
use crate::log_limit::should_log;
use crate::store::{Result, StoreError};

/// How long a transaction may wait for its task's row while it stops other handlers from beginning
/// theirs.
const MAX_BLOCKING_WAIT: Duration = Duration::from_secs(5);
const ROLLBACK_TIMEOUT: Duration = Duration::from_secs(1);
const STEP_SAVEPOINT: &str = "taskbell_step";

/// A transaction that a handler writes in, and that commits together with its run's mark.
pub struct RunTransaction {
    inner: Box<dyn HandlerTransaction>,
    guard: Option<Arc<dyn CommitGuard>>,
}

impl RunTransaction {
    /// Adds a guard that must allow the commit. Without one, only the run's fencing token is
    /// checked, and a timeout on the task's row lock is not retried.
    #[must_use]
    pub fn guarded_by(self, guard: Arc<dyn CommitGuard>) -> Self {
        Self { guard: Some(guard), ..self }
    }

    /// Returns the sqlx connection, or `None` if `C` is not the type for the app's database.
    pub fn connection<C: Connection>(&mut self) -> Option<&mut C> {
        (self.inner.connection() as &mut dyn Any).downcast_mut()
    }

    /// Sets the point to which [`undo_step`](Self::undo_step) returns.
    pub async fn begin_step(&mut self) -> Result<()> {
        self.inner.connection().script(format!("SAVEPOINT {STEP_SAVEPOINT}")).await?;
        Ok(())
    }

    /// Rolls back the writes of a step's work. If that fails, the transaction has ended, which its
    /// mark will find.
    pub async fn undo_step(&mut self) {
        let _ = self.inner.connection().script(format!("ROLLBACK TO {STEP_SAVEPOINT}")).await;
    }

    /// Rolls back, and returns true if the connection turned out to be broken or its server
    /// read-only. If the rollback hangs, the transaction is killed when the run is finished.
    pub async fn rollback(self) -> bool {
        let answer = tokio::time::timeout(ROLLBACK_TIMEOUT, self.inner.rollback()).await;
        matches!(answer, Ok(Err(error)) if error.is_outage())
    }
}

/// The result of trying to commit a handler's transaction.
#[derive(Debug)]
pub enum CommitResult {
    Committed,
    /// The lease or the mutex lock had expired, or now belongs to another attempt.
    LeaseLost,
    /// The task was deleted or replaced.
    Orphaned,
    /// The handler ended the transaction itself, or the database rolled it back.
    Broken,
    /// The database has lost an earlier commit of the attempt.
    CommitLost,
}

/// The result of a mark that was refused.
impl From<MarkState> for CommitResult {
    fn from(state: MarkState) -> Self {
        match state {
            MarkState::Orphaned => Self::Orphaned,
            MarkState::CommitLost => Self::CommitLost,
            MarkState::Held | MarkState::Completed | MarkState::LeaseLost => Self::LeaseLost,
        }
    }
}

impl RunStore {
    /// Begins a handler's transaction. Do not drop this future midway, because sqlx would return
    /// the connection to its pool with the transaction open.
    pub async fn begin_run(&self, token: u64) -> Result<RunTransaction> {
        let inner = self.db.engine.begin_handler_transaction(token).await?;
        Ok(RunTransaction { inner, guard: None })
    }

    /// Commits the handler's writes together with the mark that completes the run, or neither.
    /// After an error it is unknown which happened. `finish` must follow in every case.
    pub async fn complete(
        &self,
        run: RunTransaction,
        lease: &Lease,
        result: Option<&str>,
        commits: u32,
    ) -> Result<CommitResult> {
        self.commit_if_held(
            run,
            lease,
            Mark { kind: MarkKind::Complete(result), commits: Some(commits) },
        )
        .await
    }

    /// Saves a checkpoint or a step together with what the handler has written so far, or neither.
    /// Without a transaction, it is safe to repeat.
    pub async fn commit_part(
        &self,
        run: Option<RunTransaction>,
        lease: &Lease,
        mark: Mark<'_>,
    ) -> Result<CommitResult> {
        let is_saved = match (run, mark.kind) {
            (Some(run), _) => return self.commit_if_held(run, lease, mark).await,
            (None, MarkKind::Step(step)) => {
                return self.store_step(lease, mark, step.is_done()).await;
            }
            (None, MarkKind::Checkpoint(None)) => true,
            (None, _) => {
                let saving =
                    async |db: &mut Db<'_>| mark.write(db, TaskCheck::Skipped, lease).await;
                self.db.with_connection(saving).await?
            }
        };
        Ok(if is_saved {
            CommitResult::Committed
        } else {
            self.mark_state(lease, mark.commits).await?.into()
        })
    }

    async fn commit_if_held(
        &self,
        mut run: RunTransaction,
        lease: &Lease,
        mark: Mark<'_>,
    ) -> Result<CommitResult> {
        // The mark is all that a run without a mutex needs, so nearly every commit can follow it in
        // the same round trip.
        let may_commit_at_once = |guard: &Arc<dyn CommitGuard>| {
            guard.commit_timeout().is_none() && guard.begin_commit(None)
        };
        if run.guard.as_ref().is_none_or(may_commit_at_once) {
            let (sql, then) = mark.without_waiting(&self.db.on(run.inner.connection()), lease);
            match self.db.with_timeout(run.inner.try_mark_and_commit(&sql, then.as_deref())).await?
            {
                Some(still_open) => run.inner = still_open,
                None => return Ok(CommitResult::Committed),
            }
        }
        self.mark_then_commit(run, lease, mark).await
    }

    /// Waits for the task's row if it has to, and finds out why a mark is refused.
    async fn mark_then_commit(
        &self,
        mut run: RunTransaction,
        lease: &Lease,
        mark: Mark<'_>,
    ) -> Result<CommitResult> {
        let guard = run.guard.clone();
        let expired = async {
            match &guard {
                Some(guard) => guard.expired().await,
                None => std::future::pending().await,
            }
        };
        let marked = tokio::select! {
            biased;
            () = expired => Ok(CommitResult::LeaseLost),
            marked = self.write_mark(&mut run, lease, mark) => marked,
        };
        let marked = match (marked, &guard) {
            (Ok(CommitResult::Committed), Some(guard)) => {
                let may_commit = self.db.with_timeout(self.may_commit(&mut run, &**guard)).await;
                may_commit
                    .map(|may| if may { CommitResult::Committed } else { CommitResult::LeaseLost })
            }
            (marked, _) => marked,
        };
        if let Ok(CommitResult::Committed) = marked {
            self.db.with_timeout(run.inner.commit()).await?;
            if let Some(guard) = guard {
                guard.committed();
            }
        } else {
            run.rollback().await;
        }
        marked
    }

    /// Writes the mark, and returns what a commit would then mean.
    ///
    /// It waits for the task's row instead of skipping it, so that the database can detect a
    /// deadlock with a user who has locked that row and needs one that the handler has locked.
    async fn write_mark(
        &self,
        run: &mut RunTransaction,
        lease: &Lease,
        mark: Mark<'_>,
    ) -> Result<CommitResult> {
        self.db.with_timeout(run.inner.prepare_for_final_writes()).await?;
        let id = &lease.run.task_id;
        let began = Instant::now();
        loop {
            let mut db = self.db.on(run.inner.connection());
            match self.db.with_timeout(self.try_mark(&mut db, lease, mark)).await {
                Err(error) if run.guard.is_some() && error.class() == ErrorClass::LockTimeout => {
                    if should_log(&["locked", id]) {
                        warn!(
                            task = id,
                            "an attempt has ended, but another transaction has locked its task"
                        );
                    }
                    if !run.inner.begin_waiting() && began.elapsed() > MAX_BLOCKING_WAIT {
                        return Err(StoreError::Timeout(MAX_BLOCKING_WAIT));
                    }
                    self.db
                        .with_timeout(self.db.on(run.inner.connection()).recover(HANDLER_SAVEPOINT))
                        .await?;
                }
                marked => return marked,
            }
        }
    }

    async fn try_mark(
        &self,
        db: &mut Db<'_>,
        lease: &Lease,
        mark: Mark<'_>,
    ) -> Result<CommitResult> {
        let name = HANDLER_SAVEPOINT;
        match db.script(format!("RELEASE SAVEPOINT {name}; SAVEPOINT {name}")).await {
            Err(error) if error.database_message().is_some() => return Ok(CommitResult::Broken),
            released => released?,
        };
        if mark.write(db, TaskCheck::Required, lease).await? {
            return Ok(CommitResult::Committed);
        }
        Ok(match self.mark_state(lease, mark.commits).await? {
            // Other connections still see the task, so the handler itself deleted it.
            MarkState::Held if mark.write(db, TaskCheck::Skipped, lease).await? => {
                CommitResult::Committed
            }
            refused => refused.into(),
        })
    }

    /// Asks the guard for permission, as the last thing before the COMMIT. It first sets an idle
    /// timeout, so that if the COMMIT is delayed, the database closes the connection before another
    /// run can get the mutex.
    async fn may_commit(&self, run: &mut RunTransaction, guard: &dyn CommitGuard) -> Result<bool> {
        let timeout = guard.commit_timeout();
        if let Some(sql) =
            timeout.and_then(|timeout| self.db.engine.idle_timeout(timeout.as_secs()))
        {
            run.inner.connection().script(sql).await?;
        }
        Ok(guard.begin_commit(timeout))
    }
}
