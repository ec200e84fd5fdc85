//! Detects edits of a task's schedule. The `scheduleSeen` column holds the `scheduleKey` that a
//! server last checked. While the two differ, the schema puts the row in a lane that servers poll.
//! This code must agree with the schema.

use super::{Progress, TaskRow, status};

/// The prefix of a checked key whose schedule is invalid. It makes a server check the task again
/// when it is resumed.
pub const REJECTED: &str = "!";

impl TaskRow {
    /// Whether its schedule has changed since a server checked it.
    pub fn is_edited(&self) -> bool {
        let seen = self.progress.checked_key.as_deref();
        let seen = match self.progress.is_active() {
            true => seen,
            false => seen.map(|key| key.trim_start_matches(REJECTED)),
        };
        self.is_watched() && self.schedule_key.is_some() && seen != self.schedule_key.as_deref()
    }

    /// Records that the schedule is valid, and reactivates a task that an earlier edit had made
    /// invalid.
    pub(crate) fn accept_schedule(&self, progress: &mut Progress) {
        if progress.status == status::INVALID && self.progress.checked_key.is_some() {
            let is_open = progress.open.is_some();
            progress.status = if is_open { status::RUNNING } else { status::WAITING };
        }
        let is_watched = self.has_cron_text() || progress.plan.first.is_some();
        progress.checked_key = self.schedule_key.clone().filter(|_| is_watched);
    }

    /// The column's value for a row that cannot run.
    pub(crate) fn rejected_key(&self) -> Option<String> {
        let key = self.schedule_key.as_ref().filter(|_| self.is_watched())?;
        Some(format!("{REJECTED}{key}"))
    }

    fn is_watched(&self) -> bool {
        self.has_cron_text() || self.progress.checked_key.is_some()
    }

    /// Unlike `is_recurring`, this counts a cron of only whitespace, as the schema does.
    fn has_cron_text(&self) -> bool {
        self.cron_string.as_ref().is_some_and(|text| !text.is_empty())
    }
}
