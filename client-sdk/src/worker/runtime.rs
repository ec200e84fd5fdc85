//! Creates the parts of a worker, and starts and stops them in order.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use taskbell_backends::store::{Claimant, Store};
use taskbell_core::rules::Ending;
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use super::announce::{Announcer, Commits};
use super::attempt::Attempts;
use super::claim::Claimer;
use super::execute::HandlerRunner;
use super::finish::{self, FinishLoop};
use super::lock::Mutexes;
use super::logs::LogWriter;
use super::registry::{Identity, Registry};
use super::renew::Renewer;
use super::routes::AllowedRoutes;
use super::services::Services;
use super::slots::Slots;
use super::waiters::WaiterWaker;
use super::{Shutdown, Worker};
use crate::Error;
use crate::event::{Events, WorkerEvent};

/// One each for claims and finishes, and two for the rarer transactions.
const CONNECTIONS: usize = 4;
/// How long a stopping worker waits for its last outcomes to be recorded.
pub(crate) const FINISH_TIMEOUT: Duration = Duration::from_secs(5);

/// The parts of a worker that has registered.
pub(crate) struct Runtime {
    pub registry: Registry,
    pub claimer: Claimer,
    pub attempts: Arc<Attempts>,
    pub mutexes: Arc<Mutexes>,
    pub renewer: Arc<Renewer>,
    pub slots: Slots,
    routes: Arc<AllowedRoutes>,
    waiters: Arc<WaiterWaker>,
    announcer: Arc<Announcer>,
    events: Events,
    running_handlers: TaskTracker,
    store: Store,
    renewals: Store,
}

/// Runs a worker from its start to the end of its shutdown.
pub(super) async fn run(
    worker: Worker,
    handlers_runtime: Handle,
    shutdown: Shutdown,
) -> Result<(), Error> {
    let grace = worker.shutdown_grace;
    let services = Services::open(&worker.client.settings, CONNECTIONS).await?;
    let (runtime, finish_loop) =
        Runtime::start(worker, services, Identity::of_this_process(), handlers_runtime).await?;
    let working = async {
        runtime.claimer.run(&shutdown.requested).await;
        runtime.stop_attempts(grace, &shutdown).await;
        runtime.mutexes.wake_pending().await;
    };
    tokio::select! {
        () = runtime.with_background_loops(finish_loop, working) => {}
        () = runtime.heartbeat_loop(&shutdown.requested) => {}
    }
    runtime.events.emit(WorkerEvent::Left(runtime.registry.registration()));
    runtime.unregister().await;
    match &runtime.announcer.broker {
        Some(broker) => broker.flush().await,
        None => runtime.announcer.notifier.flush().await,
    }
    info!(app = runtime.events.app, "worker has stopped");
    Ok(())
}

impl Runtime {
    /// Registers the worker and creates its parts. None of their loops is running yet.
    pub async fn start(
        worker: Worker,
        Services { store, renewals, logs, locks, lock_service, broker }: Services,
        identity: Identity,
        handlers_runtime: Handle,
    ) -> Result<(Self, FinishLoop), Error> {
        let settings = worker.client.settings.clone();
        let app = settings.app_name().to_owned();
        let controls = store.controls().load().await?;
        let primary = store.clone().waiting_for_primary();
        let registry = Registry::join(&worker, identity, primary.workers(), lock_service).await?;
        let registration = registry.registration();

        let events = Events { app: app.clone(), observer: worker.observer };
        let renewer = Arc::new(Renewer::new(renewals.runs().clone(), locks.clone(), &settings));
        let announcer = Arc::new(Announcer {
            app: app.clone(),
            broker: broker.clone(),
            notifier: store.notifier(),
            events: events.clone(),
            renewer: renewer.clone(),
            commits: Commits::default(),
        });
        let admission = registry.admission();
        let mutexes =
            Arc::new(Mutexes::new(locks, admission, &store, announcer.clone(), &settings));
        let (finisher, finish_loop) =
            finish::channel(&app, store.runs().clone(), announcer.clone());
        let waiters = Arc::new(WaiterWaker::default());
        let routes = Arc::new(AllowedRoutes::new(registration.clone(), &controls));
        let options = worker.handlers.iter().map(|(name, handler)| (name, handler.options));
        let slots = Slots::new(worker.slots, worker.memory_capacity, options);
        let with_round_handlers =
            worker.handlers.iter().filter(|(_, handler)| handler.has_round_handlers());
        let claimant = Claimant {
            worker: registration.clone(),
            with_round_handlers: with_round_handlers
                .map(|(task_type, _)| task_type.clone())
                .collect(),
            lease: settings.lease,
        };
        let running_handlers = TaskTracker::new();
        let runner = HandlerRunner {
            client: worker.client,
            handlers: worker.handlers,
            hooks: Arc::new(worker.hooks),
            handlers_runtime,
            drops_cancelled_handlers: worker.extension.is_none(),
            store: store.clone(),
            primary: primary.clone(),
            announcer: announcer.clone(),
            events: events.clone(),
            running: running_handlers.clone(),
            logs: LogWriter::new(logs),
        };
        let attempts = Arc::new(Attempts {
            tasks: TaskTracker::new(),
            claimant,
            stop_claiming: OnceLock::new(),
            prefetch_turn: Default::default(),
            slots: slots.clone(),
            mutexes: mutexes.clone(),
            runner,
            renewer: renewer.clone(),
            finisher,
            waiters: waiters.clone(),
            announcer: announcer.clone(),
            extension: worker.extension,
        });
        let claimer = Claimer {
            app,
            store: store.clone(),
            broker,
            routes: routes.clone(),
            slots: slots.clone(),
            waiters: waiters.clone(),
            attempts: attempts.clone(),
        };
        events.emit(WorkerEvent::Joined(registration));
        let runtime = Self {
            registry,
            claimer,
            attempts,
            mutexes,
            renewer,
            slots,
            routes,
            waiters,
            announcer,
            events,
            running_handlers,
            store,
            renewals,
        };
        runtime.report_connectivity(true);
        Ok((runtime, finish_loop))
    }

    /// Runs the loops that attempts depend on, until `working` resolves.
    pub async fn with_background_loops(
        &self,
        finish_loop: FinishLoop,
        working: impl Future<Output = ()>,
    ) {
        let on_poll = |database| self.report_connectivity(database);
        #[cfg(feature = "remote")]
        let taking_over = self.attempts.take_over_loop(&self.routes);
        #[cfg(not(feature = "remote"))]
        let taking_over = std::future::pending();
        tokio::select! {
            () = working => {}
            () = taking_over => {}
            () = self.renewer.lease_loop() => {}
            () = self.renewer.lock_loop() => {}
            () = self.attempts.runner.logs.write_loop(&self.events.app, &self.renewer) => {}
            () = self.mutexes.wake_loop() => {}
            () = finish_loop.run() => {}
            () = self.announcer.wake_servers_loop() => {}
            () = self.routes.poll_loop(self.store.controls(), on_poll) => {}
            () = self.waiters.wake_loop(self.store.runs(), &self.announcer) => {}
        }
    }

    /// Sends heartbeats until it is dropped. After `stop`, they say that the worker is stopping.
    pub async fn heartbeat_loop(&self, stop: &CancellationToken) {
        self.registry.keep_alive(self.renewals.workers(), &self.attempts.tasks, stop).await;
    }

    pub async fn unregister(&self) {
        self.registry.leave(self.renewals.workers()).await;
    }

    fn report_connectivity(&self, database: bool) {
        let broker = self.announcer.broker.as_ref().map(|broker| broker.is_up());
        self.events.emit(WorkerEvent::Connectivity { database, broker });
    }

    /// Gives the attempts their grace period, cancels those that remain, and waits for them.
    async fn stop_attempts(&self, grace: Duration, shutdown: &Shutdown) {
        let app = self.events.app.as_str();
        let attempts = &self.attempts.tasks;
        attempts.close();
        self.running_handlers.close();
        info!(app, running = attempts.len(), "worker is stopping");
        // These need no grace period: another worker takes them over, or they have not started.
        for active in self.renewer.all().iter().filter(|active| active.cancel.may_detach()) {
            active.cancel.request(Ending::Interrupted);
        }
        shutdown.forced.run_until_cancelled(timeout(grace, attempts.wait())).await;
        self.renewer.cancel_all(&Ending::Interrupted);
        // No timeout here. If a handler that blocks its thread lost its lease, it would run at the
        // same time as its successor.
        self.running_handlers.wait().await;
        if timeout(FINISH_TIMEOUT, attempts.wait()).await.is_err() {
            let runs = attempts.len();
            warn!(app, runs, "some runs were not requeued; they restart when their leases expire");
        }
    }
}
