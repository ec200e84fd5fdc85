//! Bulk actions: one operation on all the tasks that match a filter.
//!
//! `TaskBulk` has a row for each action. Its tasks are first listed in `TaskBulkItem`, and each is
//! marked there in the transaction that changes it. So any server can go on with an action,
//! and no task is changed twice.

mod change;
mod pace;
mod step;

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use taskbell_core::admin::bulk::BulkState;
use taskbell_core::limits::truncate;
use taskbell_core::name::digest;
use taskbell_core::operation::Operation;
use taskbell_core::time;

pub use self::pace::BulkBatch;
pub use self::step::BulkStep;
use super::AdminStore;
use super::purge::{PAGE_ROWS, Purged};
use super::search::texts;
use super::task_filter::{StateFilter, TaskFilter};
use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::record::{TableRow, record};
use crate::db::sql::Sql;
use crate::db::value::Json;
use crate::store::tables::task_audit::{self, ACTOR_CHARS};
use crate::store::{Result, StoreError};

const MAX_LISTED: usize = 50;
const MAX_REFUSALS: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BulkRequest {
    /// The task that it names is ignored.
    pub operation: Operation,
    pub filter: TaskFilter,
    /// Such as `100/s`.
    pub rate: Option<String>,
}

record! {
    #[derive(Clone, Debug)]
    pub struct Bulk in "TaskBulk" {
        columns {
            actor: String = "actor",
            request: Json<BulkRequest> = "request",
            /// Unique among the actions that have not ended, so that none is started twice.
            active_key: Option<String> = "activeKey",
            state: BulkState = "state",
            listed_to: Option<String> = "listedTo",
            /// While it is listing, the count that was shown. Then the number of tasks listed.
            total: u64 = "total",
            changed: u64 = "changed",
            /// These needed no change, or no longer matched.
            unchanged: u64 = "unchanged",
            refused: u64 = "refused",
            created_at: Timestamp = "createdAt",
            /// The earliest time for its next batch.
            next_at: Timestamp = "nextAt",
            ended_at: Option<Timestamp> = "endedAt",
            stopped_by: Option<String> = "stoppedBy",
        }
        read_only {
            id: u64 = "id",
        }
    }
}

impl BulkRequest {
    /// If the filter has no state, this leaves out the tasks that the operation cannot change.
    pub fn new(operation: Operation, mut filter: TaskFilter, rate: Option<String>) -> Self {
        filter.state = filter.state.or(match operation {
            Operation::Pause { .. } | Operation::Resume { .. } | Operation::Cancel { .. } => {
                Some(StateFilter::Unfinished)
            }
            Operation::Retry { .. } => Some(StateFilter::Retrying),
            Operation::Rerun { .. } => Some(StateFilter::LastFailed),
            _ => None,
        });
        Self { operation, filter, rate }
    }
}

impl Bulk {
    pub fn request(&self) -> &BulkRequest {
        &self.request.0
    }

    pub fn finished(&self) -> u64 {
        self.changed + self.unchanged + self.refused
    }

    fn end(&mut self, state: BulkState, now: Timestamp) {
        (self.state, self.active_key, self.ended_at) = (state, None, Some(now));
    }

    async fn save(&self, db: &mut Db<'_>) -> Result<()> {
        let sql = Sql::update("TaskBulk", self.clone().into_columns()).then(" WHERE id = ?");
        db.write(sql.bind(self.id)).await.map(drop)
    }
}

impl AdminStore {
    /// Stores an action and its audit entry. If the same action is under way, returns that as the
    /// error.
    pub async fn start_bulk(
        &self,
        actor: &str,
        request: &BulkRequest,
        count: u64,
    ) -> Result<Result<Bulk, Bulk>> {
        // "In the last hour" is another time whenever it is asked for.
        let filter = TaskFilter { since: None, ..request.filter.clone() };
        let key = digest(&[&json!([request.operation, filter]).to_string()]);
        self.db
            .with_connection(async |db| {
                let at = db.begin().await?;
                let new = Bulk {
                    id: 0,
                    actor: truncate(actor, ACTOR_CHARS).to_owned(),
                    request: Json(request.clone()),
                    active_key: Some(key.clone()),
                    state: BulkState::Listing,
                    listed_to: None,
                    total: count,
                    changed: 0,
                    unchanged: 0,
                    refused: 0,
                    created_at: at.now,
                    next_at: at.now,
                    ended_at: None,
                    stopped_by: None,
                };
                let is_new =
                    db.insert_if_absent(Sql::insert("TaskBulk", new.into_columns())).await?;
                let stored =
                    select(db, &format!("WHERE activeKey = {}", db.literal(&key))).await?.pop();
                let stored = stored.ok_or_else(StoreError::no_row)?;
                if is_new {
                    // The keys are stored in order, and a task's audit trail needs `bulk` to be first.
                    let mut detail = json!(request.operation);
                    detail["task"] = json!(null);
                    detail["bulk"] = json!(stored.id);
                    detail["tasks"] = json!(count);
                    detail["filter"] = json!(request.filter);
                    detail["rate"] = json!(request.rate);
                    task_audit::add(db, actor, None, detail, at).await?;
                }
                db.commit().await?;
                Ok(if is_new { Ok(stored) } else { Err(stored) })
            })
            .await
    }

    /// Waits for the current batch, so nothing changes after this returns. Returns false if the
    /// action had ended.
    pub async fn stop_bulk(&self, actor: &str, id: u64) -> Result<bool> {
        self.db
            .with_connection(async |db| {
                let at = db.begin().await?;
                let found =
                    by_id(db, id, Locking::Wait).await?.filter(|bulk| !bulk.state.has_ended());
                if let Some(mut bulk) = found.clone() {
                    bulk.end(BulkState::Stopped, at.now);
                    bulk.stopped_by = Some(truncate(actor, ACTOR_CHARS).to_owned());
                    bulk.save(db).await?;
                    task_audit::add(
                        db,
                        actor,
                        None,
                        json!({"action": "stop_bulk", "bulk": id}),
                        at,
                    )
                    .await?;
                }
                db.commit().await.map(|()| found.is_some())
            })
            .await
    }

    pub async fn bulk(&self, id: u64) -> Result<Option<Bulk>> {
        self.db.with_connection(async |db| by_id(db, id, Locking::None).await).await
    }

    /// The latest actions, with those that have not ended first.
    pub async fn bulks(&self) -> Result<Vec<Bulk>> {
        let tail = format!("ORDER BY activeKey IS NULL, id DESC LIMIT {MAX_LISTED}");
        self.db.with_connection(async |db| select(db, &tail).await).await
    }

    /// Returns the ids of the actions that have not ended, each with how long its next batch is
    /// overdue.
    pub async fn unfinished_bulks(&self) -> Result<Vec<(u64, Duration)>> {
        let rows = self.db.with_connection(async |db| {
            let (next_at, now) = (db.engine.select_time("nextAt"), db.engine.select_now());
            db.script(format!(
                "SELECT id, {next_at}, {now} FROM TaskBulk WHERE activeKey IS NOT NULL"
            ))
            .await
        });
        rows.await?
            .iter_mut()
            .map(|row| Ok((row.int()?, time::between(row.time()?, row.time()?))))
            .collect()
    }

    /// The first tasks that an action could not change, each with the cause.
    pub async fn bulk_refusals(&self, id: u64) -> Result<Vec<(String, String)>> {
        let sql = Sql::new(format!(
            "SELECT taskId, error FROM TaskBulkItem WHERE bulkId = ? AND error IS NOT NULL ORDER BY taskId LIMIT {MAX_REFUSALS}"
        ));
        let mut rows = self.db.with_connection(async |db| db.select(sql.bind(id)).await).await?;
        rows.iter_mut().map(|row| Ok((row.text()?, row.text()?))).collect()
    }

    /// Deletes a page of the oldest action that ended more than `retention` ago.
    pub async fn purge_bulks(&self, retention: Duration) -> Result<Purged<()>> {
        self.db
            .with_connection(async |db| {
                let cutoff = time::before(db.moment().await?.now, retention);
                let oldest = select(db, &format!("WHERE endedAt < {} ORDER BY id LIMIT 1", db.literal(cutoff))).await?;
                let Some(Bulk { id, .. }) = oldest.first() else { return Ok(Purged { deleted: 0, next: None }) };
                let sql = Sql::new(format!("SELECT taskId FROM TaskBulkItem WHERE bulkId = ? ORDER BY taskId LIMIT {PAGE_ROWS}"));
                let sql = match texts(db.select(sql.bind(id)).await?)?.pop() {
                    Some(last) => Sql::new("DELETE FROM TaskBulkItem WHERE bulkId = ? AND taskId <= ?").bind(id).bind(last),
                    None => Sql::new("DELETE FROM TaskBulk WHERE id = ?").bind(id),
                };
                Ok(Purged { deleted: db.write(sql).await? as usize, next: Some(()) })
            })
            .await
    }
}

async fn by_id(db: &mut Db<'_>, id: u64, locking: Locking) -> Result<Option<Bulk>> {
    Ok(select(db, &format!("WHERE id = {id} {}", db.engine.locking(locking))).await?.pop())
}

async fn select(db: &mut Db<'_>, tail: &str) -> Result<Vec<Bulk>> {
    let sql = format!("SELECT {} FROM TaskBulk {tail}", Bulk::select_list(db, ""));
    db.script(sql).await?.iter_mut().map(Bulk::decode).collect()
}
