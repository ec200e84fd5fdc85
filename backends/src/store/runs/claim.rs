//! Claims queued runs for a worker, giving each a lease and a fencing token.

pub(crate) mod limits;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use taskbell_core::chain::Parent;
use taskbell_core::control::Controls;
use taskbell_core::name::Name;
use taskbell_core::redact::RedactedKeys;
use taskbell_core::rules::Ending;
use taskbell_core::rules::claim::{
    ClaimBatch, ClaimFacts, Decision, Granted, MissingFact, Offered, Position, is_routed_to,
    may_prefetch, may_wait_leased, position,
};
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::run::request::Request;
use taskbell_core::run::retry::SUSPECT_LOST_LEASES;
use taskbell_core::run::{Lease, Origin, Run, RunKey, RunState, Via};
use taskbell_core::task::{TaskRow, Work, group};
use taskbell_core::worker::Registration;

use self::limits::{Rates, StartWindow};
use super::RunStore;
use crate::db::Db;
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::lock::LockGrant;
use crate::store::Result;
use crate::store::tables::task::{Reading, order};
use crate::store::tables::task_history::checkpoints;
use crate::store::tables::task_run::key_row;
use crate::store::tables::{chains, snapshot, task, task_request, task_run, task_token};

/// A run that a worker has learned of. By now it may be gone, or claimed by another worker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub run: RunKey,
    pub via: Via,
    /// False if the worker would prefetch the run.
    pub has_slot: bool,
}

impl Offer {
    /// A run from its queue, for a free slot.
    pub fn queued(run: RunKey) -> Self {
        Self { run, via: Via::Queue, has_slot: true }
    }
}

/// The worker that is claiming, and the lease length that it asks for.
#[derive(Clone, Debug)]
pub struct Claimant {
    pub worker: Registration,
    /// The types for which the worker has a before-round or after-round handler.
    pub with_round_handlers: HashSet<Name>,
    pub lease: Duration,
}

/// A leased run, with everything that its handler needs.
#[derive(Clone, Debug)]
pub struct Claim {
    pub lease: Lease,
    pub run: Run,
    pub work: Work,
    /// The worker's version, unless it is stable or has been promoted.
    pub canary: Option<Name>,
    /// What an earlier attempt saved.
    pub checkpoint: Option<String>,
    /// Set if an earlier attempt stored steps.
    pub steps_id: Option<u64>,
    pub request: Option<Request>,
    pub parents: Vec<Parent>,
    pub redacted_keys: RedactedKeys,
    /// A limit on runs at once is nearly reached, so finishing it may make room for another run.
    pub is_near_limit: bool,
    /// Set if its type has a rate limit.
    pub start_window: Option<StartWindow>,
    /// Other runs were waiting for its mutex.
    pub has_mutex_waiters: bool,
    /// Set if the run is not due yet: its task, as the claim read it.
    pub early_task: Option<Box<TaskRow>>,
    /// Set when the lease was taken over from another server or worker.
    pub taken_over: Option<TakenOver>,
}

impl Claim {
    /// See [`may_wait_leased`].
    pub fn may_wait_leased(&self) -> bool {
        may_wait_leased(&self.run, self.is_near_limit)
    }
}

/// How far an attempt had got when its lease was taken over.
#[derive(Clone, Debug)]
pub struct TakenOver {
    pub elapsed: Duration,
    pub output: Option<String>,
    /// Where its work is, if it is detached.
    pub detached_as: Option<String>,
    /// Set if the work of a detached attempt must be stopped at once.
    pub must_end: Option<Ending>,
}

/// The result of [`RunStore::claim`].
#[derive(Debug, Default)]
pub struct Claimed {
    pub claims: Vec<Claim>,
    pub controls: Controls,
    /// One of the offered runs is now waiting because of its type's limit.
    pub hit_limit: bool,
    /// The mutexes whose order one of the offered runs is now waiting for.
    pub waiting_in_order: Vec<Name>,
    /// The runs that are still queued, because they may not be prefetched.
    pub need_slots: HashSet<RunKey>,
}

impl RunStore {
    /// The most offers that one claim takes.
    pub const CLAIM_BATCH: usize = 250;

    /// Leases the offered runs that are still queued for the claimant, in the order given.
    pub async fn claim(&self, claimant: &Claimant, offers: &[Offer]) -> Result<Claimed> {
        assert!(offers.len() <= Self::CLAIM_BATCH, "a claim has more offers than CLAIM_BATCH");
        self.db
            .with_connection(async |db| {
                let snapshot = snapshot::begin(db).await?;
                let keys = offers.iter().map(|offer| &offer.run).collect();
                let mut runs = task_run::lock_in_state(db, keys, RunState::Queued).await?;
                runs.retain(|_, run| is_routed_to(&claimant.worker, run, &snapshot.controls));
                let without_slots =
                    offers.iter().filter(|it| !it.has_slot).filter_map(|it| runs.get(&it.run));
                let refused = without_slots.filter(|run| !may_prefetch(run, snapshot.at.now));
                let need_slots: HashSet<_> = refused.map(|run| run.key.clone()).collect();
                runs.retain(|key, _| !need_slots.contains(key));
                let mut claimed = if runs.is_empty() {
                    db.commit().await?;
                    Claimed { controls: snapshot.controls, ..Claimed::default() }
                } else {
                    self.lease(db, claimant, offers, runs, snapshot, None).await?
                };
                claimed.need_slots.extend(need_slots);
                Ok(claimed)
            })
            .await
    }

    /// Decides the offered runs, which the caller has locked, and commits. With `held`, the only
    /// run is the first waiter of that lock, and becomes its holder.
    pub(super) async fn lease(
        &self,
        db: &mut Db<'_>,
        claimant: &Claimant,
        offers: &[Offer],
        mut runs: HashMap<RunKey, Run>,
        snapshot: Snapshot,
        held: Option<&LockGrant>,
    ) -> Result<Claimed> {
        let ids = runs.keys().map(|key| key.task_id.as_str()).collect();
        let tasks = task::by_ids(db, ids, Reading::Whole, Locking::None).await?;
        let mut facts = ClaimFacts {
            first_parked: first_parked(db, &runs, held).await?,
            behind_in_order: order::behind(db, tasks.values().collect()).await?,
            ..ClaimFacts::default()
        };
        let first_token = task_token::draw(db, &self.last_draw).await?;

        let Claimant { worker, with_round_handlers, lease } = claimant;
        let mut batch = ClaimBatch::new(worker, with_round_handlers, *lease, &snapshot);
        let mut rates = Rates::new(&self.lead);
        let mut claimed = Claimed::default();
        let mut updates = Vec::new();
        for (token, offer) in (first_token..).zip(offers) {
            let Some(run) = runs.remove(&offer.run) else { continue };
            let task = tasks.get(&run.key.task_id);
            let offered = Offered { via: offer.via, has_slot: offer.has_slot };
            let decision = loop {
                match batch.decide(&run, task, token, offered, &facts) {
                    Ok(decision) => break decision,
                    Err(missing) => {
                        load_fact(db, missing, worker, &tasks, &mut rates, &mut facts).await?
                    }
                }
            };
            match decision {
                Decision::Lease(granted) => {
                    updates.push((run, granted.run.clone()));
                    claimed.claims.push(new_claim(granted, task, token, &rates, &snapshot));
                }
                Decision::Wait(waiting) => {
                    claimed.hit_limit |= waiting.state == RunState::Limited;
                    let mutex = waiting.placement.mutex.clone();
                    claimed
                        .waiting_in_order
                        .extend(mutex.filter(|_| waiting.state == RunState::Ordered));
                    updates.push((run, waiting));
                }
                Decision::NeedsSlot => _ = claimed.need_slots.insert(run.key),
            }
        }
        rates.save(db, &facts, batch.limit_usage()).await?;
        load_context(db, &mut claimed.claims).await?;
        task_run::amend_and_commit(db, &updates, held).await?;
        Ok(Claimed { controls: snapshot.controls, ..claimed })
    }
}

/// Reads the first run that waits for each mutex that `runs` need.
async fn first_parked(
    db: &mut Db<'_>,
    runs: &HashMap<RunKey, Run>,
    held: Option<&LockGrant>,
) -> Result<HashMap<Name, Position>> {
    if let Some((held, first)) = held.zip(runs.values().next()) {
        return Ok([(held.mutex.clone(), position(first))].into());
    }
    let mutexes = runs.values().filter_map(|run| run.placement.mutex.as_ref());
    task_run::first_parked(db, mutexes.collect()).await
}

/// Reads a fact that the claim rule has asked for, and adds it to `facts`.
async fn load_fact(
    db: &mut Db<'_>,
    missing: MissingFact,
    worker: &Registration,
    tasks: &HashMap<String, TaskRow>,
    rates: &mut Rates,
    facts: &mut ClaimFacts,
) -> Result<()> {
    match missing {
        MissingFact::TaskHasLeasedRun { task_id } => {
            let is_leased = has_leased_run(db, &task_id).await?;
            facts.task_has_leased_run.insert(task_id, is_leased);
        }
        MissingFact::WorkerRunsSuspect => {
            facts.worker_runs_suspect = Some(has_suspect_run(db, &worker.id).await?);
        }
        MissingFact::LimitUsage { task_type, limit } => {
            let groups = tasks.values().filter_map(|task| group(task.group_id.as_deref()).ok());
            let locked = rates.lock(db, &task_type, &limit, groups.collect()).await?;
            facts.limits.insert(task_type, locked);
        }
    }
    Ok(())
}

fn new_claim(
    granted: Granted,
    task: Option<&TaskRow>,
    token: u64,
    rates: &Rates,
    snapshot: &Snapshot,
) -> Claim {
    let Granted { run, work, canary, is_near_limit, start_at, has_mutex_waiters, is_early } =
        granted;
    Claim {
        start_window: start_at.and_then(|at| rates.window(&run.placement.route.task_type, at)),
        lease: Lease { run: run.key.clone(), token },
        run,
        work,
        canary,
        checkpoint: None,
        steps_id: None,
        request: None,
        parents: Vec::new(),
        redacted_keys: snapshot.controls.redacted_keys(),
        is_near_limit,
        has_mutex_waiters,
        early_task: task.filter(|_| is_early).cloned().map(Box::new),
        taken_over: None,
    }
}

/// Adds what only some runs have: a checkpoint, parents, and an operator's request.
pub(crate) async fn load_context(db: &mut Db<'_>, claims: &mut [Claim]) -> Result<()> {
    let resumed = claims.iter().map(|claim| &claim.run).filter(|run| run.has_checkpoint);
    let mut checkpoints =
        checkpoints::checkpoints(db, resumed.map(|run| key_row(&run.key)).collect()).await?;
    for Claim { run, work, checkpoint, steps_id, request, parents, .. } in claims {
        if work.options.after.is_some() {
            *parents = chains::followed_parents(db, &run.key.task_id).await?;
        }
        let saved = checkpoints.remove(&run.key).unwrap_or_default();
        (*checkpoint, *steps_id) = (saved.checkpoint, saved.steps_id);
        if matches!(run.origin, Origin::Manual | Origin::Rerun) {
            *request = task_request::of_round(db, &run.key.task_id, &run.round_id).await?;
        }
        if let Some(data) = request.as_mut().and_then(|request| request.data.take()) {
            work.data = data;
        }
    }
    Ok(())
}

/// Whether the worker holds a run that has lost enough leases to be suspected of crashing workers.
async fn has_suspect_run(db: &mut Db<'_>, worker: &str) -> Result<bool> {
    let sql = Sql::new(format!(
        "SELECT 1 FROM {} WHERE state = 'leased' AND worker = ? AND lostLeases >= ? LIMIT 1",
        task_run::by_state(db),
    ));
    Ok(!db.select(sql.bind(worker).bind(SUSPECT_LOST_LEASES)).await?.is_empty())
}

async fn has_leased_run(db: &mut Db<'_>, task_id: &str) -> Result<bool> {
    let sql = Sql::new("SELECT 1 FROM TaskRun WHERE taskId = ? AND state = 'leased' LIMIT 1");
    Ok(!db.select(sql.bind(task_id)).await?.is_empty())
}
