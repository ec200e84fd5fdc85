//! Tasks that run after others have succeeded.

use std::collections::HashMap;

use super::Changes;
use super::round::Opening;
use crate::run::Origin;
use crate::scene::Scene;
use crate::task::{Invalid, TaskRow, status};
use crate::time;

/// The `nextTriggerTime` of a task that waits for its parents.
const NEVER: &str = "9999-12-31 00:00:00.000";
const MOST_ANCESTORS: usize = 10_000;

/// A task's tie to one of the tasks in its `after`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub parent: String,
    /// The parent has succeeded since the task was last triggered.
    pub met: bool,
    /// The parent will not run again by itself, so its success stands.
    pub parent_is_done: bool,
}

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

/// Takes the task off the clock. Its links will trigger it.
pub fn await_parents(task: &TaskRow, changes: &mut Changes) {
    let progress = changes.progress(task);
    progress.next_trigger_time = Some(NEVER.into());
    progress.wait();
}

/// What to do with a task's links, one of which has just been met.
#[derive(Debug, PartialEq, Eq)]
pub enum Trigger {
    /// A round was opened, so none is met any more.
    Fired,
    /// Others are still to be met.
    Incomplete,
    /// The task cannot run now; look again later.
    Waits,
    /// The task's `after` has changed.
    Outdated,
}

pub fn trigger(
    task: &TaskRow,
    links: &[Link],
    round_id: String,
    scene: &Scene,
    changes: &mut Changes,
) -> Trigger {
    if task.progress.open.is_some() || !Origin::Parents.may_run(&task.progress) {
        return Trigger::Waits;
    }
    let work = match task.work() {
        Ok(work) => work,
        Err(fault) => {
            changes.invalidate(task, &fault, scene.at.now);
            return Trigger::Waits;
        }
    };
    let parents = work.options.after.as_deref().unwrap_or_default();
    if !parents.iter().eq(links.iter().map(|link| &link.parent)) {
        let progress = changes.progress(task);
        // With no time it is linked afresh, or runs by its own schedule.
        progress.next_trigger_time.take_if(|time| time == NEVER);
        return Trigger::Outdated;
    }
    if !links.iter().all(|link| link.met || link.parent_is_done) {
        return Trigger::Incomplete;
    }
    if scene.controls.holds(&work.placement.route.task_type) {
        return Trigger::Waits;
    }

    let is_last = links.iter().all(|link| link.parent_is_done);
    let progress = changes.progress(task);
    progress.status = status::WAITING;
    let time = is_last.then(|| time::to_column(scene.at.now, scene.at.column_zone));
    progress.next_trigger_time = Some(time.unwrap_or(NEVER.into()));
    let origin = if is_last { Origin::LastParents } else { Origin::Parents };
    Opening { round_id, scheduled_at: scene.at.now, origin, shards: None }
        .begin(task, &work, scene, changes);
    Trigger::Fired
}
