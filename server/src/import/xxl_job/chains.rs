//! Converts `child_jobid` to chains of tasks.
//!
//! XXL-JOB starts a child after each success of any parent, and on its own schedule too. A task's
//! `after` waits for all its parents and excludes a cron. So a job gets a task for each way in
//! which it starts.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::iter::successors;

use super::Row;

/// Each job with two parents doubles the tasks of the jobs below it.
const MAX_TASKS_PER_JOB: usize = 20;
/// Leaves room in an id for a prefix.
const MAX_NAME_BYTES: usize = 200;

const IN_A_CYCLE: &str = "does not start this job, since Taskbell refuses a cycle";
const TOO_MANY: &str = "does not always start this job, which has too many chains of parents";

/// One way in which a job starts.
struct Trigger<'a> {
    job: &'a str,
    /// The job's id for its first task, and a name such as `3-after-2` for each further one.
    name: String,
    /// The index of the parent trigger, or `None` for the job's own schedule.
    parent: Option<usize>,
}

#[derive(Default)]
pub struct Chains<'a> {
    triggers: Vec<Trigger<'a>>,
    by_job: HashMap<&'a str, Vec<usize>>,
    /// For each child and parent, the reason why their link was dropped.
    lost: HashMap<&'a str, BTreeMap<&'a str, &'static str>>,
}

impl<'a> Chains<'a> {
    pub fn of(rows: &'a [Row]) -> Self {
        let children: HashMap<_, BTreeSet<_>> =
            rows.iter().map(|row| (row.text("id"), row.children().collect())).collect();
        let with_parents: HashSet<_> = children.values().flatten().collect();
        let mut chains = Self::default();
        for row in rows {
            if row.is_started() || !with_parents.contains(&row.text("id")) {
                chains.push(row.text("id"), None);
            }
        }
        chains.add_descendants(0, &children);
        // The remaining jobs are in a cycle that no schedule starts, or descend from one.
        for id in rows.iter().map(|row| row.text("id")) {
            if !chains.by_job.contains_key(id) {
                chains.push(id, None);
                chains.add_descendants(chains.triggers.len() - 1, &children);
            }
        }
        chains
    }

    /// Returns the name of each of the job's tasks, and the name of its parent task.
    pub fn tasks(&self, job: &str) -> Vec<(&str, Option<&str>)> {
        let name = |index: usize| self.triggers[index].name.as_str();
        let task = |index: &usize| (name(*index), self.triggers[*index].parent.map(name));
        self.by_job[job].iter().map(task).collect()
    }

    /// Returns the parents whose link to the job was dropped, each with the reason.
    pub fn lost_parents(&self, job: &str) -> impl Iterator<Item = (&&str, &&str)> {
        self.lost.get(job).into_iter().flatten()
    }

    fn push(&mut self, job: &'a str, parent: Option<usize>) {
        let own = self.by_job.entry(job).or_default();
        let name = match parent.filter(|_| !own.is_empty()) {
            Some(parent) => format!("{job}-after-{}", self.triggers[parent].name),
            None => job.to_owned(),
        };
        own.push(self.triggers.len());
        self.triggers.push(Trigger { job, name, parent });
    }

    /// Adds the descendants of the triggers from index `next` on, breadth first.
    fn add_descendants(&mut self, mut next: usize, children: &HashMap<&str, BTreeSet<&'a str>>) {
        while let Some(parent) = self.triggers.get(next).map(|trigger| trigger.job) {
            for child in children[parent].iter().filter(|child| children.contains_key(**child)) {
                match self.obstacle(child, next) {
                    None => self.push(child, Some(next)),
                    Some(why) => {
                        self.lost.entry(child).or_default().insert(parent, why);
                    }
                }
            }
            next += 1;
        }
    }

    fn obstacle(&self, child: &str, parent: usize) -> Option<&'static str> {
        let count = self.by_job.get(child)?.len();
        let mut chain = successors(Some(parent), |index| self.triggers[*index].parent);
        if chain.any(|index| self.triggers[index].job == child) {
            return Some(IN_A_CYCLE);
        }
        let is_too_long = self.triggers[parent].name.len() > MAX_NAME_BYTES;
        (count >= MAX_TASKS_PER_JOB || is_too_long).then_some(TOO_MANY)
    }
}
