//! Rules that only the server needs: statistics, issues, and why a task is not running.

pub mod audit;
pub mod bulk;
pub mod cause;
pub mod graph;
pub mod import;
pub mod issue;
pub mod slot_usage;
pub mod stats;
pub mod timeline;
pub mod why;
