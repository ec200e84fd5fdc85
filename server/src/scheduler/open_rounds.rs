//! The loop that opens rounds and queues retries when they are due.
//!
//! Due tasks are handled by queue: a route and a priority.

mod blocked;

use std::time::Duration;

use jiff::Timestamp;
use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::{
    Audience, Dispatcher, DueQueue, DueWork, Findings, OpenCounts, QueueRoom, Store, StoreError,
};
use taskbell_core::duration::next_backoff;
use taskbell_core::rules::early::MAX_EARLY;
use taskbell_core::time;
use tokio::time::{Instant, sleep};

use self::blocked::BlockedQueues;
use super::app::App;

/// How long before its time a round is opened: enough for a worker to have claimed it by then. It is
/// less than `MAX_EARLY`, so that rounds which are due close together share a transaction.
const OPEN_EARLY: Duration = Duration::from_millis(15);
const MIN_DELAY: Duration = Duration::from_millis(10);
const MAX_STUCK_DELAY: Duration = Duration::from_millis(500);
const MUTEX_SEARCH_INTERVAL: Duration = Duration::from_millis(200);

/// The result of one poll. The variants that call for the next poll soonest come first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Found {
    /// Something was opened or queued.
    Work,
    /// Tasks are due, but their queue is full, their rows are locked, or they are on hold.
    Stuck,
    Nothing,
}

pub(super) struct Opener<'a> {
    app: &'a App,
    store: &'a Store,
    blocked: BlockedQueues<'a>,
    /// The last due time whose rounds were opened early, as far as they could be.
    opened_early: Option<Timestamp>,
    room: QueueRoom,
    dispatcher: Dispatcher,
    /// The earliest time of the next search for tasks behind a crowded mutex.
    next_mutex_search: Instant,
    /// Where the next page of new signals starts, so that those of locked tasks block no others.
    signals_after: u64,
}

impl<'a> Opener<'a> {
    pub fn new(app: &'a App, store: &'a Store) -> Self {
        Self {
            app,
            store,
            blocked: BlockedQueues::new(app, store),
            opened_early: None,
            room: QueueRoom::default(),
            dispatcher: Dispatcher::default(),
            next_mutex_search: Instant::now(),
            signals_after: 0,
        }
    }

    pub async fn run(mut self) {
        let mut backoff = Backoff::new(&self.app.name, "open due rounds");
        let mut writes =
            self.store.watch_writes(self.app.broker.is_none().then_some(Audience::Servers));
        let poll_interval = self.app.server.poll_interval;
        let gets_wake_ups = self.app.broker.is_some() || writes.are_reported();
        let mut idle_delay = MIN_DELAY;
        loop {
            self.app.wake_timer.clear();
            let found = self.poll().await;
            self.app.status.record_health(&found);
            let delay = match backoff.check(found) {
                Ok(Found::Work) => {
                    idle_delay = MIN_DELAY;
                    continue;
                }
                Ok(Found::Stuck) => idle_delay.min(MAX_STUCK_DELAY),
                Ok(Found::Nothing) if gets_wake_ups => poll_interval,
                // No wake-up will come, and a run that was just opened may end soon and make
                // something else due.
                Ok(Found::Nothing) => idle_delay,
                Err(delay) => {
                    sleep(delay).await;
                    continue;
                }
            };
            idle_delay = next_backoff(idle_delay, MIN_DELAY, poll_interval);
            tokio::select! {
                () = sleep(delay.min(poll_interval)) => {}
                () = self.app.wake_timer.wait() => {}
                () = writes.next() => {}
            }
        }
    }

    /// Opens and queues what is due, and sets the timer for the next due time.
    async fn poll(&mut self) -> Result<Found, StoreError> {
        // Measure from before the query, so that its latency does not delay the wake-up.
        let queried_at = Instant::now();
        let due_work = self.store.runs().due_work().await?;
        // These two errors are returned later, so that the other queues are still filled.
        let signalled = self.check_signals(&due_work).await;
        let in_turns = self.dispatch(&due_work).await;
        let found = self.open_due(&due_work, queried_at).await?;
        let found = if in_turns? { Found::Work } else { found.min(signalled?) };
        Ok(if self.open_upcoming(&due_work, queried_at).await? { Found::Work } else { found })
    }

    /// Wakes the runs that wait for one page of the new signals.
    async fn check_signals(&mut self, due_work: &DueWork) -> Result<Found, StoreError> {
        if !due_work.has_new_signals {
            return Ok(Found::Nothing);
        }
        self.app.status.activity.record();
        let after = std::mem::take(&mut self.signals_after);
        let page =
            self.store.runs().check_new_signals(after, |run| self.room.takes_turns(run)).await?;
        self.app.announce(page.committed);
        self.signals_after = page.next;
        Ok(if page.checked > 0 || page.next > 0 { Found::Work } else { Found::Stuck })
    }

    /// Fills the queues that have groups or limits. Returns whether there may be more to do at once.
    async fn dispatch(&mut self, due_work: &DueWork) -> Result<bool, StoreError> {
        let announce = |committed| _ = self.app.announce(committed);
        let dispatched = self.store.runs().dispatch(&mut self.dispatcher, due_work, announce).await;
        self.room.dispatched = self.dispatcher.queues().cloned().collect();
        let dispatched = dispatched?;
        if let Some(delay) = dispatched.again_in {
            self.app.status.activity.record();
            self.app.wake_timer.wake_in(delay);
        }
        self.follow_up(dispatched.found).await?;
        Ok(self.open(&dispatched.to_open).await?.changed_rows > 0)
    }

    /// Opens the next rounds early, or sets the timer for that. Returns whether it opened any.
    async fn open_upcoming(
        &mut self,
        due_work: &DueWork,
        queried_at: Instant,
    ) -> Result<bool, StoreError> {
        let next = due_work.next_round().filter(|next| Some(*next) != self.opened_early);
        let Some(next) = next.filter(|_| self.opens_early()) else { return Ok(false) };
        let wait = time::between(due_work.now, next);
        if wait > MAX_EARLY {
            self.app.wake_timer.wake_after(queried_at, wait - OPEN_EARLY);
            return Ok(false);
        }
        self.opened_early = Some(next);
        self.app.status.activity.record();
        let upcoming =
            due_work.upcoming.iter().filter(|it| !self.dispatcher.has_waiters(&it.key()));
        let queues = self.with_room(upcoming.collect()).await?;
        Ok(self.open(&queues).await?.changed_rows > 0)
    }

    /// Without a broker, workers would not learn of a run before it is due.
    fn opens_early(&self) -> bool {
        self.app.broker.is_some()
    }

    async fn open_due(
        &mut self,
        due_work: &DueWork,
        queried_at: Instant,
    ) -> Result<Found, StoreError> {
        let app = self.app;
        let wake_at =
            |time| app.wake_timer.wake_after(queried_at, time::between(due_work.now, time));
        let retry_due = due_work.next_retry.is_some_and(|time| time <= due_work.now);
        if !retry_due && let Some(time) = due_work.next_retry {
            wake_at(time);
        }
        if let Some(time) = due_work.next_round() {
            wake_at(time);
        }
        if due_work.has_runs {
            app.status.activity.record();
        }
        let has_extras = due_work.has_requests || due_work.has_links_to_check;
        if !retry_due && !due_work.has_deferred && due_work.due.is_empty() && !has_extras {
            return Ok(Found::Nothing);
        }

        self.app.status.activity.record();
        // Measure the room before the retries use it up, so that retries and new rounds cannot
        // starve each other.
        let (in_turns, due): (Vec<_>, Vec<_>) =
            due_work.due.iter().partition(|it| self.is_left_to_dispatcher(it));
        let queues = self.with_room(due).await?;
        // Errors from retries and extra rounds are returned later, so that the rest still runs.
        let woken = self.wake_retries(due_work, retry_due).await;
        if due_work.has_requests {
            // Link new children before a backfill of their parent can end a round. An error here is
            // ignored, because the same queues are opened again below.
            let untimed = queues.iter().filter(|(queue, _)| !queue.timed).cloned();
            _ = self.open(&untimed.collect::<Vec<_>>()).await;
        }
        // Open extra rounds first. A task that is behind its schedule would otherwise never be free
        // for them.
        let extras =
            self.store.runs().open_extras(due_work, |committed| _ = app.announce(committed)).await;
        let counts = self.open(&queues).await?;
        self.blocked
            .reconcile_replaced(queues.iter().map(|(queue, _)| queue).chain(in_turns).collect())
            .await?;
        if (woken? | extras?) || counts.changed_rows > 0 {
            return Ok(Found::Work);
        }
        if queues.len() > counts.queues_on_hold {
            // A locked row at the head of a queue hides the due times of the rows behind it.
            let stuck = queues.iter().map(|(queue, _)| queue);
            if let Some(time) = self.store.runs().next_round_in(stuck, due_work.now).await? {
                wake_at(time);
            }
            self.blocked.log(&queues).await?;
        }
        Ok(Found::Stuck)
    }

    /// The dispatcher keeps queues short, which would stall one that is falling back. See `with_room`.
    fn is_left_to_dispatcher(&self, due: &DueQueue) -> bool {
        self.dispatcher.fills(&due.key()) && !self.room.uncapped.contains(&due.route)
    }

    /// Queues deferred runs and due retries. Returns whether it queued any.
    async fn wake_retries(&mut self, due_work: &DueWork, is_due: bool) -> Result<bool, StoreError> {
        let mut queued_any = false;
        if due_work.has_deferred {
            let mut queues = self.store.queues().deferred_queues(&mut self.room).await?;
            while !queues.is_empty() {
                queued_any |= self
                    .app
                    .announce(self.store.queues().wake_deferred(&mut queues, &self.room).await?);
            }
        }
        if is_due {
            queued_any |= self.app.announce(self.store.queues().wake_due(&mut self.room).await?);
        }
        Ok(queued_any)
    }

    /// Opens one batch of rounds from each queue.
    async fn open(&mut self, queues: &[(DueQueue, usize)]) -> Result<OpenCounts, StoreError> {
        let runs = self.store.runs();
        let mut counts =
            runs.open_queues(queues, |committed| _ = self.app.announce(committed)).await?;
        self.follow_up(std::mem::take(&mut counts.found)).await?;
        Ok(counts)
    }

    /// Lets groups take turns from now on, and opens the tasks behind a crowded mutex.
    async fn follow_up(&mut self, found: Findings) -> Result<(), StoreError> {
        self.dispatcher.add(found.queues_with_groups);
        if !found.crowded.is_empty() && self.next_mutex_search <= Instant::now() {
            for (due, mutexes) in &found.crowded {
                self.app.announce(self.store.runs().open_past_mutexes(due, mutexes).await?);
            }
            self.next_mutex_search = Instant::now() + MUTEX_SEARCH_INTERVAL;
        }
        Ok(())
    }

    /// Returns the queues in which something can be opened, each with its room.
    async fn with_room(
        &mut self,
        due: Vec<&DueQueue>,
    ) -> Result<Vec<(DueQueue, usize)>, StoreError> {
        // Queues that are falling back have no cap. With one, their backlog would wait for
        // `canary_fallback` again for every thousand runs.
        self.room.uncapped.clone_from(&self.app.falling_back.lock().unwrap());
        if due.is_empty() {
            return Ok(Vec::new());
        }
        let room = self
            .store
            .queues()
            .room_in(due.iter().map(|it| it.key()).collect(), &mut self.room)
            .await?;
        let queues = due.into_iter().map(|queue| {
            let mut queue = queue.clone();
            queue.opens_early = self.opens_early();
            let room = room[&queue.key()];
            (queue, room)
        });
        Ok(queues.filter(|(queue, room)| *room > 0 || !queue.timed).collect())
    }
}
