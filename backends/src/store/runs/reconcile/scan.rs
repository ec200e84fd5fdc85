//! Finds edited tasks among the open rounds, at a cost that does not grow with the number of
//! rounds.
//!
//! An edit by SQL sends no notification, so each call reads one page of the runs. If there are more
//! pages, it also reads the rows where an edit would take effect now: the runs that wait for
//! something other than a time, and the tasks with an unexpected `status` or `nextTriggerTime`. Any
//! other edit matters only when its run is claimed, and the claim checks the row.
//!
//! While every run is suspended, the app counts as idle, and the pages are small.

use std::time::Duration;

use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::run::RunState;
use taskbell_core::task::status;
use taskbell_core::{rules, time};

use super::pages;
use super::pages::{Position, Range};
use crate::db::Db;
use crate::db::row::Row;
use crate::db::sql::Sql;
use crate::db::value::CivilTime;
use crate::store::Result;
use crate::store::runs::due::DueQueue;
use crate::store::runs::{RunStore, due};
use crate::store::tables::task::lanes::OPEN_LANE;
use crate::store::tables::task::{Reading, lanes};
use crate::store::tables::task_run::{key_row, readable_run};
use crate::store::tables::{distinct, snapshot, task_run};

const PAGE_ROWS: usize = 500;
const IDLE_PAGE_ROWS: usize = 50;
const WAITING_STATES: [RunState; 5] =
    [RunState::Queued, RunState::Parked, RunState::Limited, RunState::Ordered, RunState::Held];
/// How many rows are read at an end of an index.
const END_ROWS: usize = 50;
/// A time this recent may have been written by an edit.
const RECENT: Duration = Duration::from_secs(5);
const MAX_RECENT_ROWS: usize = 1000;
const TASK_ORDER: [&str; 3] = ["t.status", "t.nextTriggerTime", "t.id"];

/// The position at which each scan continues on the next call.
#[derive(Debug, Default)]
pub struct EditScan {
    runs: Position,
    waiting: [Position; WAITING_STATES.len()],
    tasks: Position,
    resumed: Position,
    ended: Position,
    /// The last call found runs, and all were suspended.
    is_idle: bool,
}

#[derive(Debug)]
pub struct Edits {
    /// The ids to pass to [`RunStore::reconcile`].
    pub task_ids: Vec<String>,
    /// Suspended runs do not count.
    pub has_runs: bool,
}

impl RunStore {
    /// Continues the scan, and returns the edited tasks that it finds.
    pub async fn find_edits(&self, scan: &mut EditScan) -> Result<Edits> {
        self.db
            .with_connection(async |db| {
                let page_rows = if scan.is_idle { IDLE_PAGE_ROWS } else { PAGE_ROWS };
                let mut task_ids = open_tasks_without_runs(db, &mut scan.tasks, page_rows).await?;
                let columns = run_and_task(db);
                let was_at_start = scan.runs.is_start();
                let rows =
                    format!("{} {} WHERE 1 = 1", task_run::by_task(db), task_run::with_tasks(db));
                let order = &["r.taskId", "r.shard"];
                let range = Range { columns: &columns, rows: &rows, order, page_rows };
                let mut found = pages::next_page(db, range, &mut scan.runs).await?;
                let is_empty = was_at_start && found.is_empty();
                let has_runs = !is_empty && !db.script(task_run::any_active(db)).await?.is_empty();
                scan.is_idle = !is_empty && !has_runs;
                if !is_empty {
                    let snapshot = snapshot::with_workers(db).await?;
                    if !(was_at_start && scan.runs.is_start()) {
                        let mut tasks = tasks_with_changed_statuses(db, scan).await?;
                        if has_runs {
                            found.extend(waiting_runs(db, &mut scan.waiting).await?);
                            tasks.extend(possibly_rescheduled_tasks(db, &snapshot).await?);
                        }
                        found.extend(runs_of(db, tasks).await?);
                    }
                    task_ids.extend(edited(found, &snapshot)?);
                }
                Ok(Edits { task_ids: distinct(task_ids), has_runs })
            })
            .await
    }

    /// Returns those of the queues' first due tasks that are blocked by runs of an earlier task
    /// with the same id.
    pub async fn tasks_blocked_by_old_runs(&self, queues: &[DueQueue]) -> Result<Vec<String>> {
        self.db
            .with_connection(async |db| {
                let at = db.moment().await?;
                let mut ids = Vec::new();
                for queue in queues {
                    let sql = Sql::new(format!(
                        "SELECT due.id FROM (SELECT t.id FROM {} WHERE {} LIMIT {PAGE_ROWS}) AS \
                     due WHERE (SELECT 1 FROM {} WHERE r.taskId = due.id LIMIT 1) IS NOT \
                     NULL",
                        lanes::tasks_by_lane(db),
                        due::in_queue(db, queue),
                        task_run::by_task(db),
                    ));
                    for mut row in db.select(queue.bind(sql, at)).await? {
                        ids.push(row.text()?);
                    }
                }
                Ok(ids)
            })
            .await
    }
}

/// Returns tasks that have an open round but no runs, because they were renamed or their runs were
/// deleted manually.
async fn open_tasks_without_runs(
    db: &mut Db<'_>,
    position: &mut Position,
    page_rows: usize,
) -> Result<Vec<String>> {
    let columns = format!(
        "t.id, (SELECT TRUE FROM {} WHERE r.taskId = t.id AND r.roundId = t.openRound LIMIT 1)",
        task_run::by_task(db),
    );
    let rows = format!("{} WHERE t.lane = {OPEN_LANE}", lanes::tasks_by_time(db));
    let order = &TASK_ORDER;
    let range = Range { columns: &columns, rows: &rows, order, page_rows };
    let mut task_ids = Vec::new();
    for mut row in pages::next_page(db, range, position).await? {
        let (id, has_runs) = (row.text()?, row.flag()?);
        if !has_runs {
            task_ids.push(id);
        }
    }
    Ok(task_ids)
}

async fn waiting_runs(db: &mut Db<'_>, positions: &mut [Position]) -> Result<Vec<Row>> {
    let columns = run_and_task(db);
    let mut found = Vec::new();
    let order = &["r.line", "r.place", "r.wakeAt", "r.taskId", "r.shard"];
    for (state, position) in WAITING_STATES.iter().zip(positions) {
        let (runs, tasks) = (task_run::by_state(db), task_run::with_tasks(db));
        let rows = format!("{runs} {tasks} WHERE r.state = '{}'", state.as_str());
        let range = Range { columns: &columns, rows: &rows, order, page_rows: PAGE_ROWS };
        found.extend(pages::next_page(db, range, position).await?);
        if *state == RunState::Held && !position.is_start() {
            // Also read the newest held runs, because a claim holds a run when it finds an edit.
            let newest = format!(
                "SELECT {columns} FROM {rows} AND r.line = '' AND r.place = 0 \
                 ORDER BY r.wakeAt DESC LIMIT {END_ROWS}"
            );
            found.extend(db.script(newest).await?);
        }
    }
    Ok(found)
}

/// Finds open tasks whose `nextTriggerTime` may have been edited. The column normally holds the
/// round's fire time, so an edited value is likely to be the earliest, the latest, or close to now.
async fn possibly_rescheduled_tasks(db: &mut Db<'_>, snapshot: &Snapshot) -> Result<Vec<Row>> {
    let column = |time| db.literal(CivilTime::new(time, db.column_zone));
    let from = column(time::before(snapshot.at.now, RECENT));
    let to = column(snapshot.at.now);
    let parts = [
        format!("AND t.nextTriggerTime IS NULL LIMIT {END_ROWS}"),
        format!("AND t.nextTriggerTime IS NOT NULL ORDER BY t.nextTriggerTime LIMIT {END_ROWS}"),
        format!(
            "AND t.nextTriggerTime IS NOT NULL ORDER BY t.nextTriggerTime DESC LIMIT {END_ROWS}"
        ),
        format!(
            "AND t.nextTriggerTime BETWEEN {from} AND {to} \
             ORDER BY t.nextTriggerTime DESC LIMIT {MAX_RECENT_ROWS}"
        ),
    ];
    let (columns, rows) = open_with_status(db, &format!("= {}", status::RUNNING));
    db.script(parts.map(|part| format!("SELECT {columns} FROM {rows} {part}")).join("; ")).await
}

/// Tasks with an open round that have been resumed or ended.
async fn tasks_with_changed_statuses(db: &mut Db<'_>, scan: &mut EditScan) -> Result<Vec<Row>> {
    let (columns, rows) = open_with_status(db, &format!("= {}", status::WAITING));
    let order = &TASK_ORDER[1..];
    let range = Range { columns: &columns, rows: &rows, order, page_rows: PAGE_ROWS };
    let mut tasks = pages::next_page(db, range, &mut scan.resumed).await?;

    let (columns, rows) = open_with_status(db, &format!("> {}", status::PAUSED));
    let range = Range { columns: &columns, rows: &rows, order: &TASK_ORDER, page_rows: PAGE_ROWS };
    tasks.extend(pages::next_page(db, range, &mut scan.ended).await?);
    Ok(tasks)
}

/// Returns a select list, and the FROM and WHERE clauses, for tasks with an open round and a
/// matching status. The list selects the key of one of the task's runs that is not leased.
fn open_with_status(db: &Db<'_>, status: &str) -> (String, String) {
    let (runs, tasks) = (task_run::by_task(db), lanes::tasks_by_time(db));
    (
        format!(
            "t.id, (SELECT r.shard FROM {runs} WHERE r.taskId = t.id AND r.state <> 'leased' \
             LIMIT 1)"
        ),
        format!("{tasks} WHERE t.lane = {OPEN_LANE} AND t.status {status}"),
    )
}

async fn runs_of(db: &mut Db<'_>, mut keys: Vec<Row>) -> Result<Vec<Row>> {
    let keys: Vec<_> = keys.iter_mut().map(Row::run_key).collect::<Result<_>>()?;
    let sql = format!(
        "SELECT {} FROM {} {}",
        run_and_task(db),
        task_run::keyed(db),
        task_run::with_tasks(db)
    );
    db.select_batch(sql, distinct(keys).iter().map(key_row).collect()).await
}

pub(super) fn run_and_task(db: &Db<'_>) -> String {
    format!(
        "{run_columns}, {}",
        Reading::WithoutData.columns(db),
        run_columns = task_run::columns(db)
    )
}

/// Returns the ids of the tasks that need reconciling. `rows` must have the columns of
/// [`run_and_task`].
pub(super) fn edited(rows: Vec<Row>, snapshot: &Snapshot) -> Result<Vec<String>> {
    let mut task_ids = Vec::new();
    for mut row in rows {
        let Some(run) = readable_run(&mut row) else { continue };
        if rules::needs_reconciling(&run, row.task()?.as_ref(), snapshot) {
            task_ids.push(run.key.task_id);
        }
    }
    Ok(task_ids)
}
