//! Finding due tasks and opening their rounds.

use jiff::Timestamp;
use taskbell_core::route::Route;
use taskbell_core::rules::{self, Changes, Need};
use taskbell_core::run::Run;
use taskbell_core::scene::Scene;
use taskbell_core::time::{self, Moment};
use uuid::Uuid;

use super::dependencies::FRESH_LINKS;
use super::engine::Locking;
use super::requests::READY_REQUESTS;
use super::rows::Reading;
use super::session::{Db, Sql};
use super::{Applied, Result, Store};

/// `Task.lane` is a waiting task's priority, plus this while it has no `nextTriggerTime`.
const UNTIMED_LANES: u8 = 10;
pub(super) const OPEN_LANE: u8 = 20;
pub(super) const UNKNOWN_STATUS_LANE: u8 = 30;
/// Plus the status, for a paused, failed or invalid task. A done one has no lane.
#[cfg(feature = "oversight")]
pub(super) const STATUS_LANES: i64 = 40;

/// Rows and lines that one transaction takes. More would gain little and delay the first of them.
const BATCH_ROWS: usize = 250;
const BATCH_LINES: usize = 32;
const BATCH_EXTRAS: usize = 50;

/// Waiting tasks of one priority, type and canary version, some of which are due.
#[derive(Clone, Debug)]
pub struct DueLine {
    pub route: Route,
    pub priority: u8,
    /// False for tasks whose time is still to be worked out.
    pub timed: bool,
    /// When its first task fell due.
    pub since: Option<Timestamp>,
    task_type: String,
    canary_version: Option<String>,
}

impl DueLine {
    /// Adds the arguments of [`Db::in_line`], for the tasks that are due `at`.
    pub(super) fn bind(&self, sql: Sql, at: Moment) -> Sql {
        sql.int(if self.timed { self.priority } else { self.priority + UNTIMED_LANES })
            .bind(self.task_type.clone())
            .bind(self.canary_version.clone())
            .bind(self.timed.then(|| time::to_column(at.now, at.column_zone)))
    }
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
    /// Operators have asked for rounds that may be ready to open.
    pub has_requests: bool,
    /// Tasks that others wait for have succeeded.
    pub has_triggers: bool,
}

#[derive(Debug)]
pub struct Opened {
    /// How many of the lines had their turn.
    pub lines: usize,
    /// How many of those an operator has put on hold.
    pub held: usize,
    /// How many rows were opened, given a time or found invalid.
    pub rows: usize,
    pub applied: Applied,
}

impl Store {
    pub async fn outlook(&self) -> Result<Outlook> {
        self.step(async |db| {
            let sql = format!(
                "SELECT {}, (SELECT CAST(MIN(wakeAt) AS CHAR) FROM TaskRun \
                             WHERE state = 'delayed' AND line = '' AND place = 0), \
                 (SELECT 1 {READY_REQUESTS} LIMIT 1), (SELECT 1 {FRESH_LINKS} LIMIT 1); {}",
                db.engine.now(),
                db.line_heads(&format!("lane >= 0 AND lane < {OPEN_LANE}")),
            );
            let mut rows = db.script(sql).await?.into_iter();
            let mut first = rows.next().ok_or(sqlx::Error::RowNotFound)?;
            let (now, next_retry) = (first.time()?, first.optional_time()?);
            let (has_requests, has_triggers) = (first.flag()?, first.flag()?);
            let mut outlook = Outlook {
                now,
                due: Vec::new(),
                next_round: None,
                next_retry,
                has_requests,
                has_triggers,
            };

            // Compared as text, like SQL does, since a head may be a date that cannot be parsed.
            let now_text = time::to_column(now, db.column_zone);
            let mut later = Vec::new();
            for mut row in rows {
                let (head, lane) = (row.optional_text()?, row.int::<u8>()?);
                let (task_type, canary_version) = (row.text()?, row.optional_text()?);
                let since = head.as_ref().and_then(|head| time::from_column(head, db.column_zone));
                match head.filter(|head| *head > now_text) {
                    Some(_) => later.extend(since),
                    None => outlook.due.push(DueLine {
                        since,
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

    /// Opens the rounds that operators and other tasks have called for, and says whether there were any.
    pub async fn open_extras(&self, outlook: &Outlook, announce: impl Fn(Applied)) -> Result<bool> {
        let mut worked = false;
        let mut note = |(applied, wrote): (Applied, bool)| {
            worked |= wrote;
            announce(applied);
        };
        if outlook.has_requests {
            for ids in self.requested_tasks().await?.chunks(BATCH_EXTRAS) {
                note(self.open_requests(ids).await?);
            }
        }
        if outlook.has_triggers {
            for ids in self.triggered_tasks().await?.chunks(BATCH_EXTRAS) {
                note(self.open_triggered(ids).await?);
            }
        }
        Ok(worked)
    }

    /// Gives lines their turn, in order, until a batch is full. With each line comes how many
    /// more runs its queue has room for.
    pub async fn open_rounds(&self, lines: &[(DueLine, usize)]) -> Result<Opened> {
        self.step(async |db| {
            let mut scene = db.begin_opening().await?;
            let mut changes = Changes::default();
            let (mut turns, mut held) = (0, 0);
            for (line, room) in lines.iter().take(BATCH_LINES) {
                turns += 1;
                // A held task still gets its time, or its links.
                let is_held = scene.controls.holds(&line.route.task_type);
                held += usize::from(is_held);
                if !is_held || !line.timed {
                    db.open_line(line, if is_held { 0 } else { *room }, &mut scene, &mut changes)
                        .await?;
                }
                if changes.tasks.len().max(weight(&changes.new_runs)) >= BATCH_ROWS {
                    break;
                }
            }
            let changed = changes.tasks.len();
            let applied = db.apply_and_commit(changes, scene.at).await?;
            Ok(Opened { lines: turns, held, rows: changed - applied.refused.len(), applied })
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

    /// A condition on `Task AS t`.
    pub fn in_line(&self, line: &DueLine) -> String {
        let same = self.engine.same();
        let due = if line.timed { "<=" } else { same };
        format!(
            "t.lane = ? AND t.type = ? AND t.canaryVersion {same} ? AND t.nextTriggerTime {due} ?"
        )
    }

    async fn open_line(
        &mut self,
        line: &DueLine,
        room: usize,
        scene: &mut Scene,
        changes: &mut Changes,
    ) -> Result<()> {
        let at = scene.at;
        // A run under the same id belongs to a row that this one replaced, and must end first.
        let sql = Sql::new(format!(
            "SELECT {} FROM Task AS t {} WHERE {} \
               AND (SELECT 1 FROM TaskRun AS r WHERE r.taskId = t.id LIMIT 1) IS NULL \
             {} LIMIT ? {}",
            Reading::Whole.columns(),
            self.engine.force_index("IX_Task_lane"),
            self.in_line(line),
            if line.timed {
                "ORDER BY t.lane, t.type, t.canaryVersion, t.nextTriggerTime"
            } else {
                ""
            },
            self.engine.locking(Locking::Skip),
        ));
        let sql =
            line.bind(sql, at).int(if line.timed { room.min(BATCH_ROWS) } else { BATCH_ROWS });

        let mut room = room.min(BATCH_ROWS);
        for mut row in self.select(sql).await? {
            let Some(task) = row.task()?.filter(|_| room > 0 || !line.timed) else { continue };
            let opened = changes.new_runs.len();
            let round_id = (room > 0).then(|| Uuid::now_v7().to_string());
            while let Some(need) = rules::open(&task, round_id.clone(), scene, changes) {
                match need {
                    Need::Calendar(name) => self.add_calendar(name, scene).await?,
                    Need::Parents(parents) => {
                        self.link(&task, &parents, at, changes).await?;
                        break;
                    }
                }
            }
            room = room.saturating_sub(weight(&changes.new_runs[opened..]));
        }
        Ok(())
    }
}

fn weight(runs: &[Run]) -> usize {
    runs.iter().map(|run| run.weight() as usize).sum()
}
