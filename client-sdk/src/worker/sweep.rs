//! Finding queued runs in the database: those whose message was lost, or all of them while there
//! is no broker.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use taskbell_backends::broker::Notice;
use taskbell_backends::store::{Queue, Store, StoreError};
use taskbell_core::route::Route;
use taskbell_core::time;

/// How long a message gets to arrive.
pub(super) const PATIENCE: Duration = Duration::from_millis(500);
/// How far messages may overtake each other, with several servers and workers.
const DISORDER: Duration = Duration::from_secs(2);

/// What the broker delivered over a stretch of time.
#[derive(Default)]
struct Deliveries {
    /// By route and priority, the time that the oldest was queued.
    oldest: HashMap<Route, HashMap<u8, Timestamp>>,
    worker_was_full: bool,
}

/// Tells runs that stand in a moving queue from runs that the queue has lost.
#[derive(Default)]
pub(super) struct Sweeper {
    current: Deliveries,
    previous: Deliveries,
}

impl Sweeper {
    pub fn delivered(&mut self, notice: &Notice) {
        let priorities = self.current.oldest.entry(notice.route.clone()).or_default();
        let oldest = priorities.entry(notice.priority).or_insert(notice.queued_at);
        *oldest = notice.queued_at.min(*oldest);
    }

    pub fn worker_is_full(&mut self) {
        self.current.worker_was_full = true;
    }

    /// Called each time that the worker has listened for `PATIENCE`.
    pub fn begin_stretch(&mut self) {
        self.previous = std::mem::take(&mut self.current);
    }

    /// Up to `most` runs from each queue. While `expect_messages`, only those whose message is lost.
    pub async fn sweep(
        &self,
        store: &Store,
        routes: &HashSet<Route>,
        expect_messages: bool,
        most: usize,
    ) -> Result<Vec<Notice>, StoreError> {
        let (queues, now) = store.queues().await?;
        let mut found = Vec::new();
        for queue in queues.iter().filter(|queue| routes.contains(&queue.route)) {
            let until = if expect_messages { self.lost_until(queue, now) } else { Some(now) };
            let Some(until) = until.filter(|until| queue.since <= *until) else { continue };
            let Queue { route, priority, since, .. } = queue;
            let notice =
                |run| Notice { run, route: route.clone(), priority: *priority, queued_at: *since };
            found.extend(store.queued(queue, until, most).await?.into_iter().map(notice));
        }
        Ok(found)
    }

    /// Runs queued by this time would have been delivered, had their messages not been lost.
    fn lost_until(&self, queue: &Queue, now: Timestamp) -> Option<Timestamp> {
        let stretches = [&self.previous, &self.current];
        let delivered = || stretches.iter().filter_map(|it| it.oldest.get(&queue.route)).flatten();
        let peers = delivered().filter(|(priority, _)| **priority == queue.priority);
        if let Some(oldest) = peers.map(|(_, oldest)| *oldest).min() {
            return Some(time::before(oldest, DISORDER));
        }
        let behind_others = stretches.iter().any(|it| it.worker_was_full)
            && delivered().any(|(priority, _)| *priority > queue.priority);
        (!behind_others).then(|| time::before(now, PATIENCE))
    }
}

#[cfg(test)]
mod tests {
    use taskbell_core::run::RunKey;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn lost_until(sweeper: &Sweeper, priority: u8) -> Option<Timestamp> {
        let queue = Queue { route: Route::new("mail", None), priority, runs: 1, since: at(0) };
        sweeper.lost_until(&queue, at(100))
    }

    fn after_delivery(priority: u8, queued_at: Timestamp) -> Sweeper {
        let mut sweeper = Sweeper::default();
        let run = RunKey { task_id: "t".into(), shard: 0 };
        sweeper.delivered(&Notice { run, route: Route::new("mail", None), priority, queued_at });
        sweeper.begin_stretch();
        sweeper
    }

    #[test]
    fn a_moving_queue_has_lost_only_what_it_has_passed() {
        let mut sweeper = after_delivery(2, at(50));
        assert_eq!(lost_until(&sweeper, 2), Some(at(48)));
        sweeper.begin_stretch();
        assert_eq!(lost_until(&sweeper, 2), Some(at(100) - PATIENCE));
    }

    #[test]
    fn a_lower_priority_is_not_lost_while_a_higher_one_fills_the_worker() {
        let mut sweeper = after_delivery(2, at(50));
        assert_eq!(lost_until(&sweeper, 1), Some(at(100) - PATIENCE));
        sweeper.worker_is_full();
        assert_eq!(lost_until(&sweeper, 1), None);
        assert_eq!(lost_until(&sweeper, 3), Some(at(100) - PATIENCE));
    }
}
