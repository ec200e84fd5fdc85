//! Finding queued runs in the database: those whose message was lost, or all of them while there
//! is no broker.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use taskbell_backends::broker::RunMessage;
use taskbell_backends::store::{QueueHead, Store, StoreError};
use taskbell_core::run::route::Route;
use taskbell_core::time;
use tokio::time::Instant;

use super::inbox::{Inbox, in_turn};

/// How long a message gets to arrive.
pub(crate) const TIMEOUT: Duration = Duration::from_millis(500);
/// How far messages may overtake each other, with several servers and workers.
const DISORDER: Duration = Duration::from_secs(2);
/// A sweep reads from at least this many queues, as the runs of some may be locked.
const MIN_QUEUES: usize = 8;
/// How often one sweep tries further queues, when others have emptied those that it chose.
const MAX_READS: usize = 16;
const MAX_CROWDED: usize = 32;

/// More runs than fit, because other workers may be taking the first.
pub(crate) fn with_spares(room: usize) -> usize {
    (room + 4) * 2
}

/// What the broker delivered over a stretch of time.
#[derive(Default)]
struct Deliveries {
    /// By route and priority, the time that the oldest was queued.
    oldest: HashMap<Route, HashMap<u8, Timestamp>>,
    worker_was_full: bool,
}

/// Tells runs that stand in a moving queue from runs that the queue has lost.
#[derive(Default)]
pub(crate) struct Sweeper {
    current: Deliveries,
    previous: Deliveries,
    /// By priority and route, the queues that held runs when they were last listed.
    queues: BTreeMap<u8, BTreeMap<Route, QueueHead>>,
    listed: Option<Listed>,
    /// A few of the routes whose runs the last sweep left for lack of room.
    pub crowded: Vec<Route>,
}

struct Listed {
    at: Instant,
    /// By the database's clock.
    now: Timestamp,
    /// How long the list must last for its cost to be small.
    rest: Duration,
    has_given_runs: bool,
}

pub(crate) struct Wanted<'a, F> {
    pub routes: &'a HashSet<Route>,
    /// How many runs of a route may start; `None` for one that is not to be swept now.
    pub room: F,
    /// Says whose turn it is.
    pub inbox: &'a Inbox,
    /// If so, only the runs whose message is lost are wanted.
    pub expects_messages: bool,
    pub runs: usize,
    /// How many to read, for that many to start.
    pub most: usize,
}

impl Sweeper {
    pub fn delivered(&mut self, notice: &RunMessage) {
        let priorities = self.current.oldest.entry(notice.route.clone()).or_default();
        let oldest = priorities.entry(notice.priority).or_insert(notice.queued_at);
        *oldest = notice.queued_at.min(*oldest);
    }

    pub fn worker_is_full(&mut self) {
        self.current.worker_was_full = true;
    }

    /// Called each time that the worker has listened for `TIMEOUT`.
    pub fn begin_stretch(&mut self) {
        self.previous = std::mem::take(&mut self.current);
    }

    /// Reads a few queues, by priority and in turn, so that its cost is the same however many
    /// types and runs are waiting.
    pub async fn sweep(
        &mut self,
        store: &Store,
        wanted: Wanted<'_, impl Fn(&Route) -> Option<usize>>,
    ) -> Result<Vec<RunMessage>, StoreError> {
        let now = self.list_queues(store, wanted.routes).await?;
        for _ in 0..MAX_READS {
            let chosen = self.choose(&wanted, now);
            if chosen.is_empty() {
                break;
            }
            let mut found = Vec::new();
            for ((queue, ..), runs) in chosen.iter().zip(store.queues().queued_in(&chosen).await?) {
                let QueueHead { route, priority, since: queued_at } = queue.clone();
                if runs.is_empty() {
                    self.queues.entry(priority).or_default().remove(&route);
                }
                let notice = |run| RunMessage { run, route: route.clone(), priority, queued_at };
                found.extend(runs.into_iter().map(notice));
            }
            if let Some(listed) = self.listed.as_mut().filter(|_| !found.is_empty()) {
                listed.has_given_runs = true;
                return Ok(found);
            }
        }
        Ok(Vec::new())
    }

    /// Lists them again if the list has had its time or is used up. Gives the time of the list.
    async fn list_queues(
        &mut self,
        store: &Store,
        routes: &HashSet<Route>,
    ) -> Result<Timestamp, StoreError> {
        let is_empty = self.queues.values().all(BTreeMap::is_empty);
        let is_good = |it: &&Listed| it.at.elapsed() < it.rest && !(is_empty && it.has_given_runs);
        if let Some(listed) = self.listed.as_ref().filter(is_good) {
            return Ok(listed.now);
        }
        let heads = store.queues().queue_heads(Some(routes)).await?;
        self.queues.clear();
        for queue in heads.queues {
            self.queues.entry(queue.priority).or_default().insert(queue.route.clone(), queue);
        }
        let (at, now, rest) = (Instant::now(), heads.now, heads.rest);
        self.listed = Some(Listed { at, now, rest, has_given_runs: false });
        Ok(now)
    }

    /// The queues to read, each with the latest time and the number of the runs to read from it.
    fn choose(
        &mut self,
        wanted: &Wanted<'_, impl Fn(&Route) -> Option<usize>>,
        now: Timestamp,
    ) -> Vec<(QueueHead, Option<Timestamp>, usize)> {
        let (mut chosen, mut crowded) = (Vec::new(), Vec::new());
        for (priority, routes) in self.queues.iter().rev() {
            let turns = in_turn(routes, wanted.inbox.last_served(*priority));
            let due = turns.filter_map(|(route, queue)| {
                // A time in the future is from before the database's clock was set back.
                let until = match wanted.expects_messages && queue.since <= now {
                    true => Some(self.lost_until(queue, now).filter(|it| queue.since <= *it)?),
                    false => None,
                };
                let room = (wanted.room)(route)?;
                if room == 0 && crowded.len() < MAX_CROWDED {
                    crowded.push(route.clone());
                }
                (room > 0).then_some((queue, until, room))
            });
            let due: Vec<_> = due.take(wanted.runs.max(MIN_QUEUES) - chosen.len()).collect();
            let each = (wanted.most / due.len().max(1)).max(wanted.most.min(2));
            let share = |(queue, until, room): (&QueueHead, _, _)| {
                (queue.clone(), until, each.min(with_spares(room)))
            };
            chosen.extend(due.into_iter().map(share));
        }
        self.crowded = crowded;
        chosen
    }

    /// Runs queued by this time would have been delivered, had their messages not been lost.
    fn lost_until(&self, queue: &QueueHead, now: Timestamp) -> Option<Timestamp> {
        let stretches = [&self.previous, &self.current];
        let delivered = || stretches.iter().filter_map(|it| it.oldest.get(&queue.route)).flatten();
        let peers = delivered().filter(|(priority, _)| **priority == queue.priority);
        if let Some(oldest) = peers.map(|(_, oldest)| *oldest).min() {
            return Some(time::before(oldest, DISORDER));
        }
        let behind_others = stretches.iter().any(|it| it.worker_was_full)
            && delivered().any(|(priority, _)| *priority > queue.priority);
        (!behind_others).then(|| time::before(now, TIMEOUT))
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
        sweeper.begin_stretch();
        sweeper
    }

    #[test]
    fn a_moving_queue_has_lost_only_what_it_has_passed() {
        let mut sweeper = after_delivery(2, at(50));
        assert_eq!(lost_until(&sweeper, 2), Some(at(48)));
        sweeper.begin_stretch();
        assert_eq!(lost_until(&sweeper, 2), Some(at(100) - TIMEOUT));
    }

    #[test]
    fn a_lower_priority_is_not_lost_while_a_higher_one_fills_the_worker() {
        let mut sweeper = after_delivery(2, at(50));
        assert_eq!(lost_until(&sweeper, 1), Some(at(100) - TIMEOUT));
        sweeper.worker_is_full();
        assert_eq!(lost_until(&sweeper, 1), None);
        assert_eq!(lost_until(&sweeper, 3), Some(at(100) - TIMEOUT));
    }
}
