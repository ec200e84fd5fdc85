//! Statistics of the history, in a form that can be merged.

mod cursor;
mod failing;
mod failures;
mod histogram;
mod totals;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

pub use self::cursor::{Cursor, Gap};
pub use self::failing::{Outcomes, RecentOutcomes};
pub use self::failures::{Failures, TypeFailures};
pub use self::histogram::Histogram;
pub use self::totals::{MAX_TYPES, OTHER_TYPES, Totals};
use crate::run::history::Outcome;
use crate::run::{Origin, Phase};
use crate::time;

const DAY: u64 = 86_400;

/// What the statistics need of a history row.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub task_id: String,
    pub task_type: String,
    pub round_id: String,
    pub origin: Option<Origin>,
    pub phase: Option<Phase>,
    pub shard: u32,
    pub number: u32,
    pub outcome: Outcome,
    pub error: Option<String>,
    pub retry_at: Option<Timestamp>,
    pub scheduled_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Timestamp,
}

impl Attempt {
    fn failed_permanently(&self) -> bool {
        self.outcome.is_failure() && self.retry_at.is_none()
    }

    fn cause(&self) -> String {
        self.error.clone().unwrap_or_else(|| self.outcome.as_str().into())
    }

    fn lateness(&self) -> Option<Duration> {
        let is_planned = self.origin == Some(Origin::Schedule) && self.phase != Some(Phase::After);
        let started_at = self.started_at.filter(|_| is_planned && self.number == 1)?;
        Some(time::between(self.scheduled_at?, started_at))
    }
}

/// The attempts that ended in some span of time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stat {
    pub succeeded: u64,
    /// Runs that failed permanently.
    pub failed: u64,
    /// Failed attempts, including those that were retried.
    pub failed_attempts: u64,
    /// The total duration of the attempts that succeeded.
    pub total_millis: u64,
    pub longest_millis: u64,
    /// How long after its planned time each run of a scheduled round first started.
    pub lateness: Histogram,
}

impl Stat {
    pub fn of(attempt: &Attempt) -> Self {
        let succeeded = attempt.outcome == Outcome::Succeeded;
        let started_at = attempt.started_at.filter(|_| succeeded);
        let millis =
            started_at.map_or(0, |at| time::between(at, attempt.ended_at).as_millis() as u64);
        Self {
            succeeded: succeeded.into(),
            failed: attempt.failed_permanently().into(),
            failed_attempts: attempt.outcome.is_failure().into(),
            total_millis: millis,
            longest_millis: millis,
            lateness: attempt.lateness().into_iter().collect(),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.succeeded += other.succeeded;
        self.failed += other.failed;
        self.failed_attempts += other.failed_attempts;
        self.total_millis += other.total_millis;
        self.longest_millis = self.longest_millis.max(other.longest_millis);
        self.lateness.merge(&other.lateness);
    }

    /// Runs that succeeded or failed permanently. A cancelled one did neither.
    pub fn ended(&self) -> u64 {
        self.succeeded + self.failed
    }

    /// From 0 to 1.
    pub fn success_rate(&self) -> Option<f64> {
        (self.ended() > 0).then(|| self.succeeded as f64 / self.ended() as f64)
    }

    pub fn mean_duration(&self) -> Option<Duration> {
        (self.total_millis + self.succeeded / 2)
            .checked_div(self.succeeded)
            .map(Duration::from_millis)
    }

    pub fn max_duration(&self) -> Option<Duration> {
        (self.succeeded > 0).then(|| Duration::from_millis(self.longest_millis))
    }

    /// `percent` is from 0 to 100.
    pub fn lateness_percentile(&self, percent: f64) -> Option<Duration> {
        self.lateness.percentile(percent)
    }
}

/// The resolution of statistics: the length of a bucket, in minutes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resolution {
    Minute = 1,
    /// Every zone's midnight falls on a quarter hour.
    Quarter = 15,
}

impl Resolution {
    pub fn length(self) -> Duration {
        Duration::from_secs(self as u64 * 60)
    }

    /// How long buckets of this resolution are retained.
    pub fn retention(self) -> Duration {
        Duration::from_secs(if self == Self::Minute { 2 * DAY } else { 400 * DAY })
    }

    /// The coarsest resolution that divides `interval` evenly.
    pub fn of_interval(interval: Duration) -> Self {
        let is_whole = interval.as_secs().is_multiple_of(Self::Quarter.length().as_secs());
        if is_whole { Self::Quarter } else { Self::Minute }
    }
}

/// The start of the interval that contains `time`, counting intervals from 1970.
pub fn interval_start(time: Timestamp, interval: Duration) -> Timestamp {
    let past = time.as_second().rem_euclid(interval.as_secs().max(1) as i64);
    Timestamp::from_second(time.as_second() - past).unwrap_or(Timestamp::MIN)
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bucket {
    pub resolution: Resolution,
    pub starts_at: Timestamp,
    /// Empty for all types together.
    pub task_type: String,
}

/// Returns what these attempts add to each bucket. Only the buckets of all types together have a
/// histogram of lateness.
pub fn roll_up(attempts: &[Attempt], now: Timestamp) -> BTreeMap<Bucket, Stat> {
    let mut buckets = BTreeMap::<_, Stat>::new();
    for attempt in attempts {
        let mut add = |resolution: Resolution, task_type: &str, stat: &Stat| {
            if *stat != Stat::default()
                && time::between(attempt.ended_at, now) < resolution.retention()
            {
                let starts_at = interval_start(attempt.ended_at, resolution.length());
                let bucket = Bucket { resolution, starts_at, task_type: task_type.to_owned() };
                buckets.entry(bucket).or_default().merge(stat);
            }
        };
        let stat = Stat::of(attempt);
        add(Resolution::Minute, "", &stat);
        add(Resolution::Quarter, "", &stat);
        if !attempt.task_type.is_empty() {
            let stat = Stat { lateness: Histogram::default(), ..stat };
            add(Resolution::Minute, &attempt.task_type, &stat);
            add(Resolution::Quarter, &attempt.task_type, &stat);
        }
    }
    buckets
}

#[cfg(test)]
mod tests;
