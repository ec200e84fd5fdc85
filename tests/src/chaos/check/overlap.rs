//! Checks that the attempts of one task, or under one mutex, do not overlap, and that their fencing
//! tokens increase.

use super::attempts::Attempt;
use super::{Rule, Verdict};

/// Of one task's attempts, only different shards of the same round may overlap.
pub fn check_task(attempts: &[&Attempt], verdict: &mut Verdict) {
    let are_siblings = |a: &Attempt, b: &Attempt| {
        a.line.scheduled_at == b.line.scheduled_at && a.line.shard != b.line.shard
    };
    check(attempts, Rule::RoundsApart, are_siblings, verdict);
}

pub fn check_mutex(mut attempts: Vec<&Attempt>, verdict: &mut Verdict) {
    attempts.sort_by_key(|attempt| attempt.line.at);
    check(&attempts, Rule::MutexHoldersApart, |_, _| false, verdict);
}

fn check(
    attempts: &[&Attempt],
    rule: Rule,
    may_overlap: fn(&Attempt, &Attempt) -> bool,
    verdict: &mut Verdict,
) {
    for (index, earlier) in attempts.iter().enumerate() {
        let rivals = || attempts[index + 1..].iter();
        let beside = rivals().take_while(|later| later.line.at < earlier.end);
        for later in beside.filter(|later| !may_overlap(earlier, later)) {
            judge_overlap(earlier, later, rule, verdict);
        }
        // An attempt that was frozen right after its claim starts late, with an old fencing token.
        // That is allowed if it commits nothing.
        if let Some(next) = rivals().find(|later| later.line.app == earlier.line.app)
            && next.line.token < earlier.line.token
            && !may_overlap(earlier, next)
            && !(next.was_frozen(next.line.at, next.line.at) && next.effects == 0)
        {
            verdict.broken(Rule::TokensRise, format!("{next} came after {earlier}"));
        }
    }
}

/// An overlap is allowed if one of the two attempts was frozen throughout and committed nothing.
fn judge_overlap(earlier: &Attempt, later: &Attempt, rule: Rule, verdict: &mut Verdict) {
    let (from, until) = (later.line.at, earlier.end.min(later.end));
    let frozen = [earlier, later].into_iter().filter(|attempt| attempt.was_frozen(from, until));
    let both = || format!("{earlier} ran beside {later}");
    match frozen.min_by_key(|attempt| attempt.effects) {
        None => verdict.broken(rule, both()),
        Some(woken) if woken.effects > 0 => verdict.broken(Rule::WokenCommitRefused, both()),
        Some(woken) => drop(verdict.woken.insert((woken.line.app.clone(), woken.line.token))),
    }
}
