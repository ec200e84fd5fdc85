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

/// A run whose worker dies this many times in a row is taken to be what kills them.
pub const MAX_LOST_LEASES: u32 = 5;
/// A run that has lost this many is a suspect. A worker runs one suspect at a time, so that the
/// runs which died beside a killer do not share its last attempts too.
pub const SUSPECT_LOST_LEASES: u32 = 3;
/// How long a suspect waits when the worker that it was offered to has another.
pub const SUSPECT_WAIT: Duration = Duration::from_secs(1);

/// A transaction's broken connection says nothing against its run, until the run has had this many
/// attempts. From then on it counts as a lost lease, in case the handler is what breaks it.
pub const EXCUSED_DISCONNECTIONS: u32 = 20;

/// What a handler asks for where a row's options say nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Defaults {
    pub max_attempts: Option<u32>,
    pub backoff: Option<Duration>,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub max_attempts: u32,
    pub backoff: Duration,
    /// As a service may ask with `Retry-After`.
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
        let longest = MAX_BACKOFF.max(self.backoff);
        let wait = doubled(self.backoff, failures.saturating_sub(1), longest);
        let delay = wait.mul_f64(1.0 + jitter / 4.0).min(longest).max(self.min_delay);
        (failures < self.max_attempts).then_some(delay)
    }
}

/// The wait after the `lost`th lease in a row, or `None` if that was the last allowed.
///
/// The window widens so that runs which died together part from the one that killed them.
pub fn restart_delay(lost: u32, jitter: f64) -> Option<Duration> {
    (lost < MAX_LOST_LEASES).then(|| Duration::from_secs(1 << lost).mul_f64(jitter / 2.0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::TaskRow;

    fn policy(cron: &str, options: &str, defaults: Defaults) -> Policy {
        let (cron_string, options) = (Some(cron.into()), Some(options.into()));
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
}
