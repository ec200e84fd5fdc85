//! Why a task that is due has not started, although a worker serves it.

use jiff::Timestamp;

use super::{OVERDUE_AFTER, Reason, Situation, Why, because};
use crate::route::Route;
use crate::run::Run;
use crate::run::history::Entry;
use crate::{say, time};

/// The facts that tell the causes of a delay apart.
#[derive(Clone, Debug, Default)]
pub struct Obstacles {
    pub is_read_only: bool,
    /// A transaction holds the task's row, or that of its first run.
    pub is_locked: bool,
    /// How many runs of its type and priority wait for a worker before it.
    pub runs_ahead: u64,
    /// Its queue is full, so servers leave its type's due tasks in the table.
    pub is_queue_full: bool,
    /// Its queue has runs of groups, so servers keep it short.
    pub takes_turns: bool,
    /// A server is known to serve the app.
    pub has_server: bool,
    /// The app's latest attempt.
    pub last_attempt: Option<Entry>,
}

impl Situation {
    /// Whether [`why`](Self::why) needs the obstacles, which take a few more queries.
    pub fn is_delayed(&self) -> bool {
        matches!(self.why().reason, Reason::NoWorker | Reason::SlotsBusy | Reason::Overdue)
    }

    /// It takes no heartbeat, claim or result, so it would look like any other cause.
    pub(super) fn read_only_database(&self) -> Option<Why> {
        let sentence = say!("The app's database is read-only, so no run can start or end.");
        self.obstacles.is_read_only.then(|| because(Reason::Overdue, sentence))
    }

    pub(super) fn hung_runs(&self) -> Option<Why> {
        let usage =
            self.slot_usage.as_ref().filter(|usage| usage.seems_hung(self.snapshot.at.now))?;
        let sentence = say!(
            "It waits behind runs of type {type}, which may hang: they hold {runs} of the {slots} slots that could run it, and each has taken {time} or more.",
            type = usage.task_type,
            runs = usage.runs,
            slots = usage.slots,
            time = self.since(usage.last_start)
        );
        Some(Why { needs_someone: true, ..because(Reason::SlotsBusy, sentence) })
    }

    pub(super) fn lack_of_slots(&self, route: &Route) -> Option<Why> {
        let loads = || {
            self.snapshot
                .serving(route)
                .map(|worker| (worker.load.running, worker.registration.slots))
        };
        let slots: usize = loads().map(|(_, slots)| slots).sum();
        let sentence =
            say!("It waits its turn: all {slots} slots that could run it are busy.", slots = slots);
        let is_full = slots > 0 && loads().all(|(running, slots)| running >= slots);
        self.hung_runs().or(is_full.then(|| because(Reason::SlotsBusy, sentence)))
    }

    /// Explains a queued run for which a worker has a free slot.
    pub(super) fn unclaimed(&self, run: &Run) -> Why {
        let time = self.since(run.wake_at);
        if time::between(run.wake_at, self.snapshot.at.now) <= OVERDUE_AFTER {
            let sentence =
                say!("It has been queued for {time}, and a worker has a free slot.", time = time);
            return because(Reason::Starting, sentence);
        }
        let own_type = &run.placement.route.task_type;
        let (reason, sentence) = match (&self.slot_usage, self.obstacles.runs_ahead) {
            _ if self.obstacles.is_locked => (
                Reason::Overdue,
                say!(
                    "It has been queued for {time}, because a transaction holds its row.",
                    time = time
                ),
            ),
            (usage, runs @ 1..) if usage.is_some() || self.recent_attempt().is_some() => (
                Reason::SlotsBusy,
                say!(
                    "It has been queued for {time}. Runs of its type that are ahead of it: {runs}.",
                    time = time,
                    runs = runs
                ),
            ),
            (Some(usage), _) if usage.task_type == *own_type => (
                Reason::SlotsBusy,
                say!(
                    "It has been queued for {time}, because its workers run no more of its type at once.",
                    time = time
                ),
            ),
            (Some(_), _) => (
                Reason::SlotsBusy,
                say!(
                    "It has been queued for {time}, because the free slots are kept for other types.",
                    time = time
                ),
            ),
            (None, _) => (
                Reason::Overdue,
                say!(
                    "It has been queued for {time}, and a worker with a free slot fails to claim it. That worker's log has the database's error.",
                    time = time
                ),
            ),
        };
        because(reason, sentence)
    }

    /// Explains a due task or retry that no server has queued.
    pub(super) fn overdue(&self, due: Timestamp) -> Why {
        let Obstacles { is_locked, is_queue_full, runs_ahead, has_server, .. } = self.obstacles;
        let time = self.since(due);
        let (reason, sentence) = if is_locked {
            (
                Reason::Overdue,
                say!("It was due {time} ago, but a transaction holds its row.", time = time),
            )
        } else if self.obstacles.takes_turns && (has_server || self.recent_attempt().is_some()) {
            return self.turn();
        } else if is_queue_full {
            (
                Reason::SlotsBusy,
                say!(
                    "It was due {time} ago, and waits behind its type's backlog of {runs} or more runs.",
                    time = time,
                    runs = runs_ahead
                ),
            )
        } else if self
            .recent_attempt()
            .and_then(|entry| entry.scheduled_at)
            .is_some_and(|at| at <= due)
        {
            (
                Reason::Overdue,
                say!(
                    "It was due {time} ago, and waits behind tasks that were due earlier.",
                    time = time
                ),
            )
        } else if has_server || self.recent_attempt().is_some() {
            (
                Reason::Overdue,
                say!(
                    "It was due {time} ago, but the server fails to queue it. The server's log has the error.",
                    time = time
                ),
            )
        } else {
            (
                Reason::Overdue,
                say!(
                    "It was due {time} ago, and no server has queued it. No server seems to serve this app.",
                    time = time
                ),
            )
        };
        because(reason, sentence)
    }

    /// Short runs may all be between two claims when their slots are counted.
    pub(super) fn recent_attempt(&self) -> Option<&Entry> {
        let is_recent =
            |entry: &&Entry| time::between(entry.ended_at, self.snapshot.at.now) <= OVERDUE_AFTER;
        self.obstacles.last_attempt.as_ref().filter(is_recent)
    }
}
