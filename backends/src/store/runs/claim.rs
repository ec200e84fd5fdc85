//! Turning queued runs into leased ones.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use taskbell_core::chain::Parent;
use taskbell_core::control::{Control, Controls};
use taskbell_core::name::Name;
use taskbell_core::rules::claim::{
    ClaimBatch, ClaimFacts, Decision, Granted, LimitUsage, MissingFact, may_claim,
};
use taskbell_core::run::request::Request;
use taskbell_core::run::retry::SUSPECT_LOST_LEASES;
use taskbell_core::run::{Lease, Origin, Run, RunKey, RunState, Via};
use taskbell_core::task::Work;
use taskbell_core::worker::Registration;

use crate::db::engine::Locking;
use crate::db::{Db, Sql};
use crate::store::runs::open::requested;
use crate::store::tables::history::checkpoints;
use crate::store::tables::{
    RUN_COLUMNS, Reading, chains, changes, distinct, key_row, keys_to_lock,
};
use crate::store::{Result, RunStore, controls, queues, tables};

/// One number from the database gives this many tokens.
const TOKENS_PER_DRAW: u64 = 1000;

/// A run that a worker has heard of. It may be gone, or someone else's, by now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub run: RunKey,
    pub via: Via,
}

#[derive(Clone, Debug)]
pub struct Claimant {
    pub worker: Registration,
    /// The types for which it has a step before or after the round.
    pub with_steps: HashSet<Name>,
    pub lease: Duration,
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub lease: Lease,
    pub run: Run,
    pub work: Work,
    /// The worker's version, unless it is stable or has been promoted.
    pub canary: Option<Name>,
    /// What an earlier attempt saved.
    pub checkpoint: Option<String>,
    pub request: Option<Request>,
    pub parents: Vec<Parent>,
    /// Its type has a limit, so its end may make room for another run.
    pub is_limited: bool,
    /// Other runs were waiting for its mutex.
    pub is_awaited: bool,
    /// Only an attempt that was adopted has a past.
    pub taken_over: Option<TakenOver>,
}

#[derive(Clone, Debug)]
pub struct TakenOver {
    pub elapsed: Duration,
    pub output: Option<String>,
}

#[derive(Debug, Default)]
pub struct Claimed {
    pub claims: Vec<Claim>,
    pub controls: Controls,
    /// A run now waits under its type's limit.
    pub met_limit: bool,
}

impl RunStore {
    /// The most offers that one claim takes.
    pub const CLAIM_BATCH: usize = 250;

    /// Leases the offered runs that are still queued for the claimant, in the order given.
    pub async fn claim(&self, claimant: &Claimant, offers: &[Offer]) -> Result<Claimed> {
        assert!(offers.len() <= Self::CLAIM_BATCH, "a claim has only so many tokens");
        self.db
            .with_connection(async |db| {
                let snapshot = controls::begin_snapshot(db).await?;
                let mut runs = lock_queued(db, offers).await?;
                runs.retain(|_, run| may_claim(&claimant.worker, run, &snapshot.controls));
                if runs.is_empty() {
                    db.commit().await?;
                    return Ok(Claimed { controls: snapshot.controls, ..Claimed::default() });
                }
                let ids = runs.keys().map(|key| key.task_id.as_str()).collect();
                let tasks = tables::tasks(db, ids, Reading::Whole, Locking::None).await?;
                let mut facts = load_first_waiters(db, &runs, &snapshot.controls).await?;
                let first_token = draw_tokens(db).await?;

                let Claimant { worker, with_steps, lease } = claimant;
                let mut batch = ClaimBatch::new(worker, with_steps, *lease, &snapshot);
                let mut claims = Vec::new();
                let mut moves = Vec::new();
                for (token, offer) in (first_token..).zip(offers) {
                    let Some(run) = runs.remove(&offer.run) else { continue };
                    let task = tasks.get(&run.key.task_id);
                    let decision = loop {
                        match batch.decide(&run, task, token, offer.via, &facts) {
                            Ok(decision) => break decision,
                            Err(missing) => load_fact(db, missing, worker, &mut facts).await?,
                        }
                    };
                    match decision {
                        Decision::Lease(granted) => {
                            moves.push((run, granted.run.clone()));
                            claims.push(new_claim(granted, token));
                        }
                        Decision::Wait(waiting) => moves.push((run, waiting)),
                    }
                }
                let met_limit = moves.iter().any(|(_, run)| run.state == RunState::Limited);
                brief(db, &mut claims).await?;
                changes::amend_runs(db, &moves).await?;
                db.commit().await?;
                Ok(Claimed { claims, controls: snapshot.controls, met_limit })
            })
            .await
    }
}

/// Reads the first run that waits for each mutex and each limit that `runs` need.
async fn load_first_waiters(
    db: &mut Db<'_>,
    runs: &HashMap<RunKey, Run>,
    controls: &Controls,
) -> Result<ClaimFacts> {
    let mutexes = runs.values().filter_map(|run| run.placement.mutex.as_ref()).collect();
    let first_parked = queues::first_waiters(db, RunState::Parked, mutexes).await?;
    let types = runs.values().map(|run| &run.placement.route.task_type);
    let limited = types.filter(|task_type| controls.limit(task_type).is_some()).collect();
    let first_limited = queues::first_waiters(db, RunState::Limited, limited).await?;
    Ok(ClaimFacts { first_parked, first_limited, ..ClaimFacts::default() })
}

/// Reads a fact that the claim rule has asked for, and adds it to `facts`.
async fn load_fact(
    db: &mut Db<'_>,
    missing: MissingFact,
    worker: &Registration,
    facts: &mut ClaimFacts,
) -> Result<()> {
    match missing {
        MissingFact::TaskHasLeasedRun { task_id } => {
            let is_leased = has_leased_run(db, &task_id).await?;
            facts.task_has_leased_run.insert(task_id, is_leased);
        }
        MissingFact::WorkerRunsSuspect => {
            facts.worker_runs_suspect = Some(runs_a_suspect(db, &worker.id).await?);
        }
        MissingFact::LimitUsage { task_type, limit } => {
            // Locking the limit's row makes workers count the leased runs one at a time.
            let control = Control::Limit { task_type: task_type.clone(), runs: limit };
            let usage = match controls::control(db, &control, Locking::Skip).await? {
                Some(_) => LimitUsage::Leased(queues::leased(db, &task_type).await?),
                None => LimitUsage::Locked,
            };
            facts.limit_usage.insert(task_type, usage);
        }
    }
    Ok(())
}

fn new_claim(granted: Granted, token: u64) -> Claim {
    let Granted { run, work, canary, is_limited, is_awaited } = granted;
    Claim {
        lease: Lease { run: run.key.clone(), token },
        run,
        work,
        canary,
        checkpoint: None,
        request: None,
        parents: Vec::new(),
        is_limited,
        is_awaited,
        taken_over: None,
    }
}

/// The database filters, so that a claimant which freezes here holds no run of another's.
async fn lock_queued(db: &mut Db<'_>, offers: &[Offer]) -> Result<HashMap<RunKey, Run>> {
    let (runs, skip) = (tables::keyed_runs(db), db.engine.locking(Locking::Skip));
    let sql = format!("SELECT {RUN_COLUMNS} FROM {runs} WHERE r.state = 'queued' {skip}");
    let keys = distinct(offers.iter().map(|offer| &offer.run).collect());
    tables::select_runs(db, sql, keys_to_lock(keys.into_iter().map(key_row))).await
}

/// The first of `TOKENS_PER_DRAW` tokens, all above any drawn before.
pub(crate) async fn draw_tokens(db: &mut Db<'_>) -> Result<u64> {
    Ok(db.draw_number().await? * TOKENS_PER_DRAW)
}

/// Adds what only some runs have: a checkpoint, parents, and an operator's request.
pub(crate) async fn brief(db: &mut Db<'_>, claims: &mut [Claim]) -> Result<()> {
    let resumed = claims.iter().map(|claim| &claim.run).filter(|run| run.has_checkpoint);
    let mut checkpoints =
        checkpoints::checkpoints(db, resumed.map(|run| key_row(&run.key)).collect()).await?;
    for Claim { run, work, checkpoint, request, parents, .. } in claims {
        if work.options.after.is_some() {
            *parents = chains::followed_parents(db, &run.key.task_id).await?;
        }
        *checkpoint = checkpoints.remove(&run.key).flatten();
        if matches!(run.origin, Origin::Manual | Origin::Rerun) {
            *request = requested::request_of(db, &run.key.task_id, &run.round_id).await?;
        }
        if let Some(data) = request.as_mut().and_then(|request| request.data.take()) {
            work.data = data;
        }
    }
    Ok(())
}

async fn runs_a_suspect(db: &mut Db<'_>, worker: &str) -> Result<bool> {
    let sql = Sql::new(format!(
        "SELECT 1 FROM {} WHERE state = 'leased' AND worker = ? AND lostLeases >= ? LIMIT 1",
        tables::runs_by_state(db),
    ));
    Ok(!db.select(sql.bind(worker.to_owned()).int(SUSPECT_LOST_LEASES)).await?.is_empty())
}

async fn has_leased_run(db: &mut Db<'_>, task_id: &str) -> Result<bool> {
    let sql = Sql::new("SELECT 1 FROM TaskRun WHERE taskId = ? AND state = 'leased' LIMIT 1");
    Ok(!db.select(sql.bind(task_id.to_owned())).await?.is_empty())
}
