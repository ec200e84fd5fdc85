//! How many more runs each queue may be given.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use taskbell_core::duration::doubled;
use taskbell_core::limits::MAX_PRIORITY;
use taskbell_core::route::Route;

use super::QueueStore;
use crate::db::Db;
use crate::store::Result;
use crate::store::tables::task_run;

/// The most runs queued for one route and priority. The rest of a backlog waits in `Task` or for its
/// retry, where it costs the broker and the workers nothing.
const QUEUE_CAP: usize = 1000;
/// A fuller queue is left to drain, not topped up a few rows at a time.
const MIN_ROOM: usize = 250;

const FIRST_WAIT: Duration = Duration::from_millis(10);
/// The longest wait before a full queue is counted again is this for each few that are full.
const LONG_WAIT: Duration = Duration::from_millis(500);
const FULL_PER_LONG_WAIT: usize = 4;
const MAX_WAIT: Duration = Duration::from_secs(5);
const TYPES_PER_COUNT: usize = 100;

pub(super) type QueueKey = (Route, u8);

/// Remembers the queues that were full, so that work on others does not count them each time.
#[derive(Debug, Default)]
pub struct QueueRoom {
    /// When to count each again, and how long the wait for that is.
    full: HashMap<QueueKey, (Instant, Duration)>,
    /// Routes whose queues have no cap.
    pub uncapped: HashSet<Route>,
}

impl QueueStore {
    /// The room in each of these queues, named by the route and priority in their rows.
    pub async fn room_in(
        &self,
        queues: Vec<(Route, u8)>,
        known: &mut QueueRoom,
    ) -> Result<HashMap<(Route, u8), usize>> {
        self.db.with_connection(async |db| room_in(db, queues, known).await).await
    }
}

pub(crate) async fn room_in(
    db: &mut Db<'_>,
    queues: Vec<QueueKey>,
    known: &mut QueueRoom,
) -> Result<HashMap<QueueKey, usize>> {
    let now = Instant::now();
    known.full.retain(|_, (at, _)| now.duration_since(*at) < MAX_WAIT);
    let (mut room, mut counted) = (HashMap::new(), HashSet::new());
    for queue in queues {
        if known.uncapped.contains(&queue.0) {
            room.insert(queue, QUEUE_CAP);
        } else if known.full.get(&queue).is_some_and(|(at, _)| *at > now) {
            room.insert(queue, 0);
        } else {
            counted.insert(queue);
        }
    }
    let backlogs = backlogs(db, &counted).await?;
    let longest = LONG_WAIT * known.full.len().div_ceil(FULL_PER_LONG_WAIT).max(1) as u32;
    for queue in counted {
        let free = QUEUE_CAP.saturating_sub(backlogs.get(&queue).copied().unwrap_or(0));
        let last_wait = known.full.remove(&queue).map(|(_, wait)| wait);
        if free < MIN_ROOM {
            let wait = last_wait.map_or(FIRST_WAIT, |wait| doubled(wait, 1, longest.min(MAX_WAIT)));
            known.full.insert(queue.clone(), (now + wait, wait));
        }
        room.insert(queue, if free < MIN_ROOM { 0 } else { free });
    }
    Ok(room)
}

/// How many runs wait for a slot. A rollout or a strategy may have put them in any line of
/// their type, and those lines' names begin with the type and a tab.
async fn backlogs(db: &mut Db<'_>, queues: &HashSet<QueueKey>) -> Result<HashMap<QueueKey, usize>> {
    let types: BTreeSet<_> =
        queues.iter().map(|(it, priority)| (&it.task_type, priority)).collect();
    let mut backlogs = HashMap::<_, usize>::new();
    for types in Vec::from_iter(types).chunks(TYPES_PER_COUNT) {
        let lines = types.iter().map(|(task_type, priority)| {
            let [line, from, to] =
                ["", "\u{8}", "\n"].map(|end| db.literal(format!("{task_type}{end}")));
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
            Vec::from_iter(lines).join(" OR "),
        );
        for mut row in db.script(sql).await? {
            let route = Route::new(&row.text()?, row.optional_text()?.as_deref());
            let (priority, runs) = (row.int()?, row.json::<usize>()?);
            *backlogs.entry((route, priority)).or_default() += runs;
        }
    }
    Ok(backlogs)
}
