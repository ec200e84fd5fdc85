//! Filling free slots with runs.

mod filling;
mod inbox;
mod listener;
pub(crate) mod sweep;

use std::collections::{HashMap, HashSet};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::broker::Event;
use taskbell_backends::store::{Claimant, Writes};
use taskbell_core::control::Controls;
use taskbell_core::run::route::Route;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::info;

use self::inbox::{Inbox, Letter};
use self::listener::Listener;
use self::sweep::{Sweeper, TIMEOUT};
use super::capacity;
use super::runtime::Crew;
use super::slots::Slots;

/// A worker hands a route's deliveries back for others to take once it has had no room for them for
/// this long, or once the first has waited for `MAX_HOLD`.
const MAX_FULL: Duration = Duration::from_millis(100);
const MAX_HOLD: Duration = Duration::from_millis(400);
const HOLD_CHECK_INTERVAL: Duration = Duration::from_millis(25);
/// Lets every queue deliver after a pause, so that priority holds across types.
const SETTLE: Duration = Duration::from_millis(10);
/// Connecting and subscribing take longer than a message does.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Takes runs until `stop`, from the routes that the controls allow at each moment.
pub(crate) async fn run(crew: &Arc<Crew>, stop: &CancellationToken) {
    let mut allowed = crew.routes.subscribe();
    let slots = &crew.slots;
    while !stop.is_cancelled() {
        let routes: HashSet<_> = allowed.borrow_and_update().iter().cloned().collect();
        let outdated = stop.child_token();
        let taking = async {
            match routes.is_empty() {
                true => info!(
                    app = crew.app(),
                    "worker is drained or its version is aborted; it takes no runs"
                ),
                false => Intake::new(crew, &routes, slots).run(&outdated).await,
            }
        };
        let watching = async {
            outdated.run_until_cancelled(allowed.changed()).await;
            outdated.cancel();
        };
        tokio::join!(taking, watching, capacity::keep_line(&crew.store, slots, &routes, &outdated));
    }
}

struct Intake<'a> {
    crew: &'a Arc<Crew>,
    routes: &'a HashSet<Route>,
    slots: &'a Slots,
    claimant: Claimant,
    /// As the last claim saw them.
    controls: Option<Controls>,
    listener: Option<Listener>,
    writes: Option<Writes>,
    /// There is no broker, or it is down.
    is_polling: bool,
    inbox: Inbox,
    sweeper: Sweeper,
    next_sweep: Instant,
    /// Set while sweeps find runs, as there may be more behind them.
    sweep_again: Option<Instant>,
    /// Sweeps in a row that have found runs.
    finds: u32,
    /// Until when each route's silence says nothing of lost messages.
    resumed: HashMap<Route, Instant>,
    /// While the broker has not confirmed the last resume: until when that is waited for.
    resuming_until: Option<Instant>,
    settled: Instant,
    last_claim: Instant,
    next_hold_check: Instant,
}

impl<'a> Intake<'a> {
    fn new(crew: &'a Arc<Crew>, routes: &'a HashSet<Route>, slots: &'a Slots) -> Self {
        let with_steps = crew.handlers.iter().filter(|(_, handler)| handler.has_steps());
        let listener =
            crew.broker.as_deref().map(|it| Listener::new(it, crew.app(), routes, slots.clone()));
        let now = Instant::now();
        Self {
            crew,
            routes,
            slots,
            claimant: Claimant {
                worker: crew.registration.clone(),
                with_steps: with_steps.map(|(task_type, _)| task_type.clone()).collect(),
                lease: crew.lease(),
            },
            controls: None,
            writes: listener.is_none().then(|| crew.store.writes()),
            is_polling: listener.is_none(),
            next_sweep: if listener.is_some() { now + CONNECT_TIMEOUT } else { now },
            listener,
            inbox: Inbox::default(),
            sweeper: Sweeper::default(),
            sweep_again: None,
            finds: 0,
            resumed: HashMap::new(),
            resuming_until: None,
            settled: now,
            last_claim: now,
            next_hold_check: now,
        }
    }

    /// A claim in flight is seen through: dropping it would leave its runs to their leases.
    async fn run(mut self, stop: &CancellationToken) {
        let mut backoff = Backoff::new(self.crew.app(), "claim runs");
        while stop.run_until_cancelled(self.wait()).await.is_some() {
            match self.fill_slots(stop).await {
                Ok(false) => {}
                Ok(true) => backoff.succeeded(),
                Err(error) => {
                    self.hand_back(self.inbox.fronts().map(|it| it.notice.route.clone()).collect());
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
                self.hear(event);
            }
            // First, so that no turn of the loop misses a time that passes during it.
            let stalls_at = self.slots.usage().stalls_at().filter(|at| *at > Instant::now());
            self.hand_back_overdue();
            self.resume();
            let fill_at = self.when_to_fill();
            if fill_at.is_some_and(|at| at <= Instant::now()) {
                return;
            }
            let check_at = (!self.inbox.is_empty()).then_some(self.next_hold_check);
            let resume_at = self.listener.as_ref().and_then(Listener::next_batch);
            let wake_at = [fill_at, stalls_at, check_at, resume_at].into_iter().flatten().min();
            tokio::select! {
                Some(event) = next_event(&mut self.listener) => self.hear(event),
                () = next_write(&mut self.writes) => self.next_sweep = Instant::now(),
                _ = changes.changed() => {}
                () = sleep_until(wake_at.unwrap_or(self.settled)), if wake_at.is_some() => {}
            }
        }
    }

    fn can_claim(&self) -> bool {
        let usage = self.slots.usage();
        usage.free() > 0 && self.inbox.next(|route| usage.has_room(&route.task_type)).is_some()
    }

    /// `None` while the worker is full.
    fn when_to_fill(&mut self) -> Option<Instant> {
        if self.can_claim() {
            return Some(self.settled);
        }
        let is_full = self.slots.usage().free() == 0;
        if is_full || !self.inbox.is_empty() {
            self.sweeper.worker_is_full();
        }
        (!is_full).then(|| self.when_to_sweep().max(self.settled))
    }

    fn when_to_sweep(&self) -> Instant {
        let due = self.sweep_again.map_or(self.next_sweep, |at| at.min(self.next_sweep));
        let has_room = |route: &Route| self.slots.has_room(&route.task_type);
        let is_eager = self.sweep_again.is_none() && (self.is_polling || self.finds > 1);
        let due =
            if is_eager && self.sweeper.crowded.iter().any(has_room) { self.settled } else { due };
        // Or a swept run would take the slot from a more urgent one that is about to be delivered.
        let is_rotating = self.listener.as_ref().is_some_and(Listener::has_many_paused);
        self.resuming_until.filter(|_| !is_rotating).map_or(due, |until| until.max(due))
    }

    fn hear(&mut self, event: Event) {
        let now = Instant::now();
        match event {
            // It was on its way when the pause handed it back.
            Event::Delivered(notice, _)
                if self.listener.as_ref().is_some_and(|it| it.is_paused(&notice.route)) => {}
            Event::Delivered(notice, receipt) => {
                self.sweeper.delivered(&notice);
                self.inbox.push(Letter::new(notice, Some(receipt)));
            }
            Event::Listening => {
                if std::mem::take(&mut self.is_polling) {
                    self.next_sweep = now + TIMEOUT;
                }
                self.resuming_until = None;
                self.resumed.values_mut().for_each(|until| *until = (now + TIMEOUT).min(*until));
                self.resumed.retain(|_, until| *until > now);
                self.settle();
            }
            Event::Down => {
                self.listener.iter_mut().for_each(Listener::resume_all);
                (self.inbox, self.resumed, self.resuming_until) = Default::default();
                (self.is_polling, self.next_sweep) = (true, now);
            }
        }
    }

    /// Not on a worker that is claiming all the time, which it would slow down.
    fn settle(&mut self) {
        if self.last_claim.elapsed() >= MAX_FULL {
            self.settled = Instant::now() + SETTLE;
        }
    }

    fn resume(&mut self) {
        let is_out_of_runs = self.inbox.is_empty() && self.resuming_until.is_none();
        let routes = self.listener.as_mut().map(|it| it.resume(is_out_of_runs)).unwrap_or_default();
        if !routes.is_empty() && !self.is_polling {
            let until = Instant::now() + CONNECT_TIMEOUT;
            self.resumed.extend(routes.into_iter().map(|route| (route, until)));
            self.resuming_until.get_or_insert(until);
            self.settle();
        }
    }

    fn hand_back_overdue(&mut self) {
        let now = Instant::now();
        if self.inbox.is_empty() || now < self.next_hold_check {
            return;
        }
        self.next_hold_check = now + HOLD_CHECK_INTERVAL;
        let usage = self.slots.usage();
        let is_full = usage.free() == 0;
        let is_overdue = |letter: &&Letter| {
            let task_type = &letter.notice.route.task_type;
            let last_start = if is_full { None } else { usage.last_taken(task_type) };
            let is_late = now - last_start.unwrap_or(self.last_claim) >= MAX_FULL
                || now - letter.arrived >= MAX_HOLD;
            is_late && !usage.has_room(task_type)
        };
        let overdue = self.inbox.fronts().filter(is_overdue);
        let routes = overdue.map(|letter| letter.notice.route.clone()).collect();
        drop(usage);
        self.hand_back(routes);
    }

    fn hand_back(&mut self, routes: Vec<Route>) {
        routes.iter().for_each(|route| self.inbox.retain(route, |_| false));
        if let Some(listener) = &mut self.listener {
            listener.pause(routes);
        }
    }
}

async fn next_event(listener: &mut Option<Listener>) -> Option<Event> {
    listener.as_mut()?.event().await
}

async fn next_write(writes: &mut Option<Writes>) {
    match writes {
        Some(writes) => writes.next().await,
        None => pending().await,
    }
}
