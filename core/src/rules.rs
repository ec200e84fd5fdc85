//! The life of a round. A store locks rows, hands them to a rule, and writes what the rule says.

mod claim;
mod finish;
mod open;
mod review;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod walk;

use std::collections::BTreeMap;

use jiff::Timestamp;

pub use self::claim::startable;
pub use self::finish::{Ending, Report, finish};
pub use self::open::{first_due, open};
pub use self::review::{needs_review, review};
use crate::history::{Entry, Outcome};
use crate::limits::{ERROR_CHARS, start_of};
use crate::run::{Run, RunKey};
use crate::task::{Invalid, Progress, TaskRow, status};

/// What one step writes, in one transaction.
#[derive(Debug, Default)]
pub struct Changes {
    pub tasks: BTreeMap<String, Progress>,
    pub new_runs: Vec<Run>,
    pub changed_runs: Vec<Run>,
    pub removed_runs: Vec<RunKey>,
    pub history: Vec<Entry>,
}

impl Changes {
    /// A task's progress with this step's earlier changes, as when two shards end in one batch.
    fn progress(&mut self, task: &TaskRow) -> &mut Progress {
        self.tasks.entry(task.id.clone()).or_insert_with(|| task.progress.clone())
    }

    fn invalidate(&mut self, task: &TaskRow, fault: &Invalid, now: Timestamp) {
        self.progress(task).status = status::INVALID;
        let error = Some(start_of(&fault.to_string(), ERROR_CHARS).to_owned());
        self.history.push(Entry { error, ..Entry::of_task(task, Outcome::Invalid, now) });
    }
}
