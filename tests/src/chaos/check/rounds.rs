//! Checks one task: each expected round completed once and did not start early, and the harness's
//! edit took effect.

use std::collections::BTreeMap;

use jiff::Timestamp;
use taskbell_core::run::retry::MAX_LOST_LEASES;

use super::attempts::Attempt;
use super::{CheckResult, Observations, Rule};
use crate::chaos::record::{Edit, Planned};

pub fn check(
    task: &Planned,
    attempts: &[&Attempt],
    observed: &Observations,
    result: &mut CheckResult,
) {
    let mut runs: BTreeMap<_, Vec<&Attempt>> = BTreeMap::new();
    for attempt in attempts {
        let entry = attempt.entry;
        runs.entry((entry.scheduled_at, entry.shard)).or_default().push(attempt);
        let started = observed.record.clock_reached(entry.at);
        if started < entry.scheduled_at || !task.has_fire_time(entry.scheduled_at) {
            result.broken(Rule::NothingEarly, format!("{attempt} for {}", entry.scheduled_at));
        }
        if attempt.effects > 0 && entry.attempt <= task.failures {
            result.broken(Rule::EffectOnce, format!("{attempt} failed, yet has an effect"));
        }
    }
    let name = |fire_time, shard| format!("{}/{} shard {shard} for {fire_time}", task.app, task.id);
    for ((fire_time, shard), attempts) in &runs {
        let (run, task_type) = (name(*fire_time, *shard), &attempts[0].entry.task_type);
        if let count @ 2.. = effects(attempts) {
            result.broken(Rule::EffectOnce, format!("{run} of type {task_type} has {count}"));
        }
        // A run that has not completed may have stopped after any checkpoint.
        let mut checkpoints = Vec::from_iter(attempts.iter().flat_map(|of| &of.checkpoints));
        checkpoints.sort();
        let last = if effects(attempts) > 0 { task.checkpoints } else { checkpoints.len() as u32 };
        if !checkpoints.iter().map(|checkpoint| **checkpoint).eq(1..=last) {
            result.broken(Rule::EffectOnce, format!("{run} has checkpoints {checkpoints:?}"));
        }
    }

    for fire_time in task.expected_fire_times(observed.end) {
        let mut is_complete = true;
        for shard in 0..task.shards {
            let attempts = runs.get(&(fire_time, shard)).map_or(&[][..], Vec::as_slice);
            if was_given_up(task, attempts, observed) {
                is_complete = false;
                result.given_up.push((task.app.into(), task.id.clone()));
            } else if !attempts
                .iter()
                .any(|attempt| attempt.stopped && attempt.entry.attempt > task.failures)
            {
                is_complete = false;
                result.broken(Rule::NothingLost, name(fire_time, shard));
            } else if task.has_effect && effects(attempts) == 0 {
                result.broken(Rule::EffectOnce, format!("{} has none", name(fire_time, shard)));
            }
        }
        result.rounds_expected += 1;
        result.rounds_run += usize::from(is_complete);
    }
    check_edit(task, attempts, observed, result);
}

/// Taskbell fails a run that loses several attempts in a row. That is correct only if a fault hit
/// each of those attempts and, for a one-shot task, the row is marked as failed.
fn was_given_up(task: &Planned, attempts: &[&Attempt], observed: &Observations) -> bool {
    let Some(last) = attempts.last_chunk::<{ MAX_LOST_LEASES as usize }>() else { return false };
    let has_failed = observed.failed.contains_key(&(task.app.into(), task.id.clone()));
    (has_failed || task.period.is_some())
        && effects(attempts) == 0
        && last.iter().all(|attempt| attempt.was_hit_by_fault(observed))
}

fn effects(attempts: &[&Attempt]) -> usize {
    attempts.iter().map(|attempt| attempt.effects).sum()
}

fn check_edit(
    task: &Planned,
    attempts: &[&Attempt],
    observed: &Observations,
    result: &mut CheckResult,
) {
    let (attempts, from, until) = match task.edit {
        Some(Edit::Paused { from, until }) => (attempts.to_vec(), from, until),
        Some(Edit::Removed { at, effects: before, successor }) => {
            let is_old = |attempt: &&Attempt| Some(attempt.entry.scheduled_at) != successor;
            let old: Vec<_> = attempts.iter().copied().filter(is_old).collect();
            if effects(&old) != before {
                let how = format!("{}/{} committed after its removal at {at}", task.app, task.id);
                result.broken(Rule::EditsWin, how);
            }
            (old, at, Timestamp::MAX)
        }
        // `expected_fire_times` already includes the new time.
        Some(Edit::Rescheduled { .. }) | None => return,
    };
    // A run that was claimed just before the edit may still start until its lease expires.
    let forbidden = from + observed.lease..until;
    for attempt in attempts {
        let start = attempt.entry.at;
        if forbidden.contains(&start) && !(attempt.was_frozen(start, start) && attempt.effects == 0)
        {
            result.broken(Rule::EditsWin, format!("{attempt} started after the edit at {from}"));
        }
    }
}
