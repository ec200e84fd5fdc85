//! The output of the rules: the rows that the store must write.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::RoundEnd;
use crate::limits::{ERROR_CHARS, truncate};
use crate::run::history::{Entry, Outcome};
use crate::run::{Run, RunKey};
use crate::task::{Invalid, Progress, SchedulePlan, TaskRow, status};

/// The rows that one transaction writes.
#[derive(Debug, Default)]
pub struct Changes {
    pub tasks: BTreeMap<String, Progress>,
    /// The progress of the same tasks before this transaction.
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
    /// Returns the task's progress for editing. It includes this transaction's earlier changes, as
    /// when two shards end in one batch.
    pub(super) fn progress(&mut self, task: &TaskRow) -> &mut Progress {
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

    /// Returns only the changes to the tasks whose ids satisfy `wanted`.
    #[must_use]
    pub fn only(&self, wanted: impl Fn(&str) -> bool) -> Self {
        fn filtered<T: Clone>(items: &[T], wanted: impl Fn(&T) -> bool) -> Vec<T> {
            items.iter().filter(|item| wanted(item)).cloned().collect()
        }
        let tasks = |tasks: &BTreeMap<String, Progress>| {
            let found = tasks.iter().filter(|(id, _)| wanted(id));
            found.map(|(id, progress)| (id.clone(), progress.clone())).collect()
        };
        Self {
            tasks: tasks(&self.tasks),
            tasks_before: tasks(&self.tasks_before),
            new_runs: filtered(&self.new_runs, |run| wanted(&run.key.task_id)),
            changed_runs: filtered(&self.changed_runs, |run| wanted(&run.key.task_id)),
            removed_runs: filtered(&self.removed_runs, |key| wanted(&key.task_id)),
            history: filtered(&self.history, |entry| wanted(&entry.task_id)),
            round_ends: filtered(&self.round_ends, |end| wanted(&end.task_id)),
            extra_ended: self.extra_ended,
        }
    }

    /// Marks the task invalid, and records why in the history.
    pub fn invalidate(&mut self, task: &TaskRow, fault: &Invalid, now: Timestamp) {
        let progress = self.progress(task);
        progress.status = status::INVALID;
        progress.checked_key = task.rejected_key();
        self.record_fault(task, fault, now);
    }

    /// Like [`Self::invalidate`], for a task in any state. A task that was paused or ended manually
    /// keeps its status.
    pub(super) fn reject_schedule(&mut self, task: &TaskRow, fault: &Invalid, now: Timestamp) {
        let progress = self.progress(task);
        progress.checked_key = task.rejected_key();
        if let Ok(options) = task.options() {
            progress.plan.calendar = options.calendar.as_ref().map(SchedulePlan::calendar_key);
        }
        let is_first_check = task.progress.checked_key.is_none();
        match progress.status {
            _ if progress.is_active() || (progress.plan.is_over && progress.has_ended()) => {
                self.invalidate(task, fault, now);
            }
            status::PAUSED => self.record_fault(task, fault, now),
            status::INVALID if !is_first_check => self.record_fault(task, fault, now),
            _ => {}
        }
    }

    /// Records the error in the history without changing the status, which may be a pause.
    pub(super) fn record_fault(&mut self, task: &TaskRow, fault: &Invalid, now: Timestamp) {
        let error = Some(truncate(&fault.to_string(), ERROR_CHARS).to_owned());
        self.history.push(Entry { error, ..Entry::of_task(task, Outcome::Invalid, now) });
    }
}
