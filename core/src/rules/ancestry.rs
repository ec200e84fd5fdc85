//! Finding a cycle among tasks that run after each other.

use std::collections::{BTreeMap, HashMap};

use crate::limits::ANCESTORS;
use crate::task::{Invalid, TaskRow};

/// A breadth-first search through a task's ancestors, which fails if it reaches the task again.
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

    /// Advances by one generation. `found` has those of the [`Self::wanted`] rows that exist.
    pub fn visit(&mut self, found: &HashMap<String, TaskRow>) -> Result<(), Invalid> {
        for (id, child) in std::mem::take(&mut self.wanted) {
            if id == self.root {
                return Err(self.cycle(child));
            }
            let Some(task) = found.get(&id).filter(|_| !self.children.contains_key(&id)) else {
                continue;
            };
            self.children.insert(task.id.clone(), child);
            self.wanted.extend(task.parents().into_iter().map(|id| (id, task.id.clone())));
        }
        if self.children.len() > ANCESTORS {
            let cause = format!("after: the task has more than {ANCESTORS} ancestors");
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

/// Returns one task that is on a cycle, given each task's parents. A task that is not listed has no
/// parents.
#[cfg(feature = "admin")]
pub fn in_a_cycle<'a>(parents: &BTreeMap<&'a str, Vec<&'a str>>) -> Option<&'a str> {
    // False while the task is on the path being walked.
    let mut is_cleared = HashMap::new();
    for start in parents.keys() {
        let mut path = vec![(*start, 0)];
        while let Some((task, next)) = path.pop() {
            let parent = parents.get(task).and_then(|parents| parents.get(next));
            is_cleared.insert(task, parent.is_none());
            let Some(parent) = parent else { continue };
            path.push((task, next + 1));
            match is_cleared.get(parent) {
                Some(false) => return Some(parent),
                Some(true) => {}
                None => path.push((parent, 0)),
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diamond_is_no_cycle_and_a_task_below_a_cycle_is_not_on_it() {
        let mut parents =
            BTreeMap::from([("a", vec!["b", "c"]), ("b", vec!["d"]), ("c", vec!["d", "x"])]);
        assert_eq!(in_a_cycle(&parents), None);
        parents.insert("x", vec!["c"]);
        assert_eq!(in_a_cycle(&parents), Some("c"));
        assert_eq!(in_a_cycle(&BTreeMap::from([("a", vec!["a"])])), Some("a"));
    }
}
