//! Opening the rounds of due tasks.

pub(crate) mod requested;
pub(crate) mod triggered;

use serde_json::json;
use taskbell_core::name::Name;
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::rules::{self, Changes, Need};
use taskbell_core::run::Run;
use taskbell_core::task::TaskRow;
use taskbell_core::time;
use uuid::Uuid;

use crate::db::batch::listed;
use crate::db::engine::Locking;
use crate::db::{Db, Sql, literal};
use crate::store::runs::due;
use crate::store::tables::lanes::{OPEN_LANE, UNTIMED_LANES};
use crate::store::tables::{Reading, TASK_ID, changes, lanes, links};
use crate::store::{Committed, DueGroup, DueWork, Result, RunStore, controls, tables};

/// Rows and lines that one transaction takes. More would gain little and delay the first of them.
const BATCH_ROWS: usize = 500;
const BATCH_LINES: usize = 32;
/// Tasks that take statements of their own.
const BATCH_EXTRAS: usize = 25;
/// Tasks that also read their parents.
const BATCH_CHILDREN: usize = 8;

#[derive(Debug)]
pub struct Opened {
    /// How many of the lines had their turn.
    pub lines: usize,
    /// How many of those an operator has put on hold.
    pub held: usize,
    /// How many rows were opened, given a time or found invalid.
    pub rows: usize,
    pub applied: Committed,
}

impl RunStore {
    /// Opens the rounds that operators and other tasks have called for, and says whether there were any.
    pub async fn open_extras(
        &self,
        due_work: &DueWork,
        announce: impl Fn(Committed),
    ) -> Result<bool> {
        let mut worked = false;
        let mut note = |(applied, wrote): (Committed, bool)| {
            worked |= wrote;
            announce(applied);
        };
        if due_work.has_requests {
            for ids in self.requested_tasks().await?.chunks(BATCH_EXTRAS) {
                note(self.open_requests(ids).await?);
            }
        }
        if due_work.has_triggers {
            for ids in self.triggered_tasks().await?.chunks(BATCH_CHILDREN) {
                note(self.open_triggered(ids).await?);
            }
        }
        Ok(worked)
    }

    /// Gives lines their turn, in order, until a batch is full. With each line comes how many
    /// more runs its queue has room for.
    pub async fn open_rounds(&self, lines: &[(DueGroup, usize)]) -> Result<Opened> {
        self.db
            .with_connection(async |db| {
                let mut snapshot = controls::begin_opening(db).await?;
                let mut changes = Changes::default();
                let (mut turns, mut held) = (0, 0);
                for (line, room) in lines.iter().take(BATCH_LINES) {
                    turns += 1;
                    // A held task still gets its time, or its links.
                    let is_held = snapshot.controls.holds(&line.route.task_type);
                    held += usize::from(is_held);
                    if !is_held || !line.timed {
                        open_line(
                            db,
                            line,
                            if is_held { 0 } else { *room },
                            &mut snapshot,
                            &mut changes,
                        )
                        .await?;
                    }
                    if changes.tasks.len().max(weight(&changes.new_runs)) >= BATCH_ROWS {
                        break;
                    }
                }
                let changed = changes.tasks.len();
                let applied = changes::apply_and_commit(db, changes, snapshot.at).await?;
                Ok(Opened {
                    lines: turns,
                    held,
                    rows: changed.saturating_sub(applied.refused.len()),
                    applied,
                })
            })
            .await
    }

    /// The same for certain tasks, whatever room their queues have.
    pub(crate) async fn open_tasks(&self, task_ids: &[String]) -> Result<Committed> {
        self.db.with_connection(async |db| {
            let (mut snapshot, mut changes) = (controls::begin_opening(db).await?, Changes::default());
            let sql = format!(
                "SELECT {} FROM {} {} Task AS t {} ON t.id = j.taskId WHERE t.lane < {OPEN_LANE} \
                 AND (t.lane >= {UNTIMED_LANES} OR t.nextTriggerTime <= '{}') AND {} {}",
                Reading::Whole.columns(),
                db.engine.batch(&[TASK_ID]),
                db.engine.join(),
                db.engine.force_index("PRIMARY"),
                time::to_column(snapshot.at.now, snapshot.at.column_zone),
                has_no_runs(db),
                db.engine.locking(Locking::Skip),
            );
            for mut row in
                db.select_batch(sql, task_ids.iter().map(|id| json!([id])).collect()).await?
            {
                let Some(task) = row.task()? else { continue };
                let is_held = snapshot.controls.holds(&Name::normalize(&task.task_type));
                open_task(db, &task, !is_held, &mut snapshot, &mut changes).await?;
            }
            changes::apply_and_commit(db, changes, snapshot.at).await
        })
        .await
    }
}

async fn open_line(
    db: &mut Db<'_>,
    line: &DueGroup,
    room: usize,
    snapshot: &mut Snapshot,
    changes: &mut Changes,
) -> Result<()> {
    let at = snapshot.at;
    let quarantine = listed(db.quarantine.ids(), |id| literal::text(id.as_bytes(), db.engine));
    let sql = Sql::new(format!(
        "SELECT {} FROM {} WHERE {} {} AND {} {} LIMIT ? {}",
        Reading::Whole.columns(),
        lanes::tasks_by_lane(db),
        due::in_line(db, line),
        if quarantine.is_empty() { quarantine } else { format!("AND t.id NOT IN ({quarantine})") },
        has_no_runs(db),
        // Given the index's other columns too, MariaDB would lock and sort every due row.
        if line.timed { "ORDER BY t.nextTriggerTime" } else { "" },
        db.engine.locking(Locking::Skip),
    ));
    let sql = line.bind(sql, at).int(if line.timed { room.min(BATCH_ROWS) } else { BATCH_ROWS });

    let (mut room, mut links) = (room.min(BATCH_ROWS), 0);
    for mut row in db.select(sql).await? {
        let Some(task) = row.task()?.filter(|_| room > 0 || !line.timed) else { continue };
        let opened = changes.new_runs.len();
        links += usize::from(open_task(db, &task, room > 0, snapshot, changes).await?);
        if links == BATCH_EXTRAS {
            break;
        }
        room = room.saturating_sub(weight(&changes.new_runs[opened..]));
    }
    Ok(())
}

/// A run under the same id belongs to a row that `t` replaced, and must end first.
fn has_no_runs(db: &Db<'_>) -> String {
    format!("(SELECT 1 FROM {} WHERE r.taskId = t.id LIMIT 1) IS NULL", tables::runs_by_task(db))
}

/// Unless it `may_start`, the task only gets its time or its links. Says whether it got links.
async fn open_task(
    db: &mut Db<'_>,
    task: &TaskRow,
    may_start: bool,
    snapshot: &mut Snapshot,
    changes: &mut Changes,
) -> Result<bool> {
    let may_start = may_start && requested::take_scheduled_turn(db, task, snapshot).await?;
    let round_id = may_start.then(|| Uuid::now_v7().to_string());
    while let Some(need) = rules::open(task, round_id.clone(), snapshot, changes) {
        match need {
            Need::Calendar(name) => controls::add_calendar(db, name, snapshot).await?,
            Need::Parents(parents) => {
                links::link(db, task, &parents, snapshot.at, changes).await?;
                return Ok(changes.tasks.contains_key(&task.id));
            }
        }
    }
    Ok(false)
}

fn weight(runs: &[Run]) -> usize {
    runs.iter().map(|run| run.weight() as usize).sum()
}
