//! `TaskHistory`: a row for each attempt that has ended. Queries name it `h`.

pub(crate) mod checkpoints;
pub(crate) mod given_data;
pub(crate) mod past_rounds;

use std::collections::HashSet;

use jiff::Timestamp;
use taskbell_core::name::Name;
use taskbell_core::run::history::{Entry, Outcome};
use taskbell_core::run::{Holder, Origin, Phase, Via};

use self::checkpoints::Saved;
use super::task_step;
use crate::db::Db;
use crate::db::record::{TableRow, record};
use crate::db::row::Row;
use crate::db::sql::Sql;
use crate::store::Result;

const ENDING_COLUMNS: &str = "h.id, h.checkpoint IS NOT NULL";
const IS_ENDING: &str = "h.roundId IS NOT NULL AND h.retryAt IS NULL";

record! {
    struct HistoryRow in "TaskHistory" {
        columns {
            task_id: String = "taskId",
            task_type: String = "type",
            round: u32 = "round",
            round_id: Option<String> = "roundId",
            origin: Option<Origin> = "origin",
            phase: Option<Phase> = "step",
            shard: u32 = "shard",
            shards: u32 = "shards",
            attempt: u32 = "attempt",
            outcome: Outcome = "outcome",
            error: Option<String> = "error",
            note: Option<String> = "note",
            output: Option<String> = "output",
            result: Option<String> = "result",
            data: Option<String> = "data",
            canary: Option<Name> = "canaryVersion",
            scheduled_at: Option<Timestamp> = "scheduledAt",
            ended_at: Timestamp = "endedAt",
            retry_at: Option<Timestamp> = "retryAt",
            token: Option<u64> = "fencingToken",
            worker: Option<String> = "worker",
            via: Option<Via> = "via",
            started_at: Option<Timestamp> = "startedAt",
        }
        write_only {
            checkpoint: Option<String> = "checkpoint",
            steps_id: Option<u64> = "stepsId",
            given_data: Option<String> = "givenData",
        }
    }
}

impl From<Entry> for HistoryRow {
    fn from(entry: Entry) -> Self {
        let holder = entry.holder.as_ref();
        Self {
            task_id: entry.task_id,
            task_type: entry.task_type,
            round: entry.round,
            round_id: entry.round_id,
            origin: entry.origin,
            phase: entry.phase,
            shard: entry.shard,
            shards: entry.shards,
            attempt: entry.attempt,
            outcome: entry.outcome,
            error: entry.error,
            note: entry.note,
            output: entry.output,
            result: entry.result,
            data: entry.data,
            canary: entry.canary,
            scheduled_at: entry.scheduled_at,
            ended_at: entry.ended_at,
            retry_at: entry.retry_at,
            token: holder.map(|holder| holder.token),
            worker: holder.map(|holder| holder.worker.clone()),
            via: holder.map(|holder| holder.via),
            started_at: holder.map(|holder| holder.started_at),
            checkpoint: None,
            steps_id: None,
            given_data: None,
        }
    }
}

impl From<HistoryRow> for Entry {
    fn from(row: HistoryRow) -> Self {
        let holder = row.via.zip(row.started_at).map(|(via, started_at)| Holder {
            token: row.token.unwrap_or_default(),
            worker: row.worker.unwrap_or_default(),
            via,
            started_at,
        });
        Self {
            task_id: row.task_id,
            task_type: row.task_type,
            round: row.round,
            round_id: row.round_id,
            origin: row.origin,
            phase: row.phase,
            shard: row.shard,
            shards: row.shards,
            attempt: row.attempt,
            outcome: row.outcome,
            error: row.error,
            note: row.note,
            output: row.output,
            result: row.result,
            data: row.data,
            canary: row.canary,
            scheduled_at: row.scheduled_at,
            ended_at: row.ended_at,
            retry_at: row.retry_at,
            holder,
            has_checkpoint: false,
            id: None,
        }
    }
}

/// The select list that [`Row::entry`] reads.
pub(crate) fn columns(db: &Db<'_>) -> String {
    HistoryRow::select_list(db, "h.")
}

impl Row {
    pub(crate) fn entry(&mut self) -> Result<Entry> {
        HistoryRow::decode(self).map(Entry::from)
    }
}

/// Call it before the entries' runs are deleted, because it copies their checkpoints.
pub(crate) async fn insert(db: &mut Db<'_>, entries: &[Entry]) -> Result<()> {
    let saved = checkpoints::last_checkpoints(db, entries).await?;
    let with_steps =
        entries.iter().zip(&saved).filter_map(|(entry, it)| Some((entry, it.steps_id?)));
    task_step::record_ends(db, with_steps.collect()).await?;
    let given_data = given_data::data_to_keep(db, entries).await?;
    let keys = db.redacted_keys.get();
    let rows = entries.iter().zip(saved).zip(given_data).map(|((entry, saved), given_data)| {
        let Saved { checkpoint, steps_id } = saved;
        let mut entry = entry.clone();
        keys.hide_in_entry(&mut entry);
        HistoryRow { checkpoint, steps_id, given_data, ..entry.into() }.into_cells()
    });
    db.insert_rows(&HistoryRow::TABLE, rows.collect()).await
}

/// Returns the final entry of each phase and shard for one fire time, newest first. `filter` and
/// `limit` are SQL fragments, and may be empty.
pub(crate) async fn endings(
    db: &mut Db<'_>,
    task_id: &str,
    scheduled_at: Timestamp,
    filter: &str,
    limit: &str,
) -> Result<Vec<Entry>> {
    let sql = Sql::new(format!(
        "SELECT {ENDING_COLUMNS}, {entry_columns} FROM TaskHistory AS h {} WHERE h.taskId = ? \
         AND h.scheduledAt = ? AND {IS_ENDING} {filter} \
         ORDER BY h.id DESC {limit}",
        db.engine.force_index("IX_TaskHistory_task"),
        entry_columns = columns(db)
    ));
    last_of_each_run(db.select(sql.bind(task_id).bind(scheduled_at)).await?)
}

/// Takes rows of `ENDING_COLUMNS` and an entry, newest first.
fn last_of_each_run(mut rows: Vec<Row>) -> Result<Vec<Entry>> {
    let ending = |row: &mut Row| {
        Ok(Entry { id: Some(row.int()?), has_checkpoint: row.flag()?, ..row.entry()? })
    };
    let mut entries = rows.iter_mut().map(ending).collect::<Result<Vec<_>>>()?;
    let mut seen = HashSet::new();
    entries.retain(|entry| seen.insert((entry.task_id.clone(), entry.phase, entry.shard)));
    Ok(entries)
}
