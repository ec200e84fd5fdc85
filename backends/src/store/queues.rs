//! Runs that wait: in a queue, for a retry, for a mutex, or under a limit.

#[cfg(feature = "admin")]
mod counts;
mod groups;
#[cfg(feature = "admin")]
pub(crate) mod holders;
#[cfg(feature = "admin")]
mod list;
#[cfg(feature = "scheduler")]
mod retries;
#[cfg(feature = "scheduler")]
pub(crate) mod room;
#[cfg(feature = "scheduler")]
mod stalled;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use taskbell_core::name::Name;
use taskbell_core::rules::Changes;
use taskbell_core::run::{Run, RunState};
use taskbell_core::time::{self, Moment};

#[cfg(feature = "admin")]
use self::counts::LargeCounts;
pub use self::groups::{QueueHead, WaitingQueues};
#[cfg(feature = "admin")]
pub use self::list::Queue;
#[cfg(feature = "scheduler")]
pub use self::room::QueueRoom;
use crate::db::{Database, Db};
use crate::store::Result;
use crate::store::runs::committed::Committed;
use crate::store::tables::task_run::lock_first;
use crate::store::tables::{snapshot, task_run};

const WAKE_BATCH: usize = 500;
/// How long a queued run keeps its room under a limit. It is short, because the run's route may
/// have no worker.
const ROOM_RESERVED_FOR: Duration = Duration::from_secs(1);
/// Later than any run's time: the start of the year 9999.
#[cfg(feature = "scheduler")]
const END_OF_TIME: Timestamp = Timestamp::constant(253_370_764_800, 0);

/// Runs that wait: in a queue, for a retry, for a mutex or under a limit.
#[derive(Clone)]
pub struct QueueStore {
    db: Database,
    /// Shared by all clones.
    #[cfg(feature = "admin")]
    large_counts: Arc<Mutex<LargeCounts>>,
}

impl QueueStore {
    pub(super) fn new(db: Database) -> Self {
        Self {
            db,
            #[cfg(feature = "admin")]
            large_counts: Arc::default(),
        }
    }

    /// A clone that uses other connections to the same database.
    pub(super) fn on(&self, db: Database) -> Self {
        let mut clone = self.clone();
        clone.db = db;
        clone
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
                    let task_type = Name::fold(&task_type);
                    let limit = snapshot.controls.limit(&task_type).and_then(|it| it.runs);
                    runs.extend(lock_within_limit(db, &task_type, limit, snapshot.at.now).await?);
                }
                requeue(db, runs, snapshot.at).await
            })
            .await
    }
}

/// Locks the first waiting runs of a type, as many as its limit has room for.
async fn lock_within_limit(
    db: &mut Db<'_>,
    task_type: &Name,
    limit: Option<u32>,
    now: Timestamp,
) -> Result<Vec<Run>> {
    let leased = task_run::count_leased(db, task_type).await?;
    let room = limit.map_or(usize::MAX, |limit| limit as usize).saturating_sub(leased);
    if room == 0 {
        return Ok(Vec::new());
    }
    let mut runs =
        lock_first(db, RunState::Limited, task_type.as_str(), None, room.min(WAKE_BATCH)).await?;
    // Another process may just have queued earlier runs for the same room. If these were queued
    // too, a worker could claim them first.
    if let Some(first) = runs.first() {
        let ahead = task_run::count_ahead(db, first, time::before(now, ROOM_RESERVED_FOR)).await?;
        runs.truncate(room.saturating_sub(ahead));
    }
    Ok(runs)
}

/// Queues runs that the caller has locked, and commits.
async fn requeue(db: &mut Db<'_>, runs: Vec<Run>, at: Moment) -> Result<Committed> {
    let changed_runs: Vec<_> =
        runs.into_iter().map(|run| run.moved(RunState::Queued, at.now)).collect();
    task_run::update(db, &changed_runs).await?;
    db.commit().await?;
    Ok(Committed::of(Changes { changed_runs, ..Changes::default() }, false, Vec::new(), at))
}
