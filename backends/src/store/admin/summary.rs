//! `TaskSummary`: for each block of history ids, a row for each type, worker and outcome in it.
//!
//! It does the work of indexes on those columns and on the time, but servers write it a block at a
//! time, so that a run does not pay for it.

use std::time::Duration;

use taskbell_core::admin::stats::Cursor;
use taskbell_core::time;

use super::AdminStore;
use super::history_filter::HistoryFilter;
use super::scan::IdRange;
use super::terms::Terms;
use super::totals::CURSOR;
use crate::db::Db;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::tables::task_memo::{self, SharedState};

/// The `TaskMemo` row with the first id that is not summarized.
const SUMMARIZED: &str = "summarized";
const BLOCK_IDS: u64 = 4096;
const BLOCKS_AT_ONCE: u64 = 4;
/// After this long, no transaction can still add a row with a lower id.
const SETTLED_AFTER: Duration = Duration::from_secs(3600);

impl AdminStore {
    /// Summarizes the next blocks that are complete. Returns whether there may be more.
    pub async fn summarize_history(&self) -> Result<bool> {
        self.db
            .with_connection(async |db| {
                let SharedState { version, value: from } = task_memo::read::<u64>(db, SUMMARIZED).await?;
                let Some(to) = settled_up_to(db, from).await? else { return Ok(false) };
                db.begin().await?;
                if task_memo::replace(db, SUMMARIZED, version, &to).await? {
                    let oldest = IdRange::of_table(db, "TaskHistory").await?.first;
                    // The first statement drops what the purge has made useless.
                    db.script(format!(
                        "DELETE FROM TaskSummary WHERE firstId < {purged} OR firstId >= {from}; \
                         INSERT INTO TaskSummary (firstId, lastId, type, worker, outcome, isRetried, \
                         attempts, firstStartedAt, firstEndedAt, lastEndedAt) \
                         SELECT MIN(id), MAX(id), type, worker, outcome, COUNT(retryAt) > 0, COUNT(*), \
                         MIN(COALESCE(startedAt, endedAt)), MIN(endedAt), MAX(endedAt) \
                         FROM TaskHistory {primary} WHERE id >= {from} AND id < {to} \
                         GROUP BY id - id % {BLOCK_IDS}, type, worker, outcome, retryAt IS NOT NULL",
                        purged = block_of(oldest),
                        primary = db.engine.force_index("PRIMARY"),
                    ))
                    .await?;
                }
                db.commit().await.map(|()| true)
            })
            .await
    }
}

/// Starts again, because the history was truncated and its ids are used again.
pub(super) async fn reset(db: &mut Db<'_>) -> Result<()> {
    let sql = Sql::new("UPDATE TaskMemo SET value = '0', version = version + 1 WHERE name = ?");
    db.write(sql.bind(SUMMARIZED)).await.map(drop)
}

/// Returns the end of the next few blocks from `from` on, if no more rows can be added to them.
async fn settled_up_to(db: &mut Db<'_>, from: u64) -> Result<Option<u64>> {
    let sql = format!(
        "SELECT (SELECT MIN(id) FROM TaskHistory WHERE id >= {from}), (SELECT MAX(id) FROM TaskHistory)"
    );
    let mut ends = db.script_row(sql).await?;
    let (first, last) = (ends.int::<u64>()?, ends.int::<u64>()?);
    let to = block_of(last).min(block_of(first) + BLOCKS_AT_ONCE * BLOCK_IDS);
    if first == 0 || to <= first {
        return Ok(None);
    }
    let cursor = task_memo::read::<Cursor>(db, CURSOR).await?.value;
    let counted = cursor.gaps.first().map_or(cursor.last, |gap| gap.first);
    let sql = format!(
        "SELECT {}, {} FROM TaskHistory WHERE id >= {to} ORDER BY id LIMIT 1",
        db.engine.select_time("endedAt"),
        db.engine.select_now()
    );
    let mut next = db.script_row(sql).await?;
    let is_old = time::between(next.time()?, next.time()?) > SETTLED_AFTER;
    Ok((is_old || counted >= to as i64).then_some(to))
}

/// Returns the parts of `all` that may hold matches, newest first. Their counts leave out the
/// filter's task, search and error.
pub(super) async fn ranges(
    db: &mut Db<'_>,
    filter: &HistoryFilter,
    all: IdRange,
) -> Result<Vec<IdRange>> {
    // A value past the last id is left from before the history was truncated.
    let summarized = Some(task_memo::read::<u64>(db, SUMMARIZED).await?.value)
        .filter(|to| *to <= all.last)
        .unwrap_or(0);
    let may_match = filter
        .shared_terms(db)
        .when(filter.only_final, "h.isRetried = FALSE")
        .and("h.lastEndedAt >= ?", filter.since)
        .and("h.firstStartedAt < ?", filter.started_before)
        .and("h.firstEndedAt < ?", filter.ended_before);
    let all_match = Terms::new(db)
        .and("h.firstId >= ?", Some(all.first))
        .and("h.firstEndedAt >= ?", filter.since)
        .and("h.lastEndedAt < ?", filter.started_before)
        .and("h.lastEndedAt < ?", filter.ended_before);
    let sql = format!(
        "SELECT MIN(h.firstId), MAX(h.lastId), {}, MIN(CASE WHEN {} THEN 1 ELSE 0 END) = 1 \
         FROM TaskSummary AS h WHERE h.firstId < {summarized} AND h.lastId >= {} AND {} \
         GROUP BY h.firstId - h.firstId % {BLOCK_IDS} ORDER BY 1 DESC",
        db.engine.select_as_text("SUM(h.attempts)"),
        all_match.sql(),
        all.first,
        may_match.sql(),
    );
    let mut ranges = IdRange { first: all.first.max(summarized), ..all }.windows();
    for mut row in db.script(sql).await? {
        let (first, last, attempts) = (row.int()?, row.int()?, row.json()?);
        ranges.push(IdRange { first, last, matches: row.flag()?.then_some(attempts) });
    }
    Ok(ranges)
}

fn block_of(id: u64) -> u64 {
    id - id % BLOCK_IDS
}
