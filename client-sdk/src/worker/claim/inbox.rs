//! The runs that a worker has heard of and not yet tried to claim.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};

use taskbell_backends::broker::{Receipt, RunMessage};
use taskbell_backends::store::Offer;
use taskbell_core::run::Via;
use taskbell_core::run::route::Route;
use tokio::time::Instant;

pub(crate) struct Letter {
    pub notice: RunMessage,
    /// `None` for what a sweep found.
    pub receipt: Option<Receipt>,
    pub arrived: Instant,
}

impl Letter {
    pub fn new(notice: RunMessage, receipt: Option<Receipt>) -> Self {
        Self { notice, receipt, arrived: Instant::now() }
    }

    pub fn offer(&self) -> Offer {
        let via = if self.receipt.is_some() { Via::Queue } else { Via::Sweep };
        Offer { run: self.notice.run.clone(), via }
    }
}

/// Gives the highest priority first, and within one lets routes take turns.
#[derive(Default)]
pub(crate) struct Inbox {
    /// No map or queue in here is empty.
    piles: BTreeMap<u8, BTreeMap<Route, VecDeque<Letter>>>,
    last_served: BTreeMap<u8, Route>,
}

impl Inbox {
    pub fn is_empty(&self) -> bool {
        self.piles.is_empty()
    }

    pub fn push(&mut self, letter: Letter) {
        let routes = self.piles.entry(letter.notice.priority).or_default();
        let pile = routes.entry(letter.notice.route.clone()).or_default();
        let older = pile.iter().rposition(|it| it.notice.queued_at <= letter.notice.queued_at);
        pile.insert(older.map_or(0, |index| index + 1), letter);
    }

    /// The priority and route whose turn it is, of the routes that have room.
    pub fn next(&self, has_room: impl Fn(&Route) -> bool) -> Option<(u8, &Route)> {
        self.piles.iter().rev().find_map(|(priority, routes)| {
            let mut routes = in_turn(routes, self.last_served(*priority)).map(|(route, _)| route);
            Some((*priority, routes.find(|route| has_room(route))?))
        })
    }

    pub fn pop(&mut self, has_room: impl Fn(&Route) -> bool) -> Option<Letter> {
        let (priority, route) = self.next(has_room).map(|(it, route)| (it, route.clone()))?;
        let routes = self.piles.get_mut(&priority)?;
        let pile = routes.get_mut(&route)?;
        let letter = pile.pop_front();
        if pile.is_empty() {
            routes.remove(&route);
        }
        if routes.is_empty() {
            self.piles.remove(&priority);
        }
        self.last_served.insert(priority, route);
        letter
    }

    pub fn last_served(&self, priority: u8) -> Option<&Route> {
        self.last_served.get(&priority)
    }

    /// The first letter of each route and priority, the highest priority first.
    pub fn fronts(&self) -> impl Iterator<Item = &Letter> {
        self.piles.values().rev().flat_map(BTreeMap::values).filter_map(VecDeque::front)
    }

    /// Keeps those of the route's letters for which `keep` holds.
    pub fn retain(&mut self, route: &Route, keep: impl Fn(&Letter) -> bool) {
        for routes in self.piles.values_mut() {
            let Some(pile) = routes.get_mut(route) else { continue };
            pile.retain(&keep);
            if pile.is_empty() {
                routes.remove(route);
            }
        }
        self.piles.retain(|_, routes| !routes.is_empty());
    }
}

/// Each route once, starting after `last`.
pub(crate) fn in_turn<'a, T>(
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
        let letters =
            [("a", 2, 2), ("a", 2, 1), ("a", 2, 3), ("b", 2, 9), ("c", 0, 0), ("c", 4, 9)];
        for (task_type, priority, second) in letters {
            let notice = RunMessage {
                run: RunKey { task_id: format!("{task_type}{second}"), shard: 0 },
                route: Route::new(task_type, None),
                priority,
                queued_at: Timestamp::from_second(second).unwrap(),
            };
            inbox.push(Letter::new(notice, None));
        }
        assert_eq!(inbox.next(|route| route.task_type.as_str() == "b").map(|it| it.0), Some(2));
        let order: Vec<_> =
            std::iter::from_fn(|| inbox.pop(|_| true)).map(|it| it.notice.run.task_id).collect();
        assert_eq!(order, ["c9", "a1", "b9", "a2", "a3", "c0"]);
        assert!(inbox.is_empty());
    }
}
