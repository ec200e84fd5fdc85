//! Fills the queues that have groups or limits, so that groups take turns and a run that must wait
//! for a limit takes no room.
//!
//! This only decides what is offered to workers, and in which order. Their claims enforce the limits.

mod discover;
mod queued;
mod sources;
mod turn;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use taskbell_core::control::limit::Limit;
use taskbell_core::route::QueueKey;
use taskbell_core::rules::turns::{Choice, QueueLength, Turns};

use self::discover::Discovery;
use super::RunStore;
use super::committed::Committed;
use super::due::{DueQueue, DueWork};
use super::open::batch::Findings;
use crate::store::Result;

/// The dispatcher forgets a queue once it has been empty for this long.
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// Due tasks are a backlog, which may hide another group's tasks, once they have been due this long.
const BACKLOG_AFTER: Duration = Duration::from_millis(200);

const MIN_DELAY: Duration = Duration::from_millis(20);
const MAX_DELAY: Duration = Duration::from_millis(100);
/// The delay between turns once nothing has been queued for `STALLED_AFTER`.
const STALLED_DELAY: Duration = Duration::from_millis(250);
const STALLED_AFTER: Duration = Duration::from_secs(10);

/// What a server remembers about the queues that it fills in turns. All of it can be lost.
#[derive(Default)]
pub struct Dispatcher {
    queues: HashMap<QueueKey, QueueState>,
    /// When backlogs were last searched for groups, and the queues that had due tasks then.
    last_search: Option<(Instant, HashSet<QueueKey>)>,
}

struct QueueState {
    turns: Turns,
    length: QueueLength,
    discovery: Discovery,
    /// The limit at the last turn, and the database's time then.
    limit: Limit,
    last_turn: Timestamp,
    /// The last turn used all the room in the queue or under the type's limits.
    was_full: bool,
    /// Some waiters of the last turn were gone or locked.
    has_missed: bool,
    last_progress: Instant,
    last_busy: Instant,
}

impl Default for QueueState {
    fn default() -> Self {
        Self {
            turns: Turns::default(),
            length: QueueLength::default(),
            discovery: Discovery::default(),
            limit: Limit::default(),
            last_turn: Timestamp::MIN,
            was_full: false,
            has_missed: false,
            last_progress: Instant::now(),
            last_busy: Instant::now(),
        }
    }
}

impl QueueState {
    /// The time until the next turn, which grows while nothing can be queued.
    fn delay(&self) -> Duration {
        match self.last_progress.elapsed() {
            idle if idle > STALLED_AFTER => STALLED_DELAY,
            idle => (idle / 2).clamp(MIN_DELAY, MAX_DELAY),
        }
    }

    /// Records a turn that had `room`, and queued `queued` of the chosen waiters.
    fn note_turn(&mut self, choice: &Choice, queued: usize, room: usize) {
        self.length.was_filled = queued == room;
        self.was_full = queued == room || choice.is_type_full;
        self.has_missed = queued < choice.waiters.len();
        if self.has_missed {
            self.turns.forget_waiters(&choice.groups);
            self.discovery.expire();
        }
        if queued > 0 {
            self.last_progress = Instant::now();
        }
    }
}

/// The result of [`RunStore::dispatch`].
#[derive(Debug, Default)]
pub struct Dispatched {
    /// When to dispatch again, if anything is left waiting.
    pub again_in: Option<Duration>,
    /// The due tasks that the caller should open, each with its room. They wait for their turns as runs.
    pub to_open: Vec<(DueQueue, usize)>,
    pub found: Findings,
}

impl Dispatcher {
    pub fn queues(&self) -> impl Iterator<Item = &QueueKey> {
        self.queues.keys()
    }

    /// Whether it fills this queue, so that nothing else should.
    pub fn fills(&self, queue: &QueueKey) -> bool {
        self.queues.contains_key(queue)
    }

    pub fn has_waiters(&self, queue: &QueueKey) -> bool {
        self.queues.get(queue).is_some_and(|state| state.turns.groups() > 0)
    }

    pub fn add(&mut self, queues: impl IntoIterator<Item = QueueKey>) {
        for queue in queues {
            self.queues.entry(queue).or_default();
        }
    }

    /// Returns the queues that it does not fill, and that also had due tasks at the last search.
    /// It searches at most once in `BACKLOG_AFTER`.
    fn backlogs<'a>(&mut self, due: &'a [DueQueue]) -> Vec<&'a DueQueue> {
        if self.last_search.as_ref().is_some_and(|(at, _)| at.elapsed() < BACKLOG_AFTER) {
            return Vec::new();
        }
        let search = (Instant::now(), due.iter().map(DueQueue::key).collect());
        let (_, earlier) =
            self.last_search.replace(search).unwrap_or((Instant::now(), HashSet::new()));
        due.iter().filter(|due| earlier.contains(&due.key()) && !self.fills(&due.key())).collect()
    }
}

impl RunStore {
    /// Gives each queue that has groups or limits one turn, the highest priority first.
    pub async fn dispatch(
        &self,
        dispatcher: &mut Dispatcher,
        due_work: &DueWork,
        announce: impl Fn(Committed),
    ) -> Result<Dispatched> {
        let backlogs = dispatcher.backlogs(&due_work.due);
        if dispatcher.queues.is_empty() && backlogs.is_empty() && !due_work.has_limited {
            return Ok(Dispatched::default());
        }
        self.db
            .with_connection(async |db| {
                dispatcher.add(sources::queues_with_groups(db, backlogs).await?);
                let mut with_limited = HashSet::new();
                if due_work.has_limited {
                    with_limited = sources::queues_with_limited_runs(db, &announce).await?;
                    dispatcher.add(with_limited.iter().cloned());
                }
                let mut queues = Vec::from_iter(&mut dispatcher.queues);
                queues.sort_by_key(|((_, priority), _)| Reverse(*priority));
                let mut pass = turn::Pass::default();
                for (queue, state) in queues {
                    let due = Vec::from_iter(due_work.due.iter().filter(|due| due.key() == *queue));
                    let sources = sources::Sources::new(queue, due, with_limited.contains(queue));
                    announce(self.take_turn(db, &sources, state, due_work.now, &mut pass).await?);
                }
                dispatcher.queues.retain(|_, state| state.last_busy.elapsed() < IDLE_AFTER);
                Ok(pass.dispatched)
            })
            .await
    }
}
