//! Lasting conditions, logged when they begin and end, not each time they are seen.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use taskbell_core::admin::issue::Issue;
use tracing::{info, warn};

const REMIND_AFTER: Duration = Duration::from_secs(300);

pub(super) struct Warnings {
    app: String,
    told: HashMap<String, Instant>,
}

impl Warnings {
    pub fn new(app: &str) -> Self {
        Self { app: app.to_owned(), told: HashMap::new() }
    }

    /// Takes every concern that holds now.
    pub fn now(&mut self, issues: impl IntoIterator<Item = Issue>) {
        let warnings: BTreeSet<_> = issues.into_iter().map(|it| it.sentence.to_string()).collect();
        for (warning, _) in self.told.extract_if(|warning, _| !warnings.contains(warning)) {
            info!(app = self.app, was = warning, "a warning has ended");
        }
        for warning in warnings {
            if self.told.get(&warning).is_none_or(|told| told.elapsed() > REMIND_AFTER) {
                warn!(app = self.app, "{warning}");
                self.told.insert(warning, Instant::now());
            }
        }
    }
}
