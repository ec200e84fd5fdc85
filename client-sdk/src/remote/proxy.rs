//! Claims, renews and finishes runs on behalf of one remote worker.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use taskbell_backends::lock::LockGrant;
use taskbell_backends::store::Leased;
use tokio::sync::{Mutex, mpsc};
use tokio::time::{Instant, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::run::{ClaimedRuns, Dispatcher, Dispositions, RemoteRun};
use super::{Identity, RemoteWorkers};
use crate::handler::erase;
use crate::worker::builder::RoundHandler;
use crate::worker::extension::Disposition;
use crate::worker::renew::{ActiveLock, CANCEL_AT};
use crate::worker::runtime::{FINISH_TIMEOUT, Runtime};
use crate::{Error, HandlerOptions, Worker};

/// What a remote worker declares when it registers.
#[derive(Clone, Debug)]
pub struct Profile {
    pub identity: Identity,
    pub types: Vec<(String, HandlerOptions)>,
    /// The types that have a before-round handler, and those that have one after it.
    pub before_round: Vec<String>,
    pub after_round: Vec<String>,
    pub canary: Option<String>,
    pub slots: usize,
}

/// Dropping it stops its claims and heartbeats but does not unregister the worker, which may
/// reconnect.
pub struct WorkerProxy {
    runtime: Arc<Runtime>,
    takeovers: Mutex<mpsc::UnboundedReceiver<RemoteRun>>,
    dispositions: Arc<Dispositions>,
    claiming_started: CancellationToken,
    stopping: CancellationToken,
    gone: DropGuard,
    app: Arc<RemoteWorkers>,
}

impl WorkerProxy {
    /// Registers the worker. It claims nothing until [`start_claiming`](Self::start_claiming).
    pub async fn join(
        app: Arc<RemoteWorkers>,
        profile: Profile,
    ) -> Result<(Self, ClaimedRuns), Error> {
        let gone = CancellationToken::new();
        let dispositions = Arc::new(Dispositions::default());
        let (dispatcher, runs, takeovers) = Dispatcher::new(gone.clone(), dispositions.clone());
        let dispatcher = Arc::new(dispatcher);
        let mut builder = Worker::builder(app.client.clone(), dispatcher.clone())
            .canary(profile.canary.unwrap_or_default())
            .slots(profile.slots);
        for (task_type, options) in profile.types {
            builder = builder.handle_raw(&task_type, options, |to, cx| to.handle(cx, Vec::new()));
        }
        for task_type in profile.before_round {
            let to = dispatcher.clone();
            let call = RoundHandler::Before(erase(move |cx| to.handle(cx, Vec::new())));
            builder = builder.round_handler(task_type, call);
        }
        for task_type in profile.after_round {
            let to = dispatcher.clone();
            let call = RoundHandler::After(erase(move |(cx, results)| to.handle(cx, results)));
            builder = builder.round_handler(task_type, call);
        }
        let mut worker = builder.build()?;
        worker.extension = Some(dispositions.clone());
        let services = app.services.clone();
        let (runtime, finish_loop) =
            Runtime::start(worker, services, profile.identity, app.runtime.clone()).await?;
        let runtime = Arc::new(runtime);
        let proxy = Self {
            runtime: runtime.clone(),
            takeovers: Mutex::new(takeovers),
            dispositions,
            claiming_started: CancellationToken::new(),
            stopping: CancellationToken::new(),
            gone: gone.drop_guard(),
            app,
        };
        let working = proxy.work();
        tokio::spawn(async move { runtime.with_background_loops(finish_loop, working).await });
        Ok((proxy, runs))
    }

    fn work(&self) -> impl Future<Output = ()> + Send + use<> {
        let runtime = self.runtime.clone();
        let claiming_started = self.claiming_started.clone();
        let stopping = self.stopping.clone();
        let gone = self.gone.token().clone();
        async move {
            let claims_end = gone.child_token();
            let claiming = async {
                claims_end.run_until_cancelled(claiming_started.cancelled()).await;
                runtime.claimer.run(&claims_end).await;
            };
            let watching_stop = async {
                gone.run_until_cancelled(stopping.cancelled()).await;
                claims_end.cancel();
            };
            let heartbeats = runtime.heartbeat_loop(&stopping);
            tokio::join!(claiming, watching_stop, gone.run_until_cancelled(heartbeats));
            runtime.attempts.tasks.close();
            let _ = timeout(FINISH_TIMEOUT, runtime.attempts.tasks.wait()).await;
            runtime.mutexes.wake_pending().await;
        }
    }

    pub fn id(&self) -> &str {
        &self.runtime.registry.registration().id
    }

    pub fn start_claiming(&self) {
        self.claiming_started.cancel();
    }

    /// Stops claiming, and reports that in a heartbeat so that no more shards are assigned here.
    pub fn stop_claiming(&self) {
        self.stopping.cancel();
    }

    /// Marks the worker as gone now, rather than one lease later.
    pub async fn unregister(&self) {
        self.gone.token().cancel();
        self.runtime.unregister().await;
    }

    /// How long the run's handler may continue if there are no more renewals.
    pub fn time_left(&self, run: &RemoteRun) -> Duration {
        let Some(active) = self.runtime.renewer.get(run.token()) else { return Duration::ZERO };
        let (until, _) = active.unconfirmed_at(CANCEL_AT);
        until.duration_since(Instant::now())
    }

    /// Takes over the runs with these fencing tokens, if they are still leased to this worker and
    /// this proxy does not hold them. Another proxy that holds such a run with a mutex sees it as
    /// lost.
    pub async fn take_over(&self, tokens: &[u64]) -> Result<Vec<RemoteRun>, Error> {
        let mut takeovers = self.takeovers.lock().await;
        // Discard the runs left by an earlier call that was dropped midway.
        while takeovers.try_recv().is_ok() {}
        if tokens.is_empty() {
            return Ok(Vec::new());
        }
        let mut leased = self.app.store().runs().leased_in_any_phase_to(self.id()).await?;
        leased.retain(|Leased { lease, worker, .. }| {
            worker == self.id()
                && tokens.contains(&lease.token)
                && self.runtime.renewer.get(lease.token).is_none()
        });
        let taken = join_all(leased.into_iter().map(|run| self.take_over_lock(run))).await;
        let (leased, mut locks): (Vec<_>, HashMap<_, _>) = (taken.into_iter().flatten())
            .map(|(leased, lock)| (leased.clone(), (leased.lease.token, lock)))
            .unzip();

        let sent = Instant::now();
        let mut claims = self.app.store().runs().take_over(&leased, self.app.lease()).await?;
        claims.retain(|claim| {
            self.runtime.attempts.has_handler(&claim.run.placement.route.task_type)
        });
        let mut runs = Vec::new();
        for claim in claims {
            let lock = locks.remove(&claim.lease.token).flatten();
            let slot = self.runtime.slots.take(&claim.run.placement.route.task_type);
            // An after-round handler ends early if it cannot read the shards' results. Its handler is
            // still running then, so nothing may be recorded.
            self.dispositions.set(claim.lease.token, Disposition::Abandon);
            let attempt = self.runtime.attempts.resume(claim, sent, lock, slot);
            tokio::select! {
                biased;
                run = takeovers.recv() => runs.extend(run),
                _ = attempt => {}
            }
        }
        Ok(runs)
    }

    /// Takes over the run's lock, if it has a mutex. Returns `None` if the lock is lost.
    async fn take_over_lock(&self, mut leased: Leased) -> Option<(Leased, Option<ActiveLock>)> {
        let Some(mutex) = leased.mutex.clone() else { return Some((leased, None)) };
        let before = LockGrant { mutex, owner: leased.lock_owner.take()? };
        let lock = self.runtime.mutexes.take_over(&before).await?;
        leased.lock_owner = Some(lock.held.owner.clone());
        Some((leased, Some(lock)))
    }
}
