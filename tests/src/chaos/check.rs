//! The checker: a pure function from the observations of a run to the rules that it broke.

mod attempts;
mod limits;
mod order;
mod overlap;
mod refunds;
mod rounds;
#[cfg(test)]
mod tests;
mod unaffected;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Display;
use std::time::Duration;

use jiff::Timestamp;

use self::attempts::Attempt;
pub use self::unaffected::MAX_UNAFFECTED_DELAY;
use super::record::{Failover, Record};
use super::refunds::RefundObservations;
use crate::event_log::Entry;

const MAX_BROKER_FAILOVER: Duration = Duration::from_secs(15);

/// Everything that the harness knows about a run once it has ended.
pub struct Observations {
    pub record: Record,
    pub event_log: Vec<Entry>,
    pub effects: Vec<Effect>,
    /// The types of the Java and Python handlers.
    pub gateway_types: Vec<&'static str>,
    pub refunds: RefundObservations,
    /// The last error of each failed task, by app and task id.
    pub failed: HashMap<(String, String), String>,
    /// The tasks that had not ended, and the rows that were left in `TaskRun`.
    pub leftovers: Vec<String>,
    /// Recurring tasks must have run every fire time up to this time, by the database's clock.
    pub end: Timestamp,
    pub lease: Duration,
}

/// A row of the table `Effect`.
#[derive(Clone)]
pub struct Effect {
    pub app: String,
    pub token: u64,
    /// The checkpoint or step that it committed with, or `None` if it committed with the run.
    pub checkpoint: Option<u32>,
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
    RunsWithinLimit,
    StartsWithinRate,
    OrderKept,
    StepStored,
    CalledOnce,
    SameAnswer,
    SignalTakenOnce,
    NoSignalMissed,
    NoWaitShort,
    EditsWin,
    UnaffectedOnTime,
    DeliveryReturns,
    NothingStuck,
    NoCrash,
    NothingUntested,
}

#[derive(Debug, Default)]
pub struct CheckResult {
    pub violations: Vec<(Rule, String)>,
    pub rounds_expected: usize,
    pub rounds_run: usize,
    /// The app and task id of each run that Taskbell correctly failed after too many lost attempts.
    pub given_up: Vec<(String, String)>,
    pub attempts: usize,
    /// How many runs each of the `gateway_types` completed.
    pub gateway_completions: Vec<(&'static str, usize)>,
    /// How often each thing happened to a refund, which shows what the workload reached.
    pub refund_counts: BTreeMap<String, usize>,
    /// The app and fencing token of each frozen attempt that overlapped the attempt that replaced
    /// it.
    pub woken: HashSet<(String, u64)>,
    /// The delay of each unaffected task that finished, minus the time that the machine stalled.
    pub unaffected_delays: Vec<Duration>,
    /// The most that counted against each limit, which shows whether the workload reached it.
    pub limit_peaks: BTreeMap<String, usize>,
}

impl CheckResult {
    fn broken(&mut self, rule: Rule, how: impl Display) {
        self.violations.push((rule, how.to_string()));
    }
}

pub fn check(observed: &Observations) -> CheckResult {
    let mut result = CheckResult::default();
    let attempts = attempts::of(observed, &mut result);
    result.attempts = attempts.len();

    let mut by_task: HashMap<_, Vec<&Attempt>> = HashMap::new();
    for attempt in &attempts {
        by_task.entry((&*attempt.entry.app, &*attempt.entry.task)).or_default().push(attempt);
    }
    for unaffected_task in &observed.record.unaffected {
        let attempts = by_task
            .get(&(unaffected_task.app, &*unaffected_task.id))
            .map_or(&[][..], Vec::as_slice);
        unaffected::check(unaffected_task, attempts, &observed.record, &mut result);
    }
    limits::check(&attempts, &observed.record, &mut result);
    order::check(&observed.record.tasks, &by_task, &mut result);
    refunds::check(observed, &by_task, &mut result);
    let mut by_mutex: HashMap<_, Vec<&Attempt>> = HashMap::new();
    for task in &observed.record.tasks {
        let attempts = by_task.remove(&(task.app, &*task.id)).unwrap_or_default();
        rounds::check(task, &attempts, observed, &mut result);
        overlap::check_task(&attempts, &mut result);
        if let Some(mutex) = &task.mutex {
            by_mutex.entry(mutex).or_default().extend(attempts);
        }
    }
    by_mutex.into_values().for_each(|attempts| overlap::check_mutex(attempts, &mut result));
    for attempt in by_task.into_values().flatten() {
        result.broken(Rule::NothingEarly, format!("{attempt} was never inserted"));
    }

    for (task, error) in &observed.failed {
        if !result.given_up.contains(task) {
            result.broken(Rule::NothingStuck, format!("{}/{} failed: {error}", task.0, task.1));
        }
    }
    observed.leftovers.iter().for_each(|leftover| result.broken(Rule::NothingStuck, leftover));
    observed.record.held_runs.iter().for_each(|runs| result.broken(Rule::NothingStuck, runs));
    observed.record.crashes.iter().for_each(|crash| result.broken(Rule::NoCrash, crash));
    observed.record.undone_pauses.iter().for_each(|task| result.broken(Rule::EditsWin, task));
    observed.record.completed_twice.iter().for_each(|run| result.broken(Rule::CompletedOnce, run));
    check_failovers(&observed.record, &mut result);
    check_coverage(&attempts, observed, &mut result);
    result.violations.sort();
    result
}

fn check_failovers(record: &Record, result: &mut CheckResult) {
    for Failover { event, took } in &record.broker_failovers {
        if record.has_only_failovers && *took > MAX_BROKER_FAILOVER {
            result.broken(Rule::DeliveryReturns, format!("{event}: only after {took:.1?}"));
        }
    }
}

/// A run proves nothing about a handler that never committed, or a fault that missed its point.
fn check_coverage(attempts: &[Attempt], observed: &Observations, result: &mut CheckResult) {
    for &task_type in &observed.gateway_types {
        let of_type = attempts.iter().filter(|attempt| attempt.entry.task_type == task_type);
        let completions = of_type.filter(|attempt| attempt.effects > 0).count();
        if completions == 0 {
            result.broken(Rule::NothingUntested, format!("{task_type} completed no run"));
        }
        result.gateway_completions.push((task_type, completions));
    }
    for fault in &observed.record.missed_faults {
        result.broken(Rule::NothingUntested, format!("`{fault}` never reached its point"));
    }
}
