//! Opening the extra rounds that operators have asked for.

use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::rules::{self, Changes, Need, Requested};
use taskbell_core::run::request::Request;
use taskbell_core::task::TaskRow;
use uuid::Uuid;

use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::row::Row;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::runs::RunStore;
use crate::store::runs::committed::Committed;
use crate::store::tables::task::Reading;
use crate::store::tables::task_history::checkpoints::restoration;
use crate::store::tables::task_request::READY_REQUESTS;
use crate::store::tables::{chains, snapshot, task, task_control, task_request, task_run};

/// The result of processing one task's requests.
struct RequestOutcome {
    /// What to write to `TaskRequest` if the changes are applied.
    writes: Vec<Sql>,
    /// The scheduled round goes before the requests. `writes` would delete the ended request that
    /// shows this, so they must wait until that round opens.
    yields_to_schedule: bool,
}

impl RunStore {
    /// Returns the tasks that may have a request to open. Deletes the requests whose task is gone.
    pub(crate) async fn requested_tasks(&self) -> Result<Vec<String>> {
        self.db
            .with_connection(async |db| {
                let sql = format!(
                    "SELECT q.taskId, MAX(CASE WHEN t.requested THEN 1 ELSE 0 END) = 1, \
                     MAX(q.id) {READY_REQUESTS} GROUP BY q.taskId"
                );
                let mut ids = Vec::new();
                for mut row in db.select(Sql::new(sql)).await? {
                    match (row.text()?, row.flag()?, row.int::<u64>()?) {
                        (id, true, _) => ids.push(id),
                        (id, false, last) => {
                            let sql =
                                Sql::new("DELETE FROM TaskRequest WHERE taskId = ? AND id <= ?");
                            db.write(sql.bind(id).bind(last)).await?;
                        }
                    }
                }
                Ok(ids)
            })
            .await
    }

    /// For each task, opens the first request that is ready. The returned flag is true if any
    /// request was processed.
    pub(crate) async fn open_requests(&self, task_ids: &[String]) -> Result<(Committed, bool)> {
        self.db
            .with_connection(async |db| {
                let mut snapshot = snapshot::begin_for_opening(db).await?;
                let ids = task_ids.iter().map(String::as_str).collect();
                let tasks = task::by_ids(db, ids, Reading::Whole, Locking::Skip).await?;
                let written =
                    self.open_requests_of(db, tasks.into_values().collect(), &mut snapshot).await?;
                db.commit().await?;
                Ok(written)
            })
            .await
    }

    /// Like `open_requests`, in a transaction that has locked the tasks' rows.
    pub(crate) async fn open_requests_of(
        &self,
        db: &mut Db<'_>,
        mut tasks: Vec<TaskRow>,
        snapshot: &mut Snapshot,
    ) -> Result<(Committed, bool)> {
        tasks.retain(|task| task.requested && task.progress.open.is_none());
        let ids = Vec::from_iter(tasks.iter().map(|task| task.id.as_str()));
        let with_runs = task_run::tasks_with_runs(db, &ids).await?;
        let mut requests = task_request::of_tasks(db, &ids).await?;
        let mut changes = Changes::default();
        let mut writes = Vec::new();
        for task in tasks.into_iter().filter(|task| !with_runs.contains(&task.id)) {
            let requests = requests.remove(&task.id).unwrap_or_default();
            let outcome = open_request(db, &task, requests, snapshot, &mut changes).await?;
            if !outcome.yields_to_schedule {
                writes.push((task.id, outcome.writes));
            }
        }
        self.writer.write_with_statements(db, changes, writes, snapshot.at).await
    }
}

/// Returns whether the task's schedule may open a round now, or false if a request goes first. This
/// must be decided with the row locked, because a round may have ended since the requests were last
/// checked.
pub(crate) async fn schedule_may_open(
    db: &mut Db<'_>,
    task: &TaskRow,
    snapshot: &mut Snapshot,
) -> Result<bool> {
    if !task.requested {
        return Ok(true);
    }
    let mut unapplied = Changes::default();
    let requests =
        task_request::of_tasks(db, &[&task.id]).await?.remove(&task.id).unwrap_or_default();
    let outcome = open_request(db, task, requests, snapshot, &mut unapplied).await?;
    if outcome.yields_to_schedule {
        for sql in outcome.writes {
            db.write(sql).await?;
        }
    }
    Ok(unapplied.new_runs.is_empty())
}

/// Opens the task's first request that is ready.
async fn open_request(
    db: &mut Db<'_>,
    task: &TaskRow,
    requests: Vec<Row>,
    snapshot: &mut Snapshot,
    changes: &mut Changes,
) -> Result<RequestOutcome> {
    let mut writes = Vec::new();
    let mut follows_extra = false;
    let mut yields_to_schedule = false;
    for mut row in requests {
        let id: u64 = row.int()?;
        let removal = Sql::new("DELETE FROM TaskRequest WHERE id = ?").bind(id);
        let (None, Ok(request)) = (row.optional_text()?, row.json::<Request>()) else {
            // The request's round has ended, or the request is unreadable.
            writes.push(removal);
            follows_extra = true;
            continue;
        };
        let round_id = Uuid::now_v7().to_string();
        let root = chains::root_of(db, Some(&request)).await?;
        let (write, rest) = loop {
            match rules::open_requested(
                task,
                root.as_ref().unwrap_or(task),
                &request,
                follows_extra,
                &round_id,
                snapshot,
                changes,
            ) {
                Requested::Needs(Need::Calendar(name)) => {
                    task_control::add_calendar(db, name, snapshot).await?
                }
                Requested::Waits | Requested::Needs(Need::Parents(_)) => break (None, None),
                Requested::Yields => {
                    yields_to_schedule = true;
                    break (None, None);
                }
                Requested::Skipped { rest } => break (Some(removal), rest),
                Requested::Opened { rest } => {
                    if let Some(run) = changes.new_runs.last() {
                        writes.extend(restoration(run, &request));
                        writes.extend(chains::follow_requested(db, task, run, snapshot.at).await?);
                    }
                    let sql = Sql::new("UPDATE TaskRequest SET roundId = ? WHERE id = ?");
                    break (Some(sql.bind(round_id).bind(id)), rest);
                }
            }
        };
        if let Some(write) = write {
            // The rest of a backfill is queued last, so that it does not starve other requests.
            writes.push(write);
            if let Some(rest) = rest {
                writes.push(task_request::insertion(&task.id, &rest));
            }
            yields_to_schedule = false;
            break;
        }
    }
    Ok(RequestOutcome { writes, yields_to_schedule })
}
