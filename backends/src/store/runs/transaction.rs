//! The transaction that a handler writes in, and that then completes its run.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use taskbell_core::rules::{self, Changes, Report};
use taskbell_core::run::Lease;
use taskbell_core::task::TaskRow;
use tracing::warn;

use super::committed::Committed;
use super::finish::{Source, stored_reports};
use super::{RunStore, finish, renew};
use crate::db::Db;
use crate::db::connection::Connection;
use crate::db::engine::{LentTransaction, Locking};
use crate::db::error::ErrorClass;
use crate::db::sql::Sql;
use crate::lock::CommitGuard;
use crate::log_limit::should_log;
use crate::store::tables::task;
use crate::store::tables::task::Reading;
use crate::store::{Result, StoreError};

const SAVEPOINT: &str = "taskbell_run";
/// Longer than a batch's, as no other run waits for it.
const ADVANCE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a transaction waits for its task's row while it keeps other handlers from beginning one.
const MAX_BLOCKING_WAIT: Duration = Duration::from_secs(5);
const ROLLBACK_TIMEOUT: Duration = Duration::from_secs(1);

/// A transaction that a handler writes in, and that commits together with its run's result.
pub struct RunTransaction {
    lent: Box<dyn LentTransaction>,
    guard: Option<Arc<dyn CommitGuard>>,
}

impl RunTransaction {
    /// Without a guard, only the run's token decides, and the task's row is waited for only once.
    #[must_use]
    pub fn guarded_by(self, guard: Arc<dyn CommitGuard>) -> Self {
        Self { guard: Some(guard), ..self }
    }

    /// `None` if the app's database is of another kind.
    pub fn connection<C: Connection>(&mut self) -> Option<&mut C> {
        (self.lent.connection() as &mut dyn Any).downcast_mut()
    }

    /// Says whether the connection turned out to be gone, or its server read-only. If it only
    /// hangs, finishing the run evicts the transaction.
    pub async fn rollback(self) -> bool {
        let answer = tokio::time::timeout(ROLLBACK_TIMEOUT, self.lent.rollback()).await;
        matches!(answer, Ok(Err(error)) if error.is_outage())
    }
}

#[derive(Debug)]
pub enum Completion {
    Committed(Committed),
    /// The lease or the lock had run out or passed on.
    LeaseLost,
    /// The task was deleted or replaced.
    Orphaned,
    /// The handler ended the transaction itself, or the database rolled it back.
    Broken,
}

impl RunStore {
    /// Not safe to drop midway: sqlx would pool the connection with its transaction open.
    pub async fn begin_run(&self, token: u64) -> Result<RunTransaction> {
        let mut transaction = self.db.engine.lend_transaction(token).await?;
        // A savepoint goes with its transaction, which shows later whether this is still the same.
        self.db.on(transaction.connection()).savepoint(SAVEPOINT).await?;
        Ok(RunTransaction { lent: transaction, guard: None })
    }

    /// Commits the handler's writes together with `report`, or neither. After an error, which of
    /// the two happened is unknown, and a later `finish` of the same lease sorts it out.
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
            (None, Some(_))
                if !self
                    .db
                    .with_connection(async |db| save_progress(db, lease, progress).await)
                    .await? =>
            {
                Ok(Completion::LeaseLost)
            }
            (None, _) => Ok(Completion::Committed(Committed::default())),
        }
    }

    async fn commit_if_held(
        &self,
        mut run: RunTransaction,
        lease: &Lease,
        final_write: FinalWrite<'_>,
    ) -> Result<Completion> {
        let guard = run.guard.clone();
        let lapsed = async {
            match &guard {
                Some(guard) => guard.expired().await,
                None => std::future::pending().await,
            }
        };
        let writing = async {
            let Some(task) = self.wait_for_task(&mut run, lease).await? else {
                return Ok(Completion::Broken);
            };
            self.db.with_timeout(self.write_in(&mut run, task, lease, final_write)).await
        };
        let written = tokio::select! {
            biased;
            () = lapsed => Ok(Completion::LeaseLost),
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
                self.db.with_timeout(run.lent.commit()).await?;
                guard.inspect(|guard| guard.committed());
                Ok(committed)
            }
            refused => {
                run.rollback().await;
                refused
            }
        }
    }

    /// Locks the task's row, if it has one. `None` if the transaction has ended.
    ///
    /// It waits, so that the database can see a deadlock with a user who holds the task's row and
    /// wants one of the handler's.
    async fn wait_for_task(
        &self,
        run: &mut RunTransaction,
        lease: &Lease,
    ) -> Result<Option<Option<TaskRow>>> {
        self.db.with_timeout(run.lent.take_back()).await?;
        let (id, began) = (&lease.run.task_id, Instant::now());
        loop {
            let mut db = self.db.on(run.lent.connection());
            let locking = async {
                let check = format!("RELEASE SAVEPOINT {SAVEPOINT}; SAVEPOINT {SAVEPOINT}");
                match db.script(check).await {
                    Err(error) if error.database_message().is_some() => return Ok(None),
                    released => released?,
                };
                Ok(Some(
                    task::by_ids(&mut db, vec![id], Reading::WithoutData, Locking::Wait)
                        .await?
                        .remove(id),
                ))
            };
            match self.db.with_timeout(locking).await {
                Err(error) if run.guard.is_some() && error.class() == ErrorClass::LockTimeout => {
                    if should_log(&["locked", id]) {
                        warn!(
                            task = id,
                            "an attempt has ended, but someone holds its task's row locked"
                        );
                    }
                    if !run.lent.begin_waiting() && began.elapsed() > MAX_BLOCKING_WAIT {
                        return Err(StoreError::Timeout(MAX_BLOCKING_WAIT));
                    }
                    self.db
                        .with_timeout(self.db.on(run.lent.connection()).recover(SAVEPOINT))
                        .await?;
                }
                locked => return locked,
            }
        }
    }

    /// The guard is asked last. A COMMIT that is then held up on its way finds its connection
    /// closed before the lock can pass on.
    async fn may_commit(&self, run: &mut RunTransaction, guard: &dyn CommitGuard) -> Result<bool> {
        let timeout = guard.commit_timeout();
        if let Some(sql) = timeout.and_then(|it| self.db.engine.idle_timeout(it.as_secs())) {
            run.lent.connection().script(sql).await?;
        }
        Ok(guard.begin_commit(timeout))
    }

    async fn write_in(
        &self,
        transaction: &mut RunTransaction,
        task: Option<TaskRow>,
        lease: &Lease,
        final_write: FinalWrite<'_>,
    ) -> Result<Completion> {
        let mut db = self.db.on(transaction.lent.connection());

        let run = finish::held_runs(&mut db, vec![lease], Source::Worker, Locking::Wait)
            .await?
            .remove(&lease.run);
        let at = db.moment().await?;
        let Some(run) = run.filter(|run| run.is_held_by(lease)) else {
            return Ok(Completion::LeaseLost);
        };
        if !task.as_ref().is_some_and(|task| run.belongs_to(task)) {
            // If others still see the task, it was the handler that deleted it, which it may.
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
        let applied = writer.write(&mut db, changes, at).await?;
        if let (FinalWrite::Report(report), false) = (final_write, applied.refused.is_empty()) {
            // The handler's writes commit with the report, so it need not run again.
            stored_reports::store_reports(&mut db, vec![report]).await?;
        }
        Ok(Completion::Committed(applied))
    }
}

/// What Taskbell adds to a handler's transaction before it commits.
enum FinalWrite<'a> {
    Report(&'a Report),
    Checkpoint(Option<&'a str>),
}

/// With no `progress`, it only notes that a part of the work is committed.
async fn save_progress(db: &mut Db<'_>, lease: &Lease, progress: Option<&str>) -> Result<bool> {
    let sql = Sql::new(
        "UPDATE TaskRun SET checkpoint = COALESCE(?, checkpoint, 'null') \
         WHERE taskId = ? AND shard = ? AND token = ? AND report IS NULL",
    );
    let sql = sql.bind(progress).bind(&lease.run.task_id);
    Ok(db.write(sql.bind(lease.run.shard).bind(lease.token)).await? == 1)
}
