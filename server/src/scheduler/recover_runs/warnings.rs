//! Logs a lasting issue when it begins, every few minutes after that, and when it ends.

use std::collections::BTreeSet;
use std::time::Duration;

use taskbell_backends::log_limit::LogLimit;
use taskbell_core::admin::issue::Issue;
use tracing::{info, warn};

const REMINDER_INTERVAL: Duration = Duration::from_secs(300);

pub(super) struct Warnings {
    app: String,
    logged: LogLimit,
}

impl Warnings {
    pub fn new(app: &str) -> Self {
        Self { app: app.to_owned(), logged: LogLimit::new(REMINDER_INTERVAL) }
    }

    /// Takes all current issues. Any earlier one that is missing has ended.
    pub fn update(&mut self, issues: impl IntoIterator<Item = Issue>) {
        let warnings: BTreeSet<_> =
            issues.into_iter().map(|issue| issue.sentence.to_string()).collect();
        for warning in self.logged.forget(|warning| !warnings.contains(warning)) {
            info!(app = self.app, was = warning, "a warning has ended");
        }
        for warning in warnings {
            if self.logged.allows(&warning) {
                warn!(app = self.app, "{warning}");
            }
        }
    }
}
