//! Canary versions: rollouts, automatic rollback, and falling back to stable workers.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::name::{Name, share_of};
use crate::time;

/// Counts are halved past this, so that an old good record cannot hide new failures.
const MAX_COUNTED: u64 = 1000;

/// How an operator has ended a version's time as a canary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Its workers are stable ones too.
    Promoted,
    /// Its workers get nothing, and its work goes to the stable ones.
    Aborted,
}

/// Sends a share of the rounds that name no version to a canary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Rollout {
    /// The canary's version.
    pub version: Name,
    /// `None` is every type of the app.
    pub task_type: Option<Name>,
    /// The share of the tasks whose rounds it gets.
    pub percent: u8,
    /// From 0 to 1. Past it, the rollout is rolled back.
    pub max_failure_rate: Option<f64>,
    /// The canary's attempts before its failure rate counts.
    pub min_attempts: u32,
    /// Why it was rolled back, if it was. It then sends nothing.
    #[serde(default)]
    pub rolled_back: Option<String>,
    /// The canary's recent attempts.
    #[serde(default)]
    pub canary: Tally,
    /// The stable workers' attempts over the same time.
    #[serde(default)]
    pub stable: Tally,
    /// The last history row that the tallies include.
    #[doc(hidden)]
    #[serde(default)]
    pub counted_to: u64,
}

/// Recent attempts, and how many of them failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Tally {
    /// Roughly the last thousand.
    pub attempts: u64,
    /// Errors, timeouts, giving up and lost leases.
    pub failures: u64,
}

#[warn(missing_docs)]
impl Tally {
    /// From 0 to 1, and 0 with no attempts.
    pub fn failure_rate(self) -> f64 {
        self.failures as f64 / self.attempts.max(1) as f64
    }

    fn add(&mut self, more: Self, max: u64) {
        while self.attempts > max {
            *self = Self { attempts: self.attempts / 2, failures: self.failures / 2 };
        }
        self.attempts += more.attempts;
        self.failures += more.failures;
    }
}

#[warn(missing_docs)]
impl Rollout {
    /// `percent` of every type's rounds, with no automatic rollback.
    pub fn new(version: &str, percent: u8) -> Self {
        Self {
            version: Name::fold(version),
            task_type: None,
            percent,
            max_failure_rate: None,
            min_attempts: 20,
            rolled_back: None,
            canary: Tally::default(),
            stable: Tally::default(),
            counted_to: 0,
        }
    }

    /// Only the rounds of one type.
    #[must_use]
    pub fn of_type(self, task_type: &str) -> Self {
        Self { task_type: Some(Name::fold(task_type)), ..self }
    }

    /// Rolls back once more than `rate` of the canary's attempts fail, after `min_attempts` of
    /// them.
    #[must_use]
    pub fn roll_back_above(self, rate: f64, min_attempts: u32) -> Self {
        Self { max_failure_rate: Some(rate), min_attempts, ..self }
    }

    /// Whether the task is in the share. One that is stays in it as the share grows.
    pub fn includes(&self, task_id: &str) -> bool {
        let place = share_of(&[self.version.as_str(), task_id]) * 100.0;
        self.rolled_back.is_none() && place < self.percent.into()
    }

    /// Returns this rollout as it is stored in place of `running`. The counts are kept if `running`
    /// has the same version and was not rolled back. Otherwise they restart after the history row
    /// `last_id`.
    #[doc(hidden)]
    #[must_use]
    pub fn replacing(&self, running: Option<Self>, last_id: u64) -> Self {
        let kept = running.filter(|old| old.version == self.version && old.rolled_back.is_none());
        let counts = kept.map(|old| (old.canary, old.stable, old.counted_to));
        let (canary, stable, counted_to) =
            counts.unwrap_or((Tally::default(), Tally::default(), last_id));
        Self { rolled_back: None, canary, stable, counted_to, ..self.clone() }
    }

    /// Adds new attempts, and returns whether they have caused a rollback.
    #[doc(hidden)]
    pub fn count(&mut self, canary: Tally, stable: Tally) -> bool {
        let max = MAX_COUNTED.max(2 * u64::from(self.min_attempts));
        self.canary.add(canary, max);
        self.stable.add(stable, max);
        let Tally { attempts, failures } = self.canary;
        let passed = |limit: &f64| self.canary.failure_rate() > *limit;
        let limit = self.max_failure_rate.filter(|_| attempts >= self.min_attempts.into());
        self.rolled_back = limit.filter(passed).map(|limit| {
            format!(
                "{failures} of {attempts} attempts on `{}` failed, which is above {:.1}%; \
                 on stable workers {} of {} did",
                self.version,
                limit * 100.0,
                self.stable.failures,
                self.stable.attempts,
            )
        });
        self.rolled_back.is_some()
    }
}

/// Returns the cutoff for falling back: runs queued by then have had no canary worker for `wait`,
/// and go to the stable workers. `alive_until` is that of the canary's last worker, if it ever had
/// one.
#[cfg(feature = "admin")]
pub fn fallback_until(
    alive_until: Option<Timestamp>,
    wait: Duration,
    now: Timestamp,
) -> Option<Timestamp> {
    let until = time::before(now, wait);
    alive_until.is_none_or(|alive| alive <= until).then_some(until)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_about_its_size_and_only_grows() {
        let share = |percent| {
            let rollout = Rollout::new("v2", percent);
            (0..2000).filter(|id| rollout.includes(&id.to_string())).collect::<Vec<_>>()
        };
        let tenth = share(10);
        let half = share(50);
        assert!((150..250).contains(&tenth.len()) && (900..1100).contains(&half.len()));
        assert!(tenth.iter().all(|id| half.contains(id)));
        assert_eq!((share(0).len(), share(100).len()), (0, 2000));
    }

    #[test]
    fn a_rollback_needs_enough_attempts_and_is_not_hidden_by_an_old_good_record() {
        let tally = |attempts, failures| Tally { attempts, failures };
        let mut rollout = Rollout::new("v2", 100).roll_back_above(0.2, 10);
        assert!(!rollout.count(tally(9, 9), tally(0, 0)));
        assert!(!rollout.count(tally(1_000_000, 0), tally(0, 0)));
        assert!(rollout.count(tally(400, 400), tally(5, 1)));
        assert!(!rollout.includes("a"));
    }

    #[test]
    fn a_canary_that_is_restarting_keeps_its_runs() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let wait = Duration::from_secs(60);
        assert_eq!(fallback_until(None, wait, at(100)), Some(at(40)));
        assert_eq!(fallback_until(Some(at(40)), wait, at(100)), Some(at(40)));
        assert_eq!(fallback_until(Some(at(41)), wait, at(100)), None);
        assert_eq!(fallback_until(Some(at(110)), Duration::ZERO, at(100)), None);
    }
}
