//! The mark: the statement with which a handler's own transaction completes its run, or saves a
//! checkpoint. Rust handlers run it through `transaction`. Gateway workers get its text.
//!
//! It locks the task's row before the run's, as every other stage does. So the task cannot be
//! deleted, nor the lease ended, between the mark and its commit.

use serde::Serialize;
use taskbell_core::run::Lease;

use super::{RunStore, renew};
use crate::db::Db;
use crate::db::engine::{ClientSql, Engine, Locking};
use crate::db::sql::Sql;
use crate::store::Result;

/// What a mark records.
#[derive(Clone, Copy)]
pub(super) enum MarkKind {
    /// The run has succeeded. The value is its result.
    Complete,
    /// Part of the work is committed. The value is the checkpoint, if there is a new one.
    Checkpoint,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Parameter {
    TaskId,
    Shard,
    FencingToken,
    Value,
}

/// A statement, and what to bind to each of its placeholders.
#[derive(Debug, Serialize)]
struct Statement {
    sql: String,
    params: Vec<Parameter>,
}

/// The SQL for a gateway worker's transactions, as the protocol sends it.
#[cfg(feature = "admin")]
#[derive(Debug, Serialize)]
pub struct ClientStatements {
    engine: &'static str,
    begin: Option<Statement>,
    end: Option<Statement>,
    complete: Statement,
    checkpoint: Statement,
}

impl Statement {
    /// Replaces each named parameter, such as `:shard`, with a placeholder.
    fn parse(template: &str) -> Self {
        const NAMES: [(&str, Parameter); 4] = [
            ("task_id", Parameter::TaskId),
            ("shard", Parameter::Shard),
            ("fencing_token", Parameter::FencingToken),
            ("value", Parameter::Value),
        ];
        let mut parts = template.split(':');
        let mut sql = parts.next().unwrap_or_default().to_owned();
        let mut params = Vec::new();
        for part in parts {
            let (rest, parameter) = (NAMES.iter())
                .find_map(|(name, parameter)| Some((part.strip_prefix(name)?, *parameter)))
                .expect("a colon in a template starts a parameter");
            sql.extend(["?", rest]);
            params.push(parameter);
        }
        Self { sql, params }
    }

    fn bind(self, lease: &Lease, value: Option<&str>) -> Sql {
        self.params.into_iter().fold(Sql::new(self.sql), |sql, parameter| match parameter {
            Parameter::TaskId => sql.bind(&lease.run.task_id),
            Parameter::Shard => sql.bind(lease.run.shard),
            Parameter::FencingToken => sql.bind(lease.token),
            Parameter::Value => sql.bind(value),
        })
    }
}

impl MarkKind {
    fn statement(
        self,
        engine: &dyn Engine,
        check: TaskCheck,
        locking: Locking,
        client: &ClientSql,
    ) -> Statement {
        let recorded = match self {
            Self::Complete => "completedAttempt = attempt, result = :value",
            Self::Checkpoint => "checkpoint = COALESCE(:value, checkpoint, 'null')",
        };
        let assignments =
            format!("{recorded}, marks = marks + 1, markedBy = {}", engine.connection_id());
        let fence = "token = :fencing_token AND report IS NULL AND completedAttempt IS NULL";
        let conditions = format!(
            "shard = :shard AND {fence} AND (mutexId IS NULL OR lockOwner IS NOT NULL){}",
            client.condition
        );
        let update = match check {
            TaskCheck::Required => engine.update_run_of_task(&assignments, &conditions, locking),
            TaskCheck::Skipped => {
                format!("UPDATE TaskRun SET {assignments} WHERE taskId = :task_id AND {conditions}")
            }
        };
        Statement::parse(&format!("{}{update}", client.prefix))
    }

    /// Returns false if it changed no row.
    pub(super) async fn write(
        self,
        db: &mut Db<'_>,
        check: TaskCheck,
        lease: &Lease,
        value: Option<&str>,
    ) -> Result<bool> {
        let statement = self.statement(db.engine, check, Locking::Wait, &ClientSql::default());
        Ok(db.write(statement.bind(lease, value)).await? == 1)
    }

    /// The mark as text for a script. It changes no row if it would have to wait for the task's.
    pub(super) fn without_waiting(self, db: &Db<'_>, lease: &Lease, value: Option<&str>) -> String {
        let (check, client) = (TaskCheck::Required, ClientSql::default());
        db.with_literals(
            self.statement(db.engine, check, Locking::Skip, &client).bind(lease, value),
        )
    }
}

impl RunStore {
    /// Reads on a connection of the store, so it sees nothing that the handler has not committed.
    pub async fn mark_state(&self, lease: &Lease) -> Result<MarkState> {
        let statuses =
            self.db.with_connection(async |db| renew::statuses(db, vec![lease]).await).await?;
        Ok(match statuses.get(lease) {
            Some(status) if status.is_completed => MarkState::Completed,
            Some(status) if status.has_report => MarkState::LeaseLost,
            Some(status) if status.orphaned => MarkState::Orphaned,
            Some(_) => MarkState::Held,
            None => MarkState::LeaseLost,
        })
    }

    #[cfg(feature = "admin")]
    pub async fn client_statements(&self, check: TaskCheck) -> Result<ClientStatements> {
        let engine = &*self.db.engine;
        let client =
            self.db.with_connection(async |db| engine.client_sql(db.connection).await).await?;
        Ok(ClientStatements {
            engine: client.engine,
            begin: client.begin.as_deref().map(Statement::parse),
            end: client.end.as_deref().map(Statement::parse),
            complete: MarkKind::Complete.statement(engine, check, Locking::Wait, &client),
            checkpoint: MarkKind::Checkpoint.statement(engine, check, Locking::Wait, &client),
        })
    }
}
