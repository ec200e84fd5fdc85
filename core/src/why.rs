//! Why a task is not running, in one sentence.

mod runs;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;

use crate::definition::has_parents;
use crate::history::{Entry, Outcome};
use crate::limits::start_of;
use crate::route::Route;
use crate::run::{Run, RunState};
use crate::scene::Scene;
use crate::sentence::Sentence;
use crate::task::{TaskRow, status};
use crate::word::words;
use crate::{duration, say, time};

/// Longer than a server takes to open a round that is due.
const OVERDUE_AFTER: Duration = Duration::from_secs(5);
const QUOTED_CHARS: usize = 200;

words! {
    #[non_exhaustive]
    pub enum Reason {
        Running = "running",
        Starting = "starting",
        Scheduled = "scheduled",
        Done = "done",
        Failed = "failed",
        Invalid = "invalid",
        Paused = "paused",
        Held = "held",
        Cancelling = "cancelling",
        NoWorker = "no_worker",
        SlotsBusy = "slots_busy",
        Limited = "limited",
        Mutex = "mutex",
        Retry = "retry",
        Snoozed = "snoozed",
        Parent = "parent",
        Overdue = "overdue",
    }
}

impl Reason {
    /// Whether every task with this reason will stay as it is until someone acts.
    pub fn needs_someone(self) -> bool {
        use Reason::*;
        matches!(self, Failed | Invalid | Paused | Held | NoWorker | Overdue)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Why {
    pub reason: Reason,
    pub sentence: Sentence,
    /// The task that it waits for.
    pub blocker: Option<Blocker>,
    /// It will stay as it is until someone acts, on it or on its parent.
    pub needs_someone: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocker {
    /// None is the task's own.
    pub app: Option<String>,
    pub task_id: String,
}

/// All that bears on whether one task runs.
#[derive(Clone, Debug)]
pub struct Situation {
    pub task: TaskRow,
    /// The first runs stored under its id, the leased ones first.
    pub runs: Vec<Run>,
    /// Its newest history, newest first.
    pub history: Vec<Entry>,
    /// The tasks in its `after` that it still waits for, with their rows if they have any.
    pub parents: Vec<(String, Option<TaskRow>)>,
    /// The run that holds its mutex, and that run's app if it is another.
    pub mutex_holder: Option<(Option<String>, Run)>,
    /// Extra rounds that were asked for and have not begun.
    pub requests: u32,
    pub scene: Scene,
}

fn because(reason: Reason, sentence: Sentence) -> Why {
    Why { reason, sentence, blocker: None, needs_someone: reason.needs_someone() }
}

impl Why {
    fn behind(self, app: Option<String>, task_id: &str) -> Self {
        Self { blocker: Some(Blocker { app, task_id: task_id.to_owned() }), ..self }
    }
}

impl Situation {
    pub fn why(&self) -> Why {
        let explanations = [Self::running, Self::status, Self::held, Self::waiting_run];
        explanations.iter().find_map(|it| it(self)).unwrap_or_else(|| self.before_its_round())
    }

    fn status(&self) -> Option<Why> {
        let progress = &self.task.progress;
        let has_extra_round =
            self.requests > 0 || self.runs.iter().any(|run| run.origin.is_extra());
        let is_kept_back = self.runs.iter().any(|run| run.state == RunState::Held);
        let fault =
            self.task.work().and_then(|_| self.task.timing(self.scene.at.column_zone)).err();
        Some(match (progress.status, fault) {
            (status::DONE | status::FAILED, _) if has_extra_round => return None,
            (status::PAUSED, _) if has_extra_round && !is_kept_back => return None,
            (status::PAUSED, _) => because(Reason::Paused, say!("It is paused.")),
            (status::DONE, _) => because(Reason::Done, say!("It is done, and will not run again.")),
            (status::FAILED, _) => because(Reason::Failed, self.failure()),
            (status::WAITING | status::RUNNING | status::INVALID, Some(fault)) => {
                invalid(&fault.to_string())
            }
            (status::WAITING | status::RUNNING, None) => return None,
            (status::INVALID, None) => {
                let cause = self.error_of(|it| it.outcome == Outcome::Invalid);
                because(
                    Reason::Invalid,
                    say!(
                        "It was found invalid ({cause}). Once that is mended, resume it.",
                        cause = cause
                    ),
                )
            }
            (other, _) => because(
                Reason::Invalid,
                say!(
                    "Its status is {status}, which means nothing to Taskbell. Resume it to run it.",
                    status = other
                ),
            ),
        })
    }

    fn failure(&self) -> Sentence {
        let went_wrong = |it: &Entry| it.outcome.is_failure() || it.outcome == Outcome::Cancelled;
        match self.history.iter().find(|it| went_wrong(it)).map(|it| it.outcome) {
            Some(Outcome::Cancelled) => say!("It was cancelled, and will not run again."),
            Some(_) => say!("It failed for good: {error}", error = self.error_of(went_wrong)),
            None => say!("It failed for good."),
        }
    }

    fn held(&self) -> Option<Why> {
        let task_type = self.task.placement().ok()?.route.task_type;
        let sentence = match self.scene.controls.holds_app() {
            true => say!("The whole app is on hold."),
            false => say!("Its type {type} is on hold.", type = task_type),
        };
        self.scene.controls.holds(&task_type).then(|| because(Reason::Held, sentence))
    }

    fn lack_of_workers(&self, route: &Route) -> Option<Why> {
        let Scene { workers, controls, .. } = &self.scene;
        // A server moves an aborted version's work to the stable workers.
        let route = &route.at_version(route.canary.clone().filter(|it| !controls.is_aborted(it)));
        let task_type = &route.task_type;
        let is_drained =
            workers.iter().filter(|it| it.is_alive).map(|it| &it.registration).any(|it| {
                it.types.contains(task_type) && it.canary == route.canary && controls.drains(it)
            });
        let sentence = match &route.canary {
            _ if is_drained => say!("Every worker that could run it is drained."),
            Some(version) => {
                say!("No worker of version {version} serves its type {type}.", version = version, type = task_type)
            }
            None => say!("No stable worker serves its type {type}.", type = task_type),
        };
        (!self.scene.is_served(route)).then(|| because(Reason::NoWorker, sentence))
    }

    fn crowd(&self, route: &Route) -> Option<Why> {
        let loads = || self.scene.serving(route).map(|it| (it.load.running, it.registration.slots));
        let slots: usize = loads().map(|(_, slots)| slots).sum();
        let sentence =
            say!("It waits its turn: all {slots} slots that could run it are busy.", slots = slots);
        (slots > 0 && loads().all(|(running, slots)| running >= slots))
            .then(|| because(Reason::SlotsBusy, sentence))
    }

    fn before_its_round(&self) -> Why {
        let at = self.scene.at;
        let route = self.task.placement().ok().map(|it| it.route);
        let lack = route.as_ref().and_then(|route| self.lack_of_workers(route));
        if self.requests > 0 {
            return lack.unwrap_or_else(|| {
                because(
                    Reason::Starting,
                    say!("An extra round was asked for, and waits for a server to open it."),
                )
            });
        }
        if let Some(why) = self.parent().or(lack) {
            return why;
        }
        match self.task.next_time(at.column_zone) {
            Some(due) if due > at.now => because(
                Reason::Scheduled,
                say!("Its next round is due in {time}.", time = self.until(due)),
            ),
            Some(due) if time::between(due, at.now) > OVERDUE_AFTER => {
                route.and_then(|route| self.crowd(&route)).unwrap_or_else(|| self.overdue(due))
            }
            None if self.task.progress.next_trigger_time.is_some() && !has_parents(&self.task) => {
                because(
                    Reason::Scheduled,
                    say!("Its time is in the year 9999, so it runs only by hand."),
                )
            }
            _ => because(Reason::Starting, say!("It waits for a server to look at it.")),
        }
    }

    fn overdue(&self, due: Timestamp) -> Why {
        because(
            Reason::Overdue,
            say!(
                "It was due {time} ago, and no server has queued it. None is running, its type has a long backlog, or a transaction holds its row.",
                time = self.since(due)
            ),
        )
    }

    fn parent(&self) -> Option<Why> {
        let is_stuck = |row: &Option<TaskRow>| {
            row.as_ref()
                .is_none_or(|it| !it.progress.is_active() && it.progress.status != status::DONE)
        };
        let stuck = self.parents.iter().find(|(_, row)| is_stuck(row));
        let (id, row) = stuck.or(self.parents.first())?;
        let sentence = match row.as_ref().map(|it| it.progress.status) {
            None => say!("It runs after {task}, which does not exist.", task = id),
            Some(status::PAUSED) => say!("It runs after {task}, which is paused.", task = id),
            Some(status::FAILED) => say!("It runs after {task}, which has failed.", task = id),
            Some(_) if stuck.is_some() => {
                say!("It runs after {task}, which is invalid.", task = id)
            }
            Some(_) => say!("It waits for {task} to succeed.", task = id),
        };
        let why = Why { needs_someone: stuck.is_some(), ..because(Reason::Parent, sentence) };
        Some(if row.is_some() { why.behind(None, id) } else { why })
    }

    fn error_of(&self, wanted: impl Fn(&Entry) -> bool) -> &str {
        let error = self.history.iter().find(|it| wanted(it)).and_then(|it| it.error.as_deref());
        start_of(error.and_then(|error| error.lines().next()).unwrap_or("?"), QUOTED_CHARS)
    }

    fn since(&self, then: Timestamp) -> String {
        duration::roughly(time::between(then, self.scene.at.now))
    }

    fn until(&self, then: Timestamp) -> String {
        duration::roughly(time::between(self.scene.at.now, then))
    }
}

fn invalid(cause: &str) -> Why {
    because(Reason::Invalid, say!("It is invalid: {cause}", cause = cause))
}
