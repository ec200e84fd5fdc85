//! Turning queued runs into leased ones.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use taskbell_core::chain::Parent;
use taskbell_core::control::canary::Verdict;
use taskbell_core::control::{Control, Controls};
use taskbell_core::name::Name;
use taskbell_core::rules::snapshot::Snapshot;
use taskbell_core::run::request::Request;
use taskbell_core::run::retry::{SUSPECT_LOST_LEASES, SUSPECT_WAIT};
use taskbell_core::run::{Holder, Lease, Origin, Run, RunKey, RunState, Step, Via};
use taskbell_core::task::{TaskRow, Work};
use taskbell_core::worker::Registration;
use taskbell_core::{rules, time};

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

/// One claim's view of why runs must wait.
struct Gate<'a> {
    claimant: &'a Claimant,
    snapshot: &'a Snapshot,
    first_waiters: HashMap<Name, (u8, Timestamp)>,
    first_limited: HashMap<Name, (u8, Timestamp)>,
    /// How many more runs each limited type may start.
    room: HashMap<Name, usize>,
    claims: Vec<Claim>,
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
                runs.retain(|_, run| snapshot.controls.lets_serve(&claimant.worker, &run.route()));
                if runs.is_empty() {
                    db.commit().await?;
                    return Ok(Claimed { controls: snapshot.controls, ..Claimed::default() });
                }
                let ids = runs.keys().map(|key| key.task_id.as_str()).collect();
                let tasks = tables::tasks(db, ids, Reading::Whole, Locking::None).await?;
                let mutexes =
                    runs.values().filter_map(|run| run.placement.mutex.as_ref()).collect();
                let first_waiters = queues::first_waiters(db, RunState::Parked, mutexes).await?;
                let types = runs.values().map(|run| &run.placement.route.task_type);
                let limited = types.filter(|it| snapshot.controls.limit(it).is_some()).collect();
                let first_limited = queues::first_waiters(db, RunState::Limited, limited).await?;
                let first_token = draw_tokens(db).await?;

                let (room, claims) = Default::default();
                let mut gate = Gate {
                    claimant,
                    snapshot: &snapshot,
                    first_waiters,
                    first_limited,
                    room,
                    claims,
                };
                let mut moves = Vec::new();
                for (token, offer) in (first_token..).zip(offers) {
                    let Some(run) = runs.remove(&offer.run) else { continue };
                    let moved = match gate.check(db, &run, tasks.get(&run.key.task_id)).await? {
                        Ok(work) => gate.admit(run.clone(), work, token, offer.via),
                        Err((state, wake_at)) => run.clone().moved(state, wake_at),
                    };
                    moves.push((run, moved));
                }
                let met_limit = moves.iter().any(|(_, run)| run.state == RunState::Limited);
                let mut claims = gate.claims;
                brief(db, &mut claims).await?;
                changes::amend_runs(db, &moves).await?;
                db.commit().await?;
                Ok(Claimed { claims, controls: snapshot.controls, met_limit })
            })
            .await
    }
}

impl Gate<'_> {
    /// The work to do, or else the state that the run waits in and its wake time there.
    async fn check(
        &mut self,
        db: &mut Db<'_>,
        run: &Run,
        task: Option<&TaskRow>,
    ) -> Result<Result<Work, (RunState, Timestamp)>> {
        let at = self.snapshot.at;
        let Some(task) = task else { return Ok(Err((RunState::Held, at.now))) };
        let sibling_leased = run.step == Step::Shard
            && run.was_rescheduled(task, at)
            && (self.claims.iter().any(|claim| claim.run.round_id == run.round_id)
                || has_leased_run(db, &run.key.task_id).await?);
        let Some(work) = rules::startable(run, task, sibling_leased, self.snapshot) else {
            return Ok(Err((RunState::Held, at.now)));
        };
        if is_suspect(run)
            && (self.claims.iter().any(|claim| is_suspect(&claim.run))
                || runs_a_suspect(db, &self.claimant.worker.id).await?)
        {
            return Ok(Err((RunState::Delayed, time::after(at.now, SUSPECT_WAIT))));
        }
        // Going on would take the turn of a run that has waited longer.
        let is_ahead = |first: &(u8, Timestamp)| *first < (run.group().1, run.scheduled_at);
        let mutex = work.placement.mutex.as_ref().filter(|_| work.placement == run.placement);
        if mutex.and_then(|mutex| self.first_waiters.get(mutex)).is_some_and(is_ahead) {
            return Ok(Err((RunState::Parked, run.scheduled_at)));
        }
        let task_type = &run.placement.route.task_type;
        if self.first_limited.get(task_type).is_some_and(is_ahead)
            || !self.has_room(db, task_type).await?
        {
            return Ok(Err((RunState::Limited, run.scheduled_at)));
        }
        Ok(Ok(work))
    }

    /// Takes one place under the type's limit, if it has one.
    async fn has_room(&mut self, db: &mut Db<'_>, task_type: &Name) -> Result<bool> {
        let Some(runs) = self.snapshot.controls.limit(task_type) else { return Ok(true) };
        if !self.room.contains_key(task_type) {
            // The limit's row is the lock that makes workers count one at a time.
            let limit = Control::Limit { task_type: task_type.clone(), runs };
            let room = match controls::control(db, &limit, Locking::Skip).await? {
                Some(_) => (runs as usize).saturating_sub(queues::leased(db, task_type).await?),
                None => 0,
            };
            self.room.insert(task_type.clone(), room);
        }
        let room = self.room.entry(task_type.clone()).or_default();
        Ok(room.checked_sub(1).inspect(|left| *room = *left).is_some())
    }

    fn admit(&mut self, mut run: Run, work: Work, token: u64, via: Via) -> Run {
        let Snapshot { at, controls, .. } = self.snapshot;
        let Claimant { worker, with_steps, lease } = self.claimant;
        let task_type = &work.placement.route.task_type;
        run.holder = Some(Holder { token, worker: worker.id.clone(), via, started_at: at.now });
        run.state = RunState::Leased;
        run.wake_at = time::after(at.now, *lease);
        run.attempt += 1;
        run.placement = work.placement.clone();
        if run.step == Step::Whole && run.attempt == 1 && with_steps.contains(task_type) {
            run.step = Step::Before;
        }
        self.claims.push(Claim {
            lease: Lease { run: run.key.clone(), token },
            run: run.clone(),
            canary: worker
                .canary
                .clone()
                .filter(|it| controls.verdict(it) != Some(Verdict::Promoted)),
            checkpoint: None,
            request: None,
            parents: Vec::new(),
            is_limited: controls.limit(task_type).is_some(),
            is_awaited: (work.placement.mutex.as_ref())
                .is_some_and(|mutex| self.first_waiters.contains_key(mutex)),
            taken_over: None,
            work,
        });
        run
    }
}

fn is_suspect(run: &Run) -> bool {
    run.lost_leases >= SUSPECT_LOST_LEASES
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
