//! The claim rule: whether a worker may lease a queued run and, if not, where the run waits.
//!
//! The store locks the offered runs and calls [`ClaimBatch::decide`] for each in turn. Some facts
//! cost a query or a row lock, so the rule asks for one only when the decision depends on it.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use super::early::earliest_start;
use super::limits::{CLAIM_AHEAD, LimitUsage};
use super::snapshot::Snapshot;
use super::startable::startable;
use crate::control::Controls;
use crate::control::canary::Verdict;
use crate::control::limit::Limit;
use crate::name::Name;
use crate::route::Route;
use crate::run::retry::{SUSPECT_LOST_LEASES, SUSPECT_WAIT};
use crate::run::{Failover, Holder, Phase, Run, RunState, Via};
use crate::task::{Placement, TaskRow, Work};
use crate::time;
use crate::worker::Registration;

/// A run's position among the waiters for a mutex: its priority rank, then its planned
/// time. The lowest goes first.
pub type Position = (u8, Timestamp);

pub fn position(run: &Run) -> Position {
    (run.line().1, run.scheduled_at)
}

/// What the store has read for one batch of claims.
#[derive(Debug, Default)]
pub struct ClaimFacts {
    /// The first parked run of each mutex that the batch's runs name, if it has one.
    pub first_parked: HashMap<Name, Position>,
    /// The ids of the batch's ordered tasks that have an earlier one which is not done.
    pub behind_in_order: HashSet<String>,
    /// By task id. Answers [`MissingFact::TaskHasLeasedRun`].
    pub task_has_leased_run: HashMap<String, bool>,
    /// Answers [`MissingFact::WorkerRunsSuspect`].
    pub worker_runs_suspect: Option<bool>,
    /// By type. Answers [`MissingFact::LimitUsage`]. The value is `None` if another transaction has
    /// locked the limit, so that this batch may start no run of the type.
    pub limits: HashMap<Name, Option<LockedLimit>>,
}

/// A fact that the store must add to [`ClaimFacts`] before it calls the rule again. Each describes
/// the stored runs, without the leases that this batch has granted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MissingFact {
    /// Whether any run of this task is leased.
    TaskHasLeasedRun { task_id: String },
    /// Whether the worker holds a run that has lost [`SUSPECT_LOST_LEASES`] leases or more.
    WorkerRunsSuspect,
    /// How much of this type's limits is in use. It is asked only for a run that has passed every
    /// other check, because the answer needs a lock.
    LimitUsage { task_type: Name, limit: Limit },
}

/// A type's limits, as read under their lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockedLimit {
    pub usage: LimitUsage,
    /// The earliest time at which the worker could start a run.
    pub earliest: Timestamp,
}

/// How a run was offered to the worker.
#[derive(Clone, Copy, Debug)]
pub struct Offered {
    pub via: Via,
    /// False if the worker would prefetch the run.
    pub has_slot: bool,
}

/// What becomes of an offered run.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every decision is a lease")]
pub enum Decision {
    Lease(Granted),
    /// The run may not start now. This is its row in the state in which it waits.
    Wait(Run),
    /// The run stays queued, because it may not be prefetched.
    NeedsSlot,
}

/// A run that the worker may start.
#[derive(Debug)]
pub struct Granted {
    /// The run's row, now leased.
    pub run: Run,
    pub work: Work,
    /// The worker's version, unless it is stable or has been promoted.
    pub canary: Option<Name>,
    /// A limit on runs at once is nearly reached, so its end may make room for another run.
    pub is_near_limit: bool,
    /// When it must start, if its type has a rate.
    pub start_at: Option<Timestamp>,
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
pub fn may_wait_leased(run: &Run, is_near_limit: bool) -> bool {
    let survives_worker = run.failover == Failover::Move && run.lost_leases == 0;
    survives_worker && !is_near_limit && run.placement.mutex.is_none()
}

/// Whether a worker may claim the run before it has a slot for it, as far as is known without its
/// type's limits.
pub fn may_prefetch(run: &Run, now: Timestamp) -> bool {
    may_wait_leased(run, false) && earliest_start(run, now) == now
}

/// Decides the runs that one worker claims in one transaction.
#[derive(Debug)]
pub struct ClaimBatch<'a> {
    worker: &'a Registration,
    /// The types for which the worker has a before-round or after-round handler.
    types_with_round_handlers: &'a HashSet<Name>,
    lease: Duration,
    snapshot: &'a Snapshot,
    granted: GrantedSoFar,
}

/// The leases that a batch has granted. The store has not written them yet, so no fact has them.
#[derive(Debug, Default)]
struct GrantedSoFar {
    /// By type, the usage with these leases added.
    limit_usage: HashMap<Name, LimitUsage>,
    has_suspect: bool,
}

impl<'a> ClaimBatch<'a> {
    pub fn new(
        worker: &'a Registration,
        types_with_round_handlers: &'a HashSet<Name>,
        lease: Duration,
        snapshot: &'a Snapshot,
    ) -> Self {
        Self {
            worker,
            types_with_round_handlers,
            lease,
            snapshot,
            granted: GrantedSoFar::default(),
        }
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
        offered: Offered,
        facts: &ClaimFacts,
    ) -> Result<Decision, MissingFact> {
        let now = self.snapshot.at.now;
        let wait = |state, wake_at| Ok(Decision::Wait(run.clone().moved(state, wake_at)));

        let Some(task) = task else { return wait(RunState::Held, now) };
        let sibling_leased = run.phase == Phase::Shard
            && run.was_rescheduled(task, self.snapshot.at)
            && has_leased_sibling(run, facts)?;
        let Some(work) = startable(run, task, sibling_leased, self.snapshot) else {
            return wait(RunState::Held, now);
        };
        if is_suspect(run) && self.worker_runs_suspect(facts)? {
            return wait(RunState::Delayed, time::after(now, SUSPECT_WAIT));
        }
        if work.options.is_ordered() && facts.behind_in_order.contains(&run.key.task_id) {
            let edited = Run { placement: work.placement, ..run.clone() };
            return Ok(Decision::Wait(edited.moved(RunState::Ordered, run.scheduled_at)));
        }
        // Waiters are served in FIFO order within a priority, so a run may not pass an earlier one.
        // If the task's placement was edited, the run's position is out of date and is ignored.
        if let Some(mutex) = &work.placement.mutex
            && work.placement == run.placement
            && is_behind(run, facts.first_parked.get(mutex))
        {
            return wait(RunState::Parked, run.scheduled_at);
        }
        let Placement { route: Route { task_type, .. }, group, .. } = &work.placement;
        let limited = || Ok(Decision::Wait(run.clone().limited(now)));
        let (mut is_near_limit, mut start_at) = (false, None);
        if let Some(limit) = self.snapshot.controls.limit(task_type) {
            let missing = || MissingFact::LimitUsage { task_type: task_type.clone(), limit };
            let Some(locked) = facts.limits.get(task_type).ok_or_else(missing)? else {
                return limited();
            };
            let usage = self.granted.limit_usage.entry(task_type.clone());
            let usage = usage.or_insert_with(|| locked.usage.clone());
            let Ok(start) = usage.next_start(&limit, group, locked.earliest, CLAIM_AHEAD) else {
                return limited();
            };
            is_near_limit = usage.is_near(&limit, group);
            if is_near_limit && !offered.has_slot {
                return Ok(Decision::NeedsSlot);
            }
            usage.add(&limit, group, locked.earliest);
            start_at = limit.has_rate().then_some(start);
        }
        let granted = self.grant(run.clone(), work, token, offered.via, start_at, facts);
        Ok(Decision::Lease(Granted { is_near_limit, ..granted }))
    }

    /// How much of each type's limits is in use once this batch has committed.
    pub fn limit_usage(&self) -> &HashMap<Name, LimitUsage> {
        &self.granted.limit_usage
    }

    fn worker_runs_suspect(&self, facts: &ClaimFacts) -> Result<bool, MissingFact> {
        if self.granted.has_suspect {
            return Ok(true);
        }
        facts.worker_runs_suspect.ok_or(MissingFact::WorkerRunsSuspect)
    }

    fn grant(
        &mut self,
        mut run: Run,
        work: Work,
        token: u64,
        via: Via,
        start_at: Option<Timestamp>,
        facts: &ClaimFacts,
    ) -> Granted {
        let Snapshot { at, controls, .. } = self.snapshot;
        let task_type = &work.placement.route.task_type;
        let due_at = earliest_start(&run, at.now);
        let started_at = start_at.map_or(due_at, |start| start.max(due_at));
        run.holder = Some(Holder { token, worker: self.worker.id.clone(), via, started_at });
        run.state = RunState::Leased;
        run.wake_at = time::after(started_at, self.lease);
        run.attempt += 1;
        run.placement = work.placement.clone();
        if run.phase == Phase::Whole
            && run.attempt == 1
            && self.types_with_round_handlers.contains(task_type)
        {
            run.phase = Phase::Before;
        }

        self.granted.has_suspect |= is_suspect(&run);

        let is_promoted = |version: &Name| controls.verdict(version) == Some(Verdict::Promoted);
        let canary = self.worker.canary.clone().filter(|version| !is_promoted(version));
        let mutex = work.placement.mutex.as_ref();
        let has_mutex_waiters = mutex.is_some_and(|mutex| facts.first_parked.contains_key(mutex));
        let is_early = due_at > at.now;
        Granted { run, work, canary, is_near_limit: false, start_at, has_mutex_waiters, is_early }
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
