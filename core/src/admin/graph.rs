//! A chain as a graph: where each task is drawn, and its state for one period.

use std::collections::{BTreeMap, HashMap, VecDeque};

use jiff::Timestamp;

use crate::chain::{Chain, Pending, Record, RoundOutcome};
use crate::task::{State, TaskRow};
use crate::{time, words};

words! {
    pub enum NodeState {
        Waiting = "waiting",
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        Skipped = "skipped",
        Paused = "paused",
        Invalid = "invalid",
        /// A task names it as a parent, but it does not exist.
        Missing = "missing",
        /// Nothing is recorded for the period, which may be from before the task was created.
        Unknown = "unknown",
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub id: String,
    pub parents: Vec<String>,
    /// One more than the highest of its parents'.
    pub level: usize,
    pub state: NodeState,
    /// The planned time of its round for the period. A task without periods has none.
    pub planned_at: Option<Timestamp>,
    pub round: Option<u32>,
}

/// The tasks of a chain by id. A missing parent has no row.
pub type Tasks = BTreeMap<String, Option<TaskRow>>;

/// The task's last planned time before `time`.
pub fn period_before(chain: &Chain, id: &str, time: Timestamp) -> Option<Timestamp> {
    let period = chain.period_at(id, time::before(time, time::INSTANT))?;
    Some(period.time).filter(|planned| *planned < time)
}

/// Returns the nodes by level. `period` is a planned time of the task `focus`, and `open` has the
/// planned time of each open round.
pub fn nodes(
    tasks: &Tasks,
    chain: &Chain,
    open: &HashMap<String, Timestamp>,
    focus: &str,
    period: Option<Timestamp>,
    now: Timestamp,
) -> Vec<Node> {
    let parents: BTreeMap<&str, Vec<String>> = tasks
        .iter()
        .map(|(id, row)| {
            let named = row.iter().flat_map(TaskRow::parents);
            (id.as_str(), named.filter(|parent| tasks.contains_key(parent)).collect())
        })
        .collect();
    let rounds = period.map(|time| rounds_for(chain, &parents, focus, time)).unwrap_or_default();
    let levels = levels(&parents);
    let node = |(id, row): (&String, &Option<TaskRow>)| {
        let (planned_at, record) = rounds.get(id).copied().unzip();
        let record = record.flatten();
        let is_open = open.get(id).is_some_and(|time| planned_at.is_none_or(|own| own == *time));
        Node {
            id: id.clone(),
            parents: parents[id.as_str()].clone(),
            level: levels[id.as_str()],
            state: match row {
                None => NodeState::Missing,
                Some(_) if is_open => NodeState::Running,
                Some(row) => state_of(
                    row,
                    chain.period_at(id, now).map(|latest| latest.time),
                    planned_at,
                    record,
                ),
            },
            planned_at,
            round: record.and_then(|record| record.round),
        }
    };
    let mut nodes: Vec<_> = tasks.iter().map(node).collect();
    nodes.sort_by_key(|node| node.level);
    nodes
}

/// Follows the period up to the rounds that it needs, and down to those that need it.
fn rounds_for(
    chain: &Chain,
    parents: &BTreeMap<&str, Vec<String>>,
    focus: &str,
    time: Timestamp,
) -> HashMap<String, (Timestamp, Option<Record>)> {
    let mut rounds = HashMap::new();
    let mut to_visit = VecDeque::from([(focus.to_owned(), time, chain.records.get(focus, time))]);
    while let Some((id, time, record)) = to_visit.pop_front() {
        if rounds.contains_key(&id) {
            continue;
        }
        if let Some(period) = chain.period_at(&id, time) {
            let required = chain.required_rounds(&id, period).into_iter();
            to_visit
                .extend(required.map(|round| (round.task_id, round.scheduled_at, round.record)));
        }
        for (child, _) in parents.iter().filter(|(_, parents)| parents.contains(&id)) {
            // No period needs this round if the child runs less often than its parent.
            let period = chain.periods_of(child, &id, time).first().copied();
            if let Some(period) = period.or_else(|| chain.period_at(child, time)) {
                to_visit.push_back((
                    child.to_string(),
                    period.time,
                    chain.records.get(child, period.time),
                ));
            }
        }
        rounds.insert(id, (time, record));
    }
    rounds
}

fn state_of(
    row: &TaskRow,
    latest_period: Option<Timestamp>,
    planned_at: Option<Timestamp>,
    record: Option<Record>,
) -> NodeState {
    let is_before = |time| planned_at.is_some() && planned_at < time;
    let pending = record.and_then(|record| record.pending);
    match (record.and_then(|record| record.outcome), State::of(&row.progress)) {
        (Some(RoundOutcome::Succeeded), _) => NodeState::Succeeded,
        (Some(RoundOutcome::Failed), _) => NodeState::Failed,
        (Some(RoundOutcome::Skipped), _) if pending != Some(Pending::Ready) => NodeState::Skipped,
        (None, _) if is_before(latest_period) && pending.is_none() => NodeState::Unknown,
        (_, State::Paused) => NodeState::Paused,
        (_, State::Invalid) => NodeState::Invalid,
        (None, _) if is_before(row.progress.first_seen) && pending.is_none() => NodeState::Unknown,
        (_, State::Done) if planned_at.is_none() => NodeState::Succeeded,
        (_, State::Failed) if planned_at.is_none() => NodeState::Failed,
        (_, State::Done | State::Failed) => NodeState::Unknown,
        _ if planned_at.is_none() && row.progress.last_failed_at.is_some() => NodeState::Failed,
        _ => NodeState::Waiting,
    }
}

/// Tasks in a cycle, and those after them, share the last level.
fn levels<'a>(parents: &BTreeMap<&'a str, Vec<String>>) -> HashMap<&'a str, usize> {
    let mut levels = HashMap::new();
    let mut level = 0;
    while levels.len() < parents.len() {
        let unplaced = || parents.iter().filter(|(id, _)| !levels.contains_key(*id));
        let is_placed = |parent: &String| levels.contains_key(parent.as_str());
        let mut next: Vec<_> =
            unplaced().filter(|(_, parents)| parents.iter().all(is_placed)).collect();
        if next.is_empty() {
            next = unplaced().collect();
        }
        levels.extend(next.into_iter().map(|(id, _)| (*id, level)));
        level += 1;
    }
    levels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_comes_after_all_its_parents_and_a_cycle_ends() {
        let graph = [("a", ""), ("b", "a"), ("c", "a b"), ("x", "c y"), ("y", "x")];
        let parents =
            graph.map(|(id, after)| (id, after.split_whitespace().map(Into::into).collect()));
        let levels = levels(&parents.into());
        assert_eq!(graph.map(|(id, _)| levels[id]), [0, 1, 2, 3, 3]);
    }
}
