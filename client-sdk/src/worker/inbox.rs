//! The runs that a worker has heard of and not yet tried to claim.

use std::collections::{BTreeMap, VecDeque};

use taskbell_backends::broker::{Notice, Receipt};
use taskbell_backends::store::Offer;
use taskbell_core::route::Route;
use taskbell_core::run::Via;
use tokio::time::Instant;

pub(super) struct Letter {
    pub notice: Notice,
    /// `None` for what a sweep found.
    pub receipt: Option<Receipt>,
    pub arrived: Instant,
}

impl Letter {
    pub fn new(notice: Notice, receipt: Option<Receipt>) -> Self {
        Self { notice, receipt, arrived: Instant::now() }
    }

    pub fn offer(&self) -> Offer {
        let via = if self.receipt.is_some() { Via::Queue } else { Via::Sweep };
        Offer { run: self.notice.run.clone(), via }
    }
}

/// Gives the highest priority first, and within one lets routes take turns.
#[derive(Default)]
pub(super) struct Inbox {
    /// No map or queue in here is empty.
    piles: BTreeMap<u8, BTreeMap<Route, VecDeque<Letter>>>,
    last_served: BTreeMap<u8, Route>,
}

impl Inbox {
    pub fn is_empty(&self) -> bool {
        self.piles.is_empty()
    }

    pub fn len(&self) -> usize {
        self.piles.values().flat_map(BTreeMap::values).map(VecDeque::len).sum()
    }

    pub fn push(&mut self, letter: Letter) {
        let routes = self.piles.entry(letter.notice.priority).or_default();
        let pile = routes.entry(letter.notice.route.clone()).or_default();
        let older = pile.iter().rposition(|it| it.notice.queued_at <= letter.notice.queued_at);
        pile.insert(older.map_or(0, |index| index + 1), letter);
    }

    pub fn pop(&mut self) -> Option<Letter> {
        let mut highest = self.piles.last_entry()?;
        let last = self.last_served.get(highest.key());
        let routes = highest.get();
        let route =
            routes.keys().find(|route| Some(*route) > last).or(routes.keys().next())?.clone();
        let pile = highest.get_mut().get_mut(&route)?;
        let letter = pile.pop_front();
        if pile.is_empty() {
            highest.get_mut().remove(&route);
        }
        self.last_served.insert(*highest.key(), route);
        if highest.get().is_empty() {
            highest.remove();
        }
        letter
    }

    /// When the longest-waiting letter of the highest priority arrived.
    pub fn waiting_since(&self) -> Option<Instant> {
        let (_, routes) = self.piles.last_key_value()?;
        routes.values().filter_map(|pile| Some(pile.front()?.arrived)).min()
    }

    /// The first letter of each route and priority.
    pub fn fronts(&self) -> impl Iterator<Item = &Letter> {
        self.piles.values().flat_map(BTreeMap::values).filter_map(VecDeque::front)
    }

    pub fn retain(&mut self, keep: impl Fn(&Letter) -> bool) {
        for routes in self.piles.values_mut() {
            routes.values_mut().for_each(|pile| pile.retain(&keep));
            routes.retain(|_, pile| !pile.is_empty());
        }
        self.piles.retain(|_, routes| !routes.is_empty());
    }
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
            let notice = Notice {
                run: RunKey { task_id: format!("{task_type}{second}"), shard: 0 },
                route: Route::new(task_type, None),
                priority,
                queued_at: Timestamp::from_second(second).unwrap(),
            };
            inbox.push(Letter::new(notice, None));
        }
        let order: Vec<_> =
            std::iter::from_fn(|| inbox.pop()).map(|it| it.notice.run.task_id).collect();
        assert_eq!(order, ["c9", "a1", "b9", "a2", "a3", "c0"]);
        assert!(inbox.is_empty());
    }
}
