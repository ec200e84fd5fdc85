//! Deletes history, audit entries and done tasks that are past their retention, a page at a time.
//!
//! Each page is read without locks, using an existing index. A transaction starts only if the page
//! has rows to delete, and it skips rows that a user or another server has locked.

mod rounds;
mod steps;

use std::time::Duration;

use taskbell_core::task::status::DONE;
use taskbell_core::time;

use super::AdminStore;
use crate::db::Db;
use crate::db::batch::{Column, Kind, Table};
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::db::value::{Cells, CivilTime, cells};
use crate::store::Result;
use crate::store::tables::task::unpadded;

pub(super) const PAGE_ROWS: usize = 500;

const HISTORY: Table = Table { name: "TaskHistory", key: &[Column("id", Kind::Int)], values: &[] };
const AUDIT: Table = Table { name: "TaskAudit", ..HISTORY };
const TASKS: Table = Table { name: "Task", key: &[Column("id", Kind::TaskId)], values: &[] };

/// The `nextTriggerTime` and id of the last task on a page.
pub type PurgeCursor = (String, String);

#[derive(Debug)]
pub struct Purged<Cursor> {
    pub deleted: usize,
    /// Where the next page starts. `None` if no later row is old enough.
    pub next: Option<Cursor>,
}

impl AdminStore {
    /// Reads the next page of history, and deletes the entries that ended more than `retention`
    /// ago.
    pub async fn purge_history(
        &self,
        retention: Duration,
        after: Option<i64>,
    ) -> Result<Purged<i64>> {
        self.purge_log(&HISTORY, "endedAt", retention, after).await
    }

    /// Like [`purge_history`](Self::purge_history), for the audit log.
    pub async fn purge_audit(
        &self,
        retention: Duration,
        after: Option<i64>,
    ) -> Result<Purged<i64>> {
        self.purge_log(&AUDIT, "at", retention, after).await
    }

    async fn purge_log(
        &self,
        table: &Table,
        time_column: &str,
        retention: Duration,
        after: Option<i64>,
    ) -> Result<Purged<i64>> {
        self.db
            .with_connection(async |db| {
                let now = db.moment().await?.now;
                let is_old =
                    format!("t.{time_column} < {}", db.literal(time::before(now, retention)));
                // Ids increase with time, so the scan stops when a page ends in a recent row. A row
                // dated in the future was written with a wrong clock, so it does not stop the scan.
                let sql = Sql::new(format!(
                    "SELECT t.id, {is_old}, {is_old} OR t.{time_column} > {} FROM {} AS t \
                     WHERE t.id > ? ORDER BY t.id LIMIT {PAGE_ROWS}",
                    db.engine.now(),
                    table.name,
                ));
                purge_page(db, table, sql, after, &is_old).await
            })
            .await
    }

    /// Reads the next page of tasks that were due more than `retention` ago, and deletes the
    /// one-shot tasks that are done and have no more recent history.
    pub async fn purge_done_tasks(
        &self,
        retention: Duration,
        after: Option<PurgeCursor>,
    ) -> Result<Purged<PurgeCursor>> {
        self.db
            .with_connection(async |db| {
                let at = db.moment().await?;
                let cutoff = time::before(at.now, retention);
                let was_due = format!(
                    "t.nextTriggerTime < {}",
                    db.literal(CivilTime::new(cutoff, at.column_zone))
                );
                let [history, requests, links] =
                    ["IX_TaskHistory_task", "IX_TaskRequest_task", "PRIMARY"]
                        .map(|index| db.engine.force_index(index));
                let is_purgeable = format!(
                    "{was_due} AND t.status = {DONE} AND t.openRound IS NULL AND {} = '' AND \
                     (SELECT 1 FROM TaskHistory AS h {history} WHERE h.taskId = t.id AND \
                     h.endedAt >= {} LIMIT 1) IS NULL AND (SELECT 1 FROM TaskRequest AS q \
                     {requests} WHERE q.taskId = t.id LIMIT 1) IS NULL AND (SELECT 1 FROM \
                     TaskLink AS l {links} JOIN Task AS c ON c.id = l.childId WHERE l.parentId = \
                     t.id AND c.status <> {DONE} LIMIT 1) IS NULL",
                    unpadded("t.cronString"),
                    db.literal(cutoff),
                );
                let resume = after.as_ref().map_or("", |_| {
                    "AND t.nextTriggerTime >= ? AND (t.nextTriggerTime > ? OR \
                     (t.nextTriggerTime = ? AND t.id > ?))"
                });
                let mut sql = Sql::new(format!(
                    "SELECT {next_trigger_time}, t.id, {is_purgeable} FROM {tasks} WHERE \
                     {was_due} {resume} ORDER BY t.nextTriggerTime, t.id LIMIT {PAGE_ROWS}",
                    tasks = db.engine.by_index("Task", "t", "IX_Task_nextTriggerTime"),
                    next_trigger_time = db.engine.select_time("t.nextTriggerTime")
                ));
                if let Some((due, id)) = after {
                    let due = CivilTime(due);
                    sql = sql.bind(&due).bind(&due).bind(due).bind(id);
                }
                let page = db.select(sql).await?;
                let is_full = page.len() == PAGE_ROWS;
                let mut purgeable = Vec::new();
                let mut next = None;
                for mut row in page {
                    let CivilTime(due) = row.get()?;
                    let id = row.text()?;
                    purgeable.extend(row.flag()?.then(|| cells![id]));
                    next = is_full.then_some((due, id));
                }
                Ok(Purged { deleted: delete_if(db, &TASKS, purgeable, &is_purgeable).await?, next })
            })
            .await
    }
}

/// `page` selects, for the rows after an id: the id, whether to delete the row, and whether the scan
/// goes on if the page ends there. `condition` is checked again once a row is locked.
async fn purge_page(
    db: &mut Db<'_>,
    table: &Table,
    page: Sql,
    after: Option<i64>,
    condition: &str,
) -> Result<Purged<i64>> {
    let page = db.select(page.bind(after.unwrap_or(i64::MIN))).await?;
    let is_full = page.len() == PAGE_ROWS;
    let mut old = Vec::new();
    let mut next = None;
    for mut row in page {
        let (id, is_old, goes_on) = (row.int()?, row.flag()?, row.flag()?);
        old.extend(is_old.then(|| cells![id]));
        next = (is_full && goes_on).then_some(id);
    }
    Ok(Purged { deleted: delete_if(db, table, old, condition).await?, next })
}

/// Deletes the rows with these ids that can be locked without waiting and still meet `condition`.
async fn delete_if(
    db: &mut Db<'_>,
    table: &Table,
    ids: Vec<Cells>,
    condition: &str,
) -> Result<usize> {
    if ids.is_empty() {
        return Ok(0);
    }
    db.begin().await?;
    let locked = ids_of(db, table, ids, db.engine.locking(Locking::SkipToDelete)).await?;
    // This is a separate statement, so that it sees everything committed before the rows were
    // locked.
    let confirmed = ids_of(db, table, locked, &format!("WHERE {condition}")).await?;
    let count = confirmed.len();
    db.delete_batch(table, confirmed.into_iter().collect()).await?;
    db.commit().await?;
    Ok(count)
}

async fn ids_of(db: &mut Db<'_>, table: &Table, ids: Vec<Cells>, tail: &str) -> Result<Vec<Cells>> {
    let sql = format!(
        "SELECT t.id FROM {} {} {} AS t {} ON t.id = j.id {tail}",
        db.engine.batch(table.key),
        db.engine.ordered_join(),
        table.name,
        db.engine.force_index("PRIMARY"),
    );
    let mut rows = db.select_batch(sql, ids.into_iter().collect()).await?;
    let ids = rows.iter_mut().map(|row| match table.key[0].1 {
        Kind::Int => row.int::<i64>().map(|id| cells![id]),
        _ => row.text().map(|id| cells![id]),
    });
    ids.collect()
}
