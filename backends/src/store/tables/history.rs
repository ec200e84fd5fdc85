//! Writing `TaskHistory`, and reading what a round needs of it.

pub(crate) mod checkpoints;
pub(crate) mod given_data;

use std::collections::HashSet;

use jiff::Timestamp;
use taskbell_core::run::Run;
use taskbell_core::run::history::Entry;
use taskbell_core::run::request::ManualRounds;
use taskbell_core::task::TaskRow;

pub(crate) use self::checkpoints::restoration;
use super::changes::holder_cells;
use super::{Row, TASK_ID};
use crate::db::batch::Table;
use crate::db::writes::{Cells, cells};
use crate::db::{Db, Sql, utc};
use crate::store::{Result, RunStore};

/// What [`Row::entry`] reads, from `TaskHistory AS h`.
pub(crate) const ENTRY_COLUMNS: &str = "h.taskId, h.type, h.round, h.roundId, h.origin, h.step, \
    h.shard, h.shards, h.attempt, h.outcome, h.error, h.note, h.output, h.result, h.data, \
    h.canaryVersion, CAST(h.scheduledAt AS CHAR), CAST(h.endedAt AS CHAR), \
    CAST(h.retryAt AS CHAR), h.fencingToken, h.worker, h.via, CAST(h.startedAt AS CHAR)";

/// How far back a rerun looks for work that has been done by hand.
const MAX_SUCCESSES: usize = 10_000;

const HISTORY: Table = Table {
    name: "TaskHistory",
    key: &[TASK_ID],
    values: &[
        "type",
        "round",
        "roundId",
        "origin",
        "step",
        "shard",
        "shards",
        "attempt",
        "outcome",
        "error",
        "note",
        "output",
        "result",
        "data",
        "canaryVersion",
        "scheduledAt",
        "endedAt",
        "retryAt",
        "fencingToken",
        "worker",
        "via",
        "startedAt",
        "checkpoint",
        "givenData",
    ],
};

fn history_row(
    (entry, (checkpoint, given_data)): (&Entry, (Option<String>, Option<String>)),
) -> Cells {
    let [token, worker, via, started_at] = holder_cells(entry.holder.as_ref());
    cells![
        entry.task_id,
        entry.task_type,
        entry.round,
        entry.round_id,
        entry.origin,
        entry.step,
        entry.shard,
        entry.shards,
        entry.attempt,
        entry.outcome.as_str(),
        entry.error,
        entry.note,
        entry.output,
        entry.result,
        entry.data,
        entry.canary,
        entry.scheduled_at.map(utc),
        utc(entry.ended_at),
        entry.retry_at.map(utc),
        token,
        worker,
        via,
        started_at,
        checkpoint,
        given_data,
    ]
}

impl Row {
    pub fn entry(&mut self) -> Result<Entry> {
        Ok(Entry {
            task_id: self.text()?,
            task_type: self.text()?,
            round: self.int()?,
            round_id: self.optional_text()?,
            origin: self.optional_word()?,
            step: self.optional_word()?,
            shard: self.int()?,
            shards: self.int()?,
            attempt: self.int()?,
            outcome: self.word()?,
            error: self.optional_text()?,
            note: self.optional_text()?,
            output: self.optional_text()?,
            result: self.optional_text()?,
            data: self.optional_text()?,
            canary: self.name()?,
            scheduled_at: self.optional_time()?,
            ended_at: self.time()?,
            retry_at: self.optional_time()?,
            holder: self.holder()?,
            has_checkpoint: false,
            id: None,
        })
    }
}

impl RunStore {
    /// How each shard of the run's round ended, in their order.
    pub async fn shard_endings(&self, run: &Run) -> Result<Vec<Entry>> {
        let filter = format!("AND h.step IS NULL AND h.shards = {}", run.shards);
        let (id, time) = (&run.key.task_id, run.scheduled_at);
        let mut endings = Vec::new();
        // Most rounds have the newest rows, but one that resumes has shards in earlier rounds too.
        for limit in [format!("LIMIT {}", run.shards), String::new()] {
            if endings.len() < run.shards as usize {
                endings = self
                    .db
                    .with_connection(async |db| self::endings(db, id, time, &filter, &limit).await)
                    .await?;
            }
        }
        endings.sort_by_key(|entry| entry.shard);
        Ok(endings)
    }

    /// The history after the row `id`, oldest first, with the id of the last row.
    pub async fn history_after(&self, mut id: u64) -> Result<(Vec<Entry>, u64)> {
        let sql = format!(
            "SELECT h.id, {ENTRY_COLUMNS} FROM TaskHistory AS h WHERE h.id > ? ORDER BY h.id"
        );
        let mut entries = Vec::new();
        for mut row in
            self.db.with_connection(async |db| db.select(Sql::new(sql).int(id)).await).await?
        {
            id = row.int()?;
            entries.push(row.entry()?);
        }
        Ok((entries, id))
    }
}

/// Before their runs are deleted.
pub(crate) async fn record(db: &mut Db<'_>, entries: &[Entry]) -> Result<()> {
    let checkpoints = checkpoints::last_checkpoints(db, entries).await?;
    let kept = checkpoints.into_iter().zip(given_data::data_to_keep(db, entries).await?);
    db.insert_rows(&HISTORY, entries.iter().zip(kept).map(history_row).collect()).await
}

/// The planned time of a past round, and how each of its parts last ended, newest first.
pub(crate) async fn past_round(
    db: &mut Db<'_>,
    task: &TaskRow,
    round: u32,
) -> Result<Option<(Timestamp, Vec<Entry>)>> {
    let sql = Sql::new(
        "SELECT CAST(scheduledAt AS CHAR) FROM TaskHistory \
         WHERE taskId = ? AND round = ? AND roundId IS NOT NULL ORDER BY id DESC LIMIT 1",
    );
    let found = db.select(sql.bind(task.id.clone()).int(round)).await?.pop();
    let Some(time) = found.map(|mut row| row.time()).transpose()? else { return Ok(None) };
    let endings = own_endings(db, task, time).await?;
    Ok((!endings.is_empty()).then_some((time, endings)))
}

pub(crate) async fn done_manually(
    db: &mut Db<'_>,
    task: &TaskRow,
    after_round: u32,
) -> Result<ManualRounds> {
    let own = format!(
        "FROM TaskHistory AS h {} WHERE h.taskId = ?",
        db.engine.force_index("IX_TaskHistory_task")
    );
    let sql = format!(
        "SELECT DISTINCT CAST(h.scheduledAt AS CHAR) {own} AND h.origin = 'manual' AND h.scheduledAt IS NOT NULL"
    );
    let mut rows = db.select(Sql::new(sql).bind(task.id.clone())).await?;
    let times = rows.iter_mut().map(Row::time).collect::<Result<_>>()?;
    let sql = Sql::new(format!(
        "SELECT {ENTRY_COLUMNS} {own} AND h.round > ? AND h.outcome = 'succeeded' \
         AND h.origin IN ('manual', 'rerun') ORDER BY h.id DESC LIMIT {MAX_SUCCESSES}"
    ));
    let mut rows = db.select(sql.bind(task.id.clone()).int(after_round)).await?;
    let mut successes = rows.iter_mut().map(Row::entry).collect::<Result<Vec<_>>>()?;
    successes.retain(|entry| task.progress.owns(entry));
    Ok(ManualRounds { times, successes })
}

/// Without those of a deleted task that had the same id and planned time.
async fn own_endings(
    db: &mut Db<'_>,
    task: &TaskRow,
    scheduled_at: Timestamp,
) -> Result<Vec<Entry>> {
    let mut endings = endings(db, &task.id, scheduled_at, "", "").await?;
    endings.retain(|entry| task.progress.owns(entry));
    Ok(endings)
}

async fn endings(
    db: &mut Db<'_>,
    task_id: &str,
    scheduled_at: Timestamp,
    filter: &str,
    limit: &str,
) -> Result<Vec<Entry>> {
    let sql = Sql::new(format!(
        "SELECT h.id, h.checkpoint IS NOT NULL, {ENTRY_COLUMNS} \
         FROM TaskHistory AS h {} WHERE h.taskId = ? \
         AND h.scheduledAt = ? AND h.roundId IS NOT NULL AND h.retryAt IS NULL {filter} \
         ORDER BY h.id DESC {limit}",
        db.engine.force_index("IX_TaskHistory_task"),
    ));
    let mut rows = db.select(sql.bind(task_id.to_owned()).time(scheduled_at)).await?;
    let ending = |row: &mut Row| {
        Ok(Entry { id: Some(row.int()?), has_checkpoint: row.flag()?, ..row.entry()? })
    };
    let mut entries = rows.iter_mut().map(ending).collect::<Result<Vec<_>>>()?;
    let mut seen = HashSet::new();
    entries.retain(|entry| seen.insert((entry.step, entry.shard)));
    Ok(entries)
}
