//! `TaskStep`: the starts and ends of steps. Rows are never updated. Queries name it `p`.
//!
//! A run's rows share a `stepsId`, which is the fencing token of the attempt that stored the first.
//! The history passes it to a rerun, with the checkpoint. When such a run ends, one more row records
//! the time, so that the steps are kept as long as its history.

use std::time::Duration;

use jiff::Timestamp;
use taskbell_core::run::Lease;
use taskbell_core::run::history::Entry;
use taskbell_core::run::step::{Step, StepKind, StepState, StoredStep};
use taskbell_core::task::Invalid;

use crate::db::Db;
use crate::db::batch::Table;
use crate::db::engine::Engine;
use crate::db::record::{TableRow, record};
use crate::db::sql::Sql;
use crate::db::value::cells;
use crate::store::Result;

/// The `state` and `kind` of the row for a run's end. Its name is the round's id.
const RUN_END: &str = "run_end";
const RUN_ENDS: Table = Table {
    name: "TaskStep",
    key: &[],
    values: &[
        "stepsId",
        "name",
        "state",
        "kind",
        "taskId",
        "attempt",
        "fencingToken",
        "mark",
        "storedAt",
    ],
};

record! {
    struct StepRow in "TaskStep" {
        read_only {
            name: String = "name",
            kind: StepKind = "kind",
            state: StepState = "state",
            value: Option<String> = "value",
            wait_millis: Option<u64> = "waitMillis",
            signal: Option<String> = "signalName",
            attempt: u32 = "attempt",
            stored_at: Timestamp = "storedAt",
        }
    }
}

/// The INSERT that follows a step's mark, with named parameters. `more` adds columns and their
/// values, each after a comma.
pub(crate) fn insertion(engine: &dyn Engine, (more_columns, more_values): (&str, &str)) -> String {
    let [steps, runs] = ["TaskStep", "TaskRun"].map(|table| engine.qualified(table));
    format!(
        "INSERT INTO {steps} (stepsId, taskId, attempt, fencingToken, mark, name, kind, state, \
         waitMillis, value{more_columns}) SELECT stepsId, taskId, attempt, token, marks, :step_name, \
         :step_kind, :step_state, :wait_ms, :value{more_values} FROM {runs} \
         WHERE taskId = :task_id AND shard = :shard AND token = :fencing_token"
    )
}

/// Accepts a step that is stored already, if this same attempt has sent it twice.
pub(crate) async fn check_repeat(db: &mut Db<'_>, lease: &Lease, step: &Step) -> Result<()> {
    let [steps, runs] = ["TaskStep", "TaskRun"].map(|table| db.engine.qualified(table));
    let sql = Sql::new(format!(
        "SELECT 1 FROM {runs} AS r JOIN {steps} AS p ON p.stepsId = r.stepsId WHERE r.taskId = ? \
         AND r.shard = ? AND p.name = ? AND p.state = ? AND p.fencingToken = r.token",
    ));
    let sql = sql.bind(&lease.run.task_id).bind(lease.run.shard).bind(&step.name).bind(step.state);
    if db.select(sql).await?.is_empty() {
        let cause = format!("`{}` was stored by an earlier attempt", step.name);
        return Err(Invalid::new("step", cause).into());
    }
    Ok(())
}

/// Returns a run's rows in the order in which they were stored, or only those of one step.
pub(crate) async fn list(
    db: &mut Db<'_>,
    steps_id: u64,
    name: Option<&str>,
) -> Result<Vec<StoredStep>> {
    // The rows are sorted here, because large values do not fit the database's sort buffer.
    let sql = Sql::new(format!(
        "SELECT p.fencingToken, p.mark, {} FROM TaskStep AS p WHERE p.stepsId = ? \
         AND p.state <> '{RUN_END}' {}",
        StepRow::select_list(db, "p."),
        name.map_or("", |_| "AND p.name = ?"),
    ));
    let sql = name.into_iter().fold(sql.bind(steps_id), Sql::bind);
    let mut rows = Vec::new();
    for mut row in db.select(sql).await? {
        rows.push(((row.int::<u64>()?, row.int::<u64>()?), StepRow::decode(&mut row)?));
    }
    rows.sort_by_key(|(order, _)| *order);
    Ok(rows.into_iter().map(|(_, row)| row.into()).collect())
}

/// Takes the last history entries of runs, each with its run's `stepsId`.
pub(crate) async fn record_ends(db: &mut Db<'_>, ends: Vec<(&Entry, u64)>) -> Result<()> {
    let rows = ends.into_iter().map(|(entry, steps_id)| {
        let Entry { round_id, task_id, attempt, ended_at, .. } = entry;
        cells![steps_id, *round_id, RUN_END, RUN_END, *task_id, *attempt, 0, 0, *ended_at]
    });
    db.insert_rows(&RUN_ENDS, rows.collect()).await
}

impl From<StepRow> for StoredStep {
    fn from(row: StepRow) -> Self {
        let StepRow { name, kind, state, value, wait_millis, signal, attempt, stored_at } = row;
        let wait = wait_millis.map(Duration::from_millis);
        Self { step: Step { name, kind, state, value, wait, signal }, attempt, stored_at }
    }
}
