//! Decides which of a worker's routes it consumes from the broker.
//!
//! A route is paused only when its messages must be requeued, and paused routes are resumed a few
//! at a time. So a full worker does the same work for each run, however many types it has.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::Duration;

use taskbell_backends::broker::{Broker, Command, Event, Receipt, Subscription};
use taskbell_backends::store::RunStore;
use taskbell_core::route::Route;
use taskbell_core::worker::prefetch::MAX_PREFETCH;
use tokio::time::Instant;

use crate::worker::slots::{Slots, Usage};

/// How many paused routes are resumed at once, unless there are more free slots than this.
const RESUME_BATCH: usize = 8;
/// The time between two such batches, unless the worker runs out of runs first.
const RESUME_INTERVAL: Duration = Duration::from_millis(100);
/// A worker with more routes than this creates its own queue for a type only once a shard of that
/// type is assigned to it.
const MAX_EAGER_ROUTES: usize = 128;

pub(super) struct Listener {
    subscription: Subscription,
    slots: Slots,
    paused: HashSet<Route>,
    /// The paused routes, in the order in which they will be resumed.
    rotation: VecDeque<Route>,
    unsubscribed: HashSet<Route>,
    /// The routes on which the broker also delivers the runs that the worker prefetches.
    prefetching: HashSet<Route>,
    next_batch: Instant,
}

impl Listener {
    pub fn new(broker: &dyn Broker, app: &str, routes: &HashSet<Route>, slots: Slots) -> Self {
        let is_eager = |route: &Route| route.worker.is_none() || routes.len() <= MAX_EAGER_ROUTES;
        let (eager, unsubscribed): (HashSet<_>, _) = routes.iter().cloned().partition(is_eager);
        let mut groups = by_prefetch(eager, &slots.usage(), &HashSet::new());
        let (prefetch, first) = groups.pop_last().unwrap_or_default();
        let listener = Self::of(broker.subscribe(app, first, prefetch), slots, unsubscribed);
        listener.consume(groups.into_values().flatten());
        listener
    }

    fn of(subscription: Subscription, slots: Slots, unsubscribed: HashSet<Route>) -> Self {
        Self {
            subscription,
            slots,
            paused: HashSet::new(),
            rotation: VecDeque::new(),
            unsubscribed,
            prefetching: HashSet::new(),
            next_batch: Instant::now(),
        }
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

    pub fn has_paused(&self) -> bool {
        !self.paused.is_empty()
    }

    /// If true, a paused route may have to wait for its turn even though it has room.
    pub fn has_many_paused(&self) -> bool {
        self.rotation.len() > RESUME_BATCH
    }

    /// Stops consuming the routes. The broker requeues their unacknowledged messages.
    pub fn pause(&mut self, mut routes: Vec<Route>) {
        routes.retain(|route| self.paused.insert(route.clone()));
        for route in &routes {
            self.prefetching.remove(route);
        }
        if !routes.is_empty() {
            self.rotation.extend(routes.iter().cloned());
            self.command(Command::Pause(routes));
        }
    }

    /// Lets the broker deliver the runs that the worker prefetches too, until the route is next
    /// paused. A consumer's limit is fixed, so this pauses the route, and returns true, if the limit
    /// has to change.
    pub fn allow_prefetch(&mut self, route: &Route) -> bool {
        if !self.prefetching.contains(route) {
            self.pause(vec![route.clone()]);
        }
        self.prefetching.insert(route.clone())
    }

    /// When `resume` should be called again, if the slots stay as they are.
    pub fn next_batch(&self) -> Option<Instant> {
        self.has_many_paused().then_some(self.next_batch).filter(|at| *at > Instant::now())
    }

    /// Resumes paused routes that have room, and returns them.
    pub fn resume(&mut self, is_out_of_runs: bool) -> Vec<Route> {
        if self.rotation.is_empty() || (self.next_batch().is_some() && !is_out_of_runs) {
            return Vec::new();
        }
        let free = self.slots.usage().free();
        let mut resumed = Vec::new();
        let mut index = 0;
        while free > 0 && resumed.len() < free.max(RESUME_BATCH) && index < self.rotation.len() {
            match self.slots.has_room(&self.rotation[index].task_type) {
                true => resumed.extend(self.rotation.remove(index)),
                false => index += 1,
            }
        }
        if !resumed.is_empty() {
            for route in &resumed {
                self.paused.remove(route);
            }
            self.consume(resumed.iter().cloned());
            self.next_batch = Instant::now() + RESUME_INTERVAL;
        }
        resumed
    }

    /// Resumes every route, so that all are consumed when the connection is back.
    pub fn resume_all(&mut self) {
        self.paused.clear();
        let routes = std::mem::take(&mut self.rotation);
        self.consume(routes);
    }

    /// Subscribes to the route if its subscription was deferred.
    pub fn found_run_on(&mut self, route: &Route) {
        if let Some(route) = self.unsubscribed.take(route) {
            self.consume([route]);
        }
    }

    fn consume(&self, routes: impl IntoIterator<Item = Route>) {
        for (prefetch, routes) in by_prefetch(routes, &self.slots.usage(), &self.prefetching) {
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
    prefetching: &HashSet<Route>,
) -> BTreeMap<u16, Vec<Route>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for route in routes {
        let extra = if prefetching.contains(&route) { MAX_PREFETCH } else { 0 };
        let prefetch = (usage.max_runs_of(&route.task_type) + extra).min(2 * RunStore::CLAIM_BATCH);
        groups.entry(prefetch as u16).or_default().push(route);
    }
    groups
}

#[cfg(test)]
mod tests {
    use taskbell_core::worker::capacity::SlotLimits;
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;
    use crate::HandlerOptions;

    #[test]
    fn a_route_gets_more_messages_from_its_first_prefetch_until_it_is_paused() {
        let route = Route::new("job", None);
        let types = [(&route.task_type, HandlerOptions::new())];
        let slots = Slots::new(SlotLimits::strict(16), None, types.into_iter());
        let ((commands, mut sent), (_, events)) = (unbounded_channel(), unbounded_channel());
        let mut listener = Listener::of(Subscription { events, commands }, slots, HashSet::new());
        let mut resume = |listener: &mut Listener| {
            listener.resume(true);
            let limits = std::iter::from_fn(|| sent.try_recv().ok());
            Vec::from_iter(limits.filter_map(|command| match command {
                Command::Resume(_, limit) => Some(limit),
                _ => None,
            }))
        };

        assert!(listener.allow_prefetch(&route));
        assert_eq!(resume(&mut listener), [80]);
        assert!(!listener.allow_prefetch(&route));
        assert!(resume(&mut listener).is_empty());
        listener.pause(vec![route.clone()]);
        assert_eq!(resume(&mut listener), [16]);
    }
}
