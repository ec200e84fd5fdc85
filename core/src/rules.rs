//! The life of a round. A store locks rows, hands them to a rule, and writes what the rule says.

mod advance;
mod ancestry;
pub mod claim;
pub mod clock_jumps;
mod dependencies;
mod edits;
pub mod expire;
mod extra;
mod finish;
mod fire_times;
#[cfg(test)]
mod model;
mod open;
mod overdue;
mod periods;
mod reconcile;
mod round;
mod round_end;
mod routing;
pub mod snapshot;
mod split;
mod startable;
#[cfg(test)]
mod tests;
mod upcoming;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

pub use self::ancestry::{Ancestry, in_a_cycle};
pub use self::dependencies::{
    Child, Link, LinkEvent, LinkState, Triggered, await_parents, ignores_parents,
    stop_awaiting_parents, trigger,
};
pub use self::edits::{new_plan, redefined};
pub use self::extra::{Requested, open_requested};
pub use self::finish::{Ending, Report, finish};
pub use self::fire_times::first_due;
pub use self::open::{Need, open};
pub use self::overdue::Overdue;
pub use self::reconcile::{needs_reconciling, reconcile};
pub use self::round_end::{Recording, RoundEnd};
pub use self::split::{Part, Split};
pub use self::upcoming::{next_run, upcoming};
use crate::limits::{ERROR_CHARS, truncate};
use crate::run::history::{Entry, Outcome};
use crate::run::{Run, RunKey};
use crate::task::{Invalid, Plan, Progress, TaskRow, status};

/// What one step writes, in one transaction.
#[derive(Debug, Default)]
pub struct Changes {
    pub tasks: BTreeMap<String, Progress>,
    /// The same tasks as they were read.
    pub tasks_before: BTreeMap<String, Progress>,
    pub new_runs: Vec<Run>,
    pub changed_runs: Vec<Run>,
    pub removed_runs: Vec<RunKey>,
    pub history: Vec<Entry>,
    pub round_ends: Vec<RoundEnd>,
    /// An extra round has ended, and another may be waiting behind it.
    pub extra_ended: bool,
}

impl Changes {
    /// A task's progress with this step's earlier changes, as when two shards end in one batch.
    fn progress(&mut self, task: &TaskRow) -> &mut Progress {
        self.tasks.entry(task.id.clone()).or_insert_with(|| {
            self.tasks_before.insert(task.id.clone(), task.progress.clone());
            task.progress.clone()
        })
    }

    pub fn task_ids(&self) -> BTreeSet<&str> {
        let runs = self.new_runs.iter().chain(&self.changed_runs).map(|run| &run.key);
        let of_runs = runs.chain(&self.removed_runs).map(|key| &key.task_id);
        let of_history = self.history.iter().map(|entry| &entry.task_id);
        self.tasks.keys().chain(of_runs).chain(of_history).map(String::as_str).collect()
    }

    /// How many rows it writes.
    pub fn rows(&self) -> usize {
        let runs = self.new_runs.len() + self.changed_runs.len() + self.removed_runs.len();
        self.tasks.len() + runs + self.history.len()
    }

    /// The changes to the tasks whose ids are `wanted`.
    #[must_use]
    pub fn only(&self, wanted: impl Fn(&str) -> bool) -> Self {
        fn those<T: Clone>(items: &[T], wanted: impl Fn(&T) -> bool) -> Vec<T> {
            items.iter().filter(|item| wanted(item)).cloned().collect()
        }
        let tasks = |tasks: &BTreeMap<String, Progress>| {
            let found = tasks.iter().filter(|(id, _)| wanted(id));
            found.map(|(id, progress)| (id.clone(), progress.clone())).collect()
        };
        Self {
            tasks: tasks(&self.tasks),
            tasks_before: tasks(&self.tasks_before),
            new_runs: those(&self.new_runs, |run| wanted(&run.key.task_id)),
            changed_runs: those(&self.changed_runs, |run| wanted(&run.key.task_id)),
            removed_runs: those(&self.removed_runs, |key| wanted(&key.task_id)),
            history: those(&self.history, |entry| wanted(&entry.task_id)),
            round_ends: those(&self.round_ends, |end| wanted(&end.task_id)),
            extra_ended: self.extra_ended,
        }
    }

    pub fn invalidate(&mut self, task: &TaskRow, fault: &Invalid, now: Timestamp) {
        let progress = self.progress(task);
        (progress.status, progress.seen) = (status::INVALID, task.rejected_key());
        self.record_fault(task, fault, now);
    }

    /// The same for a task in any state. One that was paused or ended by hand keeps its status.
    fn reject_schedule(&mut self, task: &TaskRow, fault: &Invalid, now: Timestamp) {
        let progress = self.progress(task);
        progress.seen = task.rejected_key();
        if let Ok(options) = task.options() {
            progress.plan.calendar = options.calendar.as_ref().map(Plan::calendar_key);
        }
        let is_first_look = task.progress.seen.is_none();
        match progress.status {
            _ if progress.is_active() || (progress.plan.is_over && progress.has_ended()) => {
                self.invalidate(task, fault, now);
            }
            status::PAUSED => self.record_fault(task, fault, now),
            status::INVALID if !is_first_look => self.record_fault(task, fault, now),
            _ => {}
        }
    }

    /// Leaves the status alone, which may be a pause.
    fn record_fault(&mut self, task: &TaskRow, fault: &Invalid, now: Timestamp) {
        let error = Some(truncate(&fault.to_string(), ERROR_CHARS).to_owned());
        self.history.push(Entry { error, ..Entry::of_task(task, Outcome::Invalid, now) });
    }
}
