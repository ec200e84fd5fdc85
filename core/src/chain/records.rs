//! The rows of `TaskRound`: the result of each planned time of a task.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};

use jiff::Timestamp;

use crate::words;

words! {
    /// How a whole round ended, as opposed to one attempt.
    pub enum RoundOutcome {
        Succeeded = "succeeded",
        Failed = "failed",
        /// It was missed, or a parent's round did not succeed.
        Skipped = "skipped",
    }
}

words! {
    /// The state of a period that has yet to run, or to run again.
    pub enum Pending {
        /// A parent's round has not succeeded yet.
        Waiting = "waiting",
        Ready = "ready",
        Open = "open",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub scheduled_at: Timestamp,
    /// The number of the last round that was opened for it.
    pub round: Option<u32>,
    pub outcome: Option<RoundOutcome>,
    /// Its time is that of a manual run rather than a planned time.
    pub is_manual: bool,
    pub pending: Option<Pending>,
    /// A parent's backfill has made it pending.
    pub is_backfill: bool,
    pub changed_at: Timestamp,
}

impl Record {
    #[cfg(feature = "scheduler")]
    pub fn has_succeeded(&self) -> bool {
        self.outcome == Some(RoundOutcome::Succeeded)
    }
}

/// A task's id, and two times that are both included.
pub type TimeRange = (String, [Timestamp; 2]);

/// A lazily loaded cache of records. A rule cannot say in advance which records it needs, so a
/// lookup outside the loaded ranges finds nothing and is remembered. The caller then loads the
/// [missing](Self::take_missing) ranges and calls the rule again.
#[derive(Debug, Default)]
pub struct Records {
    by_task: HashMap<String, BTreeMap<Timestamp, Record>>,
    asked: Mutex<Asked>,
}

#[derive(Debug, Default)]
struct Asked {
    by_task: HashMap<String, Vec<[Timestamp; 2]>>,
    missing: Vec<TimeRange>,
}

impl Records {
    #[cfg(feature = "scheduler")]
    pub fn add(&mut self, task_id: &str, record: Record) {
        self.by_task.entry(task_id.to_owned()).or_default().insert(record.scheduled_at, record);
    }

    #[cfg(feature = "scheduler")]
    pub fn take_missing(&mut self) -> Vec<TimeRange> {
        std::mem::take(&mut self.asked.get_mut().unwrap_or_else(PoisonError::into_inner).missing)
    }

    /// Oldest first.
    #[cfg(feature = "scheduler")]
    pub fn between(
        &self,
        task_id: &str,
        [from, to]: [Timestamp; 2],
    ) -> impl DoubleEndedIterator<Item = Record> {
        let mut asked = self.asked.lock().unwrap_or_else(PoisonError::into_inner);
        let ranges = asked.by_task.entry(task_id.to_owned()).or_default();
        if !ranges.iter().any(|[start, end]| *start <= from && to <= *end) {
            ranges.push([from, to]);
            asked.missing.push((task_id.to_owned(), [from, to]));
        }
        let records = self.by_task.get(task_id).filter(|_| from <= to);
        records
            .into_iter()
            .flat_map(move |by_time| by_time.range(from..=to).map(|(_, record)| *record))
    }

    #[cfg(feature = "scheduler")]
    pub fn get(&self, task_id: &str, time: Timestamp) -> Option<Record> {
        self.between(task_id, [time, time]).next()
    }
}
