//! One remote worker's place in its app.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use taskbell_backends::lock::Held;
use taskbell_backends::store::Leased;
use tokio::sync::{Mutex, mpsc};
use tokio::time::{Instant, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::run::{Dispatch, RemoteRun, Runs};
use super::{Identity, RemoteWorkers};
use crate::worker::attempt::{self, CANCEL_AT};
use crate::worker::claim;
use crate::worker::registry::Registry;
use crate::worker::renew::Term;
use crate::worker::runtime::{Crew, HAND_BACK_TIMEOUT};
use crate::{Error, HandlerOptions, Worker};

/// What a remote worker says of itself.
#[derive(Clone, Debug)]
pub struct Profile {
    pub identity: Identity,
    pub types: Vec<(String, HandlerOptions)>,
    pub canary: Option<String>,
    pub slots: usize,
}

/// Dropping it ends its claims and heartbeats, and signs nothing off: the worker may be back.
pub struct WorkerProxy {
    crew: Arc<Crew>,
    registry: Arc<Registry>,
    adoptions: Mutex<mpsc::UnboundedReceiver<RemoteRun>>,
    taking: CancellationToken,
    stopping: CancellationToken,
    gone: DropGuard,
    _relay: Arc<RemoteWorkers>,
}

impl WorkerProxy {
    /// Registers the worker. It claims nothing until [`take_runs`](Self::take_runs).
    pub async fn join(relay: Arc<RemoteWorkers>, profile: Profile) -> Result<(Self, Runs), Error> {
        let gone = CancellationToken::new();
        let (dispatch, runs, adoptions) = Dispatch::new(gone.clone());
        let mut builder = Worker::builder(relay.client.clone(), Arc::new(dispatch))
            .canary(profile.canary.unwrap_or_default())
            .slots(profile.slots);
        for (task_type, options) in profile.types {
            builder = builder.handle_raw(&task_type, options, |dispatch, cx| dispatch.handle(cx));
        }
        let worker = Worker { stands_in: true, ..builder.build()? };
        let (services, runtime) = (relay.services.clone(), relay.runtime.clone());
        let (crew, registry, reports) =
            Crew::join(worker, services, profile.identity, runtime).await?;
        let stand_in = Self {
            crew: crew.clone(),
            registry: Arc::new(registry),
            adoptions: Mutex::new(adoptions),
            taking: CancellationToken::new(),
            stopping: CancellationToken::new(),
            gone: gone.drop_guard(),
            _relay: relay,
        };
        let working = stand_in.work();
        tokio::spawn(async move { crew.support(reports, working).await });
        Ok((stand_in, runs))
    }

    fn work(&self) -> impl Future<Output = ()> + Send + use<> {
        let (crew, registry) = (self.crew.clone(), self.registry.clone());
        let (taking, stopping) = (self.taking.clone(), self.stopping.clone());
        let gone = self.gone.token().clone();
        async move {
            let claims_end = gone.child_token();
            let claiming = async {
                claims_end.run_until_cancelled(taking.cancelled()).await;
                claim::run(&crew, &claims_end).await;
            };
            let heeding_stop = async {
                gone.run_until_cancelled(stopping.cancelled()).await;
                claims_end.cancel();
            };
            let beating = registry.keep_alive(&crew.renewals, &crew.attempts, &stopping);
            tokio::join!(claiming, heeding_stop, gone.run_until_cancelled(beating));
            crew.attempts.close();
            let _ = timeout(HAND_BACK_TIMEOUT, crew.attempts.wait()).await;
            crew.mutexes.hand_on_now(&crew).await;
        }
    }

    pub fn id(&self) -> &str {
        &self.crew.registration.id
    }

    pub fn take_runs(&self) {
        self.taking.cancel();
    }

    /// Claims no more, and says so to those who assign shards.
    pub fn stop_taking(&self) {
        self.stopping.cancel();
    }

    /// Has the worker count as gone now, and not a lease later.
    pub async fn sign_off(&self) {
        self.gone.token().cancel();
        self.registry.leave(&self.crew.renewals).await;
    }

    /// How long the run's handler may go on, if nothing is renewed from now.
    pub fn sure_for(&self, run: &RemoteRun) -> Duration {
        let until = self.crew.keeper.holding(run.token()).map(|it| it.unconfirmed_at(CANCEL_AT).0);
        until.map_or(Duration::ZERO, |until| until.duration_since(Instant::now()))
    }

    /// Takes over those of the runs, named by their tokens, that are still this worker's and that
    /// this stand-in does not hold. Another stand-in that holds one with a mutex sees it as lost.
    pub async fn adopt(&self, tokens: &[u64]) -> Result<Vec<RemoteRun>, Error> {
        let mut adoptions = self.adoptions.lock().await;
        // Left by a call that was dropped midway.
        while adoptions.try_recv().is_ok() {}
        if tokens.is_empty() {
            return Ok(Vec::new());
        }
        let mut leased = self.crew.store.runs().leased_to(self.id()).await?;
        leased.retain(|Leased { lease, worker, .. }| {
            worker == self.id()
                && tokens.contains(&lease.token)
                && self.crew.keeper.holding(lease.token).is_none()
        });
        let taken = join_all(leased.into_iter().map(|it| self.with_its_lock(it))).await;
        let (leased, mut locks): (Vec<_>, HashMap<_, _>) = (taken.into_iter().flatten())
            .map(|(leased, lock)| (leased.clone(), (leased.lease.token, lock)))
            .unzip();

        let sent = Instant::now();
        let mut claims = self.crew.store.runs().take_over(&leased, self.crew.lease()).await?;
        claims
            .retain(|claim| self.crew.handlers.contains_key(&claim.run.placement.route.task_type));
        let mut runs = Vec::new();
        for claim in claims {
            let lock = locks.remove(&claim.lease.token).flatten();
            let slot = self.crew.slots.take(&claim.run.placement.route.task_type);
            let resuming = attempt::carry_out(self.crew.clone(), Box::new(claim), sent, lock, slot);
            self.crew.attempts.spawn(resuming);
            runs.extend(adoptions.recv().await);
        }
        Ok(runs)
    }

    /// `None` if it has a mutex that it no longer holds.
    async fn with_its_lock(&self, mut leased: Leased) -> Option<(Leased, Option<(Held, Term)>)> {
        let Some(mutex) = leased.mutex.clone() else { return Some((leased, None)) };
        let before = Held { mutex, owner: leased.lock_owner.take()? };
        let (held, term) = self.crew.mutexes.take_over(&before).await?;
        leased.lock_owner = Some(held.owner.clone());
        Some((leased, Some((held, term))))
    }
}
