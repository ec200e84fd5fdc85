//! The queries that read a queue's waiters by group: its limited runs, and its due tasks.

use std::collections::HashSet;

use jiff::Timestamp;
use taskbell_core::route::{QueueKey, Route};
use taskbell_core::rules::turns::{Source, Waiter};
use taskbell_core::run::{RunState, limited_lines};
use taskbell_core::time::Moment;

use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::row::Row;
use crate::db::value::CivilTime;
use crate::store::Result;
use crate::store::runs::committed::Committed;
use crate::store::runs::due::DueQueue;
use crate::store::runs::requeue::requeue;
use crate::store::tables::task::lanes;
use crate::store::tables::{snapshot, task_run};

/// The most SELECTs in one UNION.
pub(super) const MAX_SELECTS: usize = 100;
const MOVE_BATCH: usize = 500;

/// Where one queue has waiters now.
pub(super) struct Sources<'a> {
    pub queue: &'a QueueKey,
    pub has_limited: bool,
    /// The due tasks that are opened when their turns come.
    pub plain: Option<&'a DueQueue>,
    /// Those that have a calendar or no time yet.
    pub others: Vec<&'a DueQueue>,
}

impl<'a> Sources<'a> {
    pub fn new(queue: &'a QueueKey, mut due: Vec<&'a DueQueue>, has_limited: bool) -> Self {
        let plain = due.iter().position(|due| due.is_plain()).map(|at| due.remove(at));
        Self { queue, has_limited, plain, others: due }
    }

    /// `None` if the source has no waiters.
    pub fn index(&self, source: Source) -> Option<Index<'a>> {
        match source {
            Source::Runs => {
                self.has_limited.then(|| Index::Runs(limited_lines(&self.queue.0, self.queue.1)))
            }
            Source::Tasks => self.plain.map(Index::Tasks),
        }
    }
}

/// A range of an index that is sorted by group and then by time.
pub(super) enum Index<'a> {
    /// The limited runs whose lines start with this.
    Runs(String),
    Tasks(&'a DueQueue),
}

/// One row of an [`Index`].
pub(super) struct Entry {
    /// The stored bytes, which on SQLite need not be UTF-8.
    pub group: Vec<u8>,
    /// `None` if it is not due, or its id is not text.
    pub waiter: Option<Waiter>,
}

impl Index<'_> {
    /// Selects the first rows of the groups after `group`.
    pub fn after(&self, db: &Db<'_>, group: Option<&[u8]>, limit: usize) -> String {
        match self {
            Self::Runs(lines) => {
                let [from, to] = line_bounds(lines);
                let from = group.map_or(from.into_bytes(), |group| line_of(lines, group));
                let (from, to) = (db.text_literal(&from), db.literal(to));
                let runs = select_runs(db);
                format!(
                    "{runs} line > {from} AND line < {to} ORDER BY line, place, wakeAt LIMIT {limit}"
                )
            }
            Self::Tasks(due) => format!(
                "{} {} ORDER BY t.groupKey, t.nextTriggerTime LIMIT {limit}",
                select_by_group(db, due),
                group.map_or(String::new(), |it| format!(
                    "AND t.groupKey > {}",
                    db.text_literal(it)
                )),
            ),
        }
    }

    /// Selects the first rows of one group that are due. With `may_open`, a condition on tasks, it
    /// leaves out the rows that fail it or are locked.
    pub fn of_group(
        &self,
        db: &Db<'_>,
        group: &str,
        at: Moment,
        limit: usize,
        may_open: Option<&str>,
    ) -> String {
        let skip = may_open.map_or("", |_| db.engine.locking(Locking::Skip));
        match self {
            Self::Runs(lines) => format!(
                "{} line = {} ORDER BY place, wakeAt LIMIT {limit} {skip}",
                select_runs(db),
                db.text_literal(&line_of(lines, group.as_bytes())),
            ),
            Self::Tasks(due) => format!(
                "{} AND t.groupKey = {} AND t.nextTriggerTime <= {} AND {} ORDER BY t.nextTriggerTime LIMIT {limit} {skip}",
                select_by_group(db, due),
                db.literal(group),
                db.literal(CivilTime::of(at)),
                may_open.unwrap_or("1 = 1"),
            ),
        }
    }

    /// Reads a row that this index or [`by_time`] has selected.
    pub fn entry(&self, row: &mut Row, at: Moment) -> Result<Entry> {
        let mut group = row.optional_bytes()?.unwrap_or_default();
        let (source, planned_at) = match self {
            Self::Runs(lines) => {
                group.drain(..group.len().min(lines.len() + 1));
                (Source::Runs, row.optional_time()?)
            }
            Self::Tasks(due) => {
                // An impossible date is due if it sorts so. Opening its task then marks it invalid.
                let time = row.civil_time()?;
                let is_due =
                    !due.timed || time.as_ref().is_none_or(|time| *time <= CivilTime::of(at));
                let time = time.and_then(|time| time.in_zone(at.column_zone));
                (Source::Tasks, is_due.then_some(time.unwrap_or(Timestamp::MIN)))
            }
        };
        let task_id = row.optional_bytes()?.and_then(|id| String::from_utf8(id).ok());
        let shard = row.int()?;
        let waiter = planned_at.zip(task_id).map(|(planned_at, task_id)| Waiter {
            source,
            planned_at,
            task_id,
            shard,
        });
        Ok(Entry { group, waiter })
    }
}

/// Selects the due tasks of every group by time. `direction` is `ASC` or `DESC`.
pub(super) fn by_time(
    db: &Db<'_>,
    due: &DueQueue,
    at: Moment,
    direction: &str,
    limit: usize,
) -> String {
    format!(
        "SELECT {} FROM {} WHERE {} AND t.nextTriggerTime <= {} ORDER BY t.nextTriggerTime {direction} LIMIT {limit}",
        task_columns(db),
        lanes::tasks_by_lane(db),
        due.condition(db, "lane"),
        db.literal(CivilTime::of(at)),
    )
}

fn task_columns(db: &Db<'_>) -> String {
    format!("t.groupKey, {}, t.id, 0", db.engine.select_time("t.nextTriggerTime"))
}

fn select_by_group(db: &Db<'_>, due: &DueQueue) -> String {
    let (tasks, condition) = (lanes::tasks_by_group(db), due.condition(db, "waitingLane"));
    format!("SELECT {} FROM {tasks} WHERE {condition}", task_columns(db))
}

fn select_runs(db: &Db<'_>) -> String {
    let (wake_at, runs) = (db.engine.select_time("wakeAt"), task_run::by_state(db));
    format!("SELECT line, {wake_at}, taskId, shard FROM {runs} WHERE state = 'limited' AND")
}

fn line_of(lines: &str, group: &[u8]) -> Vec<u8> {
    [lines.as_bytes(), b":", group].concat()
}

/// The exclusive bounds of a queue's lines, made with the characters on either side of `:`.
fn line_bounds(lines: &str) -> [String; 2] {
    [format!("{lines}9"), format!("{lines};")]
}

/// Counts the queue's limited runs, up to `max`.
pub(super) async fn count_limited(
    db: &mut Db<'_>,
    (route, priority): &QueueKey,
    max: usize,
) -> Result<usize> {
    let [from, to] = line_bounds(&limited_lines(route, *priority)).map(|bound| db.literal(bound));
    let sql = format!(
        "SELECT COUNT(*) FROM (SELECT 1 FROM {} WHERE state = 'limited' AND line > {from} AND line < {to} \
         LIMIT {max}) AS counted",
        task_run::by_state(db),
    );
    db.script_row(sql).await?.int()
}

/// Returns the queues of those due tasks beside which a task with a `groupId` waits.
pub(super) async fn queues_with_groups(
    db: &mut Db<'_>,
    due: Vec<&DueQueue>,
) -> Result<Vec<QueueKey>> {
    let mut queues = Vec::new();
    for due in due.chunks(MAX_SELECTS) {
        let select = |(number, due): (usize, &&DueQueue)| {
            let (tasks, condition) = (lanes::tasks_by_group(db), due.condition(db, "waitingLane"));
            format!("SELECT {number} FROM {tasks} WHERE {condition} AND t.groupKey > '' LIMIT 1")
        };
        let selects: Vec<_> = due.iter().enumerate().map(select).collect();
        for mut row in db.script(db.engine.union_all(&selects)).await? {
            queues.push(due[row.int::<usize>()?].key());
        }
    }
    Ok(queues)
}

/// Returns the queues that have limited runs, by seeking from each to the next.
pub(super) async fn queues_with_limited_runs(
    db: &mut Db<'_>,
    announce: impl Fn(Committed),
) -> Result<HashSet<QueueKey>> {
    let mut queues = HashSet::new();
    let mut after = String::new();
    loop {
        let sql = format!(
            "SELECT line, type, canaryVersion, priority FROM {} WHERE state = 'limited' AND line > {} \
             ORDER BY line LIMIT 1",
            task_run::by_state(db),
            db.literal(&after),
        );
        let Some(mut row) = db.script(sql).await?.pop() else { return Ok(queues) };
        let line = row.text()?;
        let (route, priority) =
            (Route::new(&row.text()?, row.optional_text()?.as_deref()), row.int()?);
        let lines = limited_lines(&route, priority);
        if line.starts_with(&lines) {
            [_, after] = line_bounds(&lines);
            queues.insert((route, priority));
        } else {
            // 0.1.0 stored these runs in one line for each type. Writing them again moves them.
            let snapshot = snapshot::begin(db).await?;
            let runs = task_run::lock_first(db, RunState::Limited, &line, None, MOVE_BATCH).await?;
            announce(requeue(db, runs, &snapshot, |_| true).await?);
            after = line;
        }
    }
}
