//! The claim rule: whether a worker may lease a queued run and, if not, where the run waits.
//!
//! The store locks the offered runs and calls [`ClaimBatch::decide`] for each in turn. Some facts
//! cost a query or a row lock, so the rule asks for one only when the decision depends on it.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use super::early::earliest_start;
use super::snapshot::Snapshot;
use super::startable::startable;
use crate::control::Controls;
use crate::control::canary::Verdict;
use crate::name::Name;
use crate::run::retry::{SUSPECT_LOST_LEASES, SUSPECT_WAIT};
use crate::run::{Failover, Holder, Run, RunState, Step, Via};
use crate::task::{TaskRow, Work};
use crate::time;
use crate::worker::Registration;

/// A run's position among the waiters for a mutex or a limit: its priority rank, then its planned
/// time. The lowest goes first.
pub type Position = (u8, Timestamp);

pub fn position(run: &Run) -> Position {
    (run.group().1, run.scheduled_at)
}

/// What the store has read for one batch of claims.
#[derive(Debug, Default)]
pub struct ClaimFacts {
    /// The first parked run of each mutex that the batch's runs name, if it has one.
    pub first_parked: HashMap<Name, Position>,
    /// The first waiting run of each of the batch's types that has a limit, if it has one.
    pub first_limited: HashMap<Name, Position>,
    /// By task id. Answers [`MissingFact::TaskHasLeasedRun`].
    pub task_has_leased_run: HashMap<String, bool>,
    /// Answers [`MissingFact::WorkerRunsSuspect`].
    pub worker_runs_suspect: Option<bool>,
    /// By type. Answers [`MissingFact::LimitUsage`].
    pub limit_usage: HashMap<Name, LimitUsage>,
}

/// A fact that the store must add to [`ClaimFacts`] before it calls the rule again. Each describes
/// the stored runs, without the leases that this batch has granted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MissingFact {
    /// Whether any run of this task is leased.
    TaskHasLeasedRun { task_id: String },
    /// Whether the worker holds a run that has lost [`SUSPECT_LOST_LEASES`] leases or more.
    WorkerRunsSuspect,
    /// How many runs of this type are leased. It is asked only for a run that has passed every
    /// other check, because the answer needs a lock.
    LimitUsage { task_type: Name, limit: u32 },
}

/// How much of a type's limit is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitUsage {
    /// This many runs of the type are leased.
    Leased(usize),
    /// Another transaction has locked the limit, so this batch may start no run of the type.
    Locked,
}

/// What becomes of an offered run.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every decision is a lease")]
pub enum Decision {
    Lease(Granted),
    /// The run may not start now. This is its row in the state in which it waits.
    Wait(Run),
}

/// A run that the worker may start.
#[derive(Debug)]
pub struct Granted {
    /// The run's row, now leased.
    pub run: Run,
    pub work: Work,
    /// The worker's version, unless it is stable or has been promoted.
    pub canary: Option<Name>,
    /// Its type has a limit, so its end may make room for another run.
    pub is_limited: bool,
    /// Other runs are waiting for its mutex.
    pub has_mutex_waiters: bool,
    /// It is not due yet.
    pub is_early: bool,
}

/// Whether the run is routed to this worker. A run that is not stays queued for the others.
pub fn is_routed_to(worker: &Registration, run: &Run, controls: &Controls) -> bool {
    controls.lets_serve(worker, &run.route())
}

/// Whether the run's lease may last a moment longer than its handler: it takes no place from other
/// runs under a mutex or a limit, and loses nothing if its worker dies.
pub fn may_wait_leased(run: &Run, is_limited: bool) -> bool {
    let survives_worker = run.failover == Failover::Move && run.lost_leases == 0;
    survives_worker && !is_limited && run.placement.mutex.is_none()
}

/// Whether a worker may claim the run before it has a slot for it.
pub fn may_prefetch(run: &Run, snapshot: &Snapshot) -> bool {
    let is_limited = snapshot.controls.limit(&run.placement.route.task_type).is_some();
    may_wait_leased(run, is_limited) && earliest_start(run, snapshot.at.now) == snapshot.at.now
}

/// Decides the runs that one worker claims in one transaction.
#[derive(Debug)]
pub struct ClaimBatch<'a> {
    worker: &'a Registration,
    /// The types for which the worker has a step before or after the round.
    types_with_steps: &'a HashSet<Name>,
    lease: Duration,
    snapshot: &'a Snapshot,
    granted: GrantedSoFar,
}

/// The leases that a batch has granted. The store has not written them yet, so no fact has them.
#[derive(Debug, Default)]
struct GrantedSoFar {
    count_by_limited_type: HashMap<Name, usize>,
    has_suspect: bool,
}

impl<'a> ClaimBatch<'a> {
    pub fn new(
        worker: &'a Registration,
        types_with_steps: &'a HashSet<Name>,
        lease: Duration,
        snapshot: &'a Snapshot,
    ) -> Self {
        Self { worker, types_with_steps, lease, snapshot, granted: GrantedSoFar::default() }
    }

    /// Decides one queued run that has passed [`is_routed_to`]. `task` is `None` if it was deleted.
    /// A lease gets the fencing token `token`.
    ///
    /// An `Err` changes nothing: add the fact and call again with the same run.
    pub fn decide(
        &mut self,
        run: &Run,
        task: Option<&TaskRow>,
        token: u64,
        via: Via,
        facts: &ClaimFacts,
    ) -> Result<Decision, MissingFact> {
        let now = self.snapshot.at.now;
        let wait = |state, wake_at| Ok(Decision::Wait(run.clone().moved(state, wake_at)));

        let Some(task) = task else { return wait(RunState::Held, now) };
        let sibling_leased = run.step == Step::Shard
            && run.was_rescheduled(task, self.snapshot.at)
            && has_leased_sibling(run, facts)?;
        let Some(work) = startable(run, task, sibling_leased, self.snapshot) else {
            return wait(RunState::Held, now);
        };
        if is_suspect(run) && self.worker_runs_suspect(facts)? {
            return wait(RunState::Delayed, time::after(now, SUSPECT_WAIT));
        }
        // Waiters are served in FIFO order within a priority, so a run may not pass an earlier one.
        // If the task's placement was edited, the run's position is out of date and is ignored.
        if let Some(mutex) = &work.placement.mutex
            && work.placement == run.placement
            && is_behind(run, facts.first_parked.get(mutex))
        {
            return wait(RunState::Parked, run.scheduled_at);
        }
        let task_type = &run.placement.route.task_type;
        if is_behind(run, facts.first_limited.get(task_type)) || !self.has_room(task_type, facts)? {
            return wait(RunState::Limited, run.scheduled_at);
        }
        Ok(Decision::Lease(self.grant(run.clone(), work, token, via, facts)))
    }

    fn worker_runs_suspect(&self, facts: &ClaimFacts) -> Result<bool, MissingFact> {
        if self.granted.has_suspect {
            return Ok(true);
        }
        facts.worker_runs_suspect.ok_or(MissingFact::WorkerRunsSuspect)
    }

    /// Whether one more run of the type may start. A type without a limit always has room.
    fn has_room(&self, task_type: &Name, facts: &ClaimFacts) -> Result<bool, MissingFact> {
        let Some(limit) = self.snapshot.controls.limit(task_type).and_then(|it| it.runs) else {
            return Ok(true);
        };
        match facts.limit_usage.get(task_type) {
            None => Err(MissingFact::LimitUsage { task_type: task_type.clone(), limit }),
            Some(LimitUsage::Locked) => Ok(false),
            Some(LimitUsage::Leased(leased)) => {
                let granted = self.granted.count_by_limited_type.get(task_type).unwrap_or(&0);
                Ok(leased + granted < limit as usize)
            }
        }
    }

    fn grant(
        &mut self,
        mut run: Run,
        work: Work,
        token: u64,
        via: Via,
        facts: &ClaimFacts,
    ) -> Granted {
        let Snapshot { at, controls, .. } = self.snapshot;
        let task_type = &work.placement.route.task_type;
        let started_at = earliest_start(&run, at.now);
        run.holder = Some(Holder { token, worker: self.worker.id.clone(), via, started_at });
        run.state = RunState::Leased;
        run.wake_at = time::after(started_at, self.lease);
        run.attempt += 1;
        run.placement = work.placement.clone();
        if run.step == Step::Whole && run.attempt == 1 && self.types_with_steps.contains(task_type)
        {
            run.step = Step::Before;
        }

        let is_limited = controls.limit(task_type).is_some();
        if is_limited {
            *self.granted.count_by_limited_type.entry(task_type.clone()).or_default() += 1;
        }
        self.granted.has_suspect |= is_suspect(&run);

        let is_promoted = |version: &Name| controls.verdict(version) == Some(Verdict::Promoted);
        let canary = self.worker.canary.clone().filter(|version| !is_promoted(version));
        let mutex = work.placement.mutex.as_ref();
        let has_mutex_waiters = mutex.is_some_and(|mutex| facts.first_parked.contains_key(mutex));
        Granted { run, work, canary, is_limited, has_mutex_waiters, is_early: started_at > at.now }
    }
}

/// The batch's own leases do not matter here. It leases a shard of a rescheduled round only if the
/// round has already begun, and then the same holds for the other shards.
fn has_leased_sibling(run: &Run, facts: &ClaimFacts) -> Result<bool, MissingFact> {
    let task_id = &run.key.task_id;
    let known = facts.task_has_leased_run.get(task_id).copied();
    known.ok_or_else(|| MissingFact::TaskHasLeasedRun { task_id: task_id.clone() })
}

/// A run that has lost several leases in a row may be crashing its workers, so a worker takes only
/// one such run at a time.
fn is_suspect(run: &Run) -> bool {
    run.lost_leases >= SUSPECT_LOST_LEASES
}

/// Whether `first_waiter` should start before `run`.
fn is_behind(run: &Run, first_waiter: Option<&Position>) -> bool {
    first_waiter.is_some_and(|first| *first < position(run))
}
