//! Tasks that run `after` others: which periods they have, and which rounds each period needs.
//!
//! A task with a cron or `@every` has planned times. A task with `after` takes those of its lead,
//! the parent that fires least often, and each of them is one of its periods. Following leads
//! upwards ends at a task with planned times of its own, the root.

mod frequency;

#[cfg(feature = "scheduler")]
mod pairing;
#[cfg(feature = "admin")]
mod pending;
mod planned;
mod records;
#[cfg(test)]
mod tests;
#[cfg(feature = "admin")]
mod unfinished;

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[cfg(feature = "scheduler")]
pub use self::pairing::{Period, RequiredRound};
#[cfg(feature = "admin")]
pub use self::pending::PendingPeriod;
use self::planned::PlannedTimes;
pub use self::records::{Pending, Record, Records, RoundOutcome, TimeRange};
#[cfg(feature = "admin")]
pub use self::unfinished::{Lateness, Unfinished};
use crate::schedule::calendar::Calendar;
use crate::task::TaskRow;
use crate::time::Moment;

/// How many of a task's latest rounds are checked for being missing or late.
pub const RECENT_ROUNDS: usize = 20;

/// The round of a task in `after` that a round follows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Parent {
    /// The task's id.
    pub id: String,
    /// `None` if it has had no such round, as when its child is backfilled alone.
    pub round: Option<u32>,
    /// The round's planned time. `None` only for a parent with no schedule and no known round.
    pub scheduled_at: Option<Timestamp>,
}

impl Parent {
    #[doc(hidden)]
    pub fn new(id: String, round: Option<u32>, scheduled_at: Option<Timestamp>) -> Self {
        Self { id, round, scheduled_at }
    }
}

/// A parent's round that has ended, and that its child has not processed yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EndedRound {
    pub scheduled_at: Timestamp,
    pub is_backfill: bool,
}

/// A task of a chain, as the store found it.
#[derive(Clone, Debug, Default)]
pub struct Member {
    pub row: TaskRow,
    pub parents: Vec<String>,
    pub calendar: Option<Calendar>,
    /// For a task that has ended, the latest planned time that it has a record of.
    pub last_recorded: Option<Timestamp>,
    /// The planned times that backfills have yet to run for it and its children.
    pub backfills: Vec<RangeInclusive<Timestamp>>,
    /// A parent has a backfilled round that this task has not processed yet.
    pub has_unread_backfill: bool,
}

impl Member {
    /// False for a task that has ended without leaving a record, which counts as a one-shot task.
    pub fn may_have_periods(&self) -> bool {
        let progress = &self.row.progress;
        !progress.has_ended() || progress.round == 0 || self.last_recorded.is_some()
    }
}

/// A task and its ancestors.
pub struct Chain {
    members: HashMap<String, Member>,
    /// Each comes after its parents.
    order: Vec<String>,
    planned: HashMap<String, PlannedTimes>,
    pub records: Records,
    at: Moment,
}

/// The root of each task that has planned times or periods.
type Roots<'a> = HashMap<&'a str, &'a PlannedTimes>;

impl Chain {
    pub fn new(members: HashMap<String, Member>, at: Moment) -> Self {
        let times = |(id, member): (&String, _)| Some((id.clone(), PlannedTimes::of(member, at)?));
        let planned = members.iter().filter_map(times).collect();
        Self { order: parents_first(&members), members, planned, records: Records::default(), at }
    }

    /// For a task with no parents and no calendar.
    #[cfg(feature = "admin")]
    pub fn of_one(row: TaskRow, at: Moment) -> Self {
        Self::new(HashMap::from([(row.id.clone(), Member { row, ..Member::default() })]), at)
    }

    /// The row whose schedule gives the task its planned times around `time`.
    pub fn root_row(&self, id: &str, time: Timestamp) -> Option<&TaskRow> {
        Some(&self.members[&self.roots(time).get(id)?.task_id].row)
    }

    /// Whether the task recurs, and has had a round.
    #[cfg(feature = "scheduler")]
    pub fn has_recurred(&self, id: &str) -> bool {
        self.members
            .get(id)
            .is_some_and(|member| member.row.is_recurring() && member.row.progress.round > 0)
    }

    /// Returns each task's root at `time`. Roots depend on the time, because a parent whose
    /// schedule has ended stops being a lead.
    fn roots(&self, time: Timestamp) -> Roots<'_> {
        let mut roots = Roots::new();
        for id in &self.order {
            let of_parents =
                self.parents(id).iter().filter_map(|parent| roots.get(parent.as_str()));
            let root = self.planned.get(id).or_else(|| lead(of_parents.copied().collect(), time));
            if let Some(root) = root {
                roots.insert(id.as_str(), root);
            }
        }
        roots
    }

    fn parents(&self, id: &str) -> &[String] {
        self.members.get(id).map_or(&[], |member| &member.parents)
    }
}

/// Returns the parent that fires least often, or the first of them on a tie.
fn lead(mut parents: Vec<&PlannedTimes>, time: Timestamp) -> Option<&PlannedTimes> {
    if parents.len() > 1 && parents.iter().any(|parent| !parent.has_ended_before(time)) {
        parents.retain(|parent| !parent.has_ended_before(time));
    }
    parents
        .into_iter()
        .reduce(|lead, other| if other.is_rarer_than(lead, time) { other } else { lead })
}

/// Sorts the ids topologically. A cycle is cut where the search returns to it.
fn parents_first(members: &HashMap<String, Member>) -> Vec<String> {
    let mut order = Vec::new();
    let mut visited = HashSet::new();
    for start in members.keys() {
        if !visited.insert(start) {
            continue;
        }
        let mut path = vec![(start, 0)];
        while let Some((id, next)) = path.pop() {
            let Some(parent) = members[id].parents.get(next) else {
                order.push(id.clone());
                continue;
            };
            path.push((id, next + 1));
            if members.contains_key(parent) && visited.insert(parent) {
                path.push((parent, 0));
            }
        }
    }
    order
}
