//! Works out how many more runs each queue can take.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use taskbell_core::duration::doubled;
use taskbell_core::limits::{MAX_PRIORITY, QUEUE_CAP};
use taskbell_core::route::{QueueKey, Route};
use taskbell_core::run::Run;

use super::QueueStore;
use crate::db::Db;
use crate::store::Result;
use crate::store::tables::task_run;

/// A queue with less room counts as full, so that it is not refilled a few rows at a time.
const MIN_ROOM: usize = 250;

const MIN_RECOUNT_DELAY: Duration = Duration::from_millis(10);
/// The delay before a full queue is counted again doubles, up to this much for every
/// `FULL_QUEUES_PER_CAP` full queues.
const RECOUNT_DELAY_CAP: Duration = Duration::from_millis(500);
const FULL_QUEUES_PER_CAP: usize = 4;
const MAX_RECOUNT_DELAY: Duration = Duration::from_secs(5);
const TYPES_PER_COUNT: usize = 100;

/// Remembers which queues were full, so that they are not counted again on every call.
#[derive(Debug, Default)]
pub struct QueueRoom {
    /// When to count each full queue again, and its current delay.
    full: HashMap<QueueKey, (Instant, Duration)>,
    /// Routes whose queues have no cap.
    pub uncapped: HashSet<Route>,
    /// The queues that a [`Dispatcher`](crate::store::Dispatcher) fills.
    pub dispatched: HashSet<QueueKey>,
}

impl QueueRoom {
    /// Whether the run waits for its group's turn, which needs no room.
    pub fn takes_turns(&self, run: &Run) -> bool {
        !run.placement.group.is_empty() || self.dispatched.contains(&run.placement.queue())
    }
}

impl QueueStore {
    /// Returns the room in each queue. A queue is identified by the route and priority in its rows.
    pub async fn room_in(
        &self,
        queues: Vec<(Route, u8)>,
        known: &mut QueueRoom,
    ) -> Result<HashMap<(Route, u8), usize>> {
        self.db.with_connection(async |db| room_in(db, queues, known).await).await
    }
}

/// Whether a queue with this many runs takes no more.
pub(crate) fn is_full(runs: usize) -> bool {
    QUEUE_CAP.saturating_sub(runs) < MIN_ROOM
}

pub(crate) async fn room_in(
    db: &mut Db<'_>,
    queues: Vec<QueueKey>,
    known: &mut QueueRoom,
) -> Result<HashMap<QueueKey, usize>> {
    let now = Instant::now();
    known.full.retain(|_, (at, _)| now.duration_since(*at) < MAX_RECOUNT_DELAY);
    let mut room = HashMap::new();
    let mut counted = HashSet::new();
    for queue in queues {
        if known.uncapped.contains(&queue.0) || known.dispatched.contains(&queue) {
            room.insert(queue, QUEUE_CAP);
        } else if known.full.get(&queue).is_some_and(|(at, _)| *at > now) {
            room.insert(queue, 0);
        } else {
            counted.insert(queue);
        }
    }
    let backlogs = backlogs(db, &counted).await?;
    let max_delay =
        RECOUNT_DELAY_CAP * known.full.len().div_ceil(FULL_QUEUES_PER_CAP).max(1) as u32;
    for queue in counted {
        let runs = backlogs.get(&queue).copied().unwrap_or(0);
        let last_wait = known.full.remove(&queue).map(|(_, wait)| wait);
        if is_full(runs) {
            let wait = last_wait.map_or(MIN_RECOUNT_DELAY, |wait| {
                doubled(wait, 1, max_delay.min(MAX_RECOUNT_DELAY))
            });
            known.full.insert(queue.clone(), (now + wait, wait));
        }
        room.insert(queue, if is_full(runs) { 0 } else { QUEUE_CAP - runs });
    }
    Ok(room)
}

/// Counts the runs that wait for a worker's slot. A rollout or a strategy may have put them in any
/// line of their type.
pub(crate) async fn backlogs(
    db: &mut Db<'_>,
    queues: &HashSet<QueueKey>,
) -> Result<HashMap<QueueKey, usize>> {
    let types: BTreeSet<_> =
        queues.iter().map(|(it, priority)| (&it.task_type, priority)).collect();
    let mut backlogs = HashMap::<_, usize>::new();
    for types in Vec::from_iter(types).chunks(TYPES_PER_COUNT) {
        let conditions = types.iter().map(|(task_type, priority)| {
            let [line, from, to] = task_run::lines_of_type(db, task_type);
            let place = MAX_PRIORITY - **priority;
            format!(
                "(line = {line} AND place = {place}) \
                 OR (line > {from} AND line < {to} AND place = {place})"
            )
        });
        let sql = format!(
            "SELECT type, canaryVersion, priority, {} FROM {} \
             WHERE state IN ('queued', 'limited') AND ({}) GROUP BY type, canaryVersion, priority",
            db.engine.select_as_text("SUM(weight)"),
            task_run::by_state(db),
            Vec::from_iter(conditions).join(" OR "),
        );
        for mut row in db.script(sql).await? {
            let route = Route::new(&row.text()?, row.optional_text()?.as_deref());
            let (priority, runs) = (row.int()?, row.json::<usize>()?);
            *backlogs.entry((route, priority)).or_default() += runs;
        }
    }
    Ok(backlogs)
}
