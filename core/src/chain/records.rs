//! What `TaskRound` holds: how each planned time of a task has fared.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};

use jiff::Timestamp;

use crate::words;

words! {
    pub enum RoundOutcome {
        Succeeded = "succeeded",
        Failed = "failed",
        /// It was missed, or a parent's round did not succeed.
        Skipped = "skipped",
    }
}

words! {
    /// How far a period has come that is yet to run, or to run again.
    pub enum Pending {
        /// A parent still owes a round.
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
    /// Its time is that of a run by hand, and no planned time.
    pub is_manual: bool,
    pub pending: Option<Pending>,
    /// A parent's backfill has made it pending.
    pub is_backfill: bool,
    pub changed_at: Timestamp,
}

impl Record {
    pub fn has_succeeded(&self) -> bool {
        self.outcome == Some(RoundOutcome::Succeeded)
    }
}

/// A task's id, and two times that are both included.
pub type TimeRange = (String, [Timestamp; 2]);

/// The records that have been read. A rule cannot say beforehand which it needs, so one that asks
/// for others finds none. Its caller then reads those that are [missing](Self::take_missing), and
/// asks the rule again.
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
    pub fn add(&mut self, task_id: &str, record: Record) {
        self.by_task.entry(task_id.to_owned()).or_default().insert(record.scheduled_at, record);
    }

    pub fn take_missing(&mut self) -> Vec<TimeRange> {
        std::mem::take(&mut self.asked.get_mut().unwrap_or_else(PoisonError::into_inner).missing)
    }

    /// Oldest first.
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
        records.into_iter().flat_map(move |it| it.range(from..=to).map(|(_, record)| *record))
    }

    pub fn get(&self, task_id: &str, time: Timestamp) -> Option<Record> {
        self.between(task_id, [time, time]).next()
    }
}
