//! What a rerun needs to know about a task's past rounds.

use std::collections::HashMap;

use jiff::Timestamp;
use taskbell_core::run::history::Entry;
use taskbell_core::run::request::ManualRounds;
use taskbell_core::task::TaskRow;

use super::{ENDING_COLUMNS, IS_ENDING, columns, last_of_each_run};
use crate::db::Db;
use crate::db::batch::{Column, Kind};
use crate::db::row::Row;
use crate::db::sql::Sql;
use crate::db::value::cells;
use crate::store::Result;
use crate::store::tables::TASK_ID;

/// The most manual successes that a rerun reads when it checks what has already been done.
const MAX_SUCCESSES: usize = 10_000;

/// Returns, by task, a past round's fire time and the last result of each of its phases and shards,
/// newest first. It leaves out the entries of a deleted task that had the same id.
pub(crate) async fn past_rounds(
    db: &mut Db<'_>,
    rounds: &[(&TaskRow, u32)],
) -> Result<HashMap<String, (Timestamp, Vec<Entry>)>> {
    let joined = |column: Column| {
        format!(
            "FROM {} {} TaskHistory AS h {} ON h.taskId = j.taskId AND h.{name} = j.{name}",
            db.engine.batch(&[TASK_ID, column]),
            db.engine.ordered_join(),
            db.engine.force_index("IX_TaskHistory_task"),
            name = column.0,
        )
    };
    let of_rounds = format!(
        "SELECT h.taskId, {} {} WHERE h.roundId IS NOT NULL ORDER BY h.id",
        db.engine.select_time("h.scheduledAt"),
        joined(Column("round", Kind::Int)),
    );
    let of_times = format!(
        "SELECT {ENDING_COLUMNS}, {} {} WHERE {IS_ENDING} ORDER BY h.id DESC",
        columns(db),
        joined(Column("scheduledAt", Kind::Time)),
    );
    let keys = rounds.iter().map(|(task, round)| cells![task.id, round]).collect();
    let mut past = HashMap::new();
    for mut row in db.select_batch(of_rounds, keys).await? {
        past.insert(row.text()?, (row.time()?, Vec::new()));
    }
    let keys = past.iter().map(|(id, (time, _))| cells![id, time]).collect();
    for entry in last_of_each_run(db.select_batch(of_times, keys).await?)? {
        if let Some((_, endings)) = past.get_mut(&entry.task_id) {
            endings.push(entry);
        }
    }
    for (task, _) in rounds {
        if let Some((_, endings)) = past.get_mut(&task.id) {
            endings.retain(|entry| task.progress.owns(entry));
        }
    }
    past.retain(|_, (_, endings)| !endings.is_empty());
    Ok(past)
}

/// Reads the fire times of manual rounds, and the manual runs and reruns that succeeded after
/// `after_round`.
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
        "SELECT DISTINCT {scheduled_at} {own} AND h.origin = 'manual' \
         AND h.scheduledAt IS NOT NULL",
        scheduled_at = db.engine.select_time("h.scheduledAt")
    );
    let mut rows = db.select(Sql::new(sql).bind(&task.id)).await?;
    let times = rows.iter_mut().map(Row::time).collect::<Result<_>>()?;
    let sql = Sql::new(format!(
        "SELECT {entry_columns} {own} AND h.round > ? AND h.outcome = 'succeeded' \
         AND h.origin IN ('manual', 'rerun') ORDER BY h.id DESC LIMIT {MAX_SUCCESSES}",
        entry_columns = columns(db)
    ));
    let mut rows = db.select(sql.bind(&task.id).bind(after_round)).await?;
    let mut successes = rows.iter_mut().map(Row::entry).collect::<Result<Vec<_>>>()?;
    successes.retain(|entry| task.progress.owns(entry));
    Ok(ManualRounds { times, successes, redacted_keys: db.redacted_keys.get() })
}
