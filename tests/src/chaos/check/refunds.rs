//! Checks each refund: what its handlers logged, against its effects, stored steps and signals.
//! `rounds` checks that it ended, with each effect once.

mod steps;
mod waits;

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;

use super::attempts::Attempt;
use super::{CheckResult, Observations, Rule};
use crate::chaos::record::Planned;
use crate::chaos::refunds::{SentSignal, StoredStep};
use crate::event_log::{StepEntry, StepEvent};
use crate::script::refund::Refund;

/// Everything that is known of one refund.
struct History<'a> {
    task: &'a Planned,
    script: Refund,
    attempts: &'a [&'a Attempt<'a>],
    log: Vec<&'a StepEntry>,
    stored: Vec<&'a StoredStep>,
    signals: Vec<&'a SentSignal>,
}

impl History<'_> {
    fn logged(&self, event: StepEvent, step: &str) -> impl Iterator<Item = &StepEntry> {
        self.log.iter().copied().filter(move |entry| entry.event == event && entry.step == step)
    }

    fn start(&self, step: &str) -> Option<&StoredStep> {
        self.stored.iter().copied().find(|row| row.name == step && row.state == "started")
    }

    fn done(&self, step: &str) -> Option<&StoredStep> {
        self.stored.iter().copied().find(|row| row.name == step && row.state == "done")
    }
}

impl fmt::Display for History<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.task.app, self.task.id)
    }
}

pub fn check(
    observed: &Observations,
    by_task: &HashMap<(&str, &str), Vec<&Attempt>>,
    result: &mut CheckResult,
) {
    let refunds = &observed.refunds;
    let mut log = group(&refunds.log, |entry| (&*entry.app, &*entry.task));
    let mut stored = group(&refunds.stored, |row| (&*row.app, &*row.task));
    let mut signals = group(&observed.record.signals, |signal| (signal.app, &*signal.task));
    let mut completions = HashMap::<&str, usize>::new();
    for task in &observed.record.tasks {
        let Some(refund) = &task.refund else { continue };
        let key = (task.app, &*task.id);
        let history = History {
            task,
            script: refund.script,
            attempts: by_task.get(&key).map_or(&[], Vec::as_slice),
            log: log.remove(&key).unwrap_or_default(),
            stored: stored.remove(&key).unwrap_or_default(),
            signals: signals.remove(&key).unwrap_or_default(),
        };
        steps::check(&history, result);
        waits::check(&history, observed, result);
        if let Some(last) = history.attempts.iter().find(|attempt| attempt.effects > 0) {
            *completions.entry(&last.entry.task_type).or_default() += 1;
        }
    }
    for task_type in &refunds.types {
        let completed = completions.get(task_type).copied().unwrap_or(0);
        if completed == 0 {
            result.broken(Rule::NothingUntested, format!("{task_type} completed no refund"));
        }
        count(result, &format!("refunds completed by {task_type}"), completed);
    }
}

fn count(result: &mut CheckResult, what: &str, more: usize) {
    *result.refund_counts.entry(what.into()).or_default() += more;
}

fn group<'a, T, K: Eq + Hash>(items: &'a [T], key: impl Fn(&'a T) -> K) -> HashMap<K, Vec<&'a T>> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    items.iter().for_each(|item| groups.entry(key(item)).or_default().push(item));
    groups
}
