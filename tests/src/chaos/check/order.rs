//! Checks that ordered tasks ran in the order of their INSERTs.

use std::collections::HashMap;

use super::attempts::Attempt;
use super::{CheckResult, Rule};
use crate::chaos::record::Planned;

/// No attempt may start before the previous task's committing attempt has ended. No fault excuses
/// that: a frozen attempt may start late, but never early.
pub fn check(
    tasks: &[Planned],
    by_task: &HashMap<(&str, &str), Vec<&Attempt>>,
    result: &mut CheckResult,
) {
    let attempts =
        |task: &Planned| by_task.get(&(task.app, &*task.id)).cloned().unwrap_or_default();
    let mut last_in_line = HashMap::new();
    for task in tasks {
        if let Some(previous) = task.line().and_then(|line| last_in_line.insert(line, task))
            && let Some(first) = attempts(task).first()
            && !attempts(previous).iter().any(|it| it.effects > 0 && it.end <= first.entry.at)
        {
            result.broken(Rule::OrderKept, format!("{first} overtook {}", previous.id));
        }
    }
}
