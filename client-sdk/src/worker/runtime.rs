//! The parts of a running worker, and the order in which they start and stop.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use taskbell_backends::broker::Broker;
use taskbell_backends::store::{Committed, Store};
use taskbell_core::control::Controls;
use taskbell_core::name::Name;
use taskbell_core::rules::Ending;
use taskbell_core::run::route::Route;
use taskbell_core::worker::Registration;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use super::finish::{Finisher, Reports};
use super::lock::Mutexes;
use super::recorder::Sign;
use super::registry::{Identity, Registry};
use super::renew::Keeper;
use super::services::Services;
use super::slots::Slots;
use super::{Stopping, Worker, claim, finish};
use crate::handler::{Handler, Hooks};
use crate::{Client, Error};

/// One each for claims and finishes, and two for the rarer steps.
const CONNECTIONS: usize = 4;
const CONTROLS_INTERVAL: Duration = Duration::from_secs(1);
const WAKE_INTERVAL: Duration = Duration::from_millis(2);
pub(crate) const HAND_BACK_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Crew {
    pub client: Client,
    pub handlers: BTreeMap<Name, Handler>,
    pub slots: Slots,
    pub hooks: Arc<Hooks>,
    pub stands_in: bool,
    pub handlers_runtime: Handle,
    pub registration: Registration,
    /// What the controls let this worker take.
    pub routes: watch::Sender<Vec<Route>>,
    pub store: Store,
    pub renewals: Store,
    pub broker: Option<Arc<dyn Broker>>,
    pub attempts: TaskTracker,
    /// Handlers that have not stopped yet.
    pub executing: TaskTracker,
    /// Runs that wait under a limit may have room.
    pub limit_freed: Notify,
    pub keeper: Keeper,
    pub mutexes: Mutexes,
    pub finisher: Finisher,
}

impl Crew {
    pub async fn join(
        worker: Worker,
        Services { store, renewals, locks, lock_service, broker }: Services,
        identity: Identity,
        handlers_runtime: Handle,
    ) -> Result<(Arc<Self>, Registry, Reports), Error> {
        let settings = worker.client.settings.clone();
        let controls = store.controls().load().await?;
        let primary = store.clone().waiting_for_primary();
        let registry = Registry::join(&worker, identity, &primary, lock_service).await?;
        let (finisher, reports) = finish::channel();
        let types = worker.handlers.iter().map(|(task_type, it)| (task_type, it.options));
        let crew = Arc::new(Self {
            keeper: Keeper::new(renewals.clone(), locks.clone(), &settings),
            mutexes: Mutexes::new(locks, registry.admission(), settings.app_name()),
            slots: Slots::new(worker.slots, worker.memory_capacity, types),
            client: worker.client,
            handlers: worker.handlers,
            hooks: Arc::new(worker.hooks),
            stands_in: worker.stands_in,
            handlers_runtime,
            registration: registry.registration().clone(),
            routes: watch::Sender::new(controls.routes_of(registry.registration())),
            store,
            renewals,
            broker,
            attempts: TaskTracker::new(),
            executing: TaskTracker::new(),
            limit_freed: Notify::new(),
            finisher,
        });
        crew.show(Sign::Joined(&crew.registration));
        crew.show_reach(true);
        Ok((crew, registry, reports))
    }

    /// Keeps up what attempts rely on, for as long as `working` takes.
    pub async fn support(&self, reports: Reports, working: impl Future<Output = ()>) {
        tokio::select! {
            () = working => {}
            () = self.keeper.keep_leases() => {}
            () = self.keeper.keep_locks() => {}
            () = self.mutexes.keep_handing_on(self) => {}
            () = reports.keep_recording(self) => {}
            () = self.keep_following_controls() => {}
            () = self.keep_waking_limited() => {}
        }
    }

    pub fn app(&self) -> &str {
        self.client.settings.app_name()
    }

    pub fn lease(&self) -> Duration {
        self.client.settings.lease
    }

    pub fn announce(&self, applied: Committed) {
        applied.history.iter().for_each(|entry| self.show(Sign::Recorded(entry)));
        applied.announce_traced(self.app(), self.broker.as_deref(), |token| {
            self.keeper.trace_id(token)
        });
    }

    pub fn show(&self, sign: Sign) {
        if let Some(meter) = &self.hooks.meter {
            meter(self.app(), sign);
        }
    }

    fn show_reach(&self, database: bool) {
        let broker = self.broker.as_ref().map(|broker| broker.is_up());
        self.show(Sign::Reaches { database, broker });
    }

    /// Says whether the worker's routes have changed.
    pub fn follow(&self, controls: &Controls) -> bool {
        let routes = controls.routes_of(&self.registration);
        self.routes.send_if_modified(|old| *old != routes && std::mem::replace(old, routes) != *old)
    }

    async fn keep_following_controls(&self) {
        loop {
            sleep(CONTROLS_INTERVAL).await;
            // The heartbeat reports a database that is down.
            let followed =
                self.store.controls().load().await.map(|controls| self.follow(&controls));
            self.show_reach(followed.is_ok());
        }
    }

    /// Servers do this each second too, so a failure only costs time.
    async fn keep_waking_limited(&self) {
        loop {
            self.limit_freed.notified().await;
            let _ = self.store.queues().wake_limited().await.map(|applied| self.announce(applied));
            sleep(WAKE_INTERVAL).await;
        }
    }

    async fn drain(&self, grace: Duration, stopping: &Stopping) {
        self.attempts.close();
        self.executing.close();
        info!(app = self.app(), running = self.attempts.len(), "worker is stopping");
        stopping.hurried.run_until_cancelled(timeout(grace, self.attempts.wait())).await;
        self.keeper.cancel_all(&Ending::Interrupted);
        // However long one blocks its thread: without its lease, it would run beside its successor.
        self.executing.wait().await;
        if timeout(HAND_BACK_TIMEOUT, self.attempts.wait()).await.is_err() {
            let (app, runs) = (self.app(), self.attempts.len());
            warn!(app, runs, "some runs were not handed back; they restart when their leases end");
        }
    }
}

pub(crate) async fn work(
    worker: Worker,
    handlers_runtime: Handle,
    stopping: Stopping,
) -> Result<(), Error> {
    let grace = worker.shutdown_grace;
    let services = Services::open(&worker.client.settings, CONNECTIONS).await?;
    let (crew, registry, reports) =
        Crew::join(worker, services, Identity::of_this_process(), handlers_runtime).await?;
    let working = async {
        claim::run(&crew, &stopping.asked).await;
        crew.drain(grace, &stopping).await;
        crew.mutexes.hand_on_now(&crew).await;
    };
    tokio::select! {
        () = crew.support(reports, working) => {}
        () = registry.keep_alive(&crew.renewals, &crew.attempts, &stopping.asked) => {}
    }
    crew.show(Sign::Left(&crew.registration));
    registry.leave(&crew.renewals).await;
    if let Some(broker) = &crew.broker {
        broker.flush().await;
    }
    info!(app = crew.app(), "worker has stopped");
    Ok(())
}
