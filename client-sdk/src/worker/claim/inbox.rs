//! The runs that a worker knows of and has not yet tried to claim.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};

use taskbell_backends::broker::{Receipt, RunMessage};
use taskbell_backends::store::Offer;
use taskbell_core::route::Route;
use taskbell_core::run::Via;
use tokio::time::Instant;

/// A run that the worker may try to claim.
pub(super) struct Candidate {
    pub message: RunMessage,
    /// `None` if a sweep found the run.
    pub receipt: Option<Receipt>,
    pub arrived: Instant,
    /// A claim has found that it may not be prefetched.
    pub needs_slot: bool,
}

impl Candidate {
    pub fn new(message: RunMessage, receipt: Option<Receipt>) -> Self {
        Self { message, receipt, arrived: Instant::now(), needs_slot: false }
    }

    pub fn offer(&self, has_slot: bool) -> Offer {
        let via = if self.receipt.is_some() { Via::Queue } else { Via::Sweep };
        Offer { run: self.message.run.clone(), via, has_slot }
    }
}

/// Yields the highest priority first. Within a priority, the routes take turns.
#[derive(Default)]
pub(super) struct Inbox {
    /// No map or queue in here is empty.
    queues: BTreeMap<u8, BTreeMap<Route, VecDeque<Candidate>>>,
    last_served: BTreeMap<u8, Route>,
}

impl Inbox {
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn push(&mut self, candidate: Candidate) {
        let routes = self.queues.entry(candidate.message.priority).or_default();
        let queue = routes.entry(candidate.message.route.clone()).or_default();
        let older =
            queue.iter().rposition(|other| other.message.queued_at <= candidate.message.queued_at);
        queue.insert(older.map_or(0, |index| index + 1), candidate);
    }

    /// Returns a candidate that was popped to the front of its queue.
    pub fn put_back(&mut self, candidate: Candidate) {
        let routes = self.queues.entry(candidate.message.priority).or_default();
        routes.entry(candidate.message.route.clone()).or_default().push_front(candidate);
    }

    /// The candidate that is next in turn, whether or not its route has room.
    pub fn peek(&self) -> Option<&Candidate> {
        let (priority, route) = self.next(|_| true)?;
        self.queues[&priority][route].front()
    }

    /// Returns the priority and route that are next in turn, among the routes that have room.
    pub fn next(&self, has_room: impl Fn(&Route) -> bool) -> Option<(u8, &Route)> {
        self.queues.iter().rev().find_map(|(priority, routes)| {
            let mut routes =
                round_robin(routes, self.last_served(*priority)).map(|(route, _)| route);
            Some((*priority, routes.find(|route| has_room(route))?))
        })
    }

    pub fn pop(&mut self, has_room: impl Fn(&Route) -> bool) -> Option<Candidate> {
        let (priority, route) =
            self.next(has_room).map(|(priority, route)| (priority, route.clone()))?;
        let routes = self.queues.get_mut(&priority)?;
        let queue = routes.get_mut(&route)?;
        let candidate = queue.pop_front();
        if queue.is_empty() {
            routes.remove(&route);
        }
        if routes.is_empty() {
            self.queues.remove(&priority);
        }
        self.last_served.insert(priority, route);
        candidate
    }

    pub fn last_served(&self, priority: u8) -> Option<&Route> {
        self.last_served.get(&priority)
    }

    /// The first candidate of each route and priority, highest priority first.
    pub fn fronts(&self) -> impl Iterator<Item = &Candidate> {
        self.queues.values().rev().flat_map(BTreeMap::values).filter_map(VecDeque::front)
    }

    /// Drops the route's candidates for which `keep` is false.
    pub fn retain(&mut self, route: &Route, keep: impl Fn(&Candidate) -> bool) {
        for routes in self.queues.values_mut() {
            let Some(queue) = routes.get_mut(route) else { continue };
            queue.retain(&keep);
            if queue.is_empty() {
                routes.remove(route);
            }
        }
        self.queues.retain(|_, routes| !routes.is_empty());
    }
}

/// Iterates over the routes round-robin, starting after `last`.
pub(super) fn round_robin<'a, T>(
    routes: &'a BTreeMap<Route, T>,
    last: Option<&Route>,
) -> impl Iterator<Item = (&'a Route, &'a T)> + use<'a, T> {
    let later = routes.range::<Route, _>((last.map_or(Unbounded, Excluded), Unbounded));
    later.chain(last.map(|last| routes.range::<Route, _>(..=last)).into_iter().flatten())
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use taskbell_core::run::RunKey;

    use super::*;

    #[test]
    fn priority_comes_first_then_routes_take_turns_then_age() {
        let mut inbox = Inbox::default();
        let candidates =
            [("a", 2, 2), ("a", 2, 1), ("a", 2, 3), ("b", 2, 9), ("c", 0, 0), ("c", 4, 9)];
        for (task_type, priority, second) in candidates {
            let message = RunMessage {
                run: RunKey { task_id: format!("{task_type}{second}"), shard: 0 },
                route: Route::new(task_type, None),
                priority,
                queued_at: Timestamp::from_second(second).unwrap(),
            };
            inbox.push(Candidate::new(message, None));
        }
        assert_eq!(inbox.next(|route| route.task_type.as_str() == "b").map(|it| it.0), Some(2));
        let order: Vec<_> =
            std::iter::from_fn(|| inbox.pop(|_| true)).map(|it| it.message.run.task_id).collect();
        assert_eq!(order, ["c9", "a1", "b9", "a2", "a3", "c0"]);
        assert!(inbox.is_empty());
    }
}
