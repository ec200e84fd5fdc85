//! Finding a cycle among tasks that run after each other.

use std::collections::HashMap;

use crate::task::{Invalid, TaskRow};

const MOST_ANCESTORS: usize = 10_000;

/// A walk up the `after` of a task, one generation at a time, to see whether it comes back.
pub struct Ancestry {
    root: String,
    /// For each ancestor found, the task that names it.
    children: HashMap<String, String>,
    /// The ids to look up next, each with the task that names it.
    pub wanted: Vec<(String, String)>,
}

impl Ancestry {
    pub fn of(task_id: &str, parents: &[String]) -> Self {
        let wanted = parents.iter().map(|parent| (parent.clone(), task_id.to_owned())).collect();
        Self { root: task_id.to_owned(), children: HashMap::new(), wanted }
    }

    /// Takes the rows that exist, by the ids that they were wanted as.
    pub fn visit(&mut self, found: &HashMap<String, TaskRow>) -> Result<(), Invalid> {
        for (id, child) in std::mem::take(&mut self.wanted) {
            let task = found.get(&id);
            if task.map_or(&id, |task| &task.id).to_lowercase() == self.root.to_lowercase() {
                return Err(self.cycle(child));
            }
            let Some(task) = task.filter(|task| !self.children.contains_key(&task.id)) else {
                continue;
            };
            self.children.insert(task.id.clone(), child);
            let parents = task.options().ok().and_then(|options| options.after);
            self.wanted.extend(parents.into_iter().flatten().map(|id| (id, task.id.clone())));
        }
        if self.children.len() > MOST_ANCESTORS {
            let cause = format!("after: it comes after more than {MOST_ANCESTORS} tasks in all");
            return Err(Invalid::new("options", cause));
        }
        Ok(())
    }

    fn cycle(&self, last: String) -> Invalid {
        let back = std::iter::successors(Some(&last), |id| self.children.get(*id));
        let mut path: Vec<_> = back.map(String::as_str).collect();
        path.reverse();
        path.push(&self.root);
        Invalid::new("options", format!("after: this is a cycle: {}", path.join(" after ")))
    }
}
