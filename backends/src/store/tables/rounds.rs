//! `TaskRound`: how each planned time has fared, for tasks in chains and those with `finish_by`.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use taskbell_core::chain::{Chain, Pending, Record, RoundOutcome};
use taskbell_core::rules::RoundEnd;
use taskbell_core::run::Origin;
use taskbell_core::task::TaskRow;
use taskbell_core::time;

use super::{Row, TASK_ID};
use crate::db::batch::{Column, Kind, Table};
use crate::db::writes::cells;
use crate::db::{Db, Sql, literal, utc};
use crate::store::admin::Purged;
use crate::store::runs::open::requested;
use crate::store::{AdminStore, Result};

const RECORD_COLUMNS: &str = "CAST(scheduledAt AS CHAR), round, outcome, isManual, pending, isBackfill, CAST(changedAt AS CHAR)";
const ROUNDS: Table = Table {
    name: "TaskRound",
    key: &[TASK_ID, Column("scheduledAt", Kind::Short)],
    values: &["round", "outcome", "isManual", "changedAt"],
};

const PAGE_ROWS: usize = 500;
/// How much of a task's history is read when it gets its first child.
const MAX_HISTORY_ROWS: usize = 20_000;
/// Longer than a round is reported as unfinished.
const MIN_RETENTION: Duration = Duration::from_secs(8 * 86_400);

impl Row {
    fn record(&mut self) -> Result<Record> {
        Ok(Record {
            scheduled_at: self.time()?,
            round: self.optional_int()?.map(|round| round as u32),
            outcome: self.optional_word()?,
            is_manual: self.flag()?,
            pending: self.optional_word()?,
            is_backfill: self.flag()?,
            changed_at: self.time()?,
        })
    }
}

impl AdminStore {
    /// Deletes a page of the records that have not changed for `kept`. A task keeps its last round,
    /// and the periods that are ready to run.
    pub async fn purge_rounds(&self, kept: Duration) -> Result<Purged<()>> {
        self.db
            .with_connection(async |db| {
                let now = db.moment().await?.now;
                let cutoff = time::before(now, kept.max(MIN_RETENTION));
                let sql = Sql::new(format!(
                    "SELECT d.taskId, CAST(d.scheduledAt AS CHAR), t.id IS NOT NULL AND ( \
                     COALESCE(d.pending, '') = 'ready' OR (SELECT 1 FROM TaskRound AS l {} \
                     WHERE l.taskId = d.taskId AND l.scheduledAt > d.scheduledAt \
                     AND l.round IS NOT NULL AND l.isManual = 0 LIMIT 1) IS NULL) \
                 FROM TaskRound AS d LEFT JOIN Task AS t ON t.id = d.taskId \
                 WHERE d.changedAt < ? ORDER BY d.changedAt LIMIT {PAGE_ROWS}",
                    db.engine.force_index("PRIMARY"),
                ));
                let page = db.select(sql.time(cutoff)).await?;
                let (next, mut deleted) = ((page.len() == PAGE_ROWS).then_some(()), 0);
                for mut row in page {
                    let (id, time, stays) = (row.text()?, row.time()?, row.flag()?);
                    let key = "WHERE taskId = ? AND scheduledAt = ? AND changedAt < ?";
                    let sql = match stays {
                        // Which takes it out of the next walk's way.
                        true => {
                            Sql::new(format!("UPDATE TaskRound SET changedAt = ? {key}")).time(now)
                        }
                        false => Sql::new(format!("DELETE FROM TaskRound {key}")),
                    };
                    let matched = db.write(sql.bind(id).time(time).time(cutoff)).await?;
                    deleted += if stays { 0 } else { matched as usize };
                }
                Ok(Purged { deleted, next })
            })
            .await
    }
}

/// Asks `rule` until it has had all the records that it looks for.
pub(crate) async fn with_records<T>(
    db: &mut Db<'_>,
    chain: &mut Chain,
    rule: impl Fn(&Chain) -> T,
) -> Result<T> {
    loop {
        let (answer, missing) = (rule(chain), chain.records.take_missing());
        if missing.is_empty() {
            return Ok(answer);
        }
        let primary = db.engine.force_index("PRIMARY");
        let selects = missing.iter().enumerate().map(|(at, (id, [from, to]))| {
            format!(
                "SELECT {at}, {RECORD_COLUMNS} FROM TaskRound {primary} WHERE taskId = {} \
                 AND scheduledAt BETWEEN '{}' AND '{}' ORDER BY scheduledAt DESC LIMIT {PAGE_ROWS}",
                literal::text(id.as_bytes(), db.engine),
                bound(*from),
                bound(*to),
            )
        });
        let sql = selects.collect::<Vec<_>>().join("; ");
        for mut row in db.script(sql).await? {
            chain.records.add(&missing[row.int::<usize>()?].0, row.record()?);
        }
    }
}

/// The first to run of those that are ready, or the latest of those that wait.
pub(crate) async fn pending_periods(
    db: &mut Db<'_>,
    task_id: &str,
    pending: Pending,
    limit: usize,
) -> Result<Vec<Record>> {
    let order = if pending == Pending::Ready { "" } else { "DESC" };
    let sql = Sql::new(format!(
        "SELECT {RECORD_COLUMNS} FROM TaskRound {} WHERE taskId = ? AND pending = ? \
         ORDER BY isBackfill {order}, scheduledAt {order} LIMIT {limit}",
        db.engine.force_index("IX_TaskRound_pending"),
    ));
    let sql = sql.bind(task_id.to_owned()).bind(pending.as_str().to_owned());
    db.select(sql).await?.iter_mut().map(Row::record).collect()
}

/// The latest planned time that the task has had a round for.
pub(crate) async fn last_recorded(db: &mut Db<'_>, task_id: &str) -> Result<Option<Timestamp>> {
    let sql = Sql::new(format!(
        "SELECT CAST(scheduledAt AS CHAR) FROM TaskRound {} WHERE taskId = ? \
         AND round IS NOT NULL AND isManual = 0 ORDER BY scheduledAt DESC LIMIT 1",
        db.engine.force_index("PRIMARY"),
    ));
    db.select(sql.bind(task_id.to_owned())).await?.pop().map(|mut row| row.time()).transpose()
}

/// The caller holds the task's row.
pub(crate) async fn record_end(db: &mut Db<'_>, end: &RoundEnd) -> Result<()> {
    let (now, outcome) = (db.engine.now(), end.outcome.as_str().to_owned());
    let round = end.round.as_ref().map(|(number, _)| number.to_string());
    let values = match round {
        Some(_) => "round = ?, outcome = ?, pending = NULLIF(pending, 'open')",
        None => "round = COALESCE(round, ?), outcome = COALESCE(outcome, ?)",
    };
    let sql = Sql::new(format!(
        "UPDATE TaskRound SET {values}, changedAt = {now} WHERE taskId = ? AND scheduledAt = ?"
    ));
    let keyed = |sql: Sql| {
        let sql = sql.bind(round.clone()).bind(outcome.clone());
        sql.bind(end.task_id.clone()).time(end.scheduled_at)
    };
    // A period has a record before it opens. A last round with none follows one-shot tasks.
    if db.write(keyed(sql)).await? == 0 && end.origin != Origin::LastParents {
        let sql = Sql::new(format!(
            "INSERT INTO TaskRound (round, outcome, taskId, scheduledAt, isManual, changedAt) \
             VALUES (?, ?, ?, ?, ?, {now})"
        ));
        db.write(keyed(sql).int(end.origin == Origin::Manual)).await?;
    }
    if end.origin == Origin::Backfill && end.outcome == RoundOutcome::Failed {
        let sql = "UPDATE TaskRound SET noDownstream = ? WHERE taskId = ? AND scheduledAt = ?";
        let sql = Sql::new(sql).int(has_no_downstream(db, end).await?);
        db.write(sql.bind(end.task_id.clone()).time(end.scheduled_at)).await?;
    }
    Ok(())
}

/// Whether the round is of a backfill that leaves out the task's children, or reruns one.
pub(crate) async fn has_no_downstream(db: &mut Db<'_>, end: &RoundEnd) -> Result<bool> {
    let Some((_, round_id)) = &end.round else { return Ok(false) };
    match end.origin {
        Origin::Backfill => Ok(requested::request_of(db, &end.task_id, round_id)
            .await?
            .is_some_and(|it| it.no_downstream)),
        Origin::Rerun => {
            let sql = Sql::new(
                "SELECT 1 FROM TaskRound WHERE taskId = ? AND scheduledAt = ? AND noDownstream = 1",
            );
            Ok(!db.select(sql.bind(end.task_id.clone()).time(end.scheduled_at)).await?.is_empty())
        }
        _ => Ok(false),
    }
}

/// How the task's latest rounds ended, oldest first, as far as its history shows.
pub(crate) async fn records_in_history(db: &mut Db<'_>, task: &TaskRow) -> Result<Vec<Record>> {
    let sql = Sql::new(format!(
        "SELECT CAST(MAX(scheduledAt) AS CHAR), MAX(round), MAX(origin), \
             MIN(outcome IN ('succeeded', 'skipped')), COUNT(*), CAST(MAX(endedAt) AS CHAR) \
         FROM (SELECT id, roundId, round, scheduledAt, origin, outcome, endedAt FROM TaskHistory {} \
             WHERE taskId = ? AND roundId IS NOT NULL AND retryAt IS NULL \
             ORDER BY id DESC LIMIT {MAX_HISTORY_ROWS}) AS h \
         GROUP BY roundId ORDER BY MAX(id) DESC",
        db.engine.force_index("IX_TaskHistory_task"),
    ));
    let (mut records, mut rows) = (BTreeMap::<Timestamp, Record>::new(), 0);
    for mut row in db.select(sql.bind(task.id.clone())).await? {
        let (scheduled_at, round, origin) = (row.time()?, row.int::<u32>()?, row.word()?);
        let outcome = if row.flag()? { RoundOutcome::Succeeded } else { RoundOutcome::Failed };
        rows += row.int::<usize>()?;
        // The oldest may be cut off, and the newest still open.
        if rows < MAX_HISTORY_ROWS && i64::from(round) < task.progress.round {
            let (round, outcome) = (Some(round), Some(outcome));
            let last = Record {
                scheduled_at,
                round,
                outcome,
                changed_at: row.time()?,
                ..Record::default()
            };
            // A round after others that has no record was planned for when it opened.
            records.entry(scheduled_at).or_insert(last).is_manual |=
                Origin::Manual == origin || task.has_parents();
        }
    }
    Ok(records.into_values().collect())
}

/// Adds the records that the task's history has and the table lacks. The caller holds its row.
pub(crate) async fn record_history(db: &mut Db<'_>, task: &TaskRow, now: Timestamp) -> Result<()> {
    let records = records_in_history(db, task).await?;
    let Some(oldest) = records.first() else { return Ok(()) };
    let sql = Sql::new(
        "SELECT CAST(scheduledAt AS CHAR) FROM TaskRound WHERE taskId = ? AND scheduledAt >= ?",
    );
    let mut rows = db.select(sql.bind(task.id.clone()).time(oldest.scheduled_at)).await?;
    let known: HashSet<_> = rows.iter_mut().map(Row::time).collect::<Result<_>>()?;
    let rows = records.iter().filter(|it| !known.contains(&it.scheduled_at)).map(|it| {
        cells![
            task.id,
            utc(it.scheduled_at),
            it.round,
            it.outcome,
            u8::from(it.is_manual),
            utc(now)
        ]
    });
    db.insert_rows(&ROUNDS, rows.collect()).await
}

/// What stores one of a task's records. Whoever runs it holds the task's row.
pub(crate) fn replacement(task_id: &str, record: &Record, now: Timestamp) -> [Sql; 2] {
    let keyed = |sql: &str| Sql::new(sql).bind(task_id.to_owned()).time(record.scheduled_at);
    let insertion = keyed(
        "INSERT INTO TaskRound (taskId, scheduledAt, isManual, isBackfill, round, outcome, pending, \
         changedAt) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
    );
    let insertion = (insertion.int(record.is_manual).int(record.is_backfill))
        .bind(record.round.map(|round| round.to_string()))
        .bind(record.outcome.map(|it| it.as_str().to_owned()))
        .bind(record.pending.map(|it| it.as_str().to_owned()));
    [keyed("DELETE FROM TaskRound WHERE taskId = ? AND scheduledAt = ?"), insertion.time(now)]
}

/// What has a task look at its waiting periods again. Each is checked before it opens.
pub(crate) fn recheck_waiting(task_id: &str) -> Sql {
    Sql::new("UPDATE TaskRound SET pending = 'ready' WHERE taskId = ? AND pending = 'waiting'")
        .bind(task_id.to_owned())
}

/// What makes a task forget the periods that it has yet to run.
pub(crate) fn drop_pending(task_id: &str) -> Sql {
    Sql::new(
        "UPDATE TaskRound SET pending = NULL WHERE taskId = ? AND pending IN ('ready', 'waiting')",
    )
    .bind(task_id.to_owned())
}

/// MySQL has no times before the year 1.
fn bound(time: Timestamp) -> String {
    utc(time.max(Timestamp::UNIX_EPOCH))
}
