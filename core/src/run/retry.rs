//! How often and how soon a run is tried again.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::duration::doubled;
use crate::task::Work;

const ONE_SHOT_ATTEMPTS: u32 = 10;
/// Fewer, because a recurring task's next round is waiting.
const RECURRING_ATTEMPTS: u32 = 3;
const DEFAULT_BACKOFF: Duration = Duration::from_secs(5);
const MAX_BACKOFF: Duration = Duration::from_secs(3600);

/// A run fails after losing this many leases in a row, because it is probably crashing its workers.
pub const MAX_LOST_LEASES: u32 = 5;
/// A run that has lost this many leases in a row is a suspect. A worker runs one suspect at a time,
/// so that a run which crashes workers does not use up the last attempts of the runs beside it.
pub const SUSPECT_LOST_LEASES: u32 = 3;
/// How long a suspect waits when the worker that it was offered to has another.
pub const SUSPECT_WAIT: Duration = Duration::from_secs(1);

/// A broken connection of a run's transaction does not count as a lost lease until the run has had
/// this many attempts. After that it does, in case the handler is what breaks it.
pub const MAX_UNCOUNTED_DISCONNECTIONS: u32 = 20;

/// A handler's defaults, used where a task's options set nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Defaults {
    pub max_attempts: Option<u32>,
    pub backoff: Option<Duration>,
    pub timeout: Option<Duration>,
}

/// The retry settings and the timeout of one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub max_attempts: u32,
    pub backoff: Duration,
    /// The minimum wait before a retry, such as a service's `Retry-After`.
    pub min_delay: Duration,
    pub timeout: Option<Duration>,
}

impl Policy {
    pub fn of(work: &Work, defaults: Defaults) -> Self {
        let options = &work.options;
        let attempts = if work.recurring { RECURRING_ATTEMPTS } else { ONE_SHOT_ATTEMPTS };
        let backoff = options.backoff.map(|text| text.0).or(defaults.backoff);
        Self {
            max_attempts: options.max_attempts.or(defaults.max_attempts).unwrap_or(attempts),
            backoff: backoff.unwrap_or(DEFAULT_BACKOFF),
            min_delay: Duration::ZERO,
            timeout: options.timeout.map(|text| text.0).or(defaults.timeout),
        }
    }

    /// The wait after the `failures`th failure, or `None` if that was the last allowed.
    /// `jitter`, from 0 to 1, adds up to a quarter.
    pub fn delay(&self, failures: u32, jitter: f64) -> Option<Duration> {
        let max_delay = MAX_BACKOFF.max(self.backoff);
        let wait = doubled(self.backoff, failures.saturating_sub(1), max_delay);
        let delay = wait.mul_f64(1.0 + jitter / 4.0).min(max_delay).max(self.min_delay);
        (failures < self.max_attempts).then_some(delay)
    }
}

/// Returns the wait after `lost` lost leases in a row, or `None` if no more are allowed.
///
/// The random window widens each time, to separate the runs that died together from the one that
/// crashed their worker.
pub fn restart_delay(lost: u32, jitter: f64) -> Option<Duration> {
    (lost < MAX_LOST_LEASES).then(|| Duration::from_secs(1 << lost).mul_f64(jitter / 2.0))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;

    use super::*;
    use crate::property;
    use crate::task::TaskRow;
    use crate::task::options::properties::valid_options;

    fn policy(cron: &str, options: &str, defaults: Defaults) -> Policy {
        let cron_string = Some(cron.into());
        let options = Some(options.into());
        let row = TaskRow { task_type: "a".into(), cron_string, options, ..TaskRow::default() };
        Policy::of(&row.work().unwrap(), defaults)
    }

    #[test]
    fn the_row_wins_over_the_handler_which_wins_over_the_defaults() {
        let handler = Defaults { max_attempts: Some(7), ..Defaults::default() };
        assert_eq!(policy("", r#"{"max_attempts":2}"#, handler).max_attempts, 2);
        assert_eq!(policy("", "", handler).max_attempts, 7);
        assert_eq!(policy("", "", Defaults::default()).max_attempts, 10);
        assert_eq!(policy("@daily", "", Defaults::default()).max_attempts, 3);
    }

    #[test]
    fn the_wait_doubles_up_to_an_hour() {
        let policy = policy("", r#"{"max_attempts":100}"#, Defaults::default());
        let seconds = |failures, jitter| policy.delay(failures, jitter).map(|d| d.as_secs());
        assert_eq!([1, 2, 3].map(|n| seconds(n, 0.0)), [Some(5), Some(10), Some(20)]);
        assert_eq!(seconds(3, 1.0), Some(25));
        assert_eq!(seconds(99, 1.0), Some(3600));
        assert_eq!(seconds(100, 0.0), None);
    }

    #[test]
    fn any_backoff_grows_within_its_bounds_until_the_last_attempt() {
        property::check(500, (valid_options(), vec(0.0..1.0, 70)), |(options, jitters)| {
            let row =
                TaskRow { task_type: "a".into(), options: options.to_json(), ..TaskRow::default() };
            let policy = Policy::of(&row.work().unwrap(), Defaults::default());
            let max_delay = policy.backoff.max(Duration::from_secs(3600));
            // Jitter is a float, which may lose the last digits of a long wait.
            let slack = Duration::from_micros(1);
            let mut earlier = policy.backoff;
            for (failures, jitter) in (1..policy.max_attempts).zip(&jitters) {
                let delay = policy.delay(failures, *jitter).unwrap();
                assert!(
                    earlier <= delay + slack && delay <= max_delay,
                    "{policy:?} after {failures}"
                );
                earlier = delay;
            }
            assert_eq!(policy.delay(policy.max_attempts, jitters[0]), None);
        });
    }
}
