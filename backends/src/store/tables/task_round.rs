//! `TaskRound`: the outcome of each fire time, for tasks in chains and tasks with `finish_by`.

#[cfg(feature = "scheduler")]
mod periods;

use jiff::Timestamp;
use taskbell_core::chain::{Pending, Record, RoundOutcome};
use taskbell_core::rules::RoundEnd;
use taskbell_core::run::Origin;

#[cfg(feature = "scheduler")]
pub(crate) use self::periods::*;
use super::task_request;
use crate::db::Db;
use crate::db::record::record;
use crate::db::sql::Sql;
use crate::store::Result;

record! {
    struct RoundRow in "TaskRound" {
        columns {
            scheduled_at: Timestamp = "scheduledAt",
            round: Option<u32> = "round",
            outcome: Option<RoundOutcome> = "outcome",
            is_manual: bool = "isManual",
            pending: Option<Pending> = "pending",
            is_backfill: bool = "isBackfill",
            changed_at: Timestamp = "changedAt",
        }
        write_only {
            task_id: String = "taskId",
        }
    }
}

impl RoundRow {
    #[cfg(feature = "scheduler")]
    fn new(task_id: &str, record: &Record, changed_at: Timestamp) -> Self {
        let Record { scheduled_at, round, outcome, is_manual, pending, is_backfill, .. } = *record;
        let task_id = task_id.to_owned();
        Self { task_id, scheduled_at, round, outcome, is_manual, pending, is_backfill, changed_at }
    }
}

/// Returns the latest fire time that the task has had a round for, manual rounds aside.
pub(crate) async fn last_recorded(db: &mut Db<'_>, task_id: &str) -> Result<Option<Timestamp>> {
    let sql = Sql::new(format!(
        "SELECT {scheduled_at} FROM TaskRound {} WHERE taskId = ? \
         AND round IS NOT NULL AND isManual = FALSE ORDER BY scheduledAt DESC LIMIT 1",
        db.engine.force_index("PRIMARY"),
        scheduled_at = db.engine.select_time("scheduledAt")
    ));
    db.select(sql.bind(task_id)).await?.pop().map(|mut row| row.time()).transpose()
}

/// Records how a round ended. The caller has locked the task's row.
pub(crate) async fn record_end(db: &mut Db<'_>, end: &RoundEnd) -> Result<()> {
    let now = db.engine.now();
    let round = end.round.as_ref().map(|(number, _)| *number);
    let values = match round {
        Some(_) => "round = ?, outcome = ?, pending = NULLIF(pending, 'open')",
        None => "round = COALESCE(round, ?), outcome = COALESCE(outcome, ?)",
    };
    let sql = Sql::new(format!(
        "UPDATE TaskRound SET {values}, changedAt = {now} WHERE taskId = ? AND scheduledAt = ?"
    ));
    let keyed = |sql: Sql| {
        let sql = sql.bind(round).bind(end.outcome);
        sql.bind(&end.task_id).bind(end.scheduled_at)
    };
    // A period always has a record before it opens. So a `LastParents` round without one follows
    // one-shot tasks, and needs no record.
    if db.write(keyed(sql)).await? == 0 && end.origin != Origin::LastParents {
        let sql = Sql::new(format!(
            "INSERT INTO TaskRound (round, outcome, taskId, scheduledAt, isManual, changedAt) \
             VALUES (?, ?, ?, ?, ?, {now})"
        ));
        db.write(keyed(sql).bind(end.origin == Origin::Manual)).await?;
    }
    if end.origin == Origin::Backfill && end.outcome == RoundOutcome::Failed {
        let sql = "UPDATE TaskRound SET noDownstream = ? WHERE taskId = ? AND scheduledAt = ?";
        let sql = Sql::new(sql).bind(has_no_downstream(db, end).await?);
        db.write(sql.bind(&end.task_id).bind(end.scheduled_at)).await?;
    }
    Ok(())
}

/// Whether the round belongs to a backfill that skips the task's children, or is a rerun of such a
/// round.
pub(crate) async fn has_no_downstream(db: &mut Db<'_>, end: &RoundEnd) -> Result<bool> {
    let Some((_, round_id)) = &end.round else { return Ok(false) };
    match end.origin {
        Origin::Backfill => Ok(task_request::of_round(db, &end.task_id, round_id)
            .await?
            .is_some_and(|request| request.no_downstream)),
        Origin::Rerun => {
            let sql = Sql::new(
                "SELECT 1 FROM TaskRound WHERE taskId = ? AND scheduledAt = ? \
                 AND noDownstream = TRUE",
            );
            Ok(!db.select(sql.bind(&end.task_id).bind(end.scheduled_at)).await?.is_empty())
        }
        _ => Ok(false),
    }
}
