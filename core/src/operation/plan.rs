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

    pub fn plan_when_paused(&self, now: Timestamp) -> SchedulePlan {
        SchedulePlan { paused: Some(now), ..self.progress.plan.clone() }
    }
}
