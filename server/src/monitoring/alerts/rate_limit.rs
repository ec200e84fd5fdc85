//! When a bot or a webhook may next be sent a message.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use taskbell_core::time;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RateLimit {
    since: Timestamp,
    pause: Duration,
}

impl RateLimit {
    /// Takes the next turn, after which nobody sends for `interval`, or says how long until it.
    pub fn acquire(&mut self, interval: Duration, now: Timestamp) -> Result<(), Duration> {
        let wait = self.wait(now);
        if !wait.is_zero() {
            return Err(wait);
        }
        self.pause_for(interval, now);
        Ok(())
    }

    /// Never shortens a pause.
    pub fn pause_for(&mut self, pause: Duration, now: Timestamp) {
        if pause > self.wait(now) {
            *self = Self { since: now, pause };
        }
    }

    pub fn wait(&mut self, now: Timestamp) -> Duration {
        // A clock that steps back starts the pause again, whatever the size of the step.
        self.since = self.since.min(now);
        self.pause.saturating_sub(time::between(self.since, now))
    }
}
