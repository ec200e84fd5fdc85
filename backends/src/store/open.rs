//! Finding due tasks and opening their rounds.

use jiff::Timestamp;
use taskbell_core::route::Route;
use taskbell_core::rules::{self, Changes};
use taskbell_core::time::{self, Moment};
use uuid::Uuid;

use super::engine::Locking;
use super::rows::Reading;
use super::session::{Db, Sql};
use super::{Applied, Result, Store};

/// `Task.lane` is a waiting task's priority, plus this while it has no `nextTriggerTime`.
const UNTIMED_LANES: u8 = 10;
pub(super) const OPEN_LANE: u8 = 20;
pub(super) const UNKNOWN_STATUS_LANE: u8 = 30;

/// Rows and lines that one transaction takes. More would gain little and delay the first of them.
const BATCH_ROWS: usize = 250;
const BATCH_LINES: usize = 32;

/// Waiting tasks of one priority, type and canary version, some of which are due.
#[derive(Clone, Debug)]
pub struct DueLine {
    pub route: Route,
    pub priority: u8,
    /// False for tasks whose time is still to be worked out.
    pub timed: bool,
    task_type: String,
    canary_version: Option<String>,
}

/// What a server has to do for an app, and when.
#[derive(Debug)]
pub struct Outlook {
    pub now: Timestamp,
    /// Highest priority first.
    pub due: Vec<DueLine>,
    /// The first time in the lines that are not due yet.
    pub next_round: Option<Timestamp>,
    pub next_retry: Option<Timestamp>,
}

#[derive(Debug)]
pub struct Opened {
    /// How many of the lines had their turn.
    pub lines: usize,
    /// How many rows were opened, given a time or found invalid.
    pub rows: usize,
    pub applied: Applied,
}

impl Store {
    pub async fn outlook(&self) -> Result<Outlook> {
        self.step(async |db| {
            let sql = format!(
                "SELECT {}, (SELECT CAST(MIN(wakeAt) AS CHAR) FROM TaskRun \
                             WHERE state = 'delayed' AND line = '' AND place = 0); {}",
                db.engine.now(),
                db.line_heads(&format!("lane >= 0 AND lane < {OPEN_LANE}")),
            );
            let mut rows = db.script(sql).await?.into_iter();
            let mut first = rows.next().ok_or(sqlx::Error::RowNotFound)?;
            let (now, next_retry) = (first.time()?, first.optional_time()?);
            let mut outlook = Outlook { now, due: Vec::new(), next_round: None, next_retry };

            // Compared as text, like SQL does, since a head may be a date that cannot be parsed.
            let now_text = time::to_column(now, db.column_zone);
            let mut later = Vec::new();
            for mut row in rows {
                let (head, lane) = (row.optional_text()?, row.int::<u8>()?);
                let (task_type, canary_version) = (row.text()?, row.optional_text()?);
                match head.filter(|head| *head > now_text) {
                    Some(head) => later.extend(time::from_column(&head, db.column_zone)),
                    None => outlook.due.push(DueLine {
                        route: Route::new(&task_type, canary_version.as_deref()),
                        priority: lane % UNTIMED_LANES,
                        timed: lane < UNTIMED_LANES,
                        task_type,
                        canary_version,
                    }),
                }
            }
            outlook.next_round = later.into_iter().min();
            outlook.due.sort_by_key(|line| (std::cmp::Reverse(line.priority), !line.timed));
            Ok(outlook)
        })
        .await
    }

    /// The first time after `now` in any line, also behind due tasks that cannot be opened.
    pub async fn next_round_after(&self, now: Timestamp) -> Result<Option<Timestamp>> {
        self.step(async |db| {
            let filter = format!("lane >= 0 AND lane < {UNTIMED_LANES} AND nextTriggerTime > ?");
            let sql = Sql::new(db.line_heads(&filter)).bind(time::to_column(now, db.column_zone));
            let mut times = Vec::new();
            for mut row in db.select(sql).await? {
                times.extend(time::from_column(&row.text()?, db.column_zone));
            }
            Ok(times.into_iter().min())
        })
        .await
    }

    /// Gives lines their turn, in order, until a batch is full. With each line comes how many
    /// more runs its queue has room for.
    pub async fn open_rounds(&self, lines: &[(DueLine, usize)]) -> Result<Opened> {
        self.step(async |db| {
            let at = db.begin().await?;
            let mut changes = Changes::default();
            let mut turns = 0;
            for (line, room) in lines.iter().take(BATCH_LINES) {
                db.open_line(line, *room, at, &mut changes).await?;
                turns += 1;
                if changes.tasks.len().max(changes.new_runs.len()) >= BATCH_ROWS {
                    break;
                }
            }
            let rows = changes.tasks.len();
            Ok(Opened { lines: turns, rows, applied: db.apply_and_commit(changes, at).await? })
        })
        .await
    }
}

impl Db<'_> {
    /// Reads one index entry a line, however many tasks wait in it.
    fn line_heads(&self, filter: &str) -> String {
        format!(
            "SELECT CAST(MIN(nextTriggerTime) AS CHAR), lane, type, canaryVersion FROM Task {} \
             WHERE {filter} GROUP BY lane, type, canaryVersion",
            self.engine.force_index("IX_Task_lane"),
        )
    }

    async fn open_line(
        &mut self,
        line: &DueLine,
        room: usize,
        at: Moment,
        changes: &mut Changes,
    ) -> Result<()> {
        // A run under the same id belongs to a row that this one replaced, and must end first.
        let sql = Sql::new(format!(
            "SELECT {} FROM Task AS t {} \
             WHERE t.lane = ? AND t.type = ? AND t.canaryVersion {} ? AND t.nextTriggerTime {} ? \
               AND (SELECT 1 FROM TaskRun AS r WHERE r.taskId = t.id LIMIT 1) IS NULL \
             {} LIMIT ? {}",
            Reading::Whole.columns(),
            self.engine.force_index("IX_Task_lane"),
            self.engine.same(),
            if line.timed { "<=" } else { self.engine.same() },
            if line.timed {
                "ORDER BY t.lane, t.type, t.canaryVersion, t.nextTriggerTime"
            } else {
                ""
            },
            self.engine.locking(Locking::Skip),
        ))
        .int(if line.timed { line.priority } else { line.priority + UNTIMED_LANES })
        .bind(line.task_type.clone())
        .bind(line.canary_version.clone())
        .bind(line.timed.then(|| time::to_column(at.now, at.column_zone)))
        .int(if line.timed { room.min(BATCH_ROWS) } else { BATCH_ROWS });

        let full_at = changes.new_runs.len().saturating_add(room.min(BATCH_ROWS));
        for mut row in self.select(sql).await? {
            let Some(task) = row.task()? else { continue };
            let has_room = changes.new_runs.len() < full_at;
            if has_room || !line.timed {
                rules::open(&task, has_room.then(|| Uuid::now_v7().to_string()), at, changes);
            }
        }
        Ok(())
    }
}
