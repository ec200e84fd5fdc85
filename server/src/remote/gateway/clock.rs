//! A worker's own clock, by which it can tell how long a run was on its way.

use std::time::Instant;

use serde::Deserialize;

/// A reading, and when it arrived.
#[derive(Clone, Copy, Deserialize)]
#[serde(from = "i64")]
pub struct WorkerClock {
    millis: i64,
    arrived: Instant,
}

impl From<i64> for WorkerClock {
    fn from(millis: i64) -> Self {
        Self { millis, arrived: Instant::now() }
    }
}

impl WorkerClock {
    /// Behind by as long as the reading took to arrive, so a lease that is counted from it is safe.
    pub fn now(self) -> i64 {
        self.millis.saturating_add(self.arrived.elapsed().as_millis() as i64)
    }
}
