//! One transaction of a bulk action: it lists more of its tasks, or changes a batch of them.

use std::collections::HashSet;
use std::time::Duration;

use taskbell_core::admin::bulk::{BatchSize, BulkState, next_batch_at};
use taskbell_core::limits::{ERROR_CHARS, truncate};
use taskbell_core::operation::Operation;
use taskbell_core::rate;
use taskbell_core::route::Route;
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::task::TaskRow;
use taskbell_core::task::status::PAUSED;
use taskbell_core::time::{self, Moment};

use super::super::AdminStore;
use super::super::page::Cursor;
use super::super::search::{Search, texts};
use super::{Bulk, by_id};
use crate::db::Db;
use crate::db::batch::{Column, Kind, Table, listed};
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::db::value::cells;
use crate::store::controls::operations::{change_task, rerun};
use crate::store::tables::task::Reading;
use crate::store::tables::{TASK_ID, snapshot, task, task_run};
use crate::store::{Committed, Result, StoreError};

const ITEMS: Table =
    Table { name: "TaskBulkItem", key: &[Column("bulkId", Kind::Int), TASK_ID], values: &[] };
const LISTED_AT_ONCE: usize = 5000;
/// The wait when another server has the action, or transactions hold all its remaining tasks.
const LOCKED_WAIT: Duration = Duration::from_millis(200);
const SAVEPOINT: &str = "bulk";

/// Whether a task changed, or why it could not.
type TaskResult = Result<bool, String>;

pub enum BulkStep {
    Ended,
    Wait(Duration),
    Changed(BulkBatch),
}

pub struct BulkBatch {
    pub committed: Vec<Committed>,
    /// The tasks that it has asked to run, and their routes.
    started: Vec<String>,
    routes: HashSet<Route>,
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
        let mut changed = Vec::new();
        let mut operation = None;
        let step = self.db.with_connection(async |db| {
            let mut snapshot = snapshot::begin_for_opening(db).await?;
            let now = snapshot.at.now;
            let step = match by_id(db, id, Locking::Skip).await? {
                None if by_id(db, id, Locking::None).await?.is_some() => {
                    BulkStep::Wait(LOCKED_WAIT)
                }
                Some(bulk)
                    if !bulk.state.has_ended()
                        && bulk.next_at > now
                        && bulk.request().rate.is_some() =>
                {
                    BulkStep::Wait(time::between(now, bulk.next_at))
                }
                Some(mut bulk) if bulk.state == BulkState::Listing => {
                    list_more(db, &mut bulk, snapshot.at).await?
                }
                Some(mut bulk) if bulk.state == BulkState::Running => {
                    operation = Some(bulk.request().operation.clone());
                    self.change_batch(db, &mut bulk, size, position, &mut changed, &mut snapshot)
                        .await?
                }
                _ => BulkStep::Ended,
            };
            db.commit().await.map(|()| step)
        });
        let mut step = step.await?;
        if let (BulkStep::Changed(batch), Some(operation), false) =
            (&mut step, operation, changed.is_empty())
        {
            batch.committed.push(self.controls.apply_to_runs(&operation, &changed).await);
        }
        Ok(step)
    }

    /// Whether workers have yet to take most of a batch's runs. Adding more would delay live work.
    pub async fn is_batch_waiting(&self, batch: &BulkBatch) -> Result<bool> {
        if batch.started.is_empty() {
            return Ok(false);
        }
        self.db
            .with_connection(async |db| {
                let ids = listed(&batch.started, |id| db.literal(id));
                let sql = format!(
                    "SELECT (SELECT COUNT(*) FROM {runs} WHERE taskId IN ({ids}) AND (state IN ('queued', 'limited') \
                     OR (state = 'delayed' AND wakeAt <= {now}))) \
                     + (SELECT COUNT(*) FROM TaskRequest AS q {requests} JOIN Task AS t ON t.id = q.taskId \
                     WHERE q.taskId IN ({ids}) AND q.roundId IS NULL AND t.openRound IS NULL AND t.status <> {PAUSED})",
                    runs = task_run::by_task(db),
                    now = db.engine.now(),
                    requests = db.engine.force_index("IX_TaskRequest_task"),
                );
                if db.script_row(sql).await?.int::<usize>()? <= batch.started.len() / 2 {
                    return Ok(false);
                }
                // Without a worker, or on hold, the runs would never be taken.
                let snapshot = snapshot::with_workers(db).await?;
                Ok(batch.routes.iter().all(|route| snapshot.is_served(route) && !snapshot.controls.holds(&route.task_type)))
            })
            .await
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

    /// Adds the ids of the tasks that it changes to `changed`.
    async fn change_batch(
        &self,
        db: &mut Db<'_>,
        bulk: &mut Bulk,
        size: BatchSize,
        position: &mut Option<String>,
        changed: &mut Vec<String>,
        snapshot: &mut Snapshot,
    ) -> Result<BulkStep> {
        let at = snapshot.at;
        let request = bulk.request().clone();
        let interval = request.rate.as_deref().and_then(|rate| rate::parse_interval(rate).ok());
        let ids = pending(db, bulk.id, position.as_deref(), size.get(interval)).await?;
        let has_wrapped = std::mem::replace(position, ids.last().cloned()).is_some();
        if ids.is_empty() {
            if has_wrapped {
                return Ok(BulkStep::Wait(if bulk.finished() < bulk.total {
                    LOCKED_WAIT
                } else {
                    Duration::ZERO
                }));
            }
            bulk.end(BulkState::Done, at.now);
            return bulk.save(db).await.map(|()| BulkStep::Ended);
        }

        let mut locked = task::by_ids(
            db,
            ids.iter().map(String::as_str).collect(),
            Reading::Whole,
            Locking::Skip,
        )
        .await?;
        let among = format!("t.id IN ({})", listed(&ids, |id| db.literal(id)));
        let matching = Search::among(db, &request.filter.sql(db, at), &among).await?;
        let tasks = Vec::from_iter(matching.iter().filter_map(|id| locked.remove(id)));
        // The time of a pause leads to its audit entry.
        let is_pause = matches!(request.operation, Operation::Pause { .. });
        let moment = Moment { now: if is_pause { bulk.created_at } else { at.now }, ..at };
        let results = change_tasks(db, &tasks, &request.operation, moment).await?;

        let mut finished = Vec::from_iter(ids.iter().filter(|id| !matching.contains(id)));
        let mut changed_tasks = Vec::new();
        for (task, result) in tasks.iter().zip(results) {
            match result {
                Ok(has_changed) => {
                    finished.push(&task.id);
                    changed_tasks.extend(has_changed.then(|| task.clone()));
                }
                Err(cause) => {
                    let sql = Sql::new(
                        "UPDATE TaskBulkItem SET error = ? WHERE bulkId = ? AND taskId = ?",
                    );
                    db.write(sql.bind(truncate(&cause, ERROR_CHARS)).bind(bulk.id).bind(&task.id))
                        .await?;
                    bulk.refused += 1;
                }
            }
        }
        db.delete_batch(&ITEMS, finished.iter().map(|id| cells![bulk.id, id]).collect()).await?;
        bulk.changed += changed_tasks.len() as u64;
        bulk.unchanged += (finished.len() - changed_tasks.len()) as u64;
        bulk.next_at = next_batch_at(bulk.next_at, at.now, changed_tasks.len(), interval);
        if bulk.finished() == bulk.total {
            bulk.end(BulkState::Done, at.now);
        }
        bulk.save(db).await?;
        changed.extend(changed_tasks.iter().map(|task| task.id.clone()));
        self.start_runs(db, &request.operation, changed_tasks, snapshot)
            .await
            .map(BulkStep::Changed)
    }

    /// Opens the rounds of reruns here, so that the loop which opens due rounds does not have to.
    async fn start_runs(
        &self,
        db: &mut Db<'_>,
        operation: &Operation,
        mut tasks: Vec<TaskRow>,
        snapshot: &mut Snapshot,
    ) -> Result<BulkBatch> {
        use Operation::{Backfill, Rerun, Retry, RunNow};
        tasks.retain(|_| {
            matches!(operation, Rerun { .. } | Retry { .. } | RunNow { .. } | Backfill { .. })
        });
        let routes = tasks.iter().filter_map(|task| Some(task.placement().ok()?.route)).collect();
        let started = tasks.iter().map(|task| task.id.clone()).collect();
        let mut batch = BulkBatch { committed: Vec::new(), started, routes };
        if matches!(operation, Rerun { .. }) {
            let requested = tasks.into_iter().map(|task| TaskRow { requested: true, ..task });
            batch
                .committed
                .push(self.runs.open_requests_of(db, requested.collect(), snapshot).await?.0);
        }
        Ok(batch)
    }
}

async fn list_more(db: &mut Db<'_>, bulk: &mut Bulk, at: Moment) -> Result<BulkStep> {
    let search = Search::new(db, &bulk.request().filter).await?;
    let ids = search
        .beyond(db, bulk.listed_to.take().map(Cursor::After).as_ref(), LISTED_AT_ONCE)
        .await?;
    db.insert_rows(&ITEMS, ids.iter().map(|id| cells![bulk.id, id]).collect()).await?;
    if ids.len() < LISTED_AT_ONCE {
        let sql = format!("SELECT COUNT(*) FROM TaskBulkItem WHERE bulkId = {}", bulk.id);
        (bulk.state, bulk.total) = (BulkState::Running, db.script_row(sql).await?.int()?);
    }
    (bulk.listed_to, bulk.next_at) = (ids.last().cloned(), at.now);
    bulk.save(db).await.map(|()| BulkStep::Wait(Duration::ZERO))
}

async fn pending(
    db: &mut Db<'_>,
    id: u64,
    after: Option<&str>,
    limit: usize,
) -> Result<Vec<String>> {
    let after = after.map_or(String::new(), |task| format!("AND taskId > {}", db.literal(task)));
    let sql = format!(
        "SELECT taskId FROM TaskBulkItem WHERE bulkId = {id} {after} AND error IS NULL ORDER BY taskId LIMIT {limit}"
    );
    texts(db.script(sql).await?)
}

/// If a trigger or a constraint refuses a write, the tasks are tried again in halves, so that only
/// the one at fault is left out.
async fn change_tasks(
    db: &mut Db<'_>,
    tasks: &[TaskRow],
    operation: &Operation,
    at: Moment,
) -> Result<Vec<TaskResult>> {
    db.savepoint(SAVEPOINT).await?;
    let error = match try_change(db, tasks, operation, at).await {
        Err(error @ StoreError::Database(_)) if !error.is_outage() => error,
        other => return other,
    };
    db.rollback_to(SAVEPOINT).await?;
    if tasks.len() <= 1 {
        return Ok(vec![Err(error.to_string())]);
    }
    let (first, second) = tasks.split_at(tasks.len() / 2);
    let mut results = Box::pin(change_tasks(db, first, operation, at)).await?;
    results.extend(Box::pin(change_tasks(db, second, operation, at)).await?);
    Ok(results)
}

async fn try_change(
    db: &mut Db<'_>,
    tasks: &[TaskRow],
    operation: &Operation,
    at: Moment,
) -> Result<Vec<TaskResult>> {
    if let Operation::Rerun { round, from_start, .. } = *operation {
        let results = rerun::rerun(db, &Vec::from_iter(tasks), round, from_start, at).await?;
        return Ok(results
            .into_iter()
            .map(|result| result.map(|()| true).map_err(|invalid| invalid.to_string()))
            .collect());
    }
    let mut results = Vec::new();
    for task in tasks {
        results.push(match change_task(db, task, operation, at).await {
            Err(StoreError::Invalid(invalid)) => Err(invalid.to_string()),
            other => Ok(other?.is_some()),
        });
    }
    Ok(results)
}
