//! Adds new history rows to `TaskStat`. Each row is counted once, whichever server does it.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::Offset;
use serde::Serialize;
use serde::de::DeserializeOwned;
use taskbell_core::admin::stats::{self, Attempt, Cursor, Failures, Gap, RecentOutcomes};
use taskbell_core::name::Name;
use taskbell_core::run::history::Outcome;
use taskbell_core::word::Word;

use super::search::texts;
use super::stats::add_stats;
use super::totals::CURSOR;
use super::{AdminStore, summary, totals};
use crate::db::Db;
use crate::db::engine::OpenWrites;
use crate::db::record::{TableRow, record};
use crate::db::row::Row;
use crate::db::value::CivilTime;
use crate::store::tables::task_memo;
use crate::store::tables::task_memo::SharedState;
use crate::store::{Result, StoreError};

/// The name of the `TaskMemo` row that holds the recent failures.
pub(super) const FAILURES: &str = "failures";
/// The same, for the latest outcomes of the types that have had a failure.
pub(super) const OUTCOMES: &str = "outcomes";

const PAGE_ROWS: usize = 5000;
const GAPS_PER_QUERY: usize = 500;
const WRITER_CHECKS: usize = 5;
const WRITER_CHECK_INTERVAL: Duration = Duration::from_millis(50);
const MAX_ERROR_CHARS: usize = 300;

impl AdminStore {
    /// Adds the next page of history to the statistics. Returns whether there may be more.
    pub async fn roll_up_history(&self) -> Result<bool> {
        self.db
            .with_connection(async |db| {
                let SharedState { version, value: before } =
                    task_memo::read::<Cursor>(db, CURSOR).await?;
                let (now, newest) = newest_row(db).await?;
                let was_truncated =
                    newest.is_some_and(|(id, ended_at)| before.was_truncated(id, ended_at));
                let mut cursor = if was_truncated { Cursor::default() } else { before.clone() };
                let has_new = newest.is_some_and(|(id, _)| id > cursor.last);
                let (rows, is_full) = uncounted(db, &cursor, has_new).await?;
                let mut attempts = Vec::new();
                for mut row in rows {
                    let row = AttemptRow::decode(&mut row)?;
                    cursor.pass(row.id, row.ended_at, now);
                    attempts.extend(row.into_attempt());
                }
                close_gaps(db, &mut cursor, now).await?;
                if cursor == before {
                    return Ok(false);
                }

                db.begin().await?;
                let is_written = task_memo::replace(db, CURSOR, version, &cursor).await?;
                if is_written {
                    add_stats(db, stats::roll_up(&attempts, now)).await?;
                    update(db, FAILURES, |failures: &mut Failures| failures.note(&attempts, now))
                        .await?;
                    update(db, OUTCOMES, |recent: &mut RecentOutcomes| recent.note(&attempts, now))
                        .await?;
                    if was_truncated {
                        summary::reset(db).await?;
                    }
                    totals::add_totals(db, &attempts, version + 1).await?;
                }
                db.commit().await?;
                Ok(is_full || !is_written)
            })
            .await
    }
}

/// Returns the current time, and the id and end time of the last history row.
async fn newest_row(db: &mut Db<'_>) -> Result<(Timestamp, Option<(i64, Timestamp)>)> {
    let sql = format!(
        "SELECT {}; SELECT id, {ended_at} FROM TaskHistory ORDER BY id DESC LIMIT 1",
        db.engine.select_now(),
        ended_at = db.engine.select_time("endedAt")
    );
    let mut rows = db.script(sql).await?.into_iter();
    let now = rows.next().ok_or_else(StoreError::no_row)?.time()?;
    let Some(mut row) = rows.next() else { return Ok((now, None)) };
    Ok((now, Some((row.int()?, row.time()?))))
}

/// Returns a page of the rows in the cursor's gaps and after it, and whether the page is full.
async fn uncounted(db: &mut Db<'_>, cursor: &Cursor, has_new: bool) -> Result<(Vec<Row>, bool)> {
    let columns = AttemptRow::select_list_with(db, "", |column| {
        (column == "error").then(|| format!("SUBSTR(error, 1, {MAX_ERROR_CHARS})"))
    });
    let filters = cursor.gaps.chunks(GAPS_PER_QUERY).map(within);
    let mut rows = Vec::new();
    for filter in filters.chain(has_new.then(|| format!("id > {}", cursor.last))) {
        let sql = format!(
            "SELECT {columns} FROM TaskHistory {} WHERE {filter} ORDER BY id LIMIT {}",
            db.engine.force_index("PRIMARY"),
            PAGE_ROWS - rows.len()
        );
        rows.extend(db.script(sql).await?);
        if rows.len() == PAGE_ROWS {
            return Ok((rows, true));
        }
    }
    Ok((rows, false))
}

/// Drops the gaps that no transaction will fill. A transaction may stay open as long as its
/// worker's lease, so a timeout is not enough: this also checks for uncommitted rows.
async fn close_gaps(db: &mut Db<'_>, cursor: &mut Cursor, now: Timestamp) -> Result<()> {
    let open_writes = db.engine.open_writes("TaskHistory");
    let settled = cursor.take_settled(now);
    let (begin, commit) = match open_writes {
        OpenWrites::InOrder => {
            cursor.gaps.clear();
            return Ok(());
        }
        OpenWrites::DirtyRead(begin) => (format!("{begin}; "), "; COMMIT"),
        OpenWrites::Writers(query) if settled.is_empty() || writers_end(db, &query).await? => {
            Default::default()
        }
        OpenWrites::Writers(_) => {
            let firsts = Vec::from_iter(settled.iter().map(|gap| gap.first));
            cursor.keep_filled(settled, &firsts);
            return Ok(());
        }
    };
    for settled in settled.chunks(GAPS_PER_QUERY) {
        let primary = db.engine.force_index("PRIMARY");
        let filter = within(settled);
        let sql = format!("{begin}SELECT id FROM TaskHistory {primary} WHERE {filter}{commit}");
        let written: Result<Vec<i64>> = db.script(sql).await?.iter_mut().map(Row::int).collect();
        cursor.keep_filled(settled.to_vec(), &written?);
    }
    Ok(())
}

/// Waits briefly for the transactions that are writing to the history now. Returns whether all of
/// them have ended.
async fn writers_end(db: &mut Db<'_>, query: &str) -> Result<bool> {
    let mut open = texts(db.script(query).await?)?;
    for _ in 0..WRITER_CHECKS {
        if open.is_empty() {
            break;
        }
        tokio::time::sleep(WRITER_CHECK_INTERVAL).await;
        let writers = texts(db.script(query).await?)?;
        open.retain(|writer| writers.contains(writer));
    }
    Ok(open.is_empty())
}

/// Changes a row of `TaskMemo`, which the lock on the cursor's row protects too.
async fn update<T>(db: &mut Db<'_>, name: &str, change: impl FnOnce(&mut T)) -> Result<()>
where
    T: Clone + Default + PartialEq + Serialize + DeserializeOwned,
{
    let SharedState { version, value: before } = task_memo::read::<T>(db, name).await?;
    let mut value = before.clone();
    change(&mut value);
    if value != before {
        task_memo::replace(db, name, version, &value).await?;
    }
    Ok(())
}

fn within(gaps: &[Gap]) -> String {
    let ranges = gaps.iter().map(|gap| format!("id BETWEEN {} AND {}", gap.first, gap.last));
    ranges.collect::<Vec<_>>().join(" OR ")
}

record! {
    /// The history columns that the statistics need. Enum values and times are decoded later and
    /// leniently, because a later release may write values that this one does not know.
    struct AttemptRow in "TaskHistory" {
        read_only {
            id: i64 = "id",
            ended_at: Timestamp = "endedAt",
            outcome: String = "outcome",
            task_id: String = "taskId",
            task_type: Name = "type",
            round_id: String = "roundId",
            origin: String = "origin",
            phase: String = "step",
            shard: u32 = "shard",
            attempt: u32 = "attempt",
            error: Option<String> = "error",
            retry_at: Option<Timestamp> = "retryAt",
            scheduled_at: CivilTime = "scheduledAt",
            started_at: CivilTime = "startedAt",
        }
    }
}

impl AttemptRow {
    /// `None` if the outcome is unknown.
    fn into_attempt(self) -> Option<Attempt> {
        Some(Attempt {
            outcome: Outcome::from_word(&self.outcome)?,
            task_id: self.task_id,
            task_type: self.task_type.to_string(),
            round_id: self.round_id,
            origin: Word::from_word(&self.origin),
            phase: Word::from_word(&self.phase),
            shard: self.shard,
            number: self.attempt,
            error: self.error,
            retry_at: self.retry_at,
            scheduled_at: self.scheduled_at.in_zone(Offset::UTC),
            started_at: self.started_at.in_zone(Offset::UTC),
            ended_at: self.ended_at,
        })
    }
}
