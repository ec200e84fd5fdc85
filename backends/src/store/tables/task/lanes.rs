//! `Task.lane`, which the schema works out from a row's status, priority and schedule. Its index is
//! how tasks are found.

use crate::db::Db;

/// A waiting task's lane is its priority, plus this if it has a calendar,
pub(crate) const CALENDAR_LANES: u8 = 5;
/// or plus this while it has no `nextTriggerTime` or an edit of its schedule has had no look.
pub(crate) const UNTIMED_LANES: u8 = 10;
/// For a paused, ended or invalid task with such an edit.
pub(crate) const EDITED_LANE: u8 = 15;
pub(crate) const OPEN_LANE: u8 = 20;
#[cfg(feature = "admin")]
pub(crate) const UNKNOWN_STATUS_LANE: u8 = 30;
/// Plus the status, for a paused, failed or invalid task. A done one has no lane.
pub(crate) const STATUS_LANES: i64 = 40;

pub(crate) const LANE_INDEX: &str = "IX_Task_line";

/// A FROM clause: the tasks as `t`, to be found by their lane.
pub(crate) fn tasks_by_lane(db: &Db<'_>) -> String {
    format!("Task AS t {}", db.engine.force_index(LANE_INDEX))
}

/// A FROM clause: the tasks as `t`, to be found by their lane, status and time, whatever their type.
pub(crate) fn tasks_by_time(db: &Db<'_>) -> String {
    format!("Task AS t {}", db.engine.force_index("IX_Task_due"))
}
