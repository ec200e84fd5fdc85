//! Takes over the detached attempts of workers that have stopped, and leaves this worker's own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::{Detached, Leased, StoreError, Unattended};
use taskbell_core::rules::Ending;
use taskbell_core::run::Lease;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, info};

use super::attempt::Attempts;
use super::renew::ActiveLock;
use super::routes::AllowedRoutes;

/// A mutex that is refused for this many leases has another holder. A lock service that has lost
/// its state refuses every lock for one.
const REFUSED_LEASES: u32 = 2;
/// How long a stopping worker waits for a worker or a server to take over a lock.
const LOCK_TRANSFER_TIMEOUT: Duration = Duration::from_secs(3);

struct Taker<'a> {
    attempts: &'a Arc<Attempts>,
    unattended: Unattended,
    /// By fencing token, when an attempt's mutex was first refused.
    refused_since: HashMap<u64, Instant>,
}

impl Attempts {
    /// Runs until it is dropped.
    pub(super) async fn take_over_loop(self: &Arc<Self>, routes: &AllowedRoutes) {
        if !self.runner.handlers.values().any(|handler| handler.options.may_detach) {
            return std::future::pending().await;
        }
        let mut backoff = Backoff::new(self.runner.app(), "take over other workers' runs");
        let mut taker = Taker {
            attempts: self,
            unattended: Unattended::default(),
            refused_since: HashMap::new(),
        };
        loop {
            let is_drained = routes.subscribe().borrow().is_empty();
            let _ = backoff.check(taker.check(is_drained).await);
            sleep(Unattended::interval(self.claimant.lease)).await;
        }
    }

    /// Offers an attempt that this worker no longer renews to the others.
    pub(super) async fn leave(&self, lease: &Lease, lock: Option<&ActiveLock>) {
        let runs = self.runner.store.runs();
        if let Err(error) = runs.leave_detached(lease, &self.claimant.worker.id).await {
            debug!(%error, "cannot hand over a run; it is taken over in half a lease");
        }
        // The end of this process would close a ZooKeeper session, and so free the lock.
        let has_lock_service = self.runner.client.settings.lock_url.is_some();
        if let Some(lock) = lock.filter(|_| has_lock_service && !self.is_claiming()) {
            let _ = timeout(LOCK_TRANSFER_TIMEOUT, self.mutexes.keep_until_taken(&lock.held)).await;
        }
    }
}

impl Taker<'_> {
    async fn check(&mut self, is_drained: bool) -> Result<(), StoreError> {
        let Attempts { runner, renewer, claimant, .. } = &**self.attempts;
        let (attended, unattended) = self.unattended.check(runner.store.runs()).await?;
        let all = || attended.iter().chain(&unattended);
        self.refused_since.retain(|token, _| all().any(|run| run.row.lease.token == *token));
        // Renewals go by the fencing token, so they do not notice a takeover.
        for run in all().filter(|run| run.worker != claimant.worker.id) {
            if let Some(active) = renewer.get(run.row.lease.token) {
                active.cancel.request(Ending::Lost("another worker has taken it over".into()));
            }
        }
        for run in unattended {
            let handler = runner.handlers.get(&run.task_type);
            if handler.is_some_and(|handler| handler.options.may_detach)
                && renewer.get(run.row.lease.token).is_none()
                && self.attempts.is_claiming()
                && !is_drained
            {
                self.take_over(run).await?;
            }
        }
        Ok(())
    }

    async fn take_over(&mut self, run: Detached) -> Result<(), StoreError> {
        let Attempts { runner, claimant, mutexes, slots, .. } = &**self.attempts;
        let (runs, worker) = (runner.store.runs(), &claimant.worker.id);
        // Servers keep the lock only while the attempt has no worker.
        if run.lock.is_some() && !mutexes.is_available() {
            self.refused_since.remove(&run.row.lease.token);
            return Ok(());
        }
        if !runs.reassign(&run, worker, claimant.lease).await? {
            return Ok(());
        }
        let lease = run.row.lease;
        let lock = match &run.lock {
            Some(before) => mutexes.take_over_or_take(before).await,
            None => None,
        };
        let has_lost_mutex = run.lock.is_some() && lock.is_none();
        if has_lost_mutex && !self.count_refusal(lease.token) {
            return runs.leave_detached(&lease, worker).await;
        }
        self.refused_since.remove(&lease.token);

        let held = lock.as_ref().map(|lock| lock.held.clone()).or(run.lock);
        let (mutex, lock_owner) = held.map(|held| (held.mutex, held.owner)).unzip();
        let leased =
            Leased { lease, worker: worker.clone(), left: claimant.lease, mutex, lock_owner };
        let sent = Instant::now();
        let taken = runs.take_over(&[leased], claimant.lease).await.map(|mut claims| claims.pop());
        let Ok(Some(mut claim)) = taken else {
            lock.iter().for_each(|lock| mutexes.forget(&lock.held));
            return taken.map(drop);
        };
        if let Some(taken_over) = claim.taken_over.as_mut().filter(|_| has_lost_mutex) {
            let cause = "its mutex went to another holder while it had no worker";
            taken_over.must_end.get_or_insert(Ending::Lost(cause.into()));
        }
        info!(
            app = runner.app(),
            task = claim.run.key.task_id,
            from = run.worker,
            "took over a run"
        );
        self.attempts.resume(claim, sent, lock, slots.take(&run.task_type));
        Ok(())
    }

    /// Returns whether the attempt's mutex has been refused for too long. An outage of the lock
    /// service does not count, because nobody else gets the mutex either.
    fn count_refusal(&mut self, token: u64) -> bool {
        if !self.attempts.mutexes.is_available() {
            self.refused_since.remove(&token);
            return false;
        }
        let since = self.refused_since.entry(token).or_insert_with(Instant::now);
        since.elapsed() >= self.attempts.claimant.lease * REFUSED_LEASES
    }
}
