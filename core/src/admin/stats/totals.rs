//! A type's totals since it first ran. They only rise, so they can be exported as counters.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Attempt;
use crate::duration::HISTOGRAM_BUCKETS;
use crate::run::history::Outcome;
use crate::time;

/// Histogram buckets are most of a type's time series, so types beyond this many get only a sum and
/// a count.
const MAX_TYPES_WITH_BUCKETS: usize = 100;
/// Types beyond this many are counted together, as [`OTHER_TYPES`].
pub const MAX_TYPES: usize = 10_000;
pub const OTHER_TYPES: &str = "other";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub task_type: String,
    pub succeeded: u64,
    /// Runs that failed permanently.
    pub failed: u64,
    /// Failed attempts, including those that were retried.
    pub failed_attempts: u64,
    pub lost_attempts: u64,
    /// Attempts whose duration is known. A lost one's is not.
    pub timed: u64,
    pub total_millis: u64,
    /// The counts are not cumulative. Empty, or one for each of [`HISTOGRAM_BUCKETS`].
    pub buckets: Vec<u64>,
    pub last_success: Option<Timestamp>,
    pub last_failure: Option<Timestamp>,
}

impl Totals {
    pub fn new(task_type: &str, earlier_types: usize) -> Self {
        let buckets =
            if earlier_types < MAX_TYPES_WITH_BUCKETS { HISTOGRAM_BUCKETS.len() } else { 0 };
        Self { task_type: task_type.to_owned(), buckets: vec![0; buckets], ..Self::default() }
    }

    /// Whether the attempt is counted. Rows can name any number of types, but only types with a
    /// handler succeed or fail, which bounds the number of series.
    pub fn counts(attempt: &Attempt) -> bool {
        attempt.outcome == Outcome::Succeeded || attempt.outcome.is_failure()
    }

    /// Takes an attempt that [`Self::counts`].
    pub fn add(&mut self, attempt: &Attempt) {
        let is_lost = attempt.outcome == Outcome::Lost;
        let ended_at = Some(attempt.ended_at);
        if attempt.outcome == Outcome::Succeeded {
            self.succeeded += 1;
            self.last_success = self.last_success.max(ended_at);
        } else if attempt.failed_permanently() {
            self.failed += 1;
            self.last_failure = self.last_failure.max(ended_at);
        }
        self.failed_attempts += u64::from(attempt.outcome.is_failure());
        self.lost_attempts += u64::from(is_lost);
        if let Some(started_at) = attempt.started_at.filter(|_| !is_lost) {
            let took = time::between(started_at, attempt.ended_at);
            self.timed += 1;
            self.total_millis += took.as_millis() as u64;
            let bucket = HISTOGRAM_BUCKETS.partition_point(|bound| *bound < took.as_secs_f64());
            if let Some(count) = self.buckets.get_mut(bucket) {
                *count += 1;
            }
        }
    }
}
