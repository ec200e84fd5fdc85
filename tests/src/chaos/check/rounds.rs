//! Checks one task: each expected round completed once and did not start early, and the harness's
//! edit took effect.

use std::collections::BTreeMap;

use jiff::Timestamp;
use taskbell_core::run::retry::MAX_LOST_LEASES;

use super::attempts::Attempt;
use super::{Evidence, Rule, Verdict};
use crate::chaos::record::{Edit, Planned};

pub fn check(task: &Planned, attempts: &[&Attempt], evidence: &Evidence, verdict: &mut Verdict) {
    let mut runs: BTreeMap<_, Vec<&Attempt>> = BTreeMap::new();
    for attempt in attempts {
        let line = attempt.line;
        runs.entry((line.scheduled_at, line.shard)).or_default().push(attempt);
        let started = evidence.record.clock_reached(line.at);
        if started < line.scheduled_at || !task.has_slot(line.scheduled_at) {
            verdict.broken(Rule::NothingEarly, format!("{attempt} for {}", line.scheduled_at));
        }
        if attempt.effects > 0 && line.attempt <= task.failures {
            verdict.broken(Rule::EffectOnce, format!("{attempt} failed, yet has an effect"));
        }
    }
    let name = |slot, shard| format!("{}/{} shard {shard} for {slot}", task.app, task.id);
    for ((slot, shard), attempts) in &runs {
        if let count @ 2.. = effects(attempts) {
            verdict.broken(Rule::EffectOnce, format!("{} has {count}", name(*slot, *shard)));
        }
    }

    for slot in task.owed_slots(evidence.end) {
        let mut is_whole = true;
        for shard in 0..task.shards {
            let attempts = runs.get(&(slot, shard)).map_or(&[][..], Vec::as_slice);
            if was_given_up(task, attempts, evidence) {
                is_whole = false;
                verdict.given_up.push((task.app.into(), task.id.clone()));
            } else if !attempts.iter().any(|it| it.stopped && it.line.attempt > task.failures) {
                is_whole = false;
                verdict.broken(Rule::NothingLost, name(slot, shard));
            } else if task.has_effect && effects(attempts) == 0 {
                verdict.broken(Rule::EffectOnce, format!("{} has none", name(slot, shard)));
            }
        }
        verdict.rounds_owed += 1;
        verdict.rounds_run += usize::from(is_whole);
    }
    check_edit(task, attempts, evidence, verdict);
}

/// Taskbell fails a run that loses several attempts in a row. That is correct only if a fault hit
/// each of those attempts and, for a one-shot task, the row is marked as failed.
fn was_given_up(task: &Planned, attempts: &[&Attempt], evidence: &Evidence) -> bool {
    let Some(last) = attempts.last_chunk::<{ MAX_LOST_LEASES as usize }>() else { return false };
    let has_failed = evidence.failed.contains_key(&(task.app.into(), task.id.clone()));
    (has_failed || task.period.is_some())
        && effects(attempts) == 0
        && last.iter().all(|attempt| attempt.was_harmed(evidence))
}

fn effects(attempts: &[&Attempt]) -> usize {
    attempts.iter().map(|attempt| attempt.effects).sum()
}

fn check_edit(task: &Planned, attempts: &[&Attempt], evidence: &Evidence, verdict: &mut Verdict) {
    let (attempts, from, until) = match task.edit {
        Some(Edit::Paused { from, until }) => (attempts.to_vec(), from, until),
        Some(Edit::Removed { at, effects: before, successor }) => {
            let is_old = |attempt: &&Attempt| Some(attempt.line.scheduled_at) != successor;
            let old: Vec<_> = attempts.iter().copied().filter(is_old).collect();
            if effects(&old) != before {
                let how = format!("{}/{} committed after its removal at {at}", task.app, task.id);
                verdict.broken(Rule::EditsWin, how);
            }
            (old, at, Timestamp::MAX)
        }
        // `expected_fire_times` already includes the new time.
        Some(Edit::Rescheduled { .. }) | None => return,
    };
    // A run that was claimed just before the edit may still start until its lease expires.
    let barred = from + evidence.lease..until;
    for attempt in attempts {
        let start = attempt.line.at;
        if barred.contains(&start) && !(attempt.was_frozen(start, start) && attempt.effects == 0) {
            verdict.broken(Rule::EditsWin, format!("{attempt} started after the edit at {from}"));
        }
    }
}
