//! The summary that is shown before Taskbell adopts a `Task` table that has rows.

use std::fmt;

/// The rows of a user's `Task` table, counted by status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Adoption {
    pub statuses: Vec<StatusCount>,
}

/// The number of rows with one value of `Task.status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StatusCount {
    pub status: Option<i64>,
    pub rows: u64,
    /// How many of these rows would fire as soon as a server starts.
    pub due: u64,
}

impl fmt::Display for Adoption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = |part: fn(&StatusCount) -> u64| self.statuses.iter().map(part).sum::<u64>();
        writeln!(f, "Rows in Task: {}", total(|count| count.rows))?;
        for StatusCount { status, rows, .. } in &self.statuses {
            let number = status.map_or("NULL".into(), |status| status.to_string());
            writeln!(f, "  status {number} ({}): {rows}", meaning(*status))?;
        }
        writeln!(f, "Would fire at once when a server starts: {}", total(|count| count.due))?;
        write!(f, "Adoption breaks INSERTs that list no columns.")
    }
}

/// What Taskbell takes a status to mean. It is shown because the user's app may use the numbers
/// differently.
fn meaning(status: Option<i64>) -> &'static str {
    match status {
        None | Some(0) => "waiting",
        Some(1) => "running, taken as waiting",
        Some(2) => "paused",
        Some(3) => "done",
        Some(4) => "failed",
        Some(5) => "invalid",
        Some(_) => "unknown, never run",
    }
}
