//! The values of `Task.lane`, a column generated from a row's status, priority and schedule. Tasks
//! are found through its indexes.

use crate::db::Db;

/// A waiting task's lane is its priority, plus this offset if it has a calendar.
pub(crate) const CALENDAR_LANES: u8 = 5;
/// The offset that is added instead while a waiting task has no `nextTriggerTime`, or no server has
/// checked an edit to its schedule.
pub(crate) const UNTIMED_LANES: u8 = 10;
/// The lane of a paused, ended or invalid task whose schedule has an unchecked edit.
#[cfg(feature = "scheduler")]
pub(crate) const EDITED_LANE: u8 = 15;
/// The lane of a task that has an open round.
#[cfg(feature = "scheduler")]
pub(crate) const OPEN_LANE: u8 = 20;
#[cfg(feature = "admin")]
pub(crate) const UNKNOWN_STATUS_LANE: u8 = 30;
/// A paused, failed or invalid task's lane is this offset plus its status. A done task has no lane.
pub(crate) const STATUS_LANES: i64 = 40;

pub(crate) const LANE_INDEX: &str = "IX_Task_line";
#[cfg(feature = "scheduler")]
pub(crate) const TIME_INDEX: &str = "IX_Task_due";

/// A FROM clause: the tasks as `t`, to be found by their lane.
pub(crate) fn tasks_by_lane(db: &Db<'_>) -> String {
    db.engine.by_index("Task", "t", LANE_INDEX)
}

/// A FROM clause: the tasks as `t`, to be found by their lane, status and time, whatever their type.
#[cfg(feature = "scheduler")]
pub(crate) fn tasks_by_time(db: &Db<'_>) -> String {
    db.engine.by_index("Task", "t", TIME_INDEX)
}

/// A FROM clause: the waiting tasks as `t`, to be found by `waitingLane`, type, version and group.
#[cfg(feature = "scheduler")]
pub(crate) fn tasks_by_group(db: &Db<'_>) -> String {
    db.engine.by_index("Task", "t", "IX_Task_group")
}
