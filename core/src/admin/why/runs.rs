//! What the runs of an open round are doing, or waiting for.

use super::{OVERDUE_AFTER, Reason, Situation, Why, because};
use crate::run::history::{Entry, Outcome};
use crate::run::step::Suspension;
use crate::run::{Run, RunState};
use crate::{say, time};

impl Situation {
    pub(super) fn running(&self) -> Option<Why> {
        let (run, holder) = self.runs.iter().find_map(|run| Some((run, run.holder.as_ref()?)))?;
        let worker = &holder.worker;
        if let Some(why) = self.unattended_job(run) {
            return Some(why);
        }
        if !run.belongs_to(&self.task) {
            let sentence = say!(
                "It waits for the task that it replaced to stop on {worker}.",
                worker = worker
            );
            return Some(because(Reason::Starting, sentence));
        }
        if self.has_unrecorded_result {
            let sentence = say!(
                "An attempt has ended, but its result cannot be recorded yet: a transaction holds its row, or a trigger or constraint refuses the update."
            );
            return Some(because(Reason::Overdue, sentence));
        }
        if run.wake_at < self.snapshot.at.now {
            let sentence = say!(
                "Its worker {worker} has stopped responding. A server will hand the run to another.",
                worker = worker
            );
            let is_stuck = time::between(run.wake_at, self.snapshot.at.now) > OVERDUE_AFTER;
            return Some(because(if is_stuck { Reason::Overdue } else { Reason::Retry }, sentence));
        }
        if self.task.progress.is_cancelled() {
            let sentence = say!(
                "It was cancelled, and its handler on {worker} has not stopped yet.",
                worker = worker
            );
            return Some(because(Reason::Cancelling, sentence));
        }
        if let Some(why) = self.waiting_job(run) {
            return Some(why);
        }
        let leased = self.runs.iter().filter(|run| run.holder.is_some()).count();
        let open = self.task.progress.open.as_ref().map_or(0, |round| round.runs);
        let sentence = match run.shards {
            1 => say!(
                "It has been running on {worker} for {time}.",
                worker = worker,
                time = self.since(holder.started_at)
            ),
            shards => say!(
                "It is running, with {open} of {shards} shards still to finish and {leased} at work.",
                open = open,
                shards = shards,
                leased = leased
            ),
        };
        Some(because(Reason::Running, sentence))
    }

    pub(super) fn waiting_run(&self) -> Option<Why> {
        let whys: Vec<_> = self.runs.iter().map(|run| self.of_run(run)).collect();
        whys.iter().find(|why| why.reason.needs_someone()).or(whys.first()).cloned()
    }

    fn of_run(&self, run: &Run) -> Why {
        let waiting = match run.state {
            RunState::Suspended => match &run.suspension {
                // It needs no worker yet.
                Some(suspension) if !self.is_late(run) => return self.suspension(run, suspension),
                _ => self.overdue(run.wake_at),
            },
            RunState::Delayed => self.delay(run),
            RunState::Parked => self.mutex(run),
            RunState::Limited => (self.limit().or_else(|| self.lack_of_slots(&run.route())))
                .unwrap_or_else(|| self.awaits_server(run, self.turn())),
            RunState::Ordered => self.earlier_ordered_task().unwrap_or_else(|| {
                let sentence =
                    say!("It is now first in the order of its mutex, and is about to be queued.");
                self.awaits_server(run, because(Reason::Starting, sentence))
            }),
            RunState::Queued | RunState::Held | RunState::Leased => {
                self.lack_of_slots(&run.route()).unwrap_or_else(|| self.unclaimed(run))
            }
        };
        self.lack_of_workers(&run.route()).unwrap_or(waiting)
    }

    /// Returns `why` for a run that a server must queue, unless none seems to be at work.
    fn awaits_server(&self, run: &Run, why: Why) -> Why {
        let has_server = self.obstacles.has_server || self.recent_attempt().is_some();
        if !self.is_late(run) || has_server { why } else { self.overdue(run.wake_at) }
    }

    fn is_late(&self, run: &Run) -> bool {
        time::between(run.wake_at, self.snapshot.at.now) > OVERDUE_AFTER
    }

    fn suspension(&self, run: &Run, suspension: &Suspension) -> Why {
        let time = self.until(run.wake_at);
        match &suspension.signals[..] {
            [] => because(
                Reason::Delay,
                say!(
                    "It goes on in {time}, after the delay `{name}`.",
                    time = time,
                    name = suspension.name
                ),
            ),
            signals => because(
                Reason::Signal,
                say!(
                    "It is waiting for the signal `{name}`, and times out in {time}.",
                    name = signals.join("` / `"),
                    time = time
                ),
            ),
        }
    }

    fn delay(&self, run: &Run) -> Why {
        let time = self.until(run.wake_at);
        let is_own = |entry: &Entry| {
            entry.round_id.as_ref() == Some(&run.round_id) && entry.shard == run.key.shard
        };
        match self.history.iter().find(|entry| is_own(entry)).map(|entry| entry.outcome) {
            _ if self.is_late(run) => {
                self.lack_of_slots(&run.route()).unwrap_or_else(|| self.overdue(run.wake_at))
            }
            _ if run.attempt == 0 => because(
                Reason::Starting,
                say!("It starts in {time}, after its jitter.", time = time),
            ),
            Some(Outcome::Snoozed) => because(
                Reason::Snoozed,
                say!("Its handler asked to be called again in {time}.", time = time),
            ),
            _ => because(
                Reason::Retry,
                say!(
                    "It will be retried in {time}. Attempt {attempt} failed: {error}",
                    time = time,
                    attempt = run.attempt,
                    error = self.error_of(is_own)
                ),
            ),
        }
    }

    fn mutex(&self, run: &Run) -> Why {
        let mutex = run.placement.mutex.as_ref().map_or("", |name| name.as_str());
        let held = self
            .mutex_holder
            .as_ref()
            .and_then(|(app, run)| Some((app, run, run.holder.as_ref()?)));
        let Some((app, other, holder)) = held else {
            return because(
                Reason::Mutex,
                say!(
                    "It waits for the mutex {mutex}, which no known run holds. It is changing hands, another app has it, or the lock service is down.",
                    mutex = mutex
                ),
            );
        };
        let id = &other.key.task_id;
        let sentence = say!(
            "It waits for the mutex {mutex}, which {task} (round {round}, shard {shard}) has held on {worker} for {time}.",
            mutex = mutex,
            task = app.as_ref().map_or(id.clone(), |app| format!("{app}/{id}")),
            round = other.round,
            shard = other.key.shard,
            worker = holder.worker,
            time = self.since(holder.started_at),
        );
        because(Reason::Mutex, sentence).behind(app.clone(), id)
    }
}
