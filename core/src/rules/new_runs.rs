//! Opens a run in the state in which it would have to wait anyway, so that it takes no room in its
//! queue and costs no claim.

use std::collections::{HashMap, HashSet};

use crate::name::Name;
use crate::run::{Run, RunState};

/// A mutex with more new runs than this in one batch is crowded.
const MAX_UNCROWDED: usize = 16;

/// Moves the runs that one transaction opens out of the queue, if they are behind an ordered task
/// or a crowded mutex, or `waits_for_turn`. Returns the crowded mutexes.
pub fn set_waiting(
    runs: &mut [Run],
    behind_in_order: &HashSet<String>,
    waits_for_turn: impl Fn(&Run) -> bool,
) -> Vec<Name> {
    let mut counts = HashMap::<Name, usize>::new();
    for mutex in runs.iter().filter_map(|run| run.placement.mutex.as_ref()) {
        *counts.entry(mutex.clone()).or_default() += 1;
    }
    counts.retain(|_, count| *count > MAX_UNCROWDED);
    // The first run of a mutex is never parked, because its end wakes the others.
    let mut has_first = HashSet::new();
    for run in runs.iter_mut().filter(|run| run.state == RunState::Queued) {
        let crowded = run.placement.mutex.as_ref().filter(|mutex| counts.contains_key(mutex));
        run.state = if behind_in_order.contains(&run.key.task_id) {
            RunState::Ordered
        } else if crowded.is_some_and(|mutex| !has_first.insert(mutex.clone())) {
            RunState::Parked
        } else if waits_for_turn(run) {
            RunState::Limited
        } else {
            continue;
        };
        run.wake_at = run.scheduled_at;
    }
    counts.into_keys().collect()
}
