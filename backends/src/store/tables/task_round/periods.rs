//! What a server reads and writes to work out the periods of a chain.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use taskbell_core::chain::{Chain, Pending, Record, RoundOutcome};
use taskbell_core::run::Origin;
use taskbell_core::task::TaskRow;

use super::RoundRow;
use crate::db::Db;
use crate::db::record::TableRow;
use crate::db::row::Row;
use crate::db::sql::Sql;
use crate::store::Result;

const PAGE_ROWS: usize = 500;

/// How much of a task's history is read when it gets its first child.
const MAX_HISTORY_ROWS: usize = 20_000;

fn read_record(row: &mut Row) -> Result<Record> {
    let RoundRow {
        scheduled_at, round, outcome, is_manual, pending, is_backfill, changed_at, ..
    } = RoundRow::decode(row)?;
    Ok(Record { scheduled_at, round, outcome, is_manual, pending, is_backfill, changed_at })
}

/// Runs `rule`, loads the records that it asked for and did not find, and repeats until none is
/// missing.
pub(crate) async fn with_records<T>(
    db: &mut Db<'_>,
    chain: &mut Chain,
    rule: impl Fn(&Chain) -> T,
) -> Result<T> {
    loop {
        let answer = rule(chain);
        let missing = chain.records.take_missing();
        if missing.is_empty() {
            return Ok(answer);
        }
        let primary = db.engine.force_index("PRIMARY");
        let selects = missing.iter().enumerate().map(|(at, (id, [from, to]))| {
            format!(
                "SELECT {at}, {columns} FROM TaskRound {primary} WHERE taskId = {} \
                 AND scheduledAt BETWEEN {} AND {} ORDER BY scheduledAt DESC LIMIT {PAGE_ROWS}",
                db.text_literal(id.as_bytes()),
                db.literal(since_1970(*from)),
                db.literal(since_1970(*to)),
                columns = RoundRow::select_list(db, "")
            )
        });
        let sql = selects.collect::<Vec<_>>().join("; ");
        for mut row in db.script(sql).await? {
            chain.records.add(&missing[row.int::<usize>()?].0, read_record(&mut row)?);
        }
    }
}

/// Returns periods in the state `pending`: ready ones in the order in which they run, and others in
/// the reverse order.
pub(crate) async fn pending_periods(
    db: &mut Db<'_>,
    task_id: &str,
    pending: Pending,
    limit: usize,
) -> Result<Vec<Record>> {
    let order = if pending == Pending::Ready { "" } else { "DESC" };
    let sql = Sql::new(format!(
        "SELECT {columns} FROM TaskRound {} WHERE taskId = ? AND pending = ? \
         ORDER BY isBackfill {order}, scheduledAt {order} LIMIT {limit}",
        db.engine.force_index("IX_TaskRound_pending"),
        columns = RoundRow::select_list(db, "")
    ));
    let sql = sql.bind(task_id).bind(pending);
    db.select(sql).await?.iter_mut().map(read_record).collect()
}

/// How the task's latest rounds ended, oldest first, as far as its history shows.
pub(crate) async fn records_in_history(db: &mut Db<'_>, task: &TaskRow) -> Result<Vec<Record>> {
    let sql = Sql::new(format!(
        "SELECT {scheduled_at}, MAX(round), MAX(origin), MIN(CASE WHEN outcome = 'succeeded' OR \
         (outcome = 'skipped' AND error IS NULL) THEN 1 ELSE 0 END) = 1, COUNT(*), {ended_at} \
         FROM (SELECT id, roundId, round, scheduledAt, origin, outcome, error, endedAt \
         FROM TaskHistory {} WHERE taskId = ? AND \
         roundId IS NOT NULL AND retryAt IS NULL ORDER BY id DESC LIMIT {MAX_HISTORY_ROWS}) AS h \
         GROUP BY roundId ORDER BY MAX(id) DESC",
        db.engine.force_index("IX_TaskHistory_task"),
        scheduled_at = db.engine.select_time("MAX(scheduledAt)"),
        ended_at = db.engine.select_time("MAX(endedAt)")
    ));
    let mut records = BTreeMap::<Timestamp, Record>::new();
    let mut rows = 0;
    for mut row in db.select(sql.bind(&task.id)).await? {
        let (scheduled_at, round, origin) = (row.time()?, row.int::<u32>()?, row.word()?);
        let outcome = if row.flag()? { RoundOutcome::Succeeded } else { RoundOutcome::Failed };
        rows += row.int::<usize>()?;
        // Skip the oldest round if the row limit may have cut it off, and the newest if it is still
        // open.
        if rows < MAX_HISTORY_ROWS && i64::from(round) < task.progress.round {
            let (round, outcome) = (Some(round), Some(outcome));
            let last = Record {
                scheduled_at,
                round,
                outcome,
                changed_at: row.time()?,
                ..Record::default()
            };
            // If a task with parents has no record of a round, that round's fire time is just when
            // it opened, so it counts as manual.
            records.entry(scheduled_at).or_insert(last).is_manual |=
                Origin::Manual == origin || task.has_parents();
        }
    }
    Ok(records.into_values().collect())
}

/// Adds the records that are in the task's history but not in `TaskRound`. The caller has locked
/// the task's row.
pub(crate) async fn record_history(db: &mut Db<'_>, task: &TaskRow, now: Timestamp) -> Result<()> {
    let records = records_in_history(db, task).await?;
    let Some(oldest) = records.first() else { return Ok(()) };
    let sql = Sql::new(format!(
        "SELECT {scheduled_at} FROM TaskRound WHERE taskId = ? AND scheduledAt >= ?",
        scheduled_at = db.engine.select_time("scheduledAt")
    ));
    let mut rows = db.select(sql.bind(&task.id).bind(oldest.scheduled_at)).await?;
    let known: HashSet<_> = rows.iter_mut().map(Row::time).collect::<Result<_>>()?;
    let missing = records.iter().filter(|record| !known.contains(&record.scheduled_at));
    let rows = missing.map(|record| RoundRow::new(&task.id, record, now).into_cells());
    db.insert_rows(&RoundRow::TABLE, rows.collect()).await
}

/// Returns the statements that store one of a task's records. Run them with the task's row locked.
pub(crate) fn replacement(task_id: &str, record: &Record, now: Timestamp) -> [Sql; 2] {
    let deletion = Sql::new("DELETE FROM TaskRound WHERE taskId = ? AND scheduledAt = ?");
    [
        deletion.bind(task_id).bind(record.scheduled_at),
        Sql::insert("TaskRound", RoundRow::new(task_id, record, now).into_columns()),
    ]
}

/// Returns the statement that makes a task recheck its waiting periods. Marking them ready is safe,
/// because each is checked before it opens.
pub(crate) fn recheck_waiting(task_id: &str) -> Sql {
    Sql::new("UPDATE TaskRound SET pending = 'ready' WHERE taskId = ? AND pending = 'waiting'")
        .bind(task_id)
}

/// Returns the statement that discards the periods that a task has not run yet.
pub(crate) fn drop_pending(task_id: &str) -> Sql {
    Sql::new(
        "UPDATE TaskRound SET pending = NULL WHERE taskId = ? AND pending IN ('ready', 'waiting')",
    )
    .bind(task_id)
}

/// Clamps a query's bound, because MySQL cannot represent times before the year 1.
fn since_1970(time: Timestamp) -> Timestamp {
    time.max(Timestamp::UNIX_EPOCH)
}
