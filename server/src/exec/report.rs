//! What a command or an HTTP call came to.

use std::time::Duration;

/// How many bytes of output are kept, so that the history need not cut it again.
pub const OUTPUT_LIMIT: usize = taskbell_core::limits::OUTPUT_CHARS;

#[derive(Debug)]
pub struct Report {
    pub verdict: Verdict,
    pub output: String,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Done,
    Retry(String),
    /// It began, and ended without saying how it went.
    Unfinished(String),
    /// A retry that waits at least this long.
    RetryAfter(String, Duration),
    GiveUp(String),
    Snooze(Duration),
    Cancelled,
    /// The worker was too late to tell its watchdog that the lease was renewed.
    Expired,
}

impl From<Verdict> for Report {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, output: String::new() }
    }
}
