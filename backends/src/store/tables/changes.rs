//! Writing what a rule decided.

use std::borrow::Cow;
use std::collections::HashSet;

use serde_json::{Value, json};
use taskbell_core::rules::Changes;
use taskbell_core::run::{Detour, Holder, Run};
use taskbell_core::task::{OpenRound, Progress};
use taskbell_core::time::{self, Moment};

use super::{RUN_KEY, key_row};
use crate::db::batch::{Column, Kind, Table};
use crate::db::isolation::{Isolated, WriteFailure, WriteTimer};
use crate::db::writes::{Cells, cells};
use crate::db::{Db, Sql, utc};
use crate::store::tables::history::checkpoints;
use crate::store::tables::{history, links};
use crate::store::{Committed, Result, StoreError};

const PROGRESS: Table = Table {
    name: "Task",
    key: &[Column("id", Kind::TaskId)],
    values: &[
        "status",
        "round",
        "nextTriggerTime",
        "openRound",
        "openRuns",
        "endedRuns",
        "failedRuns",
        "cancelled",
        "scheduleSeen",
        "schedulePlan",
        "firstSeenAt",
    ],
};

fn progress_row(id: &str, progress: &Progress) -> Cells {
    let Progress { status, round, next_trigger_time: time, open, seen, plan, first_seen } =
        progress;
    let round_id = open.as_ref().map(|open| &open.id);
    let OpenRound { runs, ended, failed, cancelled, .. } = open.clone().unwrap_or_default();
    let (cancelled, plan, first_seen) =
        (u8::from(cancelled), plan.to_column(), first_seen.map(utc));
    cells![
        id, status, round, time, round_id, runs, ended, failed, cancelled, seen, plan, first_seen
    ]
}

const RUNS: Table = Table {
    name: "TaskRun",
    key: RUN_KEY,
    values: &[
        "shards",
        "roundId",
        "round",
        "scheduledAt",
        "type",
        "canaryVersion",
        "mutexId",
        "priority",
        "origin",
        "step",
        "hasAfter",
        "inPause",
        "detour",
        "assignee",
        "failover",
        "state",
        "line",
        "place",
        "wakeAt",
        "weight",
        "attempt",
        "failures",
        "lostLeases",
        "token",
        "worker",
        "via",
        "startedAt",
        "leaseMillis",
        "report",
        "output",
        "progressDone",
        "progressTotal",
        "lockOwner",
    ],
};

fn run_row(run: &Run) -> Cells {
    let (line, place) = run.group();
    let [token, worker, via, started_at] = holder_cells(run.holder.as_ref());
    let lease = run.holder.as_ref().map(|holder| time::between(holder.started_at, run.wake_at));
    cells![
        run.key.task_id,
        run.key.shard,
        run.shards,
        run.round_id,
        run.round,
        utc(run.scheduled_at),
        run.placement.route.task_type,
        run.placement.route.canary,
        run.placement.mutex,
        run.placement.priority,
        run.origin,
        run.step,
        u8::from(run.has_after),
        u8::from(run.in_pause),
        run.detour.as_ref().map(Detour::to_column),
        run.assignee,
        run.failover,
        run.state.as_str(),
        line,
        place,
        utc(run.wake_at),
        run.weight(),
        run.attempt,
        run.failures,
        run.lost_leases,
        token,
        worker,
        via,
        started_at,
        lease.map(|length| length.as_millis() as u64),
        // No rule changes a run during an attempt, so what its handler said is out of date.
        Value::Null,
        Value::Null,
        Value::Null,
        Value::Null,
        // Nor does it hold its lock any more.
        Value::Null,
    ]
}

pub(crate) fn holder_cells(holder: Option<&Holder>) -> [Value; 4] {
    let Some(Holder { token, worker, via, started_at }) = holder else { return Default::default() };
    [json!(token), json!(worker), json!(via.as_str()), json!(utc(*started_at))]
}

/// The caller holds the lock on every row that this touches. A task whose writes fail or wait
/// is left as it was.
pub(crate) async fn apply(db: &mut Db<'_>, changes: Changes, at: Moment) -> Result<Committed> {
    let quarantine = changes.tasks.keys().filter(|id| db.quarantine.contains(id));
    let mut refused: Vec<_> = quarantine.map(|id| (id.clone(), WriteFailure::NotTried)).collect();
    let mut changes = without(changes, &refused);
    for (id, progress) in &mut changes.tasks {
        progress.first_seen = changes.tasks_before[id].first_seen_after_write(at.now);
    }
    let isolated = if changes.tasks.is_empty() && changes.history.is_empty() {
        // Only runs move, which is nothing that a user's trigger or lock concerns.
        let mut untimed = WriteTimer::new(db.engine, None);
        let has_dependents = write_changes(db, &changes, &mut untimed).await?;
        Isolated { has_dependents, refused: Vec::new() }
    } else {
        db.write_isolated(&changes).await?
    };
    for (id, refusal) in &isolated.refused {
        db.quarantine.add([id.as_str()], refusal);
    }
    let changes = without(changes, &isolated.refused);
    refused.extend(isolated.refused);
    let more_is_due = isolated.has_dependents || changes.extra_ended;
    Ok(Committed::of(changes, more_is_due, refused, at))
}

/// Says whether other tasks run after one of these.
pub(crate) async fn write_changes(
    db: &mut Db<'_>,
    changes: &Changes,
    timer: &mut WriteTimer<'_>,
) -> Result<bool> {
    timer.watch(write_progress(db, changes)).await?;
    timer.watch(history::record(db, &changes.history)).await?;
    let removed = changes.removed_runs.iter().map(key_row).collect();
    timer.watch(db.delete_batch(&RUNS, removed)).await?;
    let changed = changes.changed_runs.iter().map(run_row).collect();
    timer.watch(db.update_rows(&RUNS, changed)).await?;
    timer.watch(insert_runs(db, &changes.new_runs)).await?;
    timer.watch(links::tell_links(db, &changes.round_ends)).await
}

async fn insert_runs(db: &mut Db<'_>, runs: &[Run]) -> Result<()> {
    let (mut runs, mut checkpoints) = (Cow::from(runs), Vec::new());
    if runs.iter().any(|run| run.has_checkpoint) {
        checkpoints = checkpoints::find_checkpoints(db, runs.to_mut()).await?;
    }
    db.insert_rows(&RUNS, runs.iter().map(run_row).collect()).await?;
    checkpoints::restore_checkpoints(db, checkpoints).await
}

/// For runs that the caller has locked, as they are and as they shall be.
pub(crate) async fn amend_runs(db: &mut Db<'_>, runs: &[(Run, Run)]) -> Result<()> {
    let (old, new): (Vec<_>, Vec<_>) =
        runs.iter().map(|(old, new)| (run_row(old), run_row(new))).unzip();
    db.amend_rows(&RUNS, &old, &new).await.map(drop)
}

pub(crate) async fn apply_and_commit(
    db: &mut Db<'_>,
    changes: Changes,
    at: Moment,
) -> Result<Committed> {
    let applied = apply(db, changes, at).await?;
    db.commit().await?;
    Ok(applied)
}

/// Also makes each task's further writes, unless its changes were refused. Says whether
/// anything was written.
pub(crate) async fn apply_then_write(
    db: &mut Db<'_>,
    changes: Changes,
    writes: Vec<(String, Vec<Sql>)>,
    at: Moment,
) -> Result<(Committed, bool)> {
    let (applied, mut wrote) = (apply(db, changes, at).await?, false);
    for (task_id, statements) in writes {
        for sql in if applied.was_refused(&task_id) { Vec::new() } else { statements } {
            wrote |= db.write(sql).await? > 0;
        }
    }
    db.commit().await?;
    Ok((applied, wrote))
}

async fn write_progress(db: &mut Db<'_>, changes: &Changes) -> Result<()> {
    let rows = changes.tasks.iter().map(|(id, progress)| {
        (progress_row(id, &changes.tasks_before[id]), progress_row(id, progress))
    });
    let (old, new): (Vec<_>, Vec<_>) = rows.unzip();
    match db.amend_rows(&PROGRESS, &old, &new).await? >= new.len() as u64 {
        true => Ok(()),
        false => Err(StoreError::RowNotUpdated),
    }
}

fn without(changes: Changes, refused: &[(String, WriteFailure)]) -> Changes {
    let refused: HashSet<_> = refused.iter().map(|(id, _)| id.as_str()).collect();
    if refused.is_empty() { changes } else { changes.only(|id| !refused.contains(id)) }
}
