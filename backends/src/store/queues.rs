//! Runs that wait: in a queue, for a retry, for a mutex, or under a limit.

#[cfg(feature = "admin")]
mod counts;
#[cfg(feature = "admin")]
pub(crate) mod holders;
mod lines;
#[cfg(feature = "admin")]
mod list;
#[cfg(feature = "scheduler")]
mod rates;
#[cfg(feature = "scheduler")]
mod retries;
#[cfg(feature = "scheduler")]
pub(crate) mod room;
#[cfg(feature = "scheduler")]
mod stalled;

#[cfg(feature = "admin")]
use std::sync::{Arc, Mutex};

#[cfg(feature = "scheduler")]
use jiff::Timestamp;
use taskbell_core::name::Name;
use taskbell_core::run::RunState;

#[cfg(feature = "admin")]
use self::counts::LargeCounts;
pub use self::lines::{QueueHead, WaitingQueues};
#[cfg(feature = "admin")]
pub use self::list::Queue;
#[cfg(feature = "scheduler")]
pub use self::room::QueueRoom;
use crate::db::Database;
use crate::store::Result;
use crate::store::runs::committed::Committed;
use crate::store::runs::requeue::requeue;
use crate::store::tables::snapshot;
use crate::store::tables::task_run::lock_first;

#[cfg(feature = "scheduler")]
const WAKE_BATCH: usize = 500;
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
                let snapshot = snapshot::begin_with_limits(db).await?;
                let mut runs = Vec::new();
                for mutex in mutexes {
                    runs.extend(lock_first(db, RunState::Parked, mutex.as_str(), None, 1).await?);
                }
                requeue(db, runs, &snapshot, |_| false).await
            })
            .await
    }
}
