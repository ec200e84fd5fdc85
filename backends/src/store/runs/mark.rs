//! The mark: the statement with which a handler's own transaction completes its run, or saves a
//! checkpoint or a step. Rust handlers run it through `transaction`. Gateway workers get its text.
//!
//! It locks the task's row before the run's, as every other stage does. So the task cannot be
//! deleted, nor the lease ended, between the mark and its commit.

use serde::Serialize;
use taskbell_core::run::Lease;
use taskbell_core::run::step::Step;

use super::{RunStore, renew};
use crate::db::Db;
use crate::db::engine::{ClientSql, Engine, Locking};
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::tables::task_step;

/// What a mark records.
#[derive(Clone, Copy)]
pub enum Mark<'a> {
    /// The run has succeeded, with this result.
    Complete(Option<&'a str>),
    /// Part of the work is committed, with a new checkpoint or without.
    Checkpoint(Option<&'a str>),
    /// Part of the work is committed, and an INSERT of this step follows the mark.
    Step(&'a Step),
}

const COMPLETE: &str = "completedAttempt = attempt, result = :value";
const CHECKPOINT: &str = "checkpoint = COALESCE(:value, checkpoint, 'null')";
/// A run with steps has a checkpoint too, so that whatever keeps the one keeps the others.
const STEP: &str = "checkpoint = COALESCE(checkpoint, 'null'), stepsId = COALESCE(stepsId, token), \
                    failures = 0, lostLeases = 0";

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
    StepName,
    StepKind,
    StepState,
    WaitMs,
    SignalName,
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
    step: Statement,
    insert_step: Statement,
}

impl Statement {
    /// Replaces each named parameter, such as `:shard`, with a placeholder.
    fn parse(template: &str) -> Self {
        const NAMES: [(&str, Parameter); 9] = [
            ("task_id", Parameter::TaskId),
            ("shard", Parameter::Shard),
            ("fencing_token", Parameter::FencingToken),
            ("value", Parameter::Value),
            ("step_name", Parameter::StepName),
            ("step_kind", Parameter::StepKind),
            ("step_state", Parameter::StepState),
            ("wait_ms", Parameter::WaitMs),
            ("signal_name", Parameter::SignalName),
        ];
        let mut parts = template.split(':');
        let mut sql = parts.next().unwrap_or_default().to_owned();
        let mut params = Vec::new();
        for part in parts {
            let named =
                |(name, parameter): &(&str, _)| Some((part.strip_prefix(name)?, *parameter));
            match NAMES.iter().find_map(named) {
                Some((rest, parameter)) => {
                    sql.extend(["?", rest]);
                    params.push(parameter);
                }
                None => sql.extend([":", part]),
            }
        }
        Self { sql, params }
    }

    /// The UPDATE that makes the assignments `recorded`, if the lease still holds.
    fn mark(
        recorded: &str,
        engine: &dyn Engine,
        check: TaskCheck,
        locking: Locking,
        client: &ClientSql,
    ) -> Self {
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
        Self::parse(&format!("{}{update}", client.prefix))
    }

    fn bind(self, lease: &Lease, mark: Mark<'_>) -> Sql {
        let (value, step) = match mark {
            Mark::Complete(value) | Mark::Checkpoint(value) => (value, None),
            Mark::Step(step) => (step.value.as_deref(), Some(step)),
        };
        self.params.into_iter().fold(Sql::new(self.sql), |sql, parameter| match parameter {
            Parameter::TaskId => sql.bind(&lease.run.task_id),
            Parameter::Shard => sql.bind(lease.run.shard),
            Parameter::FencingToken => sql.bind(lease.token),
            Parameter::Value => sql.bind(value),
            Parameter::StepName => sql.bind(step.map(|step| &step.name)),
            Parameter::StepKind => sql.bind(step.map(|step| step.kind)),
            Parameter::StepState => sql.bind(step.map(|step| step.state)),
            Parameter::SignalName => sql.bind(step.and_then(|step| step.signal.as_ref())),
            Parameter::WaitMs => {
                sql.bind(step.and_then(|step| step.wait).map(|wait| wait.as_millis() as u64))
            }
        })
    }
}

impl Mark<'_> {
    fn update(self, db: &Db<'_>, check: TaskCheck, locking: Locking, lease: &Lease) -> Sql {
        let recorded = match self {
            Self::Complete(_) => COMPLETE,
            Self::Checkpoint(_) => CHECKPOINT,
            Self::Step(_) => STEP,
        };
        Statement::mark(recorded, db.engine, check, locking, &ClientSql::default())
            .bind(lease, self)
    }

    fn insertion(db: &Db<'_>, lease: &Lease, step: &Step) -> Sql {
        let more_values = format!(", {}, :signal_name", db.engine.now());
        Statement::parse(&task_step::insertion((", storedAt, signalName", &more_values)))
            .bind(lease, Mark::Step(step))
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
        if let Self::Step(step) = self
            && !db.insert_if_absent(Self::insertion(db, lease, step)).await?
        {
            task_step::check_repeat(db, lease, step).await?;
        }
        Ok(true)
    }

    /// The mark as text for a script, and a step's INSERT. The mark changes no row if it would have
    /// to wait for the task's.
    pub(super) fn without_waiting(self, db: &Db<'_>, lease: &Lease) -> (String, Option<String>) {
        let update = db.with_literals(self.update(db, TaskCheck::Required, Locking::Skip, lease));
        match self {
            Self::Step(step) => (update, Some(db.with_literals(Self::insertion(db, lease, step)))),
            _ => (update, None),
        }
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
        let mark = |recorded| Statement::mark(recorded, engine, check, Locking::Wait, &client);
        Ok(ClientStatements {
            engine: client.engine,
            begin: client.begin.as_deref().map(Statement::parse),
            end: client.end.as_deref().map(Statement::parse),
            complete: mark(COMPLETE),
            checkpoint: mark(CHECKPOINT),
            step: mark(STEP),
            insert_step: Statement::parse(&task_step::insertion(("", ""))),
        })
    }
}
