//! Handles repeated failures in a background loop: logs each error once a minute, and doubles the
//! delay between retries.

use std::fmt::Display;
use std::time::Duration;

use taskbell_core::duration::next_backoff;
use tracing::{info, warn};

use crate::log_limit::{LogLimit, REMINDER_INTERVAL};

const MIN_DELAY: Duration = Duration::from_millis(50);
const MAX_DELAY: Duration = Duration::from_secs(1);

/// The retry state of one loop.
#[derive(Debug)]
pub struct Backoff {
    app: String,
    /// What the loop does, worded to follow "cannot", such as "expire leases".
    job: &'static str,
    /// Holds the last error that was logged, and is empty while the loop works.
    errors: LogLimit,
    delay: Duration,
}

impl Backoff {
    pub fn new(app: &str, job: &'static str) -> Self {
        Self {
            app: app.to_owned(),
            job,
            errors: LogLimit::new(REMINDER_INTERVAL),
            delay: MIN_DELAY,
        }
    }

    pub fn is_failing(&self) -> bool {
        !self.errors.is_empty()
    }

    /// Logs the error unless it was logged recently, and returns the delay before the next try.
    pub fn failed(&mut self, error: &dyn Display) -> Duration {
        let error = error.to_string();
        self.errors.forget(|earlier| *earlier != error);
        if self.errors.allows(&error) {
            warn!(app = self.app, error, "cannot {}; will keep trying", self.job);
        }
        let delay = self.delay;
        self.delay = next_backoff(delay, MIN_DELAY, MAX_DELAY);
        delay
    }

    pub fn succeeded(&mut self) {
        if !self.errors.forget(|_| true).is_empty() {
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

    /// Calls `attempt` until it succeeds.
    pub async fn retry<T, E: Display, F>(&mut self, mut attempt: impl FnMut() -> F) -> T
    where
        F: Future<Output = Result<T, E>>,
    {
        loop {
            let checked = self.check(attempt().await);
            match checked {
                Ok(value) => return value,
                Err(delay) => tokio::time::sleep(delay).await,
            }
        }
    }
}
