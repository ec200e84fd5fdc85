//! Which of a worker's routes it consumes from the broker.
//!
//! Only a route whose deliveries must go back is paused, and many paused routes are resumed a few
//! at a time. So a full worker does the same work for each run, however many types it has.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::Duration;

use taskbell_backends::broker::{Broker, Command, Event, Receipt, Subscription};
use taskbell_core::run::route::Route;
use tokio::time::Instant;

use crate::worker::slots::{Slots, Usage};

/// This many paused routes are resumed at once, or one for each free slot.
const FEW: usize = 8;
/// Between two such batches, unless the first has been used up.
const RESUME_INTERVAL: Duration = Duration::from_millis(100);
/// With more routes, the worker's own queue for a type is made only once a shard is assigned to it.
const MAX_EAGER_ROUTES: usize = 128;

pub(super) struct Listener {
    subscription: Subscription,
    slots: Slots,
    paused: HashSet<Route>,
    /// The paused routes, in the order of their turns.
    turns: VecDeque<Route>,
    unsubscribed: HashSet<Route>,
    next_batch: Instant,
}

impl Listener {
    pub fn new(broker: &dyn Broker, app: &str, routes: &HashSet<Route>, slots: Slots) -> Self {
        let is_eager = |route: &Route| route.worker.is_none() || routes.len() <= MAX_EAGER_ROUTES;
        let (eager, unsubscribed): (HashSet<_>, _) = routes.iter().cloned().partition(is_eager);
        let mut groups = by_prefetch(eager, &slots.usage());
        let (prefetch, first) = groups.pop_last().unwrap_or_default();
        let subscription = broker.subscribe(app, first, prefetch);
        let (paused, turns) = Default::default();
        let next_batch = Instant::now();
        let listener = Self { subscription, slots, paused, turns, unsubscribed, next_batch };
        listener.consume(groups.into_values().flatten());
        listener
    }

    pub fn try_event(&mut self) -> Option<Event> {
        self.subscription.events.try_recv().ok()
    }

    pub async fn event(&mut self) -> Option<Event> {
        self.subscription.events.recv().await
    }

    pub fn ack(&self, receipts: Vec<Receipt>) {
        self.command(Command::Ack(receipts));
    }

    pub fn is_paused(&self, route: &Route) -> bool {
        self.paused.contains(route)
    }

    /// If so, a paused route may have to wait for its turn though it has room.
    pub fn has_many_paused(&self) -> bool {
        self.turns.len() > FEW
    }

    /// Hands back their deliveries.
    pub fn pause(&mut self, mut routes: Vec<Route>) {
        routes.retain(|route| self.paused.insert(route.clone()));
        if !routes.is_empty() {
            self.turns.extend(routes.iter().cloned());
            self.command(Command::Pause(routes));
        }
    }

    /// When `resume` should be called again, if the slots stay as they are.
    pub fn next_batch(&self) -> Option<Instant> {
        self.has_many_paused().then_some(self.next_batch).filter(|at| *at > Instant::now())
    }

    /// Resumes paused routes that have room, and gives them.
    pub fn resume(&mut self, is_out_of_runs: bool) -> Vec<Route> {
        if self.turns.is_empty() || (self.next_batch().is_some() && !is_out_of_runs) {
            return Vec::new();
        }
        let (free, mut resumed) = (self.slots.usage().free(), Vec::new());
        let mut index = 0;
        while free > 0 && resumed.len() < free.max(FEW) && index < self.turns.len() {
            match self.slots.has_room(&self.turns[index].task_type) {
                true => resumed.extend(self.turns.remove(index)),
                false => index += 1,
            }
        }
        if !resumed.is_empty() {
            resumed.iter().for_each(|route| _ = self.paused.remove(route));
            self.consume(resumed.iter().cloned());
            self.next_batch = Instant::now() + RESUME_INTERVAL;
        }
        resumed
    }

    /// For when the connection is back.
    pub fn resume_all(&mut self) {
        self.paused.clear();
        let routes = std::mem::take(&mut self.turns);
        self.consume(routes);
    }

    /// Subscribes to it, if that was put off.
    pub fn found_run_on(&mut self, route: &Route) {
        let route = self.unsubscribed.take(route);
        self.consume(route);
    }

    fn consume(&self, routes: impl IntoIterator<Item = Route>) {
        for (prefetch, routes) in by_prefetch(routes, &self.slots.usage()) {
            self.command(Command::Resume(routes, prefetch));
        }
    }

    fn command(&self, command: Command) {
        let _ = self.subscription.commands.send(command);
    }
}

fn by_prefetch(
    routes: impl IntoIterator<Item = Route>,
    usage: &Usage,
) -> BTreeMap<u16, Vec<Route>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for route in routes {
        let prefetch = usage
            .most_of(&route.task_type)
            .min(2 * taskbell_backends::store::RunStore::CLAIM_BATCH);
        groups.entry(prefetch as u16).or_default().push(route);
    }
    groups
}
