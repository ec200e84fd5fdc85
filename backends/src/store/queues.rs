//! Runs that wait: in a queue, for a retry, for a mutex, or under a limit.

mod counts;
mod groups;
pub(crate) mod holders;
mod retries;
mod room;
mod stalled;

use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use taskbell_core::limits::MAX_PRIORITY;
use taskbell_core::name::Name;
use taskbell_core::route::Route;
use taskbell_core::rules::Changes;
use taskbell_core::run::{Run, RunKey, RunState};
use taskbell_core::time::Moment;

use self::counts::LargeCounts;
pub use self::groups::{QueueHead, WaitingQueues};
pub use self::room::QueueRoom;
use crate::db::engine::Locking;
use crate::db::sql::Sql;
use crate::db::{Database, Db};
use crate::store::runs::committed::Committed;
use crate::store::tables::task_run::readable_run;
use crate::store::tables::{snapshot, task_run};
use crate::store::{Result, StoreError};

const WAKE_BATCH: usize = 500;
/// Later than any run's time: the start of the year 9999.
const END_OF_TIME: Timestamp = Timestamp::constant(253_370_764_800, 0);

/// The queued runs of one route and priority.
#[derive(Clone, Debug)]
pub struct Queue {
    pub route: Route,
    pub priority: u8,
    pub runs: usize,
    pub since: Timestamp,
}

impl Queue {
    /// The route, run count and oldest time, as issue detection takes them.
    pub fn summary(&self) -> (&Route, usize, Timestamp) {
        (&self.route, self.runs, self.since)
    }
}

/// Runs that wait: in a queue, for a retry, for a mutex or under a limit.
#[derive(Clone)]
pub struct QueueStore {
    db: Database,
    /// Shared by all clones.
    large_counts: Arc<Mutex<LargeCounts>>,
}

impl QueueStore {
    pub(super) fn new(db: Database) -> Self {
        Self { db, large_counts: Arc::default() }
    }

    /// A clone that uses other connections to the same database.
    pub(super) fn on(&self, db: Database) -> Self {
        Self { db, large_counts: self.large_counts.clone() }
    }

    /// Returns the non-empty queues and the current time. It reads every queued run, to count them.
    pub async fn list(&self) -> Result<(Vec<Queue>, Timestamp)> {
        self.db
            .with_connection(async |db| {
                let sql = format!(
                    "SELECT line, place, COUNT(*), {wake_at} FROM {} WHERE state = 'queued' \
                     GROUP BY line, place; SELECT {}",
                    task_run::by_state(db),
                    db.engine.select_now(),
                    wake_at = db.engine.select_time("MIN(wakeAt)")
                );
                let mut rows = db.script(sql).await?;
                let now = rows.pop().ok_or_else(StoreError::no_row)?.time()?;
                let queues = rows.iter_mut().map(|row| {
                    Ok(Queue {
                        route: Route::from_key(&row.text()?),
                        priority: MAX_PRIORITY.saturating_sub(row.int()?),
                        runs: row.int()?,
                        since: row.time()?,
                    })
                });
                Ok((queues.collect::<Result<_>>()?, now))
            })
            .await
    }

    /// Returns the first runs in a queue that were queued by `until`.
    pub async fn queued(
        &self,
        queue: &Queue,
        until: Timestamp,
        limit: usize,
    ) -> Result<Vec<RunKey>> {
        let Queue { route, priority, since, .. } = queue.clone();
        let wanted = [(QueueHead { route, priority, since }, Some(until), limit)];
        Ok(self.queued_in(&wanted).await?.concat())
    }

    /// Queues the first run that waits for each mutex.
    pub async fn wake_waiters(&self, mutexes: &[Name]) -> Result<Committed> {
        self.db
            .with_connection(async |db| {
                let at = db.begin().await?;
                let mut runs = Vec::new();
                for mutex in mutexes {
                    runs.extend(lock_first(db, RunState::Parked, mutex.as_str(), None, 1).await?);
                }
                requeue(db, runs, at).await
            })
            .await
    }

    /// Queues as many of the runs that wait under a limit as the limit now allows.
    pub async fn wake_limited(&self) -> Result<Committed> {
        self.db
            .with_connection(async |db| {
                let types = groups::group_names(db, RunState::Limited).await?;
                if types.is_empty() {
                    return Ok(Committed::default());
                }
                let snapshot = snapshot::begin(db).await?;
                let mut runs = Vec::new();
                for task_type in types {
                    let task_type = Name::normalize(&task_type);
                    let limit =
                        snapshot.controls.limit(&task_type).map_or(usize::MAX, |it| it as usize);
                    let room = limit
                        .saturating_sub(task_run::count_leased(db, &task_type).await?)
                        .min(WAKE_BATCH);
                    if room > 0 {
                        runs.extend(
                            lock_first(db, RunState::Limited, task_type.as_str(), None, room)
                                .await?,
                        );
                    }
                }
                requeue(db, runs, snapshot.at).await
            })
            .await
    }
}

/// Locks the first runs of the group named by `line`. With `due`, it locks only runs that have that
/// `place` and are due by that time.
async fn lock_first(
    db: &mut Db<'_>,
    state: RunState,
    line: &str,
    due: Option<(u8, Timestamp)>,
    limit: usize,
) -> Result<Vec<Run>> {
    let mut sql = Sql::new(format!(
        "SELECT {run_columns} FROM {} WHERE r.state = '{}' AND r.line = ? {} \
         ORDER BY r.place, r.wakeAt LIMIT ? {}",
        task_run::by_state(db),
        state.as_str(),
        due.map_or("", |_| "AND r.place = ? AND r.wakeAt <= ?"),
        db.engine.locking(Locking::Skip),
        run_columns = task_run::columns(db)
    ))
    .bind(line);
    if let Some((place, until)) = due {
        sql = sql.bind(place).bind(until);
    }
    Ok(db.select(sql.bind(limit)).await?.iter_mut().filter_map(readable_run).collect())
}

/// Queues runs that the caller has locked, and commits.
async fn requeue(db: &mut Db<'_>, runs: Vec<Run>, at: Moment) -> Result<Committed> {
    let changed_runs: Vec<_> =
        runs.into_iter().map(|run| run.moved(RunState::Queued, at.now)).collect();
    task_run::update(db, &changed_runs).await?;
    db.commit().await?;
    Ok(Committed::of(Changes { changed_runs, ..Changes::default() }, false, Vec::new(), at))
}
