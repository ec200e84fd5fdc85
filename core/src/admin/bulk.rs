//! How fast a bulk action goes through its tasks.

use std::time::Duration;

use jiff::Timestamp;

use crate::{time, words};

const MIN_BATCH: usize = 8;
const MAX_BATCH: usize = 400;
/// How long a batch and its runs should take. Live work waits about this long behind them.
const BATCH_TIME: Duration = Duration::from_millis(250);

words! {
    pub enum BulkState {
        /// It is noting which tasks match, and has changed none yet.
        Listing = "listing",
        Running = "running",
        Done = "done",
        Stopped = "stopped",
    }
}

impl BulkState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Done | Self::Stopped)
    }
}

/// The number of tasks in the next batch. It follows the speed of the database and the workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchSize(usize);

impl Default for BatchSize {
    fn default() -> Self {
        Self(MIN_BATCH)
    }
}

impl BatchSize {
    /// `interval` is the time for each task, if the action has a rate.
    pub fn get(self, interval: Option<Duration>) -> usize {
        let allowed = |interval: Duration| (BATCH_TIME / 2).div_duration_f64(interval) as usize;
        interval.map_or(self.0, allowed).clamp(1, self.0)
    }

    /// `took` lasts from the start of a batch until the workers had taken its runs.
    #[must_use]
    pub fn after(self, took: Duration) -> Self {
        let size = if took > BATCH_TIME { self.0 / 2 } else { self.0 + self.0 / 2 };
        Self(size.clamp(MIN_BATCH, MAX_BATCH))
    }
}

/// When the next batch may start, after one of `tasks` that was allowed at `allowed_at`. A delay is
/// made up for only if it is short, so that no burst follows a restart.
pub fn next_batch_at(
    allowed_at: Timestamp,
    now: Timestamp,
    tasks: usize,
    interval: Option<Duration>,
) -> Timestamp {
    let Some(interval) = interval else { return now };
    time::after(allowed_at.max(time::before(now, BATCH_TIME / 2)), interval * tasks as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_grows_while_it_is_quick_and_stays_within_the_rate() {
        let repeat = |size, took| (0..20).fold(size, |size: BatchSize, _| size.after(took));
        let large = repeat(BatchSize::default(), Duration::ZERO);
        assert_eq!(large.get(None), MAX_BATCH);
        assert_eq!(large.get(Some(Duration::from_millis(10))), 12);
        assert_eq!(large.get(Some(Duration::from_secs(60))), 1);
        assert_eq!(repeat(large, Duration::from_secs(1)).get(None), MIN_BATCH);
    }

    #[test]
    fn time_without_a_server_is_not_made_up_for() {
        let at = |millis| Timestamp::from_millisecond(millis).unwrap();
        let next = |now| next_batch_at(at(0), at(now), 10, Some(Duration::from_millis(100)));
        assert_eq!([next(20), next(60_125)], [at(1000), at(61_000)]);
    }
}
