//! Rounds that recently failed permanently, and whose tasks have not succeeded since.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Attempt, OTHER_TYPES};
use crate::run::Phase;
use crate::run::history::Outcome;
use crate::task::TaskRow;
use crate::time;

const RECENT_WINDOW: Duration = Duration::from_secs(3600);
/// A failure is shown for this long even if a success follows at once, so that no alert misses it.
const MIN_SHOWN: Duration = Duration::from_secs(15);
/// Further types are reported together, so that a hundred failing types do not hide another.
const MAX_TYPES: usize = 100;
const MAX_TASKS: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failures(BTreeMap<String, Vec<Failure>>);

/// One task's recent failures. A type's list has the latest last, and its first entry may also
/// count the tasks that were evicted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Failure {
    task_id: String,
    round_id: String,
    part: (Option<Phase>, u32),
    rounds: u64,
    has_others: bool,
    error: String,
    #[serde(default)]
    ended_at: Option<Timestamp>,
    noticed_at: Timestamp,
    shown_until: Timestamp,
}

/// One type's failures.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TypeFailures<'a> {
    pub task_type: &'a str,
    pub rounds: u64,
    /// Latest first, and not all of them.
    pub tasks: Vec<&'a str>,
    /// The error of the latest failure.
    pub error: &'a str,
    pub noticed_at: Timestamp,
}

impl TypeFailures<'_> {
    /// Whether it is shown even if no task of the type is failed any more.
    pub fn is_new(&self, now: Timestamp) -> bool {
        time::between(self.noticed_at, now) < MIN_SHOWN
    }
}

impl Failures {
    /// Records new attempts, which must be in the order of the history.
    pub fn note(&mut self, attempts: &[Attempt], now: Timestamp) {
        self.0.retain(|_, failures| {
            failures.retain(|failure| failure.shown_until > now);
            !failures.is_empty()
        });
        for attempt in attempts {
            if attempt.outcome == Outcome::Succeeded {
                self.clear_after(attempt);
            } else if attempt.failed_permanently()
                && time::between(attempt.ended_at, now) < RECENT_WINDOW
            {
                self.add(attempt, now);
            }
        }
    }

    pub fn task_ids(&self) -> Vec<&str> {
        self.0.values().flatten().map(|failure| failure.task_id.as_str()).collect()
    }

    /// Clears the task id of each failure whose task was deleted or replaced. The failure still
    /// counts.
    pub fn clear_deleted_ids(&mut self, tasks: &HashMap<String, TaskRow>) {
        for failure in self.0.values_mut().flatten() {
            let ended_at = failure.ended_at.unwrap_or(failure.noticed_at);
            if tasks.get(&failure.task_id).is_none_or(|task| !task.progress.existed_at(ended_at)) {
                failure.task_id.clear();
            }
        }
    }

    pub fn by_type(&self, now: Timestamp) -> impl Iterator<Item = TypeFailures<'_>> {
        self.0.iter().filter_map(move |(task_type, failures)| {
            let shown = || failures.iter().rev().filter(|failure| failure.shown_until > now);
            let latest = shown().next()?;
            Some(TypeFailures {
                task_type,
                rounds: shown().map(|failure| failure.rounds).sum(),
                tasks: shown()
                    .map(|failure| failure.task_id.as_str())
                    .filter(|id| !id.is_empty())
                    .collect(),
                error: &latest.error,
                noticed_at: latest.noticed_at,
            })
        })
    }

    /// Clears a failure when the same shard or phase succeeds. Other shards do not count, because
    /// they may succeed in every round.
    fn clear_after(&mut self, success: &Attempt) {
        let is_fixed = |failure: &&mut Failure| {
            failure.task_id == success.task_id
                && failure.part == (success.phase, success.shard)
                && !failure.has_others
        };
        if let Some(failure) =
            self.0.get_mut(&success.task_type).into_iter().flatten().find(is_fixed)
        {
            failure.shown_until = time::after(failure.noticed_at, MIN_SHOWN);
        }
    }

    fn add(&mut self, attempt: &Attempt, now: Timestamp) {
        let is_named = self.0.len() < MAX_TYPES || self.0.contains_key(&attempt.task_type);
        let task_type = if is_named { &attempt.task_type } else { OTHER_TYPES };
        let failures = self.0.entry(task_type.to_owned()).or_default();
        let place = failures.iter().position(|failure| failure.task_id == attempt.task_id);
        let earlier = place.map(|place| failures.remove(place));
        let rounds_with =
            |failure: &Failure| failure.rounds + u64::from(failure.round_id != attempt.round_id);
        failures.push(Failure {
            task_id: attempt.task_id.clone(),
            round_id: attempt.round_id.clone(),
            part: (attempt.phase, attempt.shard),
            rounds: earlier.as_ref().map_or(1, rounds_with),
            has_others: earlier.is_some_and(|failure| failure.has_others),
            error: attempt.cause(),
            ended_at: Some(attempt.ended_at),
            noticed_at: now,
            shown_until: time::after(attempt.ended_at, RECENT_WINDOW)
                .max(time::after(now, MIN_SHOWN)),
        });
        if failures.len() > MAX_TASKS {
            let oldest = failures.remove(0);
            let next = &mut failures[0];
            next.rounds += oldest.rounds;
            next.has_others = true;
            next.shown_until = next.shown_until.max(oldest.shown_until);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_is_not_named_for_the_failure_of_a_deleted_one() {
        let time = |second| Timestamp::constant(second, 0);
        let failure = |id: &str| Failure {
            task_id: id.into(),
            round_id: id.into(),
            part: (None, 0),
            rounds: 1,
            has_others: false,
            error: "no".into(),
            ended_at: Some(time(5)),
            noticed_at: time(9),
            shown_until: time(99),
        };
        let seen = [("same", Some(1)), ("later", Some(7)), ("unseen", None)];
        let mut failures =
            Failures([("job".into(), seen.map(|(id, _)| failure(id)).into())].into());
        let tasks = seen.map(|(id, second)| {
            let mut task = TaskRow::default();
            task.progress.first_seen = second.map(time);
            (id.to_owned(), task)
        });
        failures.clear_deleted_ids(&tasks.into());
        let shown = failures.by_type(time(10)).next().unwrap();
        assert_eq!((shown.rounds, shown.tasks), (3, vec!["same"]));
    }
}
