//! Checks the limits on runs at once and on rates, for each type and each group.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use jiff::Timestamp;
use taskbell_core::rate::Rate;
use taskbell_core::rules::limits::MAX_AHEAD;

use super::attempts::Attempt;
use super::{CheckResult, Rule};
use crate::chaos::record::Record;

pub fn check(attempts: &[Attempt], record: &Record, result: &mut CheckResult) {
    let grouped = record.tasks.iter().filter(|task| task.group.is_some());
    let groups: HashMap<_, _> = grouped.map(|task| ((task.app, &*task.id), &task.group)).collect();
    for (task_type, limit) in &record.limits {
        for (scope, is_per_group, runs, rate) in [
            ("in all", false, limit.runs, limit.rate),
            ("for each group", true, limit.runs_per_group, limit.rate_per_group),
        ] {
            let mut sharing_a_limit: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for attempt in attempts.iter().filter(|it| it.entry.task_type == *task_type) {
                let (app, id) = (&*attempt.entry.app, &*attempt.entry.task);
                let group = groups.get(&(app, id)).filter(|_| is_per_group).copied();
                sharing_a_limit.entry((app, group)).or_default().push(attempt);
            }
            for attempts in sharing_a_limit.values() {
                if let Some(runs) = runs {
                    let name = format!("{task_type}, limited to {runs} at once {scope}");
                    compare(running_together(attempts), runs, Rule::RunsWithinLimit, name, result);
                }
                if let Some(rate) = rate {
                    let name = format!("{task_type}, limited to {rate} {scope}");
                    let windows = started_together(attempts, rate, &record.clock_changes);
                    compare(windows, rate.count(), Rule::StartsWithinRate, name, result);
                }
            }
        }
    }
}

/// Attempts that count against a limit together.
type Set<'a> = Vec<&'a Attempt<'a>>;

fn compare(sets: Vec<Set>, max: u32, rule: Rule, limit: String, result: &mut CheckResult) {
    for set in sets.iter().filter(|set| set.len() > max as usize) {
        let attempts = Vec::from_iter(set.iter().map(ToString::to_string)).join(", ");
        result.broken(rule, format!("{limit}, had {}: {attempts}", set.len()));
    }
    let peak = result.limit_peaks.entry(limit).or_default();
    *peak = sets.iter().map(Vec::len).fold(*peak, usize::max);
}

/// Returns the attempts that were running at each start. A frozen one that committed nothing does
/// not count, since its lease may have passed on.
fn running_together<'a>(attempts: &[&'a Attempt]) -> Vec<Set<'a>> {
    let (mut running, mut sets) = (Set::new(), Vec::new());
    for &attempt in attempts {
        let now = attempt.entry.at;
        running.retain(|earlier| earlier.end > now);
        running.push(attempt);
        let counts = |it: &&Attempt| it.has_committed() || !it.was_frozen(now, now);
        sets.push(running.iter().copied().filter(counts).collect());
    }
    sets
}

/// Returns the attempts that certainly started within the period that ends with each start.
///
/// A worker checks the start time on the handler's thread, so between that thread's waking up and
/// the handler's first line. A freeze or a wait for a CPU can stretch that time, so all of it must
/// be in the period.
///
/// Start times are by the database's clock, and are given out up to `MAX_AHEAD` ahead. So a period
/// is left out if it can hold starts from before and after a change of that clock.
fn started_together<'a>(
    attempts: &[&'a Attempt],
    rate: Rate,
    clock_changes: &[Range<Timestamp>],
) -> Vec<Set<'a>> {
    let windows = attempts.iter().enumerate().filter_map(|(index, last)| {
        let (from, until) = (last.entry.at - rate.period(), last.entry.at);
        let is_mixed = |change: &Range<_>| change.start <= until && from < change.end + MAX_AHEAD;
        let logged = &attempts[attempts.partition_point(|it| it.entry.at <= from)..=index];
        let certain =
            logged.iter().copied().filter(|it| it.entry.awake_since.unwrap_or(it.entry.at) > from);
        (!clock_changes.iter().any(is_mixed)).then(|| certain.collect())
    });
    windows.collect()
}
