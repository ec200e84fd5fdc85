//! The transaction that a handler writes in, and that then completes its run.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use taskbell_core::rules::{self, Changes, Report};
use taskbell_core::run::Lease;
use taskbell_core::task::TaskRow;
use taskbell_migrations::driver::Connection;
use tracing::warn;

use super::committed::Committed;
use super::finish::{Source, stored_reports};
use super::{RunStore, finish, renew};
use crate::db::Db;
use crate::db::engine::{HandlerTransaction, Locking};
use crate::db::error::ErrorClass;
use crate::db::sql::Sql;
use crate::lock::CommitGuard;
use crate::log_limit::should_log;
use crate::store::tables::task;
use crate::store::tables::task::Reading;
use crate::store::{Result, StoreError};

const SAVEPOINT: &str = "taskbell_run";
/// The timeout for updating the task. It is longer than a batch's, because no other run waits for
/// this write.
const ADVANCE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a transaction may wait for its task's row while it stops other handlers from beginning
/// theirs.
const MAX_BLOCKING_WAIT: Duration = Duration::from_secs(5);
const ROLLBACK_TIMEOUT: Duration = Duration::from_secs(1);

/// A transaction that a handler writes in, and that commits together with its run's result.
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

    /// Rolls back, and returns true if the connection turned out to be broken or its server
    /// read-only. If the rollback hangs, the transaction is killed when the run is finished.
    pub async fn rollback(self) -> bool {
        let answer = tokio::time::timeout(ROLLBACK_TIMEOUT, self.inner.rollback()).await;
        matches!(answer, Ok(Err(error)) if error.is_outage())
    }
}

/// The result of trying to commit a handler's transaction.
#[derive(Debug)]
pub enum Completion {
    Committed(Committed),
    /// The lease or the mutex lock had expired, or now belongs to another attempt.
    LeaseLost,
    /// The task was deleted or replaced.
    Orphaned,
    /// The handler ended the transaction itself, or the database rolled it back.
    Broken,
}

enum TaskRowLock {
    /// `None` if the task has no row.
    Locked(Option<Box<TaskRow>>),
    /// The handler or the database has already ended the transaction.
    TransactionEnded,
}

impl RunStore {
    /// Begins a handler's transaction. Do not drop this future midway, because sqlx would return
    /// the connection to its pool with the transaction open.
    pub async fn begin_run(&self, token: u64) -> Result<RunTransaction> {
        let mut transaction = self.db.engine.begin_handler_transaction(token).await?;
        // A savepoint disappears when its transaction ends, so it later shows whether this
        // transaction is still open.
        self.db.on(transaction.connection()).savepoint(SAVEPOINT).await?;
        Ok(RunTransaction { inner: transaction, guard: None })
    }

    /// Commits the handler's writes together with `report`, or neither. After an error it is
    /// unknown which happened, and a later `finish` of the same lease is correct in both cases.
    pub async fn complete(&self, run: RunTransaction, report: &Report) -> Result<Completion> {
        self.commit_if_held(run, &report.lease, FinalWrite::Report(report)).await
    }

    /// Saves the run's progress together with what the handler has written so far, or neither.
    pub async fn checkpoint(
        &self,
        run: Option<RunTransaction>,
        lease: &Lease,
        progress: Option<&str>,
    ) -> Result<Completion> {
        match (run, progress) {
            (Some(run), _) => {
                self.commit_if_held(run, lease, FinalWrite::Checkpoint(progress)).await
            }
            (None, Some(_)) => {
                let is_saved = self
                    .db
                    .with_connection(async |db| save_progress(db, lease, progress).await)
                    .await?;
                if is_saved {
                    Ok(Completion::Committed(Committed::default()))
                } else {
                    Ok(Completion::LeaseLost)
                }
            }
            (None, None) => Ok(Completion::Committed(Committed::default())),
        }
    }

    async fn commit_if_held(
        &self,
        mut run: RunTransaction,
        lease: &Lease,
        final_write: FinalWrite<'_>,
    ) -> Result<Completion> {
        let guard = run.guard.clone();
        let expired = async {
            match &guard {
                Some(guard) => guard.expired().await,
                None => std::future::pending().await,
            }
        };
        let writing = async {
            let TaskRowLock::Locked(task) = self.lock_task(&mut run, lease).await? else {
                return Ok(Completion::Broken);
            };
            self.db
                .with_timeout(self.apply_final_write(
                    &mut run,
                    task.map(|task| *task),
                    lease,
                    final_write,
                ))
                .await
        };
        let written = tokio::select! {
            biased;
            () = expired => Ok(Completion::LeaseLost),
            written = writing => written,
        };
        let written = match (written, &guard) {
            (Ok(committed @ Completion::Committed(_)), Some(guard)) => {
                let may_commit = self.db.with_timeout(self.may_commit(&mut run, &**guard)).await;
                may_commit.map(|may| if may { committed } else { Completion::LeaseLost })
            }
            (written, _) => written,
        };
        match written {
            Ok(committed @ Completion::Committed(_)) => {
                self.db.with_timeout(run.inner.commit()).await?;
                if let Some(guard) = guard {
                    guard.committed();
                }
                Ok(committed)
            }
            refused => {
                run.rollback().await;
                refused
            }
        }
    }

    /// Locks and reads the task's row.
    ///
    /// It waits for the lock instead of skipping the row, so that the database can detect a
    /// deadlock with a user who has locked the task's row and needs one that the handler has
    /// locked.
    async fn lock_task(&self, run: &mut RunTransaction, lease: &Lease) -> Result<TaskRowLock> {
        self.db.with_timeout(run.inner.prepare_for_final_writes()).await?;
        let id = &lease.run.task_id;
        let began = Instant::now();
        loop {
            let mut db = self.db.on(run.inner.connection());
            let locking = async {
                let check = format!("RELEASE SAVEPOINT {SAVEPOINT}; SAVEPOINT {SAVEPOINT}");
                match db.script(check).await {
                    Err(error) if error.database_message().is_some() => {
                        return Ok(TaskRowLock::TransactionEnded);
                    }
                    released => released?,
                };
                let mut tasks =
                    task::by_ids(&mut db, vec![id], Reading::WithoutData, Locking::Wait).await?;
                Ok(TaskRowLock::Locked(tasks.remove(id).map(Box::new)))
            };
            match self.db.with_timeout(locking).await {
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
                        .with_timeout(self.db.on(run.inner.connection()).recover(SAVEPOINT))
                        .await?;
                }
                locked => return locked,
            }
        }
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

    async fn apply_final_write(
        &self,
        transaction: &mut RunTransaction,
        task: Option<TaskRow>,
        lease: &Lease,
        final_write: FinalWrite<'_>,
    ) -> Result<Completion> {
        let mut db = self.db.on(transaction.inner.connection());

        let run = finish::runs_under_leases(&mut db, vec![lease], Source::Worker, Locking::Wait)
            .await?
            .remove(&lease.run);
        let at = db.moment().await?;
        let Some(run) = run.filter(|run| run.is_held_by(lease)) else {
            return Ok(Completion::LeaseLost);
        };
        if !task.as_ref().is_some_and(|task| run.belongs_to(task)) {
            // If other connections still see the task, the handler itself deleted it, which is
            // allowed.
            let outside =
                self.db.with_connection(async |db| renew::statuses(db, vec![lease]).await).await?;
            if outside.get(lease).is_none_or(|status| status.orphaned) {
                return Ok(Completion::Orphaned);
            }
        }
        let mut changes = Changes::default();
        match final_write {
            FinalWrite::Report(report) => {
                rules::finish(run, task.as_ref(), report, 0.0, at, &mut changes)
            }
            FinalWrite::Checkpoint(progress) => {
                save_progress(&mut db, lease, progress).await?;
            }
        }
        let mut writer = self.writer.clone();
        writer.limits.timeout = ADVANCE_TIMEOUT;
        let committed = writer.write(&mut db, changes, at).await?;
        if let FinalWrite::Report(report) = final_write
            && !committed.refused.is_empty()
        {
            // The task could not be updated. Store the report with the handler's writes, so that
            // the handler need not run again.
            stored_reports::store_reports(&mut db, vec![report]).await?;
        }
        Ok(Completion::Committed(committed))
    }
}

/// What Taskbell adds to a handler's transaction before it commits.
enum FinalWrite<'a> {
    Report(&'a Report),
    Checkpoint(Option<&'a str>),
}

/// Saves a checkpoint, and returns false if the lease is lost. With no `progress`, it only records
/// that part of the work is committed.
async fn save_progress(db: &mut Db<'_>, lease: &Lease, progress: Option<&str>) -> Result<bool> {
    let sql = Sql::new(
        "UPDATE TaskRun SET checkpoint = COALESCE(?, checkpoint, 'null') \
         WHERE taskId = ? AND shard = ? AND token = ? AND report IS NULL",
    );
    let sql = sql.bind(progress).bind(&lease.run.task_id);
    Ok(db.write(sql.bind(lease.run.shard).bind(lease.token)).await? == 1)
}
