//! The rate limit of one bot or webhook. It is stored as JSON in `TaskMemo`.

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
    /// Takes permission to send, and blocks other senders for `interval`. Otherwise returns how
    /// long to wait.
    pub fn acquire(&mut self, interval: Duration, now: Timestamp) -> Result<(), Duration> {
        let wait = self.wait(now);
        if !wait.is_zero() {
            return Err(wait);
        }
        self.pause_for(interval, now);
        Ok(())
    }

    /// Blocks senders for `pause`, unless they are already blocked for longer.
    pub fn pause_for(&mut self, pause: Duration, now: Timestamp) {
        if pause > self.wait(now) {
            *self = Self { since: now, pause };
        }
    }

    fn wait(&mut self, now: Timestamp) -> Duration {
        // If the clock jumps back, the pause restarts. It does not grow by the size of the jump.
        self.since = self.since.min(now);
        self.pause.saturating_sub(time::between(self.since, now))
    }
}
