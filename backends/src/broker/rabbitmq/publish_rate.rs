//! Detects the queues that are busy enough to put several runs in one message.
//!
//! A message costs the broker more than a run costs the server, so batching pays. But a worker
//! takes or requeues a whole message, so batching would spread slow runs unevenly. A queue is
//! refilled only as it drains, so its publish rate shows how fast its workers are. Each priority is
//! filled separately, and so is counted separately.

use std::collections::HashMap;
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(1);
/// A queue is busy after this many runs in two windows. That is well above what it takes to fill an
/// empty queue.
const BUSY_THRESHOLD: usize = 1500;
/// A message gets one more run for each this many above the threshold.
const RUNS_PER_STEP: usize = 60;
const MAX_RUNS_PER_MESSAGE: usize = 25;

#[derive(Default)]
pub struct PublishRate {
    window_start: Option<Instant>,
    current: HashMap<(String, u8), usize>,
    previous: HashMap<(String, u8), usize>,
}

impl PublishRate {
    /// Counts the runs, and returns how many may share one message.
    pub fn record(&mut self, queue: &str, priority: u8, runs: usize, now: Instant) -> usize {
        let age = now - *self.window_start.get_or_insert(now);
        if age >= WINDOW {
            let ended = std::mem::take(&mut self.current);
            self.previous = if age < 2 * WINDOW { ended } else { HashMap::new() };
            self.window_start = Some(now);
        }
        let key = (queue.to_owned(), priority);
        let previous = self.previous.get(&key).copied().unwrap_or(0);
        let current = self.current.entry(key).or_default();
        let earlier = *current + previous;
        // Cap each call's share. A round with many shards fills its queue at once, however slow the
        // workers are.
        *current += runs.min(BUSY_THRESHOLD / 3);
        MAX_RUNS_PER_MESSAGE.min(1 + earlier.saturating_sub(BUSY_THRESHOLD) / RUNS_PER_STEP)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_queue_that_keeps_being_refilled_shares_messages() {
        let mut rate = PublishRate::default();
        let now = Instant::now();
        let sizes: Vec<_> = (0..7).map(|_| rate.record("fast", 2, 500, now)).collect();
        assert_eq!(sizes, [1, 1, 1, 1, 9, 17, MAX_RUNS_PER_MESSAGE]);
        assert_eq!(rate.record("fast", 4, 500, now), 1);
        assert_eq!([rate.record("split", 2, 10_000, now), rate.record("split", 2, 9, now)], [1, 1]);
        assert_eq!(rate.record("fast", 2, 500, now + WINDOW), MAX_RUNS_PER_MESSAGE);
        assert_eq!(rate.record("fast", 2, 500, now + 2 * WINDOW), 1);
    }

    #[test]
    fn a_pause_ends_the_sharing() {
        let mut rate = PublishRate::default();
        let now = Instant::now();
        for _ in 0..7 {
            rate.record("fast", 2, 500, now);
        }
        assert_eq!(rate.record("fast", 2, 500, now + 2 * WINDOW), 1);
    }
}
