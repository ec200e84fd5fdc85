//! Debounce: saves of one id that follow each other closely share one run.

use std::time::Duration;

use super::schedule::Schedule;
use super::{Invalid, TaskRow};
use crate::duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Debounce {
    /// The task runs this long after the last save.
    pub quiet: Duration,
    /// It runs no later than this after the first save of a burst.
    pub max_wait: Duration,
}

/// The saves that no round covers yet. Both times are text in the column zone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Burst {
    /// `debounceUntil`: no save moves the task past this time.
    pub until: Option<String>,
    /// `debounceAt`: when to run again, if the task was saved while a round was open. Such a save
    /// leaves `nextTriggerTime` alone, or frequent ones would withdraw every round.
    pub again_at: Option<String>,
}

impl Debounce {
    /// Checks the durations, and that the task is one that can be debounced.
    pub fn check(self, row: &TaskRow, schedule: &Schedule) -> Result<(), Invalid> {
        let options = row.options()?;
        let cause = if self.quiet.is_zero() {
            "the quiet time must be longer than zero"
        } else if self.max_wait < self.quiet {
            "max_wait must be at least the quiet time"
        } else if self.max_wait > duration::MAX {
            "max_wait is longer than ten years"
        } else if *schedule != Schedule::now() {
            "sets the task's time, so it takes no schedule"
        } else if options.after.is_some() || options.is_ordered() {
            "cannot be combined with `after` or `ordered`"
        } else {
            return Ok(());
        };
        Err(Invalid::new("debounce", cause))
    }

    pub fn needs_id() -> Invalid {
        Invalid::new("debounce", "needs an id")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_debounced_is_refused_with_its_cause() {
        let later = Schedule::after(Duration::from_secs(1));
        for (seconds, schedule, options, cause) in [
            ([0, 5], Schedule::now(), "", "longer than zero"),
            ([5, 4], Schedule::now(), "", "at least the quiet time"),
            ([5, u64::MAX], Schedule::now(), "", "ten years"),
            ([5, 5], later, "", "takes no schedule"),
            ([5, 5], Schedule::now(), r#"{"after": "a"}"#, "`after`"),
            ([5, 5], Schedule::now(), r#"{"ordered": true}"#, "`ordered`"),
        ] {
            let [quiet, max_wait] = seconds.map(Duration::from_secs);
            let row = TaskRow { options: Some(options.into()), ..TaskRow::default() };
            let fault = Debounce { quiet, max_wait }.check(&row, &schedule).unwrap_err();
            assert!(fault.cause.contains(cause), "{fault}");
        }
    }
}
