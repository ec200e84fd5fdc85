//! An estimate of a worker's own clock. With it, the worker can work out how long a run was in
//! transit.

use std::time::Instant;

use serde::Deserialize;

/// A reading of the worker's clock, and when it arrived.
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
    /// The estimate lags by the reading's transit time, so a lease counted from it errs on the safe
    /// side.
    pub fn now(self) -> i64 {
        self.millis.saturating_add(self.arrived.elapsed().as_millis() as i64)
    }
}
