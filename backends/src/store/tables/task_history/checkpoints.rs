//! Passes checkpoints and steps, through the history, from runs that have ended to the runs that
//! resume them.

use std::collections::HashMap;

use jiff::Timestamp;
use taskbell_core::run::history::Entry;
use taskbell_core::run::request::Request;
use taskbell_core::run::{Origin, Phase, Run, RunKey};

use crate::db::Db;
use crate::db::batch::Batch;
use crate::db::engine::Locking;
use crate::db::row::Row;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::tables::task_run::key_row;
use crate::store::tables::{task, task_request, task_run};

/// What a run has saved.
#[derive(Default)]
pub(crate) struct Saved {
    pub checkpoint: Option<String>,
    /// Names its rows in `TaskStep`.
    pub steps_id: Option<u64>,
}

/// Returns what to store with each entry. The entries' runs must not have been deleted yet.
pub(crate) async fn last_checkpoints(db: &mut Db<'_>, entries: &[Entry]) -> Result<Vec<Saved>> {
    let key_of = |entry: &Entry| {
        (entry.has_checkpoint && entry.retry_at.is_none())
            .then(|| RunKey { task_id: entry.task_id.clone(), shard: entry.shard })
    };
    let keys: Vec<_> = entries.iter().map(key_of).collect();
    let mut found = HashMap::new();
    if keys.iter().any(Option::is_some) {
        found = checkpoints(db, keys.iter().flatten().map(key_row).collect()).await?;
    }
    Ok(keys
        .into_iter()
        .map(|key| key.and_then(|key| found.remove(&key)).unwrap_or_default())
        .collect())
}

pub(crate) async fn checkpoints(db: &mut Db<'_>, keys: Batch) -> Result<HashMap<RunKey, Saved>> {
    let sql =
        format!("SELECT r.taskId, r.shard, r.checkpoint, r.stepsId FROM {}", task_run::keyed(db));
    let mut rows = db.select_batch(sql, keys).await?;
    let read = |row: &mut Row| {
        Ok((row.run_key()?, Saved { checkpoint: row.get()?, steps_id: row.get()? }))
    };
    rows.iter_mut().map(read).collect()
}

/// Returns the statements that give new runs the checkpoints that they resume from. Run them after
/// inserting the runs. A round that resumes a failed one is changed to start at the `Before` phase,
/// so that it splits as a rerun does.
pub(crate) async fn find_checkpoints(db: &mut Db<'_>, new_runs: &mut [Run]) -> Result<Vec<Sql>> {
    let mut writes = Vec::new();
    let rounds = new_runs.chunk_by_mut(|one, next| one.round_id == next.round_id);
    for runs in rounds.filter(|runs| runs[0].has_checkpoint) {
        let first = &mut runs[0];
        let request = match first.phase {
            Phase::Whole | Phase::Before => reopen(db, first).await?,
            _ => task_request::of_round(db, &first.key.task_id, &first.round_id).await?,
        };
        let Some(request) = request else { continue };
        writes.extend(runs.iter().filter_map(|run| restoration(run, &request)));
    }
    Ok(writes)
}

pub(crate) async fn restore_checkpoints(db: &mut Db<'_>, writes: Vec<Sql>) -> Result<()> {
    for sql in writes {
        db.write(sql).await?;
    }
    Ok(())
}

/// If a one-shot task's new round resumes its previous one, stores and returns a request for that.
async fn reopen(db: &mut Db<'_>, run: &mut Run) -> Result<Option<Request>> {
    let id = &run.key.task_id;
    let Some(last) = last_planned_time(db, id).await? else { return Ok(None) };
    // The last round of a task with `after` may get a new planned time when it is opened again.
    let was_last_round = "AND h.origin = 'after_last'";
    let is_same_round = last == run.scheduled_at
        || (run.origin == Origin::LastParents
            && !super::endings(db, id, last, was_last_round, "LIMIT 1").await?.is_empty());
    if !is_same_round {
        return Ok(None);
    }
    let task = task::get(db, id, Locking::Wait).await?;
    let mut past = super::endings(db, id, last, "", "").await?;
    past.retain(|entry| task.progress.owns(entry));
    let Some(request) = Request::reopened(run, &past) else { return Ok(None) };
    task_request::add(db, &task, &request, Some(&run.round_id)).await?;
    run.phase = Phase::Before;
    Ok(Some(request))
}

/// Returns the fire time of the task's latest round. Manual rounds that did not succeed are
/// ignored, so that the round before them can still be resumed.
async fn last_planned_time(db: &mut Db<'_>, task_id: &str) -> Result<Option<Timestamp>> {
    let sql = Sql::new(format!(
        "SELECT {scheduled_at} FROM TaskHistory AS h {} WHERE h.taskId = ? \
         AND h.roundId IS NOT NULL AND (h.origin <> 'manual' OR h.outcome = 'succeeded') \
         ORDER BY h.id DESC LIMIT 1",
        db.engine.force_index("IX_TaskHistory_task"),
        scheduled_at = db.engine.select_time("h.scheduledAt")
    ));
    let found = db.select(sql.bind(task_id)).await?.pop();
    found.map(|mut row| row.time()).transpose()
}

/// Returns the statement that gives a new run the checkpoint and steps that `request` names for it.
pub fn restoration(run: &Run, request: &Request) -> Option<Sql> {
    let saved = request.checkpoint_of(run)?;
    let checkpoint = match saved.steps_only {
        true => "CASE WHEN h.stepsId IS NOT NULL THEN 'null' END",
        false => "h.checkpoint",
    };
    let sql = Sql::new(format!(
        "UPDATE TaskRun SET checkpoint = (SELECT {checkpoint} FROM TaskHistory AS h WHERE h.id = ?), \
         stepsId = (SELECT h.stepsId FROM TaskHistory AS h WHERE h.id = ?) \
         WHERE taskId = ? AND shard = ?",
    ));
    Some(
        sql.bind(saved.history_id)
            .bind(saved.history_id)
            .bind(&run.key.task_id)
            .bind(run.key.shard),
    )
}
