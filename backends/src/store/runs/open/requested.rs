//! Opening the extra rounds that operators have asked for.

use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::rules::{self, Changes, Need, Requested};
use taskbell_core::run::Run;
use taskbell_core::run::request::Request;
use taskbell_core::task::TaskRow;
use uuid::Uuid;

use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::runs::RunStore;
use crate::store::runs::committed::Committed;
use crate::store::tables::task::Reading;
use crate::store::tables::task_history::checkpoints::restoration;
use crate::store::tables::task_request::READY_REQUESTS;
use crate::store::tables::{chains, snapshot, task, task_control, task_request, task_run};

/// What became of one task's requests.
struct Turn {
    /// What to write to `TaskRequest` if the changes are applied.
    writes: Vec<Sql>,
    /// The writes erase the sign of that, so they must wait until the schedule's round opens.
    is_the_schedules: bool,
}

impl RunStore {
    /// The request that the run's round was opened with, if any.
    pub async fn request_of(&self, run: &Run) -> Result<Option<Request>> {
        self.db
            .with_connection(async |db| {
                task_request::of_round(db, &run.key.task_id, &run.round_id).await
            })
            .await
    }

    /// The tasks that may have a request to open. Requests whose task has gone are dropped.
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

    /// Opens the first request of each task that can be. Says whether any was dealt with.
    pub(crate) async fn open_requests(&self, task_ids: &[String]) -> Result<(Committed, bool)> {
        self.db
            .with_connection(async |db| {
                let mut snapshot = snapshot::begin_for_opening(db).await?;
                let ids = task_ids.iter().map(String::as_str).collect();
                let (mut changes, mut writes) = (Changes::default(), Vec::new());
                for task in
                    task::by_ids(db, ids, Reading::Whole, Locking::Skip).await?.into_values()
                {
                    if task.requested
                        && task.progress.open.is_none()
                        && !task_run::exists_for(db, &task.id).await?
                    {
                        let turn = open_request(db, &task, &mut snapshot, &mut changes).await?;
                        if !turn.is_the_schedules {
                            writes.push((task.id, turn.writes));
                        }
                    }
                }
                let written =
                    self.writer.write_with_extras(db, changes, writes, snapshot.at).await?;
                db.commit().await?;
                Ok(written)
            })
            .await
    }
}

/// Says whether the task's schedule may open a round now, or a request comes first. That must
/// be decided under the row's lock: a round may have ended since the requests were looked at.
pub(crate) async fn take_scheduled_turn(
    db: &mut Db<'_>,
    task: &TaskRow,
    snapshot: &mut Snapshot,
) -> Result<bool> {
    if !task.requested {
        return Ok(true);
    }
    let mut unapplied = Changes::default();
    let turn = open_request(db, task, snapshot, &mut unapplied).await?;
    for sql in if turn.is_the_schedules { turn.writes } else { Vec::new() } {
        db.write(sql).await?;
    }
    Ok(unapplied.new_runs.is_empty())
}

/// Opens the first request that can be.
async fn open_request(
    db: &mut Db<'_>,
    task: &TaskRow,
    snapshot: &mut Snapshot,
    changes: &mut Changes,
) -> Result<Turn> {
    let sql = Sql::new("SELECT id, roundId, request FROM TaskRequest WHERE taskId = ? ORDER BY id");
    let (mut writes, mut follows_extra, mut is_the_schedules) = (Vec::new(), false, false);
    for mut row in db.select(sql.bind(&task.id)).await? {
        let id: u64 = row.int()?;
        let removal = Sql::new("DELETE FROM TaskRequest WHERE id = ?").bind(id);
        let (None, Ok(request)) = (row.optional_text()?, row.json::<Request>()) else {
            // Its round has ended.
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
                    is_the_schedules = true;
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
            // The rest of a backfill goes to the back, so that other requests get their turn.
            writes.extend(
                [write]
                    .into_iter()
                    .chain(rest.map(|rest| task_request::insertion(&task.id, &rest, None))),
            );
            is_the_schedules = false;
            break;
        }
    }
    Ok(Turn { writes, is_the_schedules })
}
