//! Logs a lasting issue when it begins, every few minutes after that, and when it ends.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use taskbell_core::admin::issue::Issue;
use tracing::{info, warn};

const REMINDER_INTERVAL: Duration = Duration::from_secs(300);

pub(super) struct Warnings {
    app: String,
    logged_at: HashMap<String, Instant>,
}

impl Warnings {
    pub fn new(app: &str) -> Self {
        Self { app: app.to_owned(), logged_at: HashMap::new() }
    }

    /// Takes all current issues. Any earlier one that is missing has ended.
    pub fn update(&mut self, issues: impl IntoIterator<Item = Issue>) {
        let warnings: BTreeSet<_> =
            issues.into_iter().map(|issue| issue.sentence.to_string()).collect();
        for (warning, _) in self.logged_at.extract_if(|warning, _| !warnings.contains(warning)) {
            info!(app = self.app, was = warning, "a warning has ended");
        }
        for warning in warnings {
            if self.logged_at.get(&warning).is_none_or(|at| at.elapsed() > REMINDER_INTERVAL) {
                warn!(app = self.app, "{warning}");
                self.logged_at.insert(warning, Instant::now());
            }
        }
    }
}
