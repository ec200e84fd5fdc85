//! Why a task is not running, in one sentence.

mod delays;
mod detached;
mod flow;
mod parents;
mod runs;
#[cfg(test)]
mod tests;
mod waiting;

use std::time::Duration;

use jiff::Timestamp;

pub use self::delays::Obstacles;
pub use self::detached::DetachedWork;
use super::slot_usage::SlotUsage;
use crate::chain::PendingPeriod;
use crate::limits::truncate;
use crate::route::Route;
use crate::rules::backfill::BackfillPlan;
use crate::rules::limits::Reached;
use crate::rules::snapshot::Snapshot;
use crate::run::history::{Entry, Outcome};
use crate::run::request::Request;
use crate::run::{Run, RunState};
use crate::sentence::Sentence;
use crate::task::{TaskRow, status};
use crate::{duration, say, time, words};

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
        Ordered = "ordered",
        Mutex = "mutex",
        Retry = "retry",
        Snoozed = "snoozed",
        Delay = "delay",
        Signal = "signal",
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
    /// Further facts for the operator, shown after the sentence.
    pub remarks: Vec<Sentence>,
    /// The task's last round failed. This is set only for a task that has not ended.
    pub last_round_failed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocker {
    /// `None` means the task's own app.
    pub app: Option<String>,
    pub task_id: String,
}

/// The facts needed to explain why one task is or is not running.
#[derive(Clone, Debug)]
pub struct Situation {
    pub task: TaskRow,
    /// The first runs stored under its id, the leased ones first.
    pub runs: Vec<Run>,
    /// What is known of the leased runs that are Kubernetes Jobs.
    pub detached: Vec<DetachedWork>,
    /// Its newest history, newest first.
    pub history: Vec<Entry>,
    /// The tasks in its `after` that it still waits for, with their rows if they have any.
    pub parents: Vec<(String, Option<TaskRow>)>,
    /// The periods that still wait for rounds of its parents.
    pub pending_periods: Vec<PendingPeriod>,
    /// The run that holds its mutex, and that run's app if it is another.
    pub mutex_holder: Option<(Option<String>, Run)>,
    /// If it is ordered, the first task of its mutex that is not done, unless that is itself.
    pub earlier_task: Option<TaskRow>,
    /// The limit that has no room for one more run of its group.
    pub reached_limit: Option<Reached>,
    /// Extra rounds that were asked for and have not begun.
    pub requests: Vec<Request>,
    /// The root of its chain, if its backfill takes its fire times from there.
    pub backfill_root: Option<TaskRow>,
    /// An ancestor that is stuck until an operator acts.
    pub stuck_ancestor: Option<(String, Why)>,
    /// An attempt has ended, but its result could not be written to the task's row yet.
    pub has_unrecorded_result: bool,
    /// The type whose runs hold the slots that it needs.
    pub slot_usage: Option<SlotUsage>,
    /// When an operator last created or changed it.
    pub changed_at: Option<Timestamp>,
    /// Who paused it, and when. This is unknown if SQL did.
    pub paused_by: Option<(String, Timestamp)>,
    /// Who put its type or the app on hold, and when.
    pub held_by: Option<(String, Timestamp)>,
    pub obstacles: Obstacles,
    /// It must include the task's calendar.
    pub snapshot: Snapshot,
}

fn because(reason: Reason, sentence: Sentence) -> Why {
    Why {
        reason,
        sentence,
        blocker: None,
        needs_someone: reason.needs_someone(),
        remarks: Vec::new(),
        last_round_failed: false,
    }
}

impl Why {
    pub fn sentences(&self) -> impl Iterator<Item = &Sentence> {
        [&self.sentence].into_iter().chain(&self.remarks)
    }

    fn behind(self, app: Option<String>, task_id: &str) -> Self {
        Self { blocker: Some(Blocker { app, task_id: task_id.to_owned() }), ..self }
    }
}

impl Situation {
    pub fn why(&self) -> Why {
        let explanations =
            [Self::read_only_database, Self::running, Self::status, Self::held, Self::waiting_run];
        let mut why = explanations
            .iter()
            .find_map(|explain| explain(self))
            .unwrap_or_else(|| self.before_its_round());
        why.remarks.extend(self.job_remarks(why.reason));
        why.remarks.extend(self.operator_remark(why.reason));
        if let (Reason::Parent, Some((id, cause))) = (why.reason, &self.stuck_ancestor) {
            why.remarks
                .extend([say!("Before it, {task} is stuck:", task = id), cause.sentence.clone()]);
            why = Why { needs_someone: true, ..why.behind(None, id) };
        }
        let lacks_slots = why.reason == Reason::SlotsBusy && !why.needs_someone;
        if lacks_slots && let Some(usage) = &self.slot_usage {
            why.remarks.push(say!(
                "Runs of type {type} hold {runs} of the slots.",
                type = usage.task_type,
                runs = usage.runs
            ));
        }
        why.remarks.extend(self.pending_round_remarks());
        let count = self.requests.iter().filter(|request| request.until.is_none()).count();
        if count > 0 && (!self.runs.is_empty() || why.reason == Reason::Paused) {
            why.remarks.push(say!("Extra rounds that wait their turn: {count}.", count = count));
        }
        if let Some(plan) = self.backfill_left() {
            why.remarks.extend([say!("Left to backfill:"), plan.sentence()]);
        }
        if let Some(error) = self
            .last_rounds_error()
            .filter(|_| self.runs.is_empty() && !self.task.progress.has_ended())
        {
            why.last_round_failed = true;
            why.remarks.push(match why.blocker {
                Some(_) => say!(
                    "The last round of {task} itself failed: {error}",
                    task = self.task.id,
                    error = error
                ),
                None => say!("Its last round failed: {error}", error = error),
            });
        }
        why
    }

    /// The rounds of its backfills that have not opened.
    pub fn backfill_left(&self) -> Option<BackfillPlan> {
        self.requests.first()?;
        let schedule = self.backfill_root.as_ref().unwrap_or(&self.task);
        BackfillPlan::of(schedule, &self.requests, &self.snapshot)
            .ok()
            .filter(|plan| plan.rounds > 0)
    }

    fn operator_remark(&self, reason: Reason) -> Option<Sentence> {
        Some(match (reason, &self.paused_by, &self.held_by) {
            (Reason::Paused, Some((actor, at)), _) => {
                say!("{actor} paused it {time} ago.", actor = actor, time = self.since(*at))
            }
            (Reason::Held, _, Some((actor, at))) => {
                say!("{actor} set the hold {time} ago.", actor = actor, time = self.since(*at))
            }
            _ => return None,
        })
    }

    fn last_rounds_error(&self) -> Option<&str> {
        let last = self.history.iter().find_map(|entry| entry.round_id.as_ref())?;
        let ended_it = |entry: &Entry| {
            entry.round_id.as_ref() == Some(last)
                && entry.outcome.is_failure()
                && entry.retry_at.is_none()
        };
        self.history.iter().any(ended_it).then(|| self.error_of(ended_it))
    }

    fn status(&self) -> Option<Why> {
        let progress = &self.task.progress;
        let origins = self
            .runs
            .iter()
            .map(|run| run.origin)
            .chain(self.requests.iter().map(|request| request.origin));
        let has_extra_round =
            origins.filter(|origin| origin.is_extra()).any(|origin| origin.may_run(progress));
        let is_kept_back = self.runs.iter().any(|run| run.state == RunState::Held);
        let fault =
            self.task.work().and_then(|_| self.task.timing(self.snapshot.at.column_zone)).err();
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
                let cause = self.error_of(|entry| entry.outcome == Outcome::Invalid);
                because(
                    Reason::Invalid,
                    say!(
                        "It was found invalid ({cause}). Once that is fixed, resume it.",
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
        match self.history.iter().find(|entry| entry.went_wrong()).map(|entry| entry.outcome) {
            Some(Outcome::Cancelled) => say!("It was cancelled, and will not run again."),
            Some(_) => {
                say!("It failed permanently: {error}", error = self.error_of(Entry::went_wrong))
            }
            None => say!("It failed permanently."),
        }
    }

    fn held(&self) -> Option<Why> {
        let task_type = self.task.placement().ok()?.route.task_type;
        let sentence = match self.snapshot.controls.holds_app() {
            true => say!("The whole app is on hold."),
            false => say!("Its type {type} is on hold.", type = task_type),
        };
        self.snapshot.controls.holds(&task_type).then(|| because(Reason::Held, sentence))
    }

    fn lack_of_workers(&self, route: &Route) -> Option<Why> {
        let Snapshot { workers, controls, .. } = &self.snapshot;
        // A server moves an aborted version's work to the stable workers.
        let route =
            &route.at_version(route.canary.clone().filter(|version| !controls.is_aborted(version)));
        let task_type = &route.task_type;
        let is_drained =
            workers.iter().filter(|worker| worker.is_alive).map(|worker| &worker.registration).any(
                |worker| {
                    worker.types.contains(task_type)
                        && worker.canary == route.canary
                        && controls.drains(worker)
                },
            );
        let sentence = match &route.canary {
            _ if is_drained => say!("Every worker that could run it is drained."),
            Some(version) => {
                say!("No worker of version {version} serves its type {type}.", version = version, type = task_type)
            }
            None => say!("No stable worker serves its type {type}.", type = task_type),
        };
        (!self.snapshot.is_served(route)).then(|| because(Reason::NoWorker, sentence))
    }

    fn error_of(&self, wanted: impl Fn(&Entry) -> bool) -> &str {
        let error = self
            .history
            .iter()
            .find(|entry| wanted(entry))
            .and_then(|entry| entry.error.as_deref());
        truncate(error.and_then(|error| error.lines().next()).unwrap_or("?"), QUOTED_CHARS)
    }

    fn since(&self, then: Timestamp) -> String {
        duration::roughly(time::between(then, self.snapshot.at.now))
    }

    fn until(&self, then: Timestamp) -> String {
        duration::roughly(time::between(self.snapshot.at.now, then))
    }
}

fn invalid(cause: &str) -> Why {
    because(Reason::Invalid, say!("It is invalid: {cause}", cause = cause))
}
