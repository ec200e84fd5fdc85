//! Deleting history, audit and done tasks that are past their retention, a page at a time.
//!
//! A page is read with no lock, along an index that exists anyway. Only if it has something to
//! delete does a transaction begin, and that skips the rows which a user or another server holds.

mod rounds;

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
pub struct Purged<Place> {
    pub deleted: usize,
    /// Where the next page starts; `None` once nothing further on is old enough.
    pub next: Option<Place>,
}

impl AdminStore {
    /// Deletes, of the next page of history, what ended more than `kept` ago.
    pub async fn purge_history(&self, kept: Duration, after: Option<i64>) -> Result<Purged<i64>> {
        self.purge_log(&HISTORY, "endedAt", kept, after).await
    }

    /// The same for the audit trail.
    pub async fn purge_audit(&self, kept: Duration, after: Option<i64>) -> Result<Purged<i64>> {
        self.purge_log(&AUDIT, "at", kept, after).await
    }

    async fn purge_log(
        &self,
        table: &Table,
        dated: &str,
        kept: Duration,
        after: Option<i64>,
    ) -> Result<Purged<i64>> {
        self.db
            .with_connection(async |db| {
                let now = db.moment().await?.now;
                let is_old = format!("t.{dated} < {}", db.literal(time::before(now, kept)));
                // Ids rise with time, so the walk ends at the first young row. One that is dated in
                // the future was written under a wrong clock, and says nothing of those after it.
                let sql = Sql::new(format!(
                    "SELECT t.id, {is_old}, t.{dated} > {} FROM {} AS t WHERE t.id > ? ORDER BY \
                     t.id LIMIT {PAGE_ROWS}",
                    db.engine.now(),
                    table.name,
                ));
                let page = db.select(sql.bind(after.unwrap_or(i64::MIN))).await?;
                let (is_full, mut old, mut next) = (page.len() == PAGE_ROWS, Vec::new(), None);
                for mut row in page {
                    let (id, is_old, is_ahead) = (row.int()?, row.flag()?, row.flag()?);
                    old.extend(is_old.then(|| cells![id]));
                    next = (is_full && (is_old || is_ahead)).then_some(id);
                }
                Ok(Purged { deleted: delete_if(db, table, old, &is_old).await?, next })
            })
            .await
    }

    /// Deletes, of the next page of tasks that were due more than `kept` ago, the one-shot tasks
    /// that are done and have no younger history.
    pub async fn purge_done_tasks(
        &self,
        kept: Duration,
        after: Option<PurgeCursor>,
    ) -> Result<Purged<PurgeCursor>> {
        self.db
            .with_connection(async |db| {
                let at = db.moment().await?;
                let cutoff = time::before(at.now, kept);
                let was_due = format!(
                    "t.nextTriggerTime < {}",
                    db.literal(CivilTime::new(cutoff, at.column_zone))
                );
                let [history, requests, links] =
                    ["IX_TaskHistory_task", "IX_TaskRequest_task", "PRIMARY"]
                        .map(|index| db.engine.force_index(index));
                let is_spent = format!(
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
                    "SELECT {next_trigger_time}, t.id, {is_spent} FROM Task AS t WHERE \
                     {was_due} {resume} ORDER BY t.nextTriggerTime, t.id LIMIT {PAGE_ROWS}",
                    next_trigger_time = db.engine.select_time("t.nextTriggerTime")
                ));
                if let Some((due, id)) = after {
                    let due = CivilTime(due);
                    sql = sql.bind(&due).bind(&due).bind(due).bind(id);
                }
                let page = db.select(sql).await?;
                let (is_full, mut spent, mut next) = (page.len() == PAGE_ROWS, Vec::new(), None);
                for mut row in page {
                    let CivilTime(due) = row.get()?;
                    let id = row.text()?;
                    spent.extend(row.flag()?.then(|| cells![id]));
                    next = is_full.then_some((due, id));
                }
                Ok(Purged { deleted: delete_if(db, &TASKS, spent, &is_spent).await?, next })
            })
            .await
    }
}

/// Deletes the rows with these ids that are free to lock, and then still meet `condition`.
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
    let locked = ids_of(db, table, ids, db.engine.locking(Locking::Skip)).await?;
    // A statement of its own, so that it sees all that was committed before the locks.
    let doomed = ids_of(db, table, locked, &format!("WHERE {condition}")).await?;
    let count = doomed.len();
    db.delete_batch(table, doomed.into_iter().collect()).await?;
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
