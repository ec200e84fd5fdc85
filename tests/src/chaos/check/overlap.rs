//! Checks that the attempts of one task, or under one mutex, do not overlap, and that their fencing
//! tokens increase.

use super::attempts::Attempt;
use super::{CheckResult, Rule};

/// Of one task's attempts, only different shards of the same round may overlap.
pub fn check_task(attempts: &[&Attempt], result: &mut CheckResult) {
    let are_siblings = |a: &Attempt, b: &Attempt| {
        a.entry.scheduled_at == b.entry.scheduled_at && a.entry.shard != b.entry.shard
    };
    check(attempts, Rule::RoundsApart, are_siblings, result);
}

pub fn check_mutex(mut attempts: Vec<&Attempt>, result: &mut CheckResult) {
    attempts.sort_by_key(|attempt| attempt.entry.at);
    check(&attempts, Rule::MutexHoldersApart, |_, _| false, result);
}

fn check(
    attempts: &[&Attempt],
    rule: Rule,
    may_overlap: fn(&Attempt, &Attempt) -> bool,
    result: &mut CheckResult,
) {
    for (index, earlier) in attempts.iter().enumerate() {
        let later_attempts = || attempts[index + 1..].iter();
        let beside = later_attempts().take_while(|later| later.entry.at < earlier.end);
        for later in beside.filter(|later| !may_overlap(earlier, later)) {
            check_overlap(earlier, later, rule, result);
        }
        // An attempt that was frozen right after its claim starts late, with an old fencing token.
        // That is allowed if it commits nothing.
        if let Some(next) = later_attempts().find(|later| later.entry.app == earlier.entry.app)
            && next.entry.token < earlier.entry.token
            && !may_overlap(earlier, next)
            && (next.has_committed() || !next.was_frozen(next.entry.at, next.entry.at))
        {
            result.broken(Rule::TokensRise, format!("{next} came after {earlier}"));
        }
    }
}

/// An overlap is allowed if one of the two attempts was frozen throughout and committed nothing.
fn check_overlap(earlier: &Attempt, later: &Attempt, rule: Rule, result: &mut CheckResult) {
    let (from, until) = (later.entry.at, earlier.end.min(later.end));
    let frozen = [earlier, later].into_iter().filter(|attempt| attempt.was_frozen(from, until));
    let both = || format!("{earlier} ran beside {later}");
    match frozen.min_by_key(|attempt| attempt.effects) {
        None => result.broken(rule, both()),
        Some(woken) if woken.effects > 0 => result.broken(Rule::WokenCommitRefused, both()),
        Some(woken) => {
            result.woken.insert((woken.entry.app.clone(), woken.entry.token));
        }
    }
}
