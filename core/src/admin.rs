//! Rules that only the server needs: statistics, issues, and why a task is not running.

pub mod import;
pub mod issue;
pub mod slot_usage;
pub mod stats;
pub mod why;
