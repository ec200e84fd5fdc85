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
/// After a route with a raised consumer limit is paused, no limit is raised for this long. The
/// worker could otherwise keep taking more messages than it can use, and requeuing them.
const RAISE_DELAY: Duration = Duration::from_secs(10);

pub(super) struct Listener {
    subscription: Subscription,
    slots: Slots,
    paused: HashSet<Route>,
    /// The paused routes, in the order in which they will be resumed.
    rotation: VecDeque<Route>,
    unsubscribed: HashSet<Route>,
    /// The routes whose consumer limit includes the runs that the worker prefetches.
    raised: HashSet<Route>,
    /// No consumer limit is raised before this time.
    next_raise: Instant,
    next_batch: Instant,
}

impl Listener {
    pub fn new(broker: &dyn Broker, app: &str, routes: &HashSet<Route>, slots: Slots) -> Self {
        let is_eager = |route: &Route| route.worker.is_none() || routes.len() <= MAX_EAGER_ROUTES;
        let (eager, unsubscribed): (HashSet<_>, _) = routes.iter().cloned().partition(is_eager);
        let mut groups = by_consumer_limit(eager, &slots.usage(), &HashSet::new());
        let (limit, first) = groups.pop_last().unwrap_or_default();
        let listener = Self::of(broker.subscribe(app, first, limit), slots, unsubscribed);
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
            raised: HashSet::new(),
            next_raise: Instant::now(),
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
            if self.raised.remove(route) {
                self.next_raise = Instant::now() + RAISE_DELAY;
            }
        }
        if !routes.is_empty() {
            self.rotation.extend(routes.iter().cloned());
            self.command(Command::Pause(routes));
        }
    }

    /// Lets the broker deliver the runs that the worker prefetches too, until the route is next
    /// paused. This replaces the consumer, because an open one's limit is fixed.
    pub fn raise_consumer_limit(&mut self, route: Route) {
        let may_raise = !self.is_paused(&route) && self.next_raise <= Instant::now();
        if may_raise && self.raised.insert(route.clone()) {
            self.command(Command::Pause(vec![route.clone()]));
            self.consume([route]);
        }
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
        for (limit, routes) in by_consumer_limit(routes, &self.slots.usage(), &self.raised) {
            self.command(Command::Resume(routes, limit));
        }
    }

    fn command(&self, command: Command) {
        let _ = self.subscription.commands.send(command);
    }
}

/// Groups routes by the most unacknowledged messages that the broker may deliver.
fn by_consumer_limit(
    routes: impl IntoIterator<Item = Route>,
    usage: &Usage,
    raised: &HashSet<Route>,
) -> BTreeMap<u16, Vec<Route>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for route in routes {
        let extra = if raised.contains(&route) { MAX_PREFETCH } else { 0 };
        let limit = (usage.max_runs_of(&route.task_type) + extra).min(2 * RunStore::CLAIM_BATCH);
        groups.entry(limit as u16).or_default().push(route);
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
    fn a_consumer_limit_is_raised_once_and_stays_low_after_a_requeue() {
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

        listener.raise_consumer_limit(route.clone());
        listener.raise_consumer_limit(route.clone());
        assert_eq!(resume(&mut listener), [80]);
        listener.pause(vec![route.clone()]);
        assert_eq!(resume(&mut listener), [16]);
        listener.raise_consumer_limit(route.clone());
        assert!(resume(&mut listener).is_empty());
    }
}
