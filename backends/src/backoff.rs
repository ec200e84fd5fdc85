//! Handles repeated failures in a background loop: logs each error once a minute, and doubles the
//! delay between retries.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tracing::{info, warn};

const MIN_DELAY: Duration = Duration::from_millis(50);
const MAX_DELAY: Duration = Duration::from_secs(1);
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);

/// The retry state of one loop.
#[derive(Debug)]
pub struct Backoff {
    app: String,
    /// What the loop does, worded to follow "cannot", such as "expire leases".
    job: &'static str,
    /// The last error that was logged, and when. `None` while the loop works.
    logged: Option<(String, Instant)>,
    delay: Duration,
}

impl Backoff {
    pub fn new(app: &str, job: &'static str) -> Self {
        Self { app: app.to_owned(), job, logged: None, delay: MIN_DELAY }
    }

    pub fn is_failing(&self) -> bool {
        self.logged.is_some()
    }

    /// Logs the error unless it was logged recently, and returns the delay before the next try.
    pub fn failed(&mut self, error: &dyn Display) -> Duration {
        let error = error.to_string();
        if self
            .logged
            .as_ref()
            .is_none_or(|(last, at)| *last != error || at.elapsed() > REMINDER_INTERVAL)
        {
            warn!(app = self.app, error, "cannot {}; will keep trying", self.job);
            self.logged = Some((error, Instant::now()));
        }
        let longer = (self.delay * 2).min(MAX_DELAY);
        std::mem::replace(&mut self.delay, longer)
    }

    pub fn succeeded(&mut self) {
        if self.logged.take().is_some() {
            info!(app = self.app, "can {} again", self.job);
        }
        self.delay = MIN_DELAY;
    }

    /// Records a result. Returns its value, or else the delay before the next try.
    pub fn check<T>(&mut self, result: Result<T, impl Display>) -> Result<T, Duration> {
        let value = result.map_err(|error| self.failed(&error))?;
        self.succeeded();
        Ok(value)
    }
}

/// Rate-limits the logging of a lasting condition: returns true once a minute for each `subject`.
/// Subjects that differ only in their last part are of one kind.
pub fn should_log(subject: &[&str]) -> bool {
    static LOGGED: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());
    const MAX_SUBJECTS_PER_KIND: usize = 100;
    let mut logged = LOGGED.lock().unwrap_or_else(PoisonError::into_inner);
    logged.retain(|_, at| at.elapsed() < REMINDER_INTERVAL);
    // The limit applies to each kind, so that a flood of one kind does not suppress the others.
    let kind = subject[..subject.len().saturating_sub(1)].join("\n");
    let subject = subject.join("\n");
    let of_this_kind = logged.keys().filter(|other| other.starts_with(&kind)).count();
    if of_this_kind >= MAX_SUBJECTS_PER_KIND || logged.contains_key(&subject) {
        return false;
    }
    logged.insert(subject, Instant::now());
    true
}
