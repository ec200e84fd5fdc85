//! Tracks which history rows have been counted.
//!
//! An id is allocated before its transaction commits, so a lower id may appear after a higher one,
//! and many never appear. The cursor remembers the gaps that it has passed.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::time;

/// After this long, the statement that allocated an id has either written its row or failed.
const SETTLED_AFTER: Duration = Duration::from_secs(30);
/// With `auto_increment_increment` above 1, there is a gap before every row.
const MAX_GAPS: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// The highest id counted.
    pub last: i64,
    /// An upper bound on the times of the rows up to `last`.
    latest: Timestamp,
    /// In order.
    pub gaps: Vec<Gap>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub first: i64,
    pub last: i64,
    /// When the row after it was written.
    since: Timestamp,
}

impl Cursor {
    /// Records that a row has been counted. It must be in a gap, or be the next row after `last`.
    pub fn pass(&mut self, id: i64, ended_at: Timestamp, now: Timestamp) {
        self.latest = self.latest.max(now).max(ended_at);
        if id > self.last {
            let gap = Gap { first: self.last + 1, last: id - 1, since: ended_at.min(now) };
            if gap.first <= gap.last {
                self.gaps.push(gap);
            }
            self.last = id;
            return;
        }
        let place = self.gaps.partition_point(|gap| gap.last < id);
        if let Some(gap) = self.gaps.get(place).copied().filter(|gap| gap.first <= id) {
            let halves = [Gap { last: id - 1, ..gap }, Gap { first: id + 1, ..gap }];
            self.gaps
                .splice(place..=place, halves.into_iter().filter(|half| half.first <= half.last));
        }
    }

    /// Removes and returns the gaps in which no new row can be written, and the oldest ones beyond
    /// the maximum.
    pub fn take_settled(&mut self, now: Timestamp) -> Vec<Gap> {
        let mut surplus = self.gaps.len().saturating_sub(MAX_GAPS);
        let is_settled = |gap: &mut Gap| {
            let is_surplus = surplus > 0;
            surplus -= usize::from(is_surplus);
            is_surplus || time::between(gap.since, now) >= SETTLED_AFTER
        };
        self.gaps.extract_if(.., is_settled).collect()
    }

    /// Puts back those of the `settled` gaps that have any of the `written` ids.
    pub fn keep_filled(&mut self, settled: Vec<Gap>, written: &[i64]) {
        let is_filled = |gap: &Gap| written.iter().any(|id| (gap.first..=gap.last).contains(id));
        self.gaps.extend(settled.into_iter().filter(is_filled));
        self.gaps.sort_by_key(|gap| gap.first);
    }

    /// Whether the table was truncated and its ids began again, given its newest row.
    pub fn was_truncated(&self, id: i64, ended_at: Timestamp) -> bool {
        id <= self.last && ended_at > self.latest
    }
}
