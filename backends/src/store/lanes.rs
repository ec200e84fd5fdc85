//! `Task.lane`, which the schema works out from a row's status, priority and schedule. Its index is
//! how tasks are found.

use super::session::Db;

/// A waiting task's lane is its priority, plus this if it has a calendar,
pub(super) const CALENDAR_LANES: u8 = 5;
/// or plus this while it has no `nextTriggerTime` or an edit of its schedule has had no look.
pub(super) const UNTIMED_LANES: u8 = 10;
/// For a paused, ended or invalid task with such an edit.
pub(super) const EDITED_LANE: u8 = 15;
pub(super) const OPEN_LANE: u8 = 20;
pub(super) const UNKNOWN_STATUS_LANE: u8 = 30;
/// Plus the status, for a paused, failed or invalid task. A done one has no lane.
pub(super) const STATUS_LANES: i64 = 40;

pub(super) const LANE_INDEX: &str = "IX_Task_line";

impl Db<'_> {
    /// A FROM clause: the tasks as `t`, to be found by their lane.
    pub fn tasks_by_lane(&self) -> String {
        format!("Task AS t {}", self.engine.force_index(LANE_INDEX))
    }

    /// A FROM clause: the tasks as `t`, to be found by their lane, status and time, whatever their type.
    pub fn tasks_by_time(&self) -> String {
        format!("Task AS t {}", self.engine.force_index("IX_Task_due"))
    }
}
