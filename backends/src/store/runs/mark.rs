//! The mark: the statement with which a handler's own transaction completes its run, or saves a
//! checkpoint or a step. Rust handlers run it through `transaction`. Gateway workers get its text.
//!
//! It locks the task's row before the run's, as every other stage does. So the task cannot be
//! deleted, nor the lease ended, between the mark and its commit.

mod statement;

use taskbell_core::run::Lease;
use taskbell_core::run::step::Step;

use self::statement::{CHECKPOINT, COMPLETE, STEP, Statement};
use super::{RunStore, renew};
use crate::db::Db;
use crate::db::engine::{ClientSql, Locking};
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::tables::task_step;

#[derive(Clone, Copy)]
pub struct Mark<'a> {
    pub kind: MarkKind<'a>,
    /// How many parts of its work the attempt has seen commit. The mark is refused if the run has
    /// fewer, as after a failover that lost one. With `None`, it is neither checked nor counted.
    pub commits: Option<u32>,
}

/// What a mark records.
#[derive(Clone, Copy)]
pub enum MarkKind<'a> {
    /// The run has succeeded, with this result.
    Complete(Option<&'a str>),
    /// Part of the work is committed, with a new checkpoint or without.
    Checkpoint(Option<&'a str>),
    /// Part of the work is committed, and an INSERT of this step follows the mark.
    Step(&'a Step),
}

/// Whether a mark needs the run's task to exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskCheck {
    Required,
    /// For a handler that has deleted its own task, in the same transaction.
    Skipped,
}

/// A run's state as other transactions see it, which explains a mark that changed no row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkState {
    /// Nothing forbids the mark, so the cause is in the handler's own transaction.
    Held,
    /// An earlier transaction has completed the run.
    Completed,
    /// The task was deleted or replaced.
    Orphaned,
    LeaseLost,
    /// The database lacks a commit that the attempt has seen.
    CommitLost,
}

/// The SQL for a gateway worker's transactions, as the protocol sends it.
#[cfg(feature = "admin")]
#[derive(Debug, serde::Serialize)]
pub struct ClientStatements {
    engine: &'static str,
    begin: Option<Statement>,
    end: Option<Statement>,
    complete: Statement,
    checkpoint: Statement,
    step: Statement,
    insert_step: Statement,
}

impl Mark<'_> {
    fn update(self, db: &Db<'_>, check: TaskCheck, locking: Locking, lease: &Lease) -> Sql {
        let recorded = match self.kind {
            MarkKind::Complete(_) => COMPLETE,
            MarkKind::Checkpoint(_) => CHECKPOINT,
            MarkKind::Step(_) => STEP,
        };
        Statement::mark(recorded, db.engine, check, locking, &ClientSql::default())
            .bind(lease, self)
    }

    fn insertion(self, db: &Db<'_>, lease: &Lease) -> Sql {
        let more_values = format!(", {}, :signal_name", db.engine.now());
        Statement::parse(&task_step::insertion(db.engine, (", storedAt, signalName", &more_values)))
            .bind(lease, self)
    }

    /// Returns false if it changed no row. A step needs an open transaction.
    pub(super) async fn write(
        self,
        db: &mut Db<'_>,
        check: TaskCheck,
        lease: &Lease,
    ) -> Result<bool> {
        if db.write(self.update(db, check, Locking::Wait, lease)).await? != 1 {
            return Ok(false);
        }
        if let MarkKind::Step(step) = self.kind
            && !db.insert_if_absent(self.insertion(db, lease)).await?
        {
            task_step::check_repeat(db, lease, step).await?;
        }
        Ok(true)
    }

    /// The mark as text for a script, and a step's INSERT. The mark changes no row if it would have
    /// to wait for the task's.
    pub(super) fn without_waiting(self, db: &Db<'_>, lease: &Lease) -> (String, Option<String>) {
        let update = db.with_literals(self.update(db, TaskCheck::Required, Locking::Skip, lease));
        match self.kind {
            MarkKind::Step(_) => (update, Some(db.with_literals(self.insertion(db, lease)))),
            _ => (update, None),
        }
    }
}

impl RunStore {
    /// Reads on a connection of the store, so it sees nothing that the handler has not committed.
    pub async fn mark_state(&self, lease: &Lease, commits: Option<u32>) -> Result<MarkState> {
        let reading = async |db: &mut Db<'_>| {
            let sql =
                Sql::new("SELECT 1 FROM TaskRun WHERE taskId = ? AND shard = ? AND commits < ?");
            let lacking =
                db.select(sql.bind(&lease.run.task_id).bind(lease.run.shard).bind(commits)).await?;
            Ok((renew::statuses(db, vec![lease]).await?, !lacking.is_empty()))
        };
        let (statuses, lacks_commit) = self.db.with_connection(reading).await?;
        Ok(match statuses.get(lease) {
            Some(status) if status.is_completed => MarkState::Completed,
            Some(status) if status.has_report => MarkState::LeaseLost,
            Some(status) if status.orphaned => MarkState::Orphaned,
            Some(_) if lacks_commit => MarkState::CommitLost,
            Some(_) => MarkState::Held,
            None => MarkState::LeaseLost,
        })
    }

    #[cfg(feature = "admin")]
    pub async fn client_statements(&self, check: TaskCheck) -> Result<ClientStatements> {
        let engine = &*self.db.engine;
        let client =
            self.db.with_connection(async |db| engine.client_sql(db.connection).await).await?;
        let mark = |recorded| Statement::mark(recorded, engine, check, Locking::Wait, &client);
        Ok(ClientStatements {
            engine: client.engine,
            begin: client.begin.as_deref().map(Statement::parse),
            end: client.end.as_deref().map(Statement::parse),
            complete: mark(COMPLETE),
            checkpoint: mark(CHECKPOINT),
            step: mark(STEP),
            insert_step: Statement::parse(&task_step::insertion(engine, ("", ""))),
        })
    }
}
