//! The waiting tasks of one queue, and the SQL that matches them.

use jiff::Timestamp;
use taskbell_core::route::{QueueKey, Route};
use taskbell_core::time::Moment;

use crate::db::Db;
use crate::db::sql::Sql;
use crate::db::value::CivilTime;
use crate::store::tables::task::lanes::CALENDAR_LANES;

/// Waiting tasks of one priority, type and canary version.
#[derive(Clone, Debug)]
pub struct DueQueue {
    pub route: Route,
    pub priority: u8,
    /// False if the tasks' next fire times have yet to be computed, or to be checked after an edit.
    pub timed: bool,
    /// When the queue's first task is due.
    pub since: Option<Timestamp>,
    /// Whether opening the queue also opens the rounds that are due within `MAX_EARLY`.
    pub opens_early: bool,
    /// Whether its new runs wait for their turns, instead of being queued.
    pub takes_turns: bool,
    pub(super) lane: u8,
    pub(super) task_type: String,
    pub(super) canary_version: Option<String>,
}

impl DueQueue {
    pub fn key(&self) -> QueueKey {
        (self.route.clone(), self.priority)
    }

    /// Whether its tasks have a time and no calendar, as nearly all of a backlog does.
    pub(crate) fn is_plain(&self) -> bool {
        self.lane < CALENDAR_LANES
    }

    /// Returns a condition on `Task AS t` that matches its tasks, due or not. `lane_column` is `lane`
    /// or `waitingLane`, for the index in use.
    pub(crate) fn condition(&self, db: &Db<'_>, lane_column: &str) -> String {
        format!(
            "t.{lane_column} = {} AND t.typeKey = {} AND t.canaryKey {} {}",
            self.lane,
            db.literal(&self.task_type),
            self.version_equals(db),
            db.literal(&self.canary_version),
        )
    }

    /// Where `null_safe_equals` cannot use an index, `canaryKey` is never NULL.
    fn version_equals(&self, db: &Db<'_>) -> &'static str {
        if self.canary_version.is_some() { "=" } else { db.engine.null_safe_equals() }
    }

    /// Binds the parameters of [`in_queue`], to match the tasks that are due at `at`.
    pub(crate) fn bind(&self, sql: Sql, at: Moment) -> Sql {
        let sql = sql.bind(self.lane).bind(&self.task_type).bind(&self.canary_version);
        if self.timed { sql.bind(CivilTime::of(at)) } else { sql }
    }
}

/// Returns a condition on `Task AS t` that matches the queue's due tasks. See [`DueQueue::bind`].
pub(crate) fn in_queue(db: &Db<'_>, queue: &DueQueue) -> String {
    in_queue_with(db, queue, if queue.timed { "AND t.nextTriggerTime <= ?" } else { "" })
}

pub(super) fn in_queue_with(db: &Db<'_>, queue: &DueQueue, time: &str) -> String {
    format!("t.lane = ? AND t.typeKey = ? AND t.canaryKey {} ? {time}", queue.version_equals(db),)
}
