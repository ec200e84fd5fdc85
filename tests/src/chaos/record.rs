//! The harness's record of its own actions: the tasks that it inserted and edited, and the faults
//! that it injected.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use taskbell_core::control::limit::Limit;
use taskbell_core::time;

use super::refunds::{PlannedRefund, SentSignal};

#[derive(Debug, Default)]
pub struct Record {
    /// Ordered tasks are in the order of their INSERTs.
    pub tasks: Vec<Planned>,
    /// The types that have a limit, which is the same in each app.
    pub limits: Vec<(&'static str, Limit)>,
    pub fault_windows: Vec<FaultWindow>,
    /// The freezes, in the order that they ended.
    pub freezes: Vec<Freeze>,
    /// The pid of each process that ended, and a time by which it was gone.
    pub deaths: Vec<(u32, Timestamp)>,
    pub server_pids: Vec<u32>,
    /// The faults that had to hit an exact point, and did not.
    pub missed_faults: Vec<&'static str>,
    /// The runs that were not taken from a worker, however long it stayed frozen.
    pub held_runs: Vec<String>,
    /// The processes that exited without a signal from the harness.
    pub crashes: Vec<String>,
    /// The tasks that were waiting or running when they should still have been paused.
    pub undone_pauses: Vec<String>,
    /// The runs that completed twice according to Taskbell's tables. For a handler without an
    /// effect, the event log cannot distinguish that from a restart.
    pub completed_twice: Vec<String>,
    /// When the database's clock was permanently moved forward, and by how much.
    pub clock_jumps: Vec<(Timestamp, Duration)>,
    /// The times within which the database's clock was moved, in either direction.
    pub clock_changes: Vec<Range<Timestamp>>,
    /// Those that moved it forward, also to undo a step back, and by how much.
    pub clock_advances: Vec<(Range<Timestamp>, Duration)>,
    /// In the order of their commits.
    pub signals: Vec<SentSignal>,
    pub unaffected: Vec<UnaffectedTask>,
    /// The times when the machine was too busy for any task to be on time.
    pub stalls: Vec<Range<Timestamp>>,
    /// Until runs came by queue again.
    pub broker_failovers: Vec<Failover>,
    /// Until locks were granted again.
    pub lock_failovers: Vec<Failover>,
    /// Set if nothing but failovers were injected, so that no other fault can have slowed them.
    pub has_only_failovers: bool,
}

#[derive(Clone, Debug)]
pub struct Failover {
    pub event: String,
    pub took: Duration,
}

impl Record {
    /// The latest time that the database's clock can have shown by the real time `at`.
    pub fn clock_reached(&self, at: Timestamp) -> Timestamp {
        let steps = self.clock_jumps.iter().filter(|(from, _)| *from <= at);
        at + steps.map(|(_, step)| *step).sum::<Duration>()
    }

    /// The most that the database's clock can have advanced between two real times.
    pub fn most_elapsed(&self, from: Timestamp, until: Timestamp) -> Duration {
        let steps = self.clock_advances.iter();
        let within = steps.filter(|(time, _)| time.start <= until && from <= time.end);
        time::between(from, until) + within.map(|(_, step)| *step).sum::<Duration>()
    }
}

/// A task that fell due while only other rows and types were blocked. Its times are by the real
/// clock.
#[derive(Clone, Debug)]
pub struct UnaffectedTask {
    pub app: &'static str,
    pub id: String,
    pub due: Timestamp,
    /// When the harness first saw its row as done.
    pub recorded: Option<Timestamp>,
}

/// A task as the harness inserted it, from which the checker derives what must run.
#[derive(Clone, Debug)]
pub struct Planned {
    pub app: &'static str,
    pub id: String,
    /// The first fire time, by the database's clock.
    pub due: Timestamp,
    pub period: Option<Duration>,
    pub shards: u32,
    pub mutex: Option<String>,
    pub is_ordered: bool,
    pub group: Option<String>,
    pub has_effect: bool,
    /// How many checkpoints or steps a run commits before it completes, each with an effect of its
    /// own.
    pub checkpoints: u32,
    /// How many attempts fail on purpose.
    pub failures: u32,
    pub refund: Option<PlannedRefund>,
    pub edit: Option<Edit>,
}

#[derive(Clone, Copy, Debug)]
pub enum Edit {
    Paused {
        from: Timestamp,
        until: Timestamp,
    },
    Rescheduled {
        to: Timestamp,
    },
    /// The row was deleted when it had this many `effects`. If it was replaced, the new row is due
    /// at `successor`.
    Removed {
        at: Timestamp,
        effects: usize,
        successor: Option<Timestamp>,
    },
}

/// The time during which a fault affected one process or, if `pid` is `None`, a service.
#[derive(Clone, Copy, Debug)]
pub struct FaultWindow {
    pub pid: Option<u32>,
    pub from: Timestamp,
    pub until: Timestamp,
}

#[derive(Clone, Copy, Debug)]
pub struct Freeze {
    pub pid: u32,
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Planned {
    /// The fire times that must run, if recurring tasks continue until `end`.
    pub fn expected_fire_times(&self, end: Timestamp) -> Vec<Timestamp> {
        match (self.edit, self.period) {
            (Some(Edit::Rescheduled { to }), _) => vec![to],
            (Some(Edit::Removed { successor, .. }), _) => successor.into_iter().collect(),
            (_, None) => vec![self.due],
            (_, Some(period)) => {
                std::iter::successors(Some(self.due), |fire_time| Some(*fire_time + period))
                    .take_while(|fire_time| *fire_time <= end)
                    .collect()
            }
        }
    }

    /// The app and mutex within which an ordered task keeps its place.
    pub fn line(&self) -> Option<(&'static str, &str)> {
        self.mutex.as_deref().filter(|_| self.is_ordered).map(|mutex| (self.app, mutex))
    }

    /// Whether this is a valid fire time for a round of the task.
    pub fn has_fire_time(&self, fire_time: Timestamp) -> bool {
        fire_time == self.due || self.expected_fire_times(fire_time).contains(&fire_time)
    }
}
