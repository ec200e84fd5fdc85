//! The claim stage of a run: claims runs to fill the worker's free slots.
//!
//! Candidates reach the `inbox` from the broker (`listener`) or from the database (`sweep`). This
//! file waits for the moment that `timing` chooses, and `fill` makes the claim.

mod fill;
mod inbox;
mod listener;
mod sweep;
mod timing;

use std::collections::{HashMap, HashSet};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::broker::{Broker, Event};
use taskbell_backends::store::{Audience, Store, WriteWatcher};
use taskbell_core::control::Controls;
use taskbell_core::route::Route;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::info;

use self::inbox::{Candidate, Inbox};
use self::listener::Listener;
use self::sweep::Sweeper;
use super::announce::DELIVERY_TIMEOUT;
use super::attempt::Attempts;
use super::capacity;
use super::routes::AllowedRoutes;
use super::slots::Slots;
use super::waiters::WaiterWaker;

/// A route's messages are requeued for other workers once this one has had no room for them for
/// `MAX_FULL`, or once the first of them has waited for `MAX_INBOX_WAIT`.
const MAX_FULL: Duration = Duration::from_millis(100);
const MAX_INBOX_WAIT: Duration = Duration::from_millis(400);
const HOLD_CHECK_INTERVAL: Duration = Duration::from_millis(25);
/// A delay that lets every queue deliver after a pause, so that priority applies across types.
const SETTLE_DELAY: Duration = Duration::from_millis(10);
/// Longer than `DELIVERY_TIMEOUT`, because connecting and subscribing are slower than a message.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Claims runs for one worker, and starts an attempt for each.
pub(crate) struct Claimer {
    pub(super) app: String,
    pub(super) store: Store,
    pub(super) broker: Option<Arc<dyn Broker>>,
    pub(super) routes: Arc<AllowedRoutes>,
    pub(super) slots: Slots,
    pub(super) waiters: Arc<WaiterWaker>,
    pub(super) attempts: Arc<Attempts>,
}

impl Claimer {
    /// Claims runs until `stop`. It restarts whenever the controls change the allowed routes.
    pub async fn run(&self, stop: &CancellationToken) {
        let _ = self.attempts.stop_claiming.set(stop.clone());
        let mut allowed = self.routes.subscribe();
        while !stop.is_cancelled() {
            let routes: HashSet<_> = allowed.borrow_and_update().iter().cloned().collect();
            let outdated = stop.child_token();
            let taking = async {
                if routes.is_empty() {
                    info!(
                        app = self.app,
                        "worker is drained or its version is aborted; it takes no runs"
                    );
                } else {
                    ClaimLoop::new(self, &routes).run(&outdated).await;
                }
            };
            let watching = async {
                outdated.run_until_cancelled(allowed.changed()).await;
                outdated.cancel();
            };
            let polling =
                capacity::poll_waiting_types(self.store.queues(), &self.slots, &routes, &outdated);
            tokio::join!(taking, watching, polling);
        }
    }
}

/// The state of claiming from one fixed set of routes.
struct ClaimLoop<'a> {
    claimer: &'a Claimer,
    routes: &'a HashSet<Route>,
    slots: &'a Slots,
    /// The controls that the last claim returned.
    controls: Option<Controls>,
    listener: Option<Listener>,
    /// Without a broker, signals writes to the database that are worth a sweep.
    writes: Option<WriteWatcher>,
    /// There is no broker, or it is down.
    is_polling: bool,
    inbox: Inbox,
    sweeper: Sweeper,
    next_sweep: Instant,
    /// Set while sweeps find runs, as there may be more behind them.
    sweep_again: Option<Instant>,
    /// How many consecutive sweeps have found runs.
    productive_sweeps: u32,
    /// Routes that were just resumed. Until the given time, a lack of deliveries does not mean that
    /// messages were lost, so the route is not swept.
    resumed: HashMap<Route, Instant>,
    /// The deadline for the broker to confirm the last resume, while that is pending.
    resuming_until: Option<Instant>,
    /// No claim or sweep starts before this time. See `SETTLE_DELAY`.
    settled: Instant,
    last_claim: Instant,
    /// The last claim got no run. More stale messages may follow, so the next claim is not delayed.
    last_claim_was_empty: bool,
    next_hold_check: Instant,
}

impl<'a> ClaimLoop<'a> {
    fn new(claimer: &'a Claimer, routes: &'a HashSet<Route>) -> Self {
        let slots = &claimer.slots;
        let listener = claimer
            .broker
            .as_deref()
            .map(|broker| Listener::new(broker, &claimer.app, routes, slots.clone()));
        let now = Instant::now();
        Self {
            claimer,
            routes,
            slots,
            controls: None,
            writes: listener.is_none().then(|| claimer.store.watch_writes(Some(Audience::Workers))),
            is_polling: listener.is_none(),
            next_sweep: if listener.is_some() { now + CONNECT_TIMEOUT } else { now },
            listener,
            inbox: Inbox::default(),
            sweeper: Sweeper::default(),
            sweep_again: None,
            productive_sweeps: 0,
            resumed: HashMap::new(),
            resuming_until: None,
            settled: now,
            last_claim: now,
            last_claim_was_empty: false,
            next_hold_check: now,
        }
    }

    /// `stop` does not interrupt a claim in flight: its runs would be stuck until their leases
    /// expire.
    async fn run(mut self, stop: &CancellationToken) {
        let mut backoff = Backoff::new(&self.claimer.app, "claim runs");
        while stop.run_until_cancelled(self.wait()).await.is_some() {
            match self.fill_slots(stop).await {
                Ok(false) => {}
                Ok(true) => backoff.succeeded(),
                Err(error) => {
                    self.requeue(
                        self.inbox
                            .fronts()
                            .map(|candidate| candidate.message.route.clone())
                            .collect(),
                    );
                    stop.run_until_cancelled(sleep(backoff.failed(&error))).await;
                }
            }
        }
    }

    /// Waits until there is a free slot and a reason to think that it can be filled.
    async fn wait(&mut self) {
        let mut changes = self.slots.changes();
        loop {
            while let Some(event) = self.listener.as_mut().and_then(Listener::try_event) {
                self.handle_event(event);
            }
            // Read this first, so that the loop cannot miss a time that passes during the
            // iteration.
            let stalls_at = self.slots.usage().stalls_at().filter(|at| *at > Instant::now());
            self.requeue_overdue();
            self.resume();
            let fill_at = self.when_to_fill();
            if fill_at.is_some_and(|at| at <= Instant::now()) {
                return;
            }
            let check_at = (!self.inbox.is_empty()).then_some(self.next_hold_check);
            let resume_at = self.listener.as_ref().and_then(Listener::next_batch);
            let wake_at = [fill_at, stalls_at, check_at, resume_at].into_iter().flatten().min();
            tokio::select! {
                Some(event) = next_event(&mut self.listener) => self.handle_event(event),
                () = next_write(&mut self.writes) => self.next_sweep = Instant::now(),
                _ = changes.changed() => {}
                () = sleep_until(wake_at.unwrap_or(self.settled)), if wake_at.is_some() => {}
            }
        }
    }

    fn handle_event(&mut self, event: Event) {
        let now = Instant::now();
        match event {
            // The message was in flight when its route was paused, and the broker has requeued it.
            Event::Delivered(message, _)
                if self
                    .listener
                    .as_ref()
                    .is_some_and(|listener| listener.is_paused(&message.route)) => {}
            Event::Delivered(message, receipt) => {
                self.sweeper.delivered(&message);
                self.inbox.push(Candidate::new(message, Some(receipt)));
            }
            Event::Listening => {
                if std::mem::take(&mut self.is_polling) {
                    self.next_sweep = now + DELIVERY_TIMEOUT;
                }
                self.resuming_until = None;
                for until in self.resumed.values_mut() {
                    *until = (now + DELIVERY_TIMEOUT).min(*until);
                }
                self.resumed.retain(|_, until| *until > now);
                self.settle();
            }
            Event::Down => {
                if let Some(listener) = &mut self.listener {
                    listener.resume_all();
                }
                self.inbox = Inbox::default();
                self.resumed.clear();
                self.resuming_until = None;
                self.is_polling = true;
                self.next_sweep = now;
            }
        }
    }

    /// Delays the next claim by `SETTLE_DELAY`, unless the worker is claiming constantly and would
    /// be slowed down.
    fn settle(&mut self) {
        if self.last_claim.elapsed() >= MAX_FULL {
            self.settled = Instant::now() + SETTLE_DELAY;
        }
    }

    fn resume(&mut self) {
        let is_out_of_runs = self.inbox.is_empty() && self.resuming_until.is_none();
        let routes = self
            .listener
            .as_mut()
            .map(|listener| listener.resume(is_out_of_runs))
            .unwrap_or_default();
        if !routes.is_empty() && !self.is_polling {
            let until = Instant::now() + CONNECT_TIMEOUT;
            self.resumed.extend(routes.into_iter().map(|route| (route, until)));
            self.resuming_until.get_or_insert(until);
            self.settle();
        }
    }

    fn requeue_overdue(&mut self) {
        let now = Instant::now();
        if self.inbox.is_empty() || now < self.next_hold_check {
            return;
        }
        self.next_hold_check = now + HOLD_CHECK_INTERVAL;
        let usage = self.slots.usage();
        let is_full = usage.free() == 0;
        let is_overdue = |candidate: &&Candidate| {
            let task_type = &candidate.message.route.task_type;
            let last_start = if is_full { None } else { usage.last_taken(task_type) };
            let is_late = now - last_start.unwrap_or(self.last_claim) >= MAX_FULL
                || now - candidate.arrived >= MAX_INBOX_WAIT;
            is_late && !usage.has_room(task_type)
        };
        let overdue = self.inbox.fronts().filter(is_overdue);
        let routes = overdue.map(|candidate| candidate.message.route.clone()).collect();
        drop(usage);
        self.requeue(routes);
    }

    /// Drops the routes' candidates and pauses the routes, so that the broker requeues their
    /// messages.
    fn requeue(&mut self, routes: Vec<Route>) {
        for route in &routes {
            self.inbox.retain(route, |_| false);
        }
        if let Some(listener) = &mut self.listener {
            listener.pause(routes);
        }
    }
}

async fn next_event(listener: &mut Option<Listener>) -> Option<Event> {
    listener.as_mut()?.event().await
}

async fn next_write(writes: &mut Option<WriteWatcher>) {
    match writes {
        Some(writes) => writes.next().await,
        None => pending().await,
    }
}
