//! Keeps a lasting condition from flooding the log.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

pub(crate) const REMINDER_INTERVAL: Duration = Duration::from_secs(60);
const MAX_SUBJECTS_PER_KIND: usize = 100;

/// Allows each subject to be logged once per interval.
#[derive(Debug)]
pub struct LogLimit {
    interval: Duration,
    logged_at: BTreeMap<String, Instant>,
}

impl LogLimit {
    pub const fn new(interval: Duration) -> Self {
        Self { interval, logged_at: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.logged_at.is_empty()
    }

    /// Returns whether `subject` should be logged now, and if so, records that it was.
    pub fn allows(&mut self, subject: &str) -> bool {
        let is_due = self.logged_at.get(subject).is_none_or(|at| at.elapsed() >= self.interval);
        if is_due {
            self.logged_at.insert(subject.to_owned(), Instant::now());
        }
        is_due
    }

    /// Removes and returns the subjects that have ended.
    pub fn forget(&mut self, has_ended: impl Fn(&String) -> bool) -> Vec<String> {
        let ended = self.logged_at.extract_if(.., |subject, _| has_ended(subject));
        ended.map(|(subject, _)| subject).collect()
    }

    /// Like [`Self::allows`], in bounded memory. The cap applies to each kind, so that a flood of
    /// one kind does not suppress the others.
    fn allows_with_cap(&mut self, subject: &[&str]) -> bool {
        self.logged_at.retain(|_, at| at.elapsed() < self.interval);
        let kind = subject[..subject.len().saturating_sub(1)].join("\n");
        let of_this_kind = self.logged_at.keys().filter(|other| other.starts_with(&kind)).count();
        of_this_kind < MAX_SUBJECTS_PER_KIND && self.allows(&subject.join("\n"))
    }
}

/// Returns true once a minute for each `subject` in this process. Subjects that differ only in
/// their last part are of one kind.
pub fn should_log(subject: &[&str]) -> bool {
    static LIMIT: Mutex<LogLimit> = Mutex::new(LogLimit::new(REMINDER_INTERVAL));
    LIMIT.lock().unwrap_or_else(PoisonError::into_inner).allows_with_cap(subject)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_is_logged_again_only_after_the_interval_or_its_end() {
        let mut limit = LogLimit::new(Duration::MAX);
        assert_eq!(["a", "a", "b"].map(|subject| limit.allows(subject)), [true, false, true]);
        assert_eq!(limit.forget(|subject| subject == "a"), ["a"]);
        assert_eq!(["a", "b"].map(|subject| limit.allows(subject)), [true, false]);

        let mut limit = LogLimit::new(Duration::ZERO);
        assert!(limit.allows("a") && limit.allows("a"));
    }

    #[test]
    fn a_flood_of_one_kind_does_not_suppress_another() {
        let mut limit = LogLimit::new(Duration::MAX);
        let logged = (0..500).filter(|id| limit.allows_with_cap(&["blocked", &id.to_string()]));
        assert_eq!(logged.count(), MAX_SUBJECTS_PER_KIND);
        assert!(limit.allows_with_cap(&["invalid", "1"]));
    }
}
