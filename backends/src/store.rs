//! An app's database. Each step in the life of a run is written once, over an [`Engine`] that
//! supplies the few pieces of SQL that differ between MySQL and SQLite.

#[cfg(feature = "admin")]
pub mod admin;
pub(crate) mod controls;
pub(crate) mod locks;
pub(crate) mod queues;
pub(crate) mod runs;
#[cfg(feature = "sqlite")]
pub(crate) mod simulation;
pub(crate) mod tables;
pub(crate) mod tasks;
pub(crate) mod workers;

use std::time::Duration;

use jiff::tz::Offset;
use taskbell_core::secret::Secret;
use taskbell_core::task::Invalid;
use taskbell_migrations::connect_advice;

pub use self::locks::TableLocks;
pub use self::queues::*;
pub use self::runs::claim::{Claim, Claimant, Claimed, Offer, TakenOver};
pub use self::runs::committed::Committed;
pub use self::runs::due::{DueGroup, DueWork};
pub use self::runs::finish::Finished;
pub use self::runs::open::Opened;
pub use self::runs::quarantine::Retrier;
pub use self::runs::reconcile::*;
pub use self::runs::renew::{LeaseStatus, ProgressUpdate};
pub use self::runs::take_over::Leased;
pub use self::runs::transaction::{Completion, RunTransaction};
pub use self::tasks::{Declared, Edit, NewTask};
use crate::db::Database;
pub use crate::db::Writes;
pub use crate::db::engine::Connection;
pub use crate::db::isolation::WriteFailure;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    #[error(transparent)]
    Schema(#[from] taskbell_migrations::Error),
    #[error("database_url: cannot connect: {0}{advice}", advice = connect_advice(.0))]
    Connect(sqlx::Error),
    #[error("database_url: the database did not answer within {0:?}")]
    Timeout(Duration),
    #[error("database_url: the database is read-only; it must lead to the primary")]
    ReadOnly,
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    #[error("Taskbell's own tables hold a value that it did not write: {0:?}")]
    Corrupt(String),
    /// Such as one on SQLite whose id is not UTF-8, and so cannot be named.
    #[error("the update did not reach its row")]
    RowNotUpdated,
    #[error("no task has the id {0:?}")]
    NoSuchTask(String),
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug)]
pub struct StoreOptions {
    pub connections: usize,
    /// How long a step may take before its connection is given up.
    pub timeout: Duration,
    /// How long the database lets a silent process keep the rows that it has locked.
    pub lease: Duration,
}

impl StoreOptions {
    pub fn new(connections: usize, lease: Duration) -> Self {
        Self { connections, timeout: Duration::from_secs(10), lease }
    }
}

/// An app's database, with a handle for each kind of work. It is cheap to clone. Every method of a
/// handle may be dropped midway, and leaves no transaction open.
#[derive(Clone)]
pub struct Store {
    db: Database,
    runs: RunStore,
    queues: QueueStore,
    tasks: TaskStore,
    controls: ControlStore,
    workers: WorkerStore,
    #[cfg(feature = "admin")]
    admin: AdminStore,
}

impl Store {
    /// Connects, and checks that the schema is one this release can use. A `column_zone` must be
    /// the one that `taskbell migrate` recorded.
    pub async fn open(
        url: &Secret,
        column_zone: Option<Offset>,
        options: StoreOptions,
    ) -> Result<Self> {
        Database::open(url, column_zone, options).await.map(Self::new)
    }

    /// Connects when first used, whatever the schema. It does not know the `Task` columns' zone,
    /// and it reads from a read-only server too.
    pub fn unchecked(url: &Secret, options: StoreOptions) -> Result<Self> {
        Database::unchecked(url, options).map(Self::new)
    }

    pub(crate) fn new(db: Database) -> Self {
        Self {
            runs: RunStore { db: db.clone() },
            queues: QueueStore { db: db.clone() },
            tasks: TaskStore { db: db.clone() },
            controls: ControlStore { db: db.clone() },
            workers: WorkerStore { db: db.clone() },
            #[cfg(feature = "admin")]
            admin: AdminStore { db: db.clone() },
            db,
        }
    }

    pub fn runs(&self) -> &RunStore {
        &self.runs
    }

    pub fn queues(&self) -> &QueueStore {
        &self.queues
    }

    pub fn tasks(&self) -> &TaskStore {
        &self.tasks
    }

    pub fn controls(&self) -> &ControlStore {
        &self.controls
    }

    pub fn workers(&self) -> &WorkerStore {
        &self.workers
    }

    #[cfg(feature = "admin")]
    pub fn admin(&self) -> &AdminStore {
        &self.admin
    }

    /// The same database with a connection pool of its own, which this store cannot keep busy.
    pub fn with_own_pool(&self, options: StoreOptions) -> Self {
        Self::new(self.db.with_own_pool(options))
    }

    /// The same store, which waits through a switchover or a restart for most of its timeout. It is
    /// for callers that would not retry.
    pub fn waiting_for_primary(self) -> Self {
        Self::new(self.db.waiting_for_primary())
    }

    /// The same store, which can still be read while only a read-only server answers.
    pub fn reading_replicas(self) -> Self {
        Self::new(self.db.reading_replicas())
    }

    /// Returns the offset that `taskbell migrate` recorded.
    pub async fn check_schema(&self) -> Result<Offset> {
        self.db.check_schema().await
    }

    /// Checks the columns, indexes and server settings that the SQL depends on.
    pub async fn check_layout(&self, url: &Secret) -> Result<()> {
        self.db.check_layout(url).await
    }

    /// The offset that the `Task` columns are kept in, as `taskbell migrate` recorded it.
    pub fn column_zone(&self) -> Offset {
        self.db.column_zone()
    }

    /// Resolves when another connection may have written. Only SQLite can tell.
    pub fn writes(&self) -> Writes {
        self.db.writes()
    }
}

/// The life of a run, from due to finished.
#[derive(Clone)]
pub struct RunStore {
    pub(crate) db: Database,
}

/// Runs that wait: in a queue, for a retry, for a mutex or under a limit.
#[derive(Clone)]
pub struct QueueStore {
    pub(crate) db: Database,
}

/// What an app's own code does to its tasks.
#[derive(Clone)]
pub struct TaskStore {
    pub(crate) db: Database,
}

/// Operators' actions: extra rounds, holds, drains, limits, calendars and rollouts.
#[derive(Clone)]
pub struct ControlStore {
    pub(crate) db: Database,
}

/// The app's workers and their heartbeats.
#[derive(Clone)]
pub struct WorkerStore {
    pub(crate) db: Database,
}

/// Searches, statistics, audit, retention and checks. Only the server uses it.
#[cfg(feature = "admin")]
#[derive(Clone)]
pub struct AdminStore {
    pub(crate) db: Database,
}
