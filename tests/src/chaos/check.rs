//! The checker: a pure function from the observations of a run to the rules that it broke.

mod attempts;
mod bystanders;
mod overlap;
mod rounds;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::time::Duration;

use jiff::Timestamp;

use self::attempts::Attempt;
pub use self::bystanders::BYSTANDER_DELAY;
use super::record::Record;
use crate::ledger::Line;

/// Everything that the harness knows about a run once it has ended.
pub struct Evidence {
    pub record: Record,
    pub ledger: Vec<Line>,
    /// The app and the fencing token of each row of `Effect`.
    pub effects: Vec<(String, u64)>,
    /// The last error of each failed task, by app and task id.
    pub failed: HashMap<(String, String), String>,
    /// The tasks that had not ended, and the rows that were left in `TaskRun`.
    pub leftovers: Vec<String>,
    /// Recurring tasks must have run every fire time up to this time, by the database's clock.
    pub end: Timestamp,
    pub lease: Duration,
}

/// A guarantee that the harness checks. The report prints these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    NothingLost,
    EffectOnce,
    CompletedOnce,
    NothingEarly,
    RoundsApart,
    MutexHoldersApart,
    WokenCommitRefused,
    TokensRise,
    EditsWin,
    BystandersOnTime,
    NothingStuck,
    NoCrash,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub violations: Vec<(Rule, String)>,
    pub rounds_owed: usize,
    pub rounds_run: usize,
    /// The app and task id of each run that Taskbell correctly failed after too many lost attempts.
    pub given_up: Vec<(String, String)>,
    pub attempts: usize,
    /// The app and fencing token of each frozen attempt that overlapped the attempt that replaced
    /// it.
    pub woken: HashSet<(String, u64)>,
    /// The delay of each unaffected task that finished, minus the time that the machine stalled.
    pub bystander_delays: Vec<Duration>,
}

impl Verdict {
    fn broken(&mut self, rule: Rule, how: impl Display) {
        self.violations.push((rule, how.to_string()));
    }
}

pub fn check(evidence: &Evidence) -> Verdict {
    let mut verdict = Verdict::default();
    let attempts = attempts::of(evidence, &mut verdict);
    verdict.attempts = attempts.len();

    let mut by_task: HashMap<_, Vec<&Attempt>> = HashMap::new();
    for attempt in &attempts {
        by_task.entry((&*attempt.line.app, &*attempt.line.task)).or_default().push(attempt);
    }
    for bystander in &evidence.record.bystanders {
        let attempts = by_task.get(&(bystander.app, &*bystander.id)).map_or(&[][..], Vec::as_slice);
        bystanders::check(bystander, attempts, &evidence.record, &mut verdict);
    }
    let mut by_mutex: HashMap<_, Vec<&Attempt>> = HashMap::new();
    for task in &evidence.record.tasks {
        let attempts = by_task.remove(&(task.app, &*task.id)).unwrap_or_default();
        rounds::check(task, &attempts, evidence, &mut verdict);
        overlap::check_task(&attempts, &mut verdict);
        if let Some(mutex) = &task.mutex {
            by_mutex.entry(mutex).or_default().extend(attempts);
        }
    }
    by_mutex.into_values().for_each(|attempts| overlap::check_mutex(attempts, &mut verdict));
    for attempt in by_task.into_values().flatten() {
        verdict.broken(Rule::NothingEarly, format!("{attempt} was never inserted"));
    }

    for (task, error) in &evidence.failed {
        if !verdict.given_up.contains(task) {
            verdict.broken(Rule::NothingStuck, format!("{}/{} failed: {error}", task.0, task.1));
        }
    }
    evidence.leftovers.iter().for_each(|it| verdict.broken(Rule::NothingStuck, it));
    evidence.record.crashes.iter().for_each(|it| verdict.broken(Rule::NoCrash, it));
    evidence.record.undone_pauses.iter().for_each(|it| verdict.broken(Rule::EditsWin, it));
    evidence.record.doubled.iter().for_each(|it| verdict.broken(Rule::CompletedOnce, it));
    verdict.violations.sort();
    verdict
}
