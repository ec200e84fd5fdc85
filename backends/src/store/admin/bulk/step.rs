//! One transaction of a bulk action: it lists more of its tasks, or changes a batch of them.

use std::time::Duration;

use taskbell_core::admin::bulk::{BatchSize, BulkState, next_batch_at};
use taskbell_core::limits::{ERROR_CHARS, truncate};
use taskbell_core::operation::Operation;
use taskbell_core::rate;
use taskbell_core::task::TaskRow;
use taskbell_core::time::{self, Moment};

use super::super::AdminStore;
use super::super::page::Cursor;
use super::super::search::{Search, texts};
use super::change::change_tasks;
use super::{Bulk, BulkBatch, by_id};
use crate::db::Db;
use crate::db::batch::{Column, Kind, Table, listed};
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::db::value::cells;
use crate::store::Result;
use crate::store::tables::task::Reading;
use crate::store::tables::{TASK_ID, snapshot, task};

const ITEMS: Table =
    Table { name: "TaskBulkItem", key: &[Column("bulkId", Kind::Int), TASK_ID], values: &[] };
const LISTED_AT_ONCE: usize = 5000;
/// The wait when another server has the action, or transactions hold all its remaining tasks.
const LOCKED_WAIT: Duration = Duration::from_millis(200);

pub enum BulkStep {
    Ended,
    Wait(Duration),
    Changed(BulkBatch),
}

impl AdminStore {
    /// `position` is the last task that this caller has tried. It lets the caller get past locked
    /// tasks, which it comes back to at the end.
    pub async fn step_bulk(
        &self,
        id: u64,
        size: BatchSize,
        position: &mut Option<String>,
    ) -> Result<BulkStep> {
        let Some(bulk) = self.bulk(id).await? else { return Ok(BulkStep::Ended) };
        match bulk.state {
            BulkState::Listing => {
                self.db.with_connection(async |db| list_more(db, &bulk).await).await
            }
            BulkState::Running => {
                let changing = self
                    .db
                    .with_connection(async |db| self.change_batch(db, id, size, position).await);
                let (mut step, changed) = changing.await?;
                if let (BulkStep::Changed(batch), false) = (&mut step, changed.is_empty()) {
                    batch.committed.push(
                        self.controls.apply_to_runs(&bulk.request().operation, &changed).await,
                    );
                }
                Ok(step)
            }
            BulkState::Done | BulkState::Stopped => Ok(BulkStep::Ended),
        }
    }

    /// Tells other servers that the action is not stalled. Returns false if it has ended.
    pub async fn keep_bulk_alive(&self, id: u64) -> Result<bool> {
        self.db
            .with_connection(async |db| {
                let now = db.engine.now();
                let sql = format!(
                    "UPDATE TaskBulk SET nextAt = CASE WHEN nextAt < {now} THEN {now} ELSE nextAt END \
                     WHERE id = ? AND activeKey IS NOT NULL"
                );
                Ok(db.write(Sql::new(sql).bind(id)).await? > 0)
            })
            .await
    }

    /// Also returns the ids of the tasks that it changed.
    async fn change_batch(
        &self,
        db: &mut Db<'_>,
        id: u64,
        size: BatchSize,
        position: &mut Option<String>,
    ) -> Result<(BulkStep, Vec<String>)> {
        let mut snapshot = snapshot::begin_for_opening(db).await?;
        let at = snapshot.at;
        let wait = async |db: &mut Db<'_>, time| {
            db.commit().await.map(|()| (BulkStep::Wait(time), Vec::new()))
        };
        let locked = by_id(db, id, Locking::Skip).await?;
        let Some(mut bulk) = locked.filter(|bulk| bulk.state == BulkState::Running) else {
            return wait(db, LOCKED_WAIT).await;
        };
        let request = bulk.request().clone();
        let interval = request.rate.as_deref().and_then(|rate| rate::parse_interval(rate).ok());
        if interval.is_some() && bulk.next_at > at.now {
            return wait(db, time::between(at.now, bulk.next_at)).await;
        }
        let ids = pending(db, id, position.as_deref(), size.get(interval)).await?;
        let was_at_start = std::mem::replace(position, ids.last().cloned()).is_none();
        if ids.is_empty() && !was_at_start {
            return wait(db, LOCKED_WAIT).await;
        }

        let changed =
            if ids.is_empty() { Vec::new() } else { change_items(db, &mut bulk, &ids, at).await? };
        bulk.next_at = next_batch_at(bulk.next_at, at.now, changed.len(), interval);
        if ids.is_empty() || bulk.finished() == bulk.total {
            bulk.end(BulkState::Done, at.now);
        }
        bulk.save(db).await?;
        let mut batch = BulkBatch::new(&request.operation, &changed, at);
        let changed_ids = changed.iter().map(|task| task.id.clone()).collect();
        // Reruns open here, so that the loop which opens due rounds is not slowed by them.
        if matches!(request.operation, Operation::Rerun { .. }) {
            let requested = changed.into_iter().map(|task| TaskRow { requested: true, ..task });
            let (opened, _) =
                self.runs.open_requests_of(db, requested.collect(), &mut snapshot).await?;
            batch.committed.push(opened);
        }
        db.commit().await.map(|()| (BulkStep::Changed(batch), changed_ids))
    }
}

/// The search comes before the transaction, which on SQLite would hold up every other writer.
async fn list_more(db: &mut Db<'_>, seen: &Bulk) -> Result<BulkStep> {
    let search = Search::new(db, &seen.request().filter).await?;
    let cursor = seen.listed_to.clone().map(Cursor::After);
    let ids = search.beyond(db, cursor.as_ref(), LISTED_AT_ONCE).await?;
    let now = db.begin().await?.now;
    let is_as_seen = |bulk: &Bulk| bulk.state == seen.state && bulk.listed_to == seen.listed_to;
    let Some(mut bulk) = by_id(db, seen.id, Locking::Skip).await?.filter(is_as_seen) else {
        return db.commit().await.map(|()| BulkStep::Wait(LOCKED_WAIT));
    };
    db.insert_rows(&ITEMS, ids.iter().map(|id| cells![bulk.id, id]).collect()).await?;
    if ids.len() < LISTED_AT_ONCE {
        let sql = format!("SELECT COUNT(*) FROM TaskBulkItem WHERE bulkId = {}", bulk.id);
        (bulk.state, bulk.total) = (BulkState::Running, db.script_row(sql).await?.int()?);
    }
    (bulk.listed_to, bulk.next_at) = (ids.last().cloned(), now);
    bulk.save(db).await?;
    db.commit().await.map(|()| BulkStep::Wait(Duration::ZERO))
}

async fn pending(
    db: &mut Db<'_>,
    id: u64,
    after: Option<&str>,
    limit: usize,
) -> Result<Vec<String>> {
    let after = after.map_or(String::new(), |task| format!("AND taskId > {}", db.literal(task)));
    let sql = format!(
        "SELECT taskId FROM TaskBulkItem WHERE bulkId = {id} {after} AND error IS NULL AND NOT isChanged ORDER BY taskId LIMIT {limit}"
    );
    texts(db.script(sql).await?)
}

/// Changes those of `ids` that still match and are not locked, and counts them in `bulk`. Returns
/// the tasks that changed, as they were before.
async fn change_items(
    db: &mut Db<'_>,
    bulk: &mut Bulk,
    ids: &[String],
    at: Moment,
) -> Result<Vec<TaskRow>> {
    let request = bulk.request().clone();
    let is_delete = matches!(request.operation, Operation::Delete { .. });
    let locking = if is_delete { Locking::SkipToDelete } else { Locking::Skip };
    let mut locked =
        task::by_ids(db, ids.iter().map(String::as_str).collect(), Reading::Whole, locking).await?;
    let among = format!("t.id IN ({})", listed(ids, |id| db.literal(id)));
    let matching = Search::among(db, &request.filter.sql(db, at), &among).await?;
    let tasks = Vec::from_iter(matching.iter().filter_map(|id| locked.remove(id)));
    // The time of a pause leads to its audit entry.
    let is_pause = matches!(request.operation, Operation::Pause { .. });
    let moment = Moment { now: if is_pause { bulk.created_at } else { at.now }, ..at };
    let results = change_tasks(db, &tasks, &request.operation, moment).await?;

    let mut unchanged = Vec::from_iter(ids.iter().filter(|id| !matching.contains(id)));
    let mut changed = Vec::new();
    for (task, result) in tasks.iter().zip(results) {
        match result {
            Ok(true) => changed.push(task.clone()),
            Ok(false) => unchanged.push(&task.id),
            Err(cause) => {
                let sql =
                    Sql::new("UPDATE TaskBulkItem SET error = ? WHERE bulkId = ? AND taskId = ?");
                db.write(sql.bind(truncate(&cause, ERROR_CHARS)).bind(bulk.id).bind(&task.id))
                    .await?;
                bulk.refused += 1;
            }
        }
    }
    db.delete_batch(&ITEMS, unchanged.iter().map(|id| cells![bulk.id, id]).collect()).await?;
    if !changed.is_empty() {
        let ids = listed(&changed, |task| db.literal(&task.id));
        db.script(format!(
            "UPDATE TaskBulkItem SET isChanged = TRUE WHERE bulkId = {} AND taskId IN ({ids})",
            bulk.id
        ))
        .await?;
    }
    bulk.changed += changed.len() as u64;
    bulk.unchanged += unchanged.len() as u64;
    Ok(changed)
}
