//! How often and how soon a run is tried again.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::duration::{self, doubled};
use crate::limits::LADDER_WAITS;
use crate::task::Work;
use crate::task::options::Backoff;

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

/// A handler's exact waits. They are stored inline, because a handler's options are `Copy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ladder {
    millis: [u64; LADDER_WAITS],
    /// How many were given, which [`Self::check`] may refuse.
    len: usize,
}

impl Ladder {
    pub fn new(waits: impl IntoIterator<Item = Duration>) -> Self {
        let mut ladder = Self { millis: [0; LADDER_WAITS], len: 0 };
        for wait in waits {
            if let Some(millis) = ladder.millis.get_mut(ladder.len) {
                *millis = wait.min(duration::MAX).as_millis() as u64;
            }
            ladder.len += 1;
        }
        ladder
    }

    pub fn check(&self) -> Result<(), String> {
        Backoff::check_ladder_length(self.len)
    }

    fn waits(&self) -> impl Iterator<Item = Duration> {
        self.millis.iter().take(self.len).copied().map(Duration::from_millis)
    }
}

/// A handler's defaults, used where a task's options set nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Defaults {
    pub max_attempts: Option<u32>,
    pub backoff: Option<Duration>,
    /// Replaces `backoff`.
    pub ladder: Option<Ladder>,
    pub timeout: Option<Duration>,
}

/// The retry settings and the timeout of one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub max_attempts: u32,
    pub backoff: Duration,
    /// `backoff` is a ladder's wait after this attempt, so it neither doubles nor gets jitter.
    #[serde(default)]
    pub is_exact: bool,
    /// A ladder's first wait, in case this attempt stores a step, which resets the failures.
    #[serde(default)]
    pub first_wait: Option<Duration>,
    /// The minimum wait before a retry, such as a service's `Retry-After`.
    pub min_delay: Duration,
    pub timeout: Option<Duration>,
}

impl Policy {
    /// The policy for the attempt that follows `failures` failed ones. The row wins over the
    /// handler, also with the number of attempts that its ladder implies.
    pub fn of(work: &Work, defaults: &Defaults, failures: u32) -> Self {
        let options = &work.options;
        let wait_after = |earlier_failures: u32| {
            let waits_used = earlier_failures as usize + 1;
            match (&options.backoff, &defaults.ladder) {
                (Some(Backoff::Doubling(first)), _) => (Some(first.0), false),
                (Some(Backoff::Ladder(waits)), _) => {
                    (waits.iter().take(waits_used).next_back().map(|wait| wait.0), true)
                }
                (None, Some(ladder)) => (ladder.waits().take(waits_used).last(), true),
                (None, None) => (defaults.backoff, false),
            }
        };
        let (backoff, is_exact) = wait_after(failures);
        let of_rows_ladder = match &options.backoff {
            Some(Backoff::Ladder(waits)) => Some(waits.len() as u32 + 1),
            _ => None,
        };
        let max_attempts = (options.max_attempts.or(of_rows_ladder).or(defaults.max_attempts))
            .or(defaults.ladder.as_ref().map(|ladder| ladder.len as u32 + 1))
            .unwrap_or(if work.recurring { RECURRING_ATTEMPTS } else { ONE_SHOT_ATTEMPTS });
        Self {
            max_attempts,
            backoff: backoff.unwrap_or(DEFAULT_BACKOFF),
            is_exact,
            first_wait: wait_after(0).0.filter(|_| is_exact),
            min_delay: Duration::ZERO,
            timeout: options.timeout.map(|text| text.0).or(defaults.timeout),
        }
    }

    /// The wait after the `failures`th failure, or `None` if that was the last allowed.
    /// `jitter`, from 0 to 1, adds up to a quarter.
    pub fn delay(&self, failures: u32, jitter: f64) -> Option<Duration> {
        let backoff = self.first_wait.filter(|_| failures == 1).unwrap_or(self.backoff);
        let max_delay = if self.is_exact { backoff } else { MAX_BACKOFF.max(backoff) };
        let wait = doubled(backoff, failures.saturating_sub(1), max_delay);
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
        Policy::of(&row.work().unwrap(), &defaults, 0)
    }

    #[test]
    fn the_row_wins_over_the_handler_which_wins_over_the_defaults() {
        let handler = Defaults { max_attempts: Some(7), ..Defaults::default() };
        assert_eq!(policy("", r#"{"max_attempts":2}"#, handler).max_attempts, 2);
        assert_eq!(policy("", "", handler).max_attempts, 7);
        assert_eq!(policy("", "", Defaults::default()).max_attempts, 10);
        assert_eq!(policy("@daily", "", Defaults::default()).max_attempts, 3);
    }

    /// The seconds that a run waits before each of its retries, with the most jitter.
    fn waits(options: &str, defaults: Defaults) -> Vec<u64> {
        let options = Some(options.into());
        let work = TaskRow { task_type: "a".into(), options, ..TaskRow::default() }.work().unwrap();
        let wait = |failures| Policy::of(&work, &defaults, failures).delay(failures + 1, 1.0);
        (0..).map_while(wait).map(|wait| wait.as_secs()).collect()
    }

    #[test]
    fn a_ladder_gives_its_exact_waits_and_repeats_the_last() {
        let none = Defaults::default();
        assert_eq!(waits(r#"{"backoff":["15s","0s","2h"]}"#, none), [15, 0, 7200]);
        assert_eq!(waits(r#"{"backoff":["1m","5s"],"max_attempts":5}"#, none), [60, 5, 5, 5]);
        assert_eq!(waits(r#"{"backoff":["1m","5s"],"max_attempts":2}"#, none), [60]);
    }

    #[test]
    fn a_ladder_sets_the_attempts_unless_the_same_or_a_higher_level_does() {
        let ladder = Some(Ladder::new([8, 4].map(Duration::from_secs)));
        let handler = Defaults { ladder, ..Defaults::default() };
        let capped = Defaults { max_attempts: Some(2), ..handler };
        assert_eq!(waits("", handler), [8, 4]);
        assert_eq!(waits("", capped), [8]);
        assert_eq!(waits(r#"{"max_attempts":4}"#, capped), [8, 4, 4]);
        assert_eq!(waits(r#"{"backoff":["1s","2s","3s"]}"#, capped), [1, 2, 3]);
        assert_eq!(waits(r#"{"backoff":"4s"}"#, handler), [5, 10]);
    }

    #[test]
    fn a_handlers_ladder_has_1_to_100_waits() {
        let is_valid = |waits| Ladder::new(vec![Duration::ZERO; waits]).check().is_ok();
        assert_eq!([0, 1, 100, 101].map(is_valid), [false, true, true, false]);
    }

    #[test]
    fn a_policy_that_was_stored_before_ladders_still_doubles() {
        let stored = r#"{"max_attempts":3,"backoff":{"secs":5,"nanos":0},
            "min_delay":{"secs":0,"nanos":0},"timeout":null}"#;
        let policy: Policy = serde_json::from_str(stored).unwrap();
        assert_eq!(policy.delay(2, 0.0), Some(Duration::from_secs(10)));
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
            let policy = policy("", &options.to_json().unwrap_or_default(), Defaults::default());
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
