//! How many runs a worker claims beyond its free slots.
//!
//! Most of a small claim's cost is the same for one run as for sixteen, and a slot is idle while it
//! is in flight. So while a type's handlers are short, a worker claims what it will start in the
//! next moment too.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A worker prefetches as many runs as it has ended in this time. It is longer than a short run
/// takes on a saturated database, where small claims would add to the load.
const WINDOW: Duration = Duration::from_millis(50);
/// Fewer would save little.
const MIN_PREFETCH: usize = 8;
pub const MAX_PREFETCH: usize = 64;
/// A prefetched run that gets no slot in this time is queued again, for any worker.
pub const MAX_PREFETCH_WAIT: Duration = Duration::from_millis(125);

/// When the last short runs of one type ended on a worker.
#[derive(Debug, Default)]
pub struct RecentEnds(VecDeque<Instant>);

impl RecentEnds {
    /// A long run does not count. Long runs that end together say nothing about the next moment.
    pub fn add(&mut self, started: Instant, now: Instant) {
        if now - started < WINDOW {
            self.0.truncate(MAX_PREFETCH - 1);
            self.0.push_front(now);
        }
    }

    /// How many runs of the type to keep prefetched. A worker with many slots needs none, since
    /// enough of them are free by the time of each claim.
    pub fn prefetch(&self, slots: usize, now: Instant) -> usize {
        let ended = self.0.partition_point(|at| now - *at < WINDOW);
        if ended < MIN_PREFETCH.max(slots / 2) { 0 } else { ended }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_worker_with_few_slots_and_short_runs_prefetches() {
        let start = Instant::now();
        let after = |runs: u32, apart_micros: u64| {
            let at = |run: u32| start + Duration::from_micros(apart_micros) * run;
            let mut ends = RecentEnds::default();
            (1..=runs).for_each(|run| ends.add(at(run - 1), at(run)));
            [(16, at(runs)), (1000, at(runs)), (16, at(runs) + WINDOW)]
                .map(|(slots, now)| ends.prefetch(slots, now))
        };
        assert_eq!(after(500, 100), [MAX_PREFETCH, 0, 0]);
        assert_eq!(after(500, 1000), [50, 0, 0]);
        assert_eq!(after(500, 5000), [10, 0, 0]);
        assert_eq!(after(500, 10_000), [0, 0, 0]);
        assert_eq!(after(7, 100), [0, 0, 0]);
    }

    #[test]
    fn short_runs_on_a_saturated_database_cause_a_prefetch() {
        let start = Instant::now();
        let at = |run: u32| start + Duration::from_millis(2) * run;
        let mut ends = RecentEnds::default();
        (0..100).for_each(|run| ends.add(at(run), at(run + 16)));
        assert_eq!(ends.prefetch(16, at(115)), 25);
    }

    #[test]
    fn long_runs_that_end_together_cause_no_prefetch() {
        let started = Instant::now();
        let now = started + Duration::from_millis(100);
        let mut ends = RecentEnds::default();
        (0..16).for_each(|_| ends.add(started, now));
        assert_eq!(ends.prefetch(16, now), 0);
    }
}
