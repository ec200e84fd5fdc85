//! Polls the database for queued runs: those whose message was lost, or all of them while there is
//! no broker.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use taskbell_backends::broker::RunMessage;
use taskbell_backends::store::{QueueHead, QueueStore, StoreError};
use taskbell_core::route::Route;
use taskbell_core::time;
use tokio::time::Instant;

use super::inbox::{Inbox, round_robin};
use crate::worker::announce::DELIVERY_TIMEOUT;

/// How far out of order messages may arrive when there are several servers and workers.
const MAX_REORDERING: Duration = Duration::from_secs(2);
/// A sweep reads from at least this many queues, as the runs of some may be locked.
const MIN_QUEUES: usize = 8;
/// The most reads in one sweep. It reads again when other workers have emptied the chosen queues.
const MAX_READS: usize = 16;
/// The most routes to remember in `Sweeper::without_room`.
const MAX_WITHOUT_ROOM: usize = 32;

/// How many runs to read for `room` free slots. It is more, because other workers may be claiming
/// the first ones.
pub(super) fn with_spares(room: usize) -> usize {
    (room + 4) * 2
}

/// What the broker delivered during one interval of `DELIVERY_TIMEOUT`.
#[derive(Default)]
struct Deliveries {
    /// The earliest queue time among the delivered runs, by route and priority.
    oldest: HashMap<Route, HashMap<u8, Timestamp>>,
    worker_was_full: bool,
}

/// Distinguishes runs that are waiting in a moving queue from runs whose message was lost.
#[derive(Default)]
pub(super) struct Sweeper {
    current: Deliveries,
    previous: Deliveries,
    /// By priority and route, the queues that held runs when they were last listed.
    queues: BTreeMap<u8, BTreeMap<Route, QueueHead>>,
    listed: Option<Listed>,
    /// A few of the routes whose runs the last sweep left for lack of room.
    pub without_room: Vec<Route>,
}

struct Listed {
    at: Instant,
    /// The time of the listing on the database's clock.
    now: Timestamp,
    /// How long to reuse the list, so that listing takes little of the database's time.
    reuse_for: Duration,
    has_given_runs: bool,
}

/// What one sweep should look for.
pub(super) struct SweepRequest<'a, F> {
    pub routes: &'a HashSet<Route>,
    /// How many runs of a route may start; `None` for one that is not to be swept now.
    pub room: F,
    /// Knows which route is next in turn.
    pub inbox: &'a Inbox,
    /// If true, the sweep looks only for runs whose message was lost.
    pub expects_messages: bool,
    /// How many runs the worker wants to start.
    pub runs: usize,
    /// How many runs to read in order to start that many.
    pub read_limit: usize,
}

impl Sweeper {
    pub fn delivered(&mut self, message: &RunMessage) {
        let priorities = self.current.oldest.entry(message.route.clone()).or_default();
        let oldest = priorities.entry(message.priority).or_insert(message.queued_at);
        *oldest = message.queued_at.min(*oldest);
    }

    pub fn note_worker_full(&mut self) {
        self.current.worker_was_full = true;
    }

    /// Starts a new interval. Call it each time the worker has listened for `DELIVERY_TIMEOUT`.
    pub fn begin_interval(&mut self) {
        self.previous = std::mem::take(&mut self.current);
    }

    /// Reads a few queues, by priority and then round-robin, so that the cost is the same however
    /// many types and runs are waiting.
    pub async fn sweep(
        &mut self,
        store: &QueueStore,
        request: SweepRequest<'_, impl Fn(&Route) -> Option<usize>>,
    ) -> Result<Vec<RunMessage>, StoreError> {
        let now = self.list_queues(store, request.routes).await?;
        for _ in 0..MAX_READS {
            let chosen = self.choose(&request, now);
            if chosen.is_empty() {
                break;
            }
            let mut found = Vec::new();
            for ((queue, ..), runs) in chosen.iter().zip(store.queued_in(&chosen).await?) {
                let QueueHead { route, priority, since: queued_at } = queue.clone();
                if runs.is_empty() {
                    self.queues.entry(priority).or_default().remove(&route);
                }
                let message = |run| RunMessage { run, route: route.clone(), priority, queued_at };
                found.extend(runs.into_iter().map(message));
            }
            if let Some(listed) = self.listed.as_mut().filter(|_| !found.is_empty()) {
                listed.has_given_runs = true;
                return Ok(found);
            }
        }
        Ok(Vec::new())
    }

    /// Lists the queues again if the list is stale or used up. Returns the time of the list.
    async fn list_queues(
        &mut self,
        store: &QueueStore,
        routes: &HashSet<Route>,
    ) -> Result<Timestamp, StoreError> {
        let is_empty = self.queues.values().all(BTreeMap::is_empty);
        let is_usable = |list: &&Listed| {
            list.at.elapsed() < list.reuse_for && !(is_empty && list.has_given_runs)
        };
        if let Some(listed) = self.listed.as_ref().filter(is_usable) {
            return Ok(listed.now);
        }
        let heads = store.waiting_queues(Some(routes)).await?;
        self.queues.clear();
        for queue in heads.queues {
            self.queues.entry(queue.priority).or_default().insert(queue.route.clone(), queue);
        }
        self.listed = Some(Listed {
            at: Instant::now(),
            now: heads.now,
            reuse_for: heads.min_poll_interval,
            has_given_runs: false,
        });
        Ok(heads.now)
    }

    /// Chooses the queues to read, each with the latest queue time and the number of runs to read.
    fn choose(
        &mut self,
        request: &SweepRequest<'_, impl Fn(&Route) -> Option<usize>>,
        now: Timestamp,
    ) -> Vec<(QueueHead, Option<Timestamp>, usize)> {
        let mut chosen = Vec::new();
        let mut without_room = Vec::new();
        for (priority, routes) in self.queues.iter().rev() {
            let rotation = round_robin(routes, request.inbox.last_served(*priority));
            let due = rotation.filter_map(|(route, queue)| {
                // A time in the future is from before the database's clock was set back.
                let until = match request.expects_messages && queue.since <= now {
                    true => {
                        Some(self.lost_until(queue, now).filter(|until| queue.since <= *until)?)
                    }
                    false => None,
                };
                let room = (request.room)(route)?;
                if room == 0 && without_room.len() < MAX_WITHOUT_ROOM {
                    without_room.push(route.clone());
                }
                (room > 0).then_some((queue, until, room))
            });
            let due: Vec<_> = due.take(request.runs.max(MIN_QUEUES) - chosen.len()).collect();
            let each = (request.read_limit / due.len().max(1)).max(request.read_limit.min(2));
            let share = |(queue, until, room): (&QueueHead, _, _)| {
                (queue.clone(), until, each.min(with_spares(room)))
            };
            chosen.extend(due.into_iter().map(share));
        }
        self.without_room = without_room;
        chosen
    }

    /// Returns a time such that runs queued by then would have been delivered, unless their
    /// messages were lost. Returns `None` if higher priorities explain the lack of deliveries.
    fn lost_until(&self, queue: &QueueHead, now: Timestamp) -> Option<Timestamp> {
        let intervals = [&self.previous, &self.current];
        let delivered =
            || intervals.iter().filter_map(|interval| interval.oldest.get(&queue.route)).flatten();
        let peers = delivered().filter(|(priority, _)| **priority == queue.priority);
        if let Some(oldest) = peers.map(|(_, oldest)| *oldest).min() {
            return Some(time::before(oldest, MAX_REORDERING));
        }
        let behind_others = intervals.iter().any(|interval| interval.worker_was_full)
            && delivered().any(|(priority, _)| *priority > queue.priority);
        (!behind_others).then(|| time::before(now, DELIVERY_TIMEOUT))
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
        let queue = QueueHead { route: Route::new("mail", None), priority, since: at(0) };
        sweeper.lost_until(&queue, at(100))
    }

    fn after_delivery(priority: u8, queued_at: Timestamp) -> Sweeper {
        let mut sweeper = Sweeper::default();
        let run = RunKey { task_id: "t".into(), shard: 0 };
        sweeper.delivered(&RunMessage {
            run,
            route: Route::new("mail", None),
            priority,
            queued_at,
        });
        sweeper.begin_interval();
        sweeper
    }

    #[test]
    fn only_runs_older_than_the_deliveries_count_as_lost() {
        let mut sweeper = after_delivery(2, at(50));
        assert_eq!(lost_until(&sweeper, 2), Some(at(48)));
        sweeper.begin_interval();
        assert_eq!(lost_until(&sweeper, 2), Some(at(100) - DELIVERY_TIMEOUT));
    }

    #[test]
    fn a_lower_priority_is_not_lost_while_a_higher_one_fills_the_worker() {
        let mut sweeper = after_delivery(2, at(50));
        assert_eq!(lost_until(&sweeper, 1), Some(at(100) - DELIVERY_TIMEOUT));
        sweeper.note_worker_full();
        assert_eq!(lost_until(&sweeper, 1), None);
        assert_eq!(lost_until(&sweeper, 3), Some(at(100) - DELIVERY_TIMEOUT));
    }
}
