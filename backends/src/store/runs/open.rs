//! Opening the rounds of due tasks.

pub(crate) mod batch;
mod by_id;
mod requested;
mod triggered;

use taskbell_core::rules::early::{MAX_EARLY, open_early};
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::rules::{self, Changes, Need};
use taskbell_core::run::Run;
use taskbell_core::task::TaskRow;
use taskbell_core::time::{self, Moment};
use uuid::Uuid;

use self::batch::{Findings, OpenBatch, Opening};
use super::committed::Committed;
use super::due::{DueQueue, DueWork};
use super::quarantine::Quarantine;
use super::{RunStore, due};
use crate::db::Db;
use crate::db::batch::listed;
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::store::Result;
use crate::store::tables::task::{Reading, lanes};
use crate::store::tables::{snapshot, task_control, task_link, task_run};

/// The most rows and queues in one transaction. Larger batches would gain little and delay their
/// first rounds.
const BATCH_ROWS: usize = 500;
const BATCH_QUEUES: usize = 32;
/// The batch size for tasks that each need statements of their own.
const BATCH_EXTRAS: usize = 25;
/// The batch size for tasks that must also read their parents.
const BATCH_CHILDREN: usize = 8;

/// The result of [`RunStore::open_rounds`].
#[derive(Debug)]
pub struct Opened {
    /// How many of the queues were processed.
    pub queues: usize,
    /// How many of those an operator has put on hold.
    pub held: usize,
    /// How many tasks were opened, given a fire time or found invalid.
    pub rows: usize,
    pub committed: Committed,
    pub found: Findings,
}

/// What [`RunStore::open_queues`] did.
#[derive(Debug, Default)]
pub struct OpenCounts {
    pub changed_rows: usize,
    pub queues_on_hold: usize,
    pub found: Findings,
}

impl RunStore {
    /// Gives every queue one turn, in as many transactions as that takes.
    pub async fn open_queues(
        &self,
        mut queues: &[(DueQueue, usize)],
        announce: impl Fn(Committed),
    ) -> Result<OpenCounts> {
        let mut counts = OpenCounts::default();
        while !queues.is_empty() {
            let opened = self.open_rounds(queues).await?;
            queues = &queues[opened.queues..];
            counts.changed_rows += opened.rows;
            counts.queues_on_hold += opened.held;
            counts.found.extend(opened.found);
            announce(opened.committed);
        }
        Ok(counts)
    }

    /// Opens the rounds that operators have requested or parents have triggered. Returns whether it
    /// wrote anything for them.
    pub async fn open_extras(
        &self,
        due_work: &DueWork,
        announce: impl Fn(Committed),
    ) -> Result<bool> {
        let mut worked = false;
        let mut record = |(committed, wrote): (Committed, bool)| {
            worked |= wrote;
            announce(committed);
        };
        if due_work.has_requests {
            for ids in self.requested_tasks().await?.chunks(BATCH_EXTRAS) {
                record(self.open_requests(ids).await?);
            }
        }
        if due_work.has_links_to_check {
            for ids in self.triggered_tasks().await?.chunks(BATCH_CHILDREN) {
                record(self.open_triggered(ids).await?);
            }
        }
        Ok(worked)
    }

    /// Opens the due tasks of each queue, in order, until a batch is full. Each queue is paired
    /// with the number of runs that it has room for.
    pub async fn open_rounds(&self, queues: &[(DueQueue, usize)]) -> Result<Opened> {
        self.db
            .with_connection(async |db| {
                let mut snapshot = snapshot::begin_for_opening(db).await?;
                let mut batch = OpenBatch::default();
                let mut visited = 0;
                let mut held = 0;
                for (queue, room) in queues.iter().take(BATCH_QUEUES) {
                    visited += 1;
                    // A task on hold still gets its fire time or its links.
                    let is_held = snapshot.controls.holds(&queue.route.task_type);
                    held += usize::from(is_held);
                    if !is_held || !queue.timed {
                        open_queue(
                            db,
                            queue,
                            &self.writer.quarantine,
                            if is_held { 0 } else { *room },
                            &mut snapshot,
                            &mut batch,
                        )
                        .await?;
                        batch.set_waiting(db, &snapshot, Opening::Due(queue)).await?;
                    }
                    let changes = &batch.changes;
                    if changes.tasks.len().max(weight(&changes.new_runs)) >= BATCH_ROWS {
                        break;
                    }
                }
                let opened = self.commit_opened(db, batch, snapshot.at).await?;
                Ok(Opened { queues: visited, held, ..opened })
            })
            .await
    }
}

async fn open_queue(
    db: &mut Db<'_>,
    queue: &DueQueue,
    quarantine: &Quarantine,
    room: usize,
    snapshot: &mut Snapshot,
    batch: &mut OpenBatch,
) -> Result<()> {
    let at = snapshot.at;
    let sql = Sql::new(format!(
        "SELECT {} FROM {} WHERE {} AND {} {} LIMIT ? {}",
        Reading::Whole.columns(db),
        lanes::tasks_by_lane(db),
        due::in_queue(db, queue),
        may_open(db, quarantine),
        // If this listed the index's other columns too, MariaDB would lock and sort every due row.
        if queue.timed { "ORDER BY t.nextTriggerTime" } else { "" },
        db.engine.locking(Locking::Skip),
    ));
    let until = if queue.opens_early { time::after(at.now, MAX_EARLY) } else { at.now };
    let sql = queue.bind(sql, Moment { now: until, ..at });
    let sql = sql.bind(if queue.timed { room.min(BATCH_ROWS) } else { BATCH_ROWS });

    let mut room = room.min(BATCH_ROWS);
    let mut links = 0;
    for mut row in db.select(sql).await? {
        let Some(task) = row.task()?.filter(|_| room > 0 || !queue.timed) else { continue };
        let changes = &mut batch.changes;
        let opened = changes.new_runs.len();
        match task.next_time(at.column_zone).filter(|due| queue.timed && *due > at.now) {
            Some(due) => open_early(&task, due, Uuid::now_v7().to_string(), snapshot, changes),
            None => links += usize::from(open_task(db, &task, room > 0, snapshot, changes).await?),
        }
        if links == BATCH_EXTRAS {
            break;
        }
        room = room.saturating_sub(weight(&changes.new_runs[opened..]));
        batch.note(task);
    }
    Ok(())
}

/// Returns the condition that task `t` is not quarantined and has no runs.
pub(super) fn may_open(db: &Db<'_>, quarantine: &Quarantine) -> String {
    match listed(quarantine.ids(), |id| db.text_literal(id.as_bytes())).as_str() {
        "" => has_no_runs(db),
        ids => format!("t.id NOT IN ({ids}) AND {}", has_no_runs(db)),
    }
}

/// Returns the condition that task `t` has no runs. A run with its id would belong to an earlier
/// task that it replaced, and must end first.
fn has_no_runs(db: &Db<'_>) -> String {
    format!("(SELECT 1 FROM {} WHERE r.taskId = t.id LIMIT 1) IS NULL", task_run::by_task(db))
}

/// Opens the task's round. If `may_start` is false, only sets its fire time or its links. Returns
/// whether it wrote links.
async fn open_task(
    db: &mut Db<'_>,
    task: &TaskRow,
    may_start: bool,
    snapshot: &mut Snapshot,
    changes: &mut Changes,
) -> Result<bool> {
    let may_start = may_start && requested::schedule_may_open(db, task, snapshot).await?;
    let round_id = may_start.then(|| Uuid::now_v7().to_string());
    while let Some(need) = rules::open(task, round_id.clone(), snapshot, changes) {
        match need {
            Need::Calendar(name) => task_control::add_calendar(db, name, snapshot).await?,
            Need::Parents(parents) => {
                task_link::link(db, task, &parents, snapshot.at, changes).await?;
                return Ok(changes.tasks.contains_key(&task.id));
            }
        }
    }
    Ok(false)
}

fn weight(runs: &[Run]) -> usize {
    runs.iter().map(|run| run.weight() as usize).sum()
}
