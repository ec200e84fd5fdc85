//! The text of the marks, and their named parameters.

use serde::Serialize;
use taskbell_core::run::Lease;

use super::{Mark, MarkKind, TaskCheck};
use crate::db::engine::{ClientSql, Engine, Locking};
use crate::db::sql::Sql;

/// The parts of a mark's SQL that depend on its kind.
pub(super) struct MarkSql {
    assignments: &'static str,
    condition: &'static str,
}

pub(super) const COMPLETE: MarkSql = MarkSql {
    assignments: "completedAttempt = attempt, result = :value",
    condition: "commits >= :commits",
};
pub(super) const CHECKPOINT: MarkSql = MarkSql {
    assignments: "checkpoint = COALESCE(:value, checkpoint, 'null'), \
                  commits = CASE WHEN commits = :commits THEN commits + 1 ELSE commits END",
    ..COMPLETE
};
/// A run with steps has a checkpoint too, so that whatever keeps the one keeps the others. The value
/// of a call that must not be repeated is stored even after a lost commit.
pub(super) const STEP: MarkSql = MarkSql {
    assignments: "checkpoint = COALESCE(checkpoint, 'null'), stepsId = COALESCE(stepsId, token), \
                  failures = 0, lostLeases = 0, \
                  commits = CASE WHEN commits = :commits THEN commits + 1 ELSE commits END",
    condition: "(commits >= :commits OR (:step_kind = 'once' AND :step_state = 'done'))",
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Parameter {
    TaskId,
    Shard,
    FencingToken,
    Commits,
    Value,
    StepName,
    StepKind,
    StepState,
    WaitMs,
    SignalName,
}

/// A statement, and what to bind to each of its placeholders.
#[derive(Debug, Serialize)]
pub(super) struct Statement {
    sql: String,
    params: Vec<Parameter>,
}

impl Statement {
    /// Replaces each named parameter, such as `:shard`, with a placeholder.
    pub fn parse(template: &str) -> Self {
        const NAMES: [(&str, Parameter); 10] = [
            ("task_id", Parameter::TaskId),
            ("shard", Parameter::Shard),
            ("fencing_token", Parameter::FencingToken),
            ("commits", Parameter::Commits),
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

    /// The UPDATE, which changes no row unless the lease still holds.
    pub fn mark(
        MarkSql { assignments, condition }: MarkSql,
        engine: &dyn Engine,
        check: TaskCheck,
        locking: Locking,
        client: &ClientSql,
    ) -> Self {
        let assignments =
            format!("{assignments}, marks = marks + 1, markedBy = {}", engine.connection_id());
        let fence = "token = :fencing_token AND report IS NULL AND completedAttempt IS NULL";
        let conditions = format!(
            "shard = :shard AND {fence} AND {condition} \
             AND (mutexId IS NULL OR lockOwner IS NOT NULL){}",
            client.condition
        );
        let update = match check {
            TaskCheck::Required => engine.update_run_of_task(&assignments, &conditions, locking),
            TaskCheck::Skipped => {
                let runs = engine.qualified("TaskRun");
                format!("UPDATE {runs} SET {assignments} WHERE taskId = :task_id AND {conditions}")
            }
        };
        Self::parse(&format!("{}{update}", client.prefix))
    }

    pub fn bind(self, lease: &Lease, mark: Mark<'_>) -> Sql {
        let (value, step) = match mark.kind {
            MarkKind::Complete(value) | MarkKind::Checkpoint(value) => (value, None),
            MarkKind::Step(step) => (step.value.as_deref(), Some(step)),
        };
        self.params.into_iter().fold(Sql::new(self.sql), |sql, parameter| match parameter {
            Parameter::TaskId => sql.bind(&lease.run.task_id),
            Parameter::Shard => sql.bind(lease.run.shard),
            Parameter::FencingToken => sql.bind(lease.token),
            Parameter::Commits => sql.bind(mark.commits.map_or(-1, i64::from)),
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
