//! `TaskRun`: a row for each run of an open round. Queries name it `r`.

mod waiting;

use std::collections::HashMap;

use jiff::Timestamp;
use taskbell_core::name::Name;
use taskbell_core::route::Route;
use taskbell_core::run::step::Suspension;
use taskbell_core::run::{
    Completion, Failover, Holder, Origin, Phase, RouteOverride, Run, RunKey, RunState, Via,
};
use taskbell_core::task::Placement;
use taskbell_core::time;
use tracing::warn;

#[cfg(feature = "scheduler")]
pub(crate) use self::waiting::{DEFERRED, lines_of_type, of_type};
pub(crate) use self::waiting::{first_parked, lock_first, lock_first_waiter, lock_in_state};
use super::distinct;
use crate::db::Db;
use crate::db::batch::{Batch, Column};
use crate::db::engine::Locking;
use crate::db::record::{TableRow, record};
use crate::db::row::Row;
use crate::db::sql::Sql;
use crate::db::value::{Cells, Json, cells};
use crate::lock::LockGrant;
use crate::log_limit::should_log;
use crate::store::{Result, StoreError};

record! {
    pub(crate) struct RunRow in "TaskRun" {
        key {
            task_id: String = "taskId" as TaskId,
            shard: u32 = "shard" as Int,
        }
        columns {
            shards: u32 = "shards",
            round_id: String = "roundId",
            round: u32 = "round",
            scheduled_at: Timestamp = "scheduledAt",
            task_type: Name = "type",
            canary: Option<Name> = "canaryVersion",
            mutex: Option<Name> = "mutexId",
            priority: u8 = "priority",
            group: Option<String> = "groupId",
            origin: Origin = "origin",
            phase: Phase = "step",
            has_after: bool = "hasAfter",
            ignores_pause: bool = "inPause",
            route_override: Option<String> = "detour",
            assignee: Option<String> = "assignee",
            failover: Failover = "failover",
            state: RunState = "state",
            wake_at: Timestamp = "wakeAt",
            attempt: u32 = "attempt",
            failures: u32 = "failures",
            lost_leases: u32 = "lostLeases",
            token: Option<u64> = "token",
            worker: Option<String> = "worker",
            via: Option<Via> = "via",
            started_at: Option<Timestamp> = "startedAt",
            early_options: Option<String> = "earlyOptions",
            suspension: Option<Json<Box<Suspension>>> = "suspension",
            commits: u32 = "commits",
        }
        write_only {
            /// The route, mutex or type that the run waits for or holds.
            line: String = "line",
            place: u8 = "place",
            weight: u32 = "weight",
            lease_millis: Option<u64> = "leaseMillis",
            report: Option<String> = "report",
            output: Option<String> = "output",
            progress_done: Option<u64> = "progressDone",
            progress_total: Option<u64> = "progressTotal",
            lock_owner: Option<String> = "lockOwner",
            detached_as: Option<String> = "detachedAs",
            waiting_for: Option<String> = "waitingFor",
        }
        read_only {
            has_checkpoint: bool = "checkpoint IS NOT NULL",
            completed_attempt: Option<u32> = "completedAttempt",
            result: Option<String> = "result",
        }
    }
}

pub(crate) const RUN_KEY: &[Column] = RunRow::TABLE.key;

impl From<&Run> for RunRow {
    fn from(run: &Run) -> Self {
        let (line, place) = run.line();
        let holder = run.holder.as_ref();
        let lease = holder.map(|holder| time::between(holder.started_at, run.wake_at));
        Self {
            task_id: run.key.task_id.clone(),
            shard: run.key.shard,
            shards: run.shards,
            round_id: run.round_id.clone(),
            round: run.round,
            scheduled_at: run.scheduled_at,
            task_type: run.placement.route.task_type.clone(),
            canary: run.placement.route.canary.clone(),
            mutex: run.placement.mutex.clone(),
            priority: run.placement.priority,
            group: Some(run.placement.group.clone()).filter(|group| !group.is_empty()),
            origin: run.origin,
            phase: run.phase,
            has_after: run.has_after,
            ignores_pause: run.ignores_pause,
            route_override: run.route_override.as_ref().map(RouteOverride::to_column),
            assignee: run.assignee.clone(),
            failover: run.failover,
            state: run.state,
            wake_at: run.wake_at,
            attempt: run.attempt,
            failures: run.failures,
            lost_leases: run.lost_leases,
            has_checkpoint: run.has_checkpoint,
            completed_attempt: None,
            result: None,
            token: holder.map(|holder| holder.token),
            worker: holder.map(|holder| holder.worker.clone()),
            via: holder.map(|holder| holder.via),
            started_at: holder.map(|holder| holder.started_at),
            early_options: run.early_options.clone(),
            suspension: run.suspension.clone().map(Json),
            commits: run.commits,
            line,
            place,
            weight: run.weight(),
            lease_millis: lease.map(|length| length.as_millis() as u64),
            // No rule changes a run during an attempt. So when a run is written, anything that its
            // handler reported is out of date, and it no longer holds its mutex.
            report: None,
            output: None,
            progress_done: None,
            progress_total: None,
            lock_owner: None,
            detached_as: None,
            waiting_for: None,
        }
    }
}

impl From<RunRow> for Run {
    fn from(row: RunRow) -> Self {
        let holder = row.via.zip(row.started_at).map(|(via, started_at)| Holder {
            token: row.token.unwrap_or_default(),
            worker: row.worker.unwrap_or_default(),
            via,
            started_at,
        });
        Self {
            key: RunKey { task_id: row.task_id, shard: row.shard },
            placement: Placement {
                route: Route { task_type: row.task_type, canary: row.canary, worker: None },
                mutex: row.mutex,
                priority: row.priority,
                group: row.group.unwrap_or_default(),
            },
            route_override: row.route_override.as_deref().map(RouteOverride::from_column),
            shards: row.shards,
            round_id: row.round_id,
            round: row.round,
            scheduled_at: row.scheduled_at,
            origin: row.origin,
            phase: row.phase,
            has_after: row.has_after,
            ignores_pause: row.ignores_pause,
            has_checkpoint: row.has_checkpoint,
            assignee: row.assignee,
            failover: row.failover,
            state: row.state,
            wake_at: row.wake_at,
            attempt: row.attempt,
            failures: row.failures,
            lost_leases: row.lost_leases,
            holder,
            early_options: row.early_options,
            suspension: row.suspension.map(|json| json.0),
            commits: row.commits,
            completion: (row.completed_attempt)
                .map(|attempt| Completion { attempt, result: row.result }),
        }
    }
}

/// The select list that [`Row::run`] reads.
pub(crate) fn columns(db: &Db<'_>) -> String {
    RunRow::select_list(db, "r.")
}

impl Row {
    pub(crate) fn run(&mut self) -> Result<Run> {
        RunRow::decode(self).map(Run::from)
    }

    pub(crate) fn run_key(&mut self) -> Result<RunKey> {
        Ok(RunKey { task_id: self.text()?, shard: self.int()? })
    }
}

/// Reads a run. An unreadable row is logged and skipped, so that it does not block other runs.
pub(crate) fn readable_run(row: &mut Row) -> Option<Run> {
    let report = |error: &StoreError| {
        if should_log(&["unreadable run", &error.to_string()]) {
            warn!(%error, "cannot read a row of TaskRun; skipping it");
        }
    };
    row.run().inspect_err(report).ok()
}

/// A FROM clause: a batch whose first column is `taskId`, and as `r` the runs that match all its
/// columns.
pub(crate) fn of_batch(db: &Db<'_>, columns: &[Column]) -> String {
    let (batch, join) = (db.engine.batch(columns), db.engine.ordered_join());
    let others = columns[1..].iter().map(|Column(name, _)| format!(" AND r.{name} = j.{name}"));
    let on = db.engine.matches_batch("r", "taskId") + &String::from_iter(others);
    format!("{batch} {join} {} ON {on}", by_task(db))
}

/// A FROM clause: a batch of run keys, and their runs as `r`.
pub(crate) fn keyed(db: &Db<'_>) -> String {
    of_batch(db, RUN_KEY)
}

/// A FROM clause: the runs as `r`, to be found by their state.
pub(crate) fn by_state(db: &Db<'_>) -> String {
    db.engine.by_index("TaskRun", "r", "IX_TaskRun_line")
}

/// A FROM clause: the runs as `r`, to be found by their task. The index is forced because the
/// table's size changes faster than its statistics, and MariaDB would then scan it once for each
/// task.
pub(crate) fn by_task(db: &Db<'_>) -> String {
    format!("TaskRun AS r {}", db.engine.force_index("PRIMARY"))
}

/// Adds each run's task, if it has one, as `t`.
pub(crate) fn with_tasks(db: &Db<'_>) -> String {
    format!("LEFT JOIN Task AS t {} ON t.id = r.taskId", db.engine.force_index("PRIMARY"))
}

/// A query for whether any run is not suspended. Suspended runs need no attention until they wake.
#[cfg(feature = "scheduler")]
pub(crate) fn any_active(db: &Db<'_>) -> String {
    // Every other state sorts before this one.
    format!("SELECT TRUE FROM {} WHERE r.state < 'suspended' LIMIT 1", by_state(db))
}

/// Whether any run has this task id, including a run of an earlier task with the same id.
#[cfg(feature = "scheduler")]
pub(crate) async fn exists_for(db: &mut Db<'_>, task_id: &str) -> Result<bool> {
    let sql = Sql::new("SELECT 1 FROM TaskRun WHERE taskId = ? LIMIT 1");
    Ok(!db.select(sql.bind(task_id)).await?.is_empty())
}

/// Returns those of the ids that have runs.
#[cfg(feature = "scheduler")]
pub(crate) async fn tasks_with_runs(db: &mut Db<'_>, ids: &[&str]) -> Result<Vec<String>> {
    let sql = format!(
        "SELECT j.taskId FROM {} WHERE (SELECT 1 FROM {} WHERE r.taskId = j.taskId LIMIT 1) IS NOT NULL",
        db.engine.batch(&[super::TASK_ID]),
        by_task(db)
    );
    let mut rows =
        db.select_batch(sql, distinct(ids.to_vec()).iter().map(|id| cells![id]).collect()).await?;
    rows.iter_mut().map(Row::text).collect()
}

#[cfg(feature = "admin")]
pub(crate) async fn by_keys(
    db: &mut Db<'_>,
    keys: Vec<&RunKey>,
    locking: Locking,
) -> Result<HashMap<RunKey, Run>> {
    let locking = db.engine.locking(locking);
    let sql =
        format!("SELECT {run_columns} FROM {} {locking}", keyed(db), run_columns = columns(db));
    select(db, sql, distinct(keys).into_iter().map(key_row).collect()).await
}

/// Runs `sql`, which must select [`columns`], for a batch of keys.
pub(crate) async fn select(
    db: &mut Db<'_>,
    sql: String,
    keys: Batch,
) -> Result<HashMap<RunKey, Run>> {
    let rows = db.select_batch(sql, keys).await?;
    rows.into_iter().map(|mut row| row.run().map(|run| (run.key.clone(), run))).collect()
}

pub(crate) fn key_row(key: &RunKey) -> Cells {
    cells![key.task_id, key.shard]
}

/// Returns a batch of run keys for a locking read with a filter. A join unlocks a row that it has
/// filtered out only when it looks up the next row, so the batch ends with a key that no run has.
pub(crate) fn keys_to_lock(keys: impl IntoIterator<Item = Cells>) -> Batch {
    keys.into_iter().chain([cells!["", -1, 0]]).collect()
}

pub(crate) async fn insert(db: &mut Db<'_>, runs: &[Run]) -> Result<()> {
    db.insert_rows(&RunRow::TABLE, runs.iter().map(to_cells).collect()).await
}

pub(crate) async fn update(db: &mut Db<'_>, runs: &[Run]) -> Result<()> {
    db.update_rows(&RunRow::TABLE, runs.iter().map(to_cells).collect()).await?;
    Ok(())
}

/// Updates locked runs, given as pairs of old and new values, and commits. Only changed columns are
/// written. A leased run on the mutex of `held` becomes its holder.
pub(crate) async fn amend_and_commit(
    db: &mut Db<'_>,
    runs: &[(Run, Run)],
    held: Option<&LockGrant>,
) -> Result<()> {
    let with_owner = |run: &Run| {
        let mutex = run.placement.mutex.as_ref().filter(|_| run.state == RunState::Leased);
        let lock_owner = held.filter(|held| Some(&held.mutex) == mutex).map(|it| it.owner.clone());
        RunRow { lock_owner, ..RunRow::from(run) }.into_cells()
    };
    let (old, new): (Vec<_>, Vec<_>) =
        runs.iter().map(|(old, new)| (to_cells(old), with_owner(new))).unzip();
    db.amend_rows_and_commit(&RunRow::TABLE, &old, &new).await
}

pub(crate) async fn delete(db: &mut Db<'_>, keys: &[RunKey]) -> Result<()> {
    db.delete_batch(&RunRow::TABLE, keys.iter().map(key_row).collect()).await
}

fn to_cells(run: &Run) -> Cells {
    RunRow::from(run).into_cells()
}
