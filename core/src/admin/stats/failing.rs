//! The types whose latest attempts are failing, even if they are still being retried.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Attempt;
use crate::run::history::Outcome;
use crate::time;

/// A type is failing if at least one in this many of its latest attempts has failed.
const FAILING_ONE_IN: u32 = 4;
/// A type is forgotten this long after its last retry was due.
const KEPT_FOR: Duration = Duration::from_secs(86_400);
const MAX_TYPES: usize = 200;

/// Has only the types with a failure among their latest attempts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecentOutcomes(BTreeMap<String, Outcomes>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcomes {
    /// A bit for each of the last 32 attempts, which is set if it failed.
    bits: u32,
    /// How many of those bits are in use. Counting starts at a failure.
    pub attempts: u32,
    /// That of the latest failure.
    pub error: String,
    retry_at: Timestamp,
}

impl Outcomes {
    pub fn failures(&self) -> u32 {
        self.bits.count_ones()
    }
}

impl RecentOutcomes {
    /// Records new attempts, which must be in the order of the history.
    pub fn note(&mut self, attempts: &[Attempt], now: Timestamp) {
        for attempt in attempts {
            let has_failed = attempt.outcome.is_failure();
            if has_failed && self.0.len() < MAX_TYPES {
                self.0.entry(attempt.task_type.clone()).or_default();
            }
            let counts = has_failed || attempt.outcome == Outcome::Succeeded;
            let Some(recent) = self.0.get_mut(&attempt.task_type).filter(|_| counts) else {
                continue;
            };
            recent.bits = recent.bits << 1 | u32::from(has_failed);
            recent.attempts = u32::BITS.min(recent.attempts + 1);
            if has_failed {
                recent.error = attempt.cause();
                recent.retry_at = recent.retry_at.max(attempt.retry_at.unwrap_or(attempt.ended_at));
            }
        }
        self.0
            .retain(|_, recent| recent.bits != 0 && time::between(recent.retry_at, now) < KEPT_FOR);
    }

    pub fn failing(&self) -> impl Iterator<Item = (&String, &Outcomes)> {
        self.0.iter().filter(|(_, recent)| recent.failures() * FAILING_ONE_IN >= recent.attempts)
    }
}
