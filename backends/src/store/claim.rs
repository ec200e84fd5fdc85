//! Turning queued runs into leased ones.

use std::collections::HashSet;
use std::time::Duration;

use taskbell_core::retry::{SUSPECT_LOST_LEASES, SUSPECT_WAIT};
use taskbell_core::route::Route;
use taskbell_core::rules::{self, Changes};
use taskbell_core::run::{Holder, Lease, Run, RunKey, RunState, Via};
use taskbell_core::task::Work;
use taskbell_core::time;

use super::engine::Locking;
use super::rows::Reading;
use super::session::{Db, Sql};
use super::{Result, Store};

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
    pub worker: String,
    pub routes: HashSet<Route>,
    pub lease: Duration,
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub lease: Lease,
    pub run: Run,
    pub work: Work,
}

impl Store {
    /// The most offers that one claim takes.
    pub const CLAIM_BATCH: usize = 250;

    /// Leases the offered runs that are still queued for the claimant, in the order given.
    pub async fn claim(&self, claimant: &Claimant, offers: &[Offer]) -> Result<Vec<Claim>> {
        assert!(offers.len() <= Self::CLAIM_BATCH, "a claim has only so many tokens");
        self.step(async |db| {
            let at = db.begin().await?;
            let keys = offers.iter().map(|offer| &offer.run).collect();
            let mut runs = db.runs(keys, Locking::Skip).await?;
            runs.retain(|_, run| {
                run.state == RunState::Queued && claimant.routes.contains(&run.route())
            });
            if runs.is_empty() {
                return db.commit().await.map(|()| Vec::new());
            }
            let ids = runs.keys().map(|key| key.task_id.as_str()).collect();
            let tasks = db.tasks(ids, Reading::Whole, Locking::None).await?;
            let first_token = db.draw_tokens().await?;

            let (mut claims, mut changes) = (Vec::new(), Changes::default());
            for (token, offer) in (first_token..).zip(offers) {
                let Some(mut run) = runs.remove(&offer.run) else { continue };
                let mut work = None;
                if let Some(task) = tasks.get(&run.key.task_id) {
                    let sibling_leased = run.shards > 1
                        && run.was_rescheduled(task, at)
                        && (claims.iter().any(|claim: &Claim| claim.run.round_id == run.round_id)
                            || db.has_leased_run(&run.key.task_id).await?);
                    work = rules::startable(&run, task, sibling_leased, at);
                }
                let Some(work) = work else {
                    changes.changed_runs.push(run.moved(RunState::Held, at.now));
                    continue;
                };
                if is_suspect(&run)
                    && (claims.iter().any(|claim: &Claim| is_suspect(&claim.run))
                        || db.runs_a_suspect(&claimant.worker).await?)
                {
                    let later = time::after(at.now, SUSPECT_WAIT);
                    changes.changed_runs.push(run.moved(RunState::Delayed, later));
                    continue;
                }
                let worker = claimant.worker.clone();
                run.holder = Some(Holder { token, worker, via: offer.via, started_at: at.now });
                run.state = RunState::Leased;
                run.wake_at = time::after(at.now, claimant.lease);
                run.attempt += 1;
                run.placement = work.placement.clone();
                changes.changed_runs.push(run.clone());
                claims.push(Claim { lease: Lease { run: run.key.clone(), token }, run, work });
            }
            db.apply_and_commit(changes, at).await.map(|_| claims)
        })
        .await
    }

    /// Renews a lease under a fresh token, for a run that has just taken its mutex: tokens must
    /// rise in the order that the lock was held. `None` if the lease is lost.
    pub async fn refence(&self, lease: &Lease, length: Duration) -> Result<Option<Lease>> {
        self.step(async |db| {
            let at = db.begin().await?;
            let token = db.draw_tokens().await?;
            let sql = Sql::new(
                "UPDATE TaskRun SET token = ?, startedAt = ?, wakeAt = ? \
                 WHERE taskId = ? AND shard = ? AND token = ?",
            );
            let sql = sql.int(token).time(at.now).time(time::after(at.now, length));
            let sql = sql.bind(lease.run.task_id.clone()).int(lease.run.shard).int(lease.token);
            let still_held = db.write(sql).await? == 1;
            db.commit().await?;
            Ok(still_held.then(|| Lease { run: lease.run.clone(), token }))
        })
        .await
    }
}

fn is_suspect(run: &Run) -> bool {
    run.lost_leases >= SUSPECT_LOST_LEASES
}

impl Db<'_> {
    /// The first of `TOKENS_PER_DRAW` tokens, all above any drawn before.
    async fn draw_tokens(&mut self) -> Result<u64> {
        Ok(self.script_row(self.engine.draw_number()).await?.int::<u64>()? * TOKENS_PER_DRAW)
    }

    async fn runs_a_suspect(&mut self, worker: &str) -> Result<bool> {
        let sql = Sql::new(
            "SELECT 1 FROM TaskRun WHERE state = 'leased' AND worker = ? AND lostLeases >= ? LIMIT 1",
        );
        Ok(!self.select(sql.bind(worker.to_owned()).int(SUSPECT_LOST_LEASES)).await?.is_empty())
    }

    async fn has_leased_run(&mut self, task_id: &str) -> Result<bool> {
        let sql = Sql::new("SELECT 1 FROM TaskRun WHERE taskId = ? AND state = 'leased' LIMIT 1");
        Ok(!self.select(sql.bind(task_id.to_owned())).await?.is_empty())
    }
}
