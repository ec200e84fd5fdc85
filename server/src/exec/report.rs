//! The result of a command or an HTTP call.

use std::time::Duration;

/// How many bytes of output are kept. This fits the history's limit, so it is not truncated twice.
pub const MAX_OUTPUT_BYTES: usize = taskbell_core::limits::OUTPUT_CHARS;

#[derive(Debug)]
pub struct Report {
    pub verdict: Verdict,
    pub output: String,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Done,
    /// The service does the work later, and sends a signal within this time.
    Accepted(Duration),
    Retry(String),
    /// The work started, but ended without reporting a result.
    Unfinished(String),
    /// A retry that waits at least this long.
    RetryAfter(String, Duration),
    GiveUp(String),
    Snooze(Duration),
    Cancelled,
    /// The worker did not pass a lease renewal to its watchdog in time.
    Expired,
}

impl From<Verdict> for Report {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, output: String::new() }
    }
}
