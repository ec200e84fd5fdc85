//! What operations record in a task's `schedulePlan`, so that they are not mistaken for SQL edits.

use jiff::Timestamp;

use crate::task::definition::Definition;
use crate::task::{SchedulePlan, TaskRow};
use crate::time::{self, Moment};

impl TaskRow {
    pub fn plan_when_brought_forward(&self, at: Moment) -> SchedulePlan {
        let stored = time::from_column(&time::to_column(at.now, at.column_zone), at.column_zone);
        let moved = Definition::of(self, at.column_zone).at.zip(stored).map(Into::into);
        SchedulePlan { moved, ..self.progress.plan.clone() }
    }

    pub fn plan_when_resumed(&self) -> SchedulePlan {
        SchedulePlan { paused: None, ..self.progress.plan.clone() }
    }

    /// The time of the audit entry for the task's pause, if an operator paused it.
    #[cfg(feature = "admin")]
    pub fn paused_at(&self) -> Option<Timestamp> {
        self.progress.plan.paused.filter(|_| self.progress.status == crate::task::status::PAUSED)
    }

    pub fn plan_when_paused(&self, now: Timestamp) -> SchedulePlan {
        SchedulePlan { paused: Some(now), ..self.progress.plan.clone() }
    }
}
