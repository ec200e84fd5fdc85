//! An app's database, with a handle for each kind of work.
//!
//! Each layer uses only those before it: `db`, `tables`, then `runs`, `tasks`, `workers`, `logs`
//! and `locks`, then `queues` and `controls`, and last `admin`. To follow a run, start at `runs`.

#[cfg(feature = "admin")]
pub mod admin;
mod controls;
mod locks;
mod logs;
mod queues;
mod runs;
mod tables;
mod tasks;
mod workers;

use std::sync::Arc;

use jiff::tz::Offset;
use taskbell_core::secret::Secret;
pub use taskbell_migrations::driver::Connection;

#[cfg(feature = "admin")]
pub use self::admin::AdminStore;
pub use self::controls::ControlStore;
pub use self::locks::TableLocks;
pub use self::logs::{LogEnd, LogStore, LogWrite};
#[cfg(feature = "admin")]
pub use self::queues::Queue;
#[cfg(feature = "scheduler")]
pub use self::queues::QueueRoom;
pub use self::queues::{QueueHead, QueueStore, WaitingQueues};
pub use self::runs::RunStore;
pub use self::runs::claim::limits::StartWindow;
pub use self::runs::claim::{Claim, Claimant, Claimed, Offer, TakenOver};
pub use self::runs::committed::{Committed, WriteFailure};
#[cfg(feature = "admin")]
pub use self::runs::detached::{Detached, LeaseState, Unattended};
#[cfg(feature = "scheduler")]
pub use self::runs::dispatch::{Dispatched, Dispatcher};
#[cfg(feature = "scheduler")]
pub use self::runs::due::{DueQueue, DueWork};
pub use self::runs::early::PreciseTime;
pub use self::runs::finish::Finished;
pub use self::runs::hand_over::HandedOver;
#[cfg(feature = "admin")]
pub use self::runs::mark::ClientStatements;
pub use self::runs::mark::{Mark, MarkKind, MarkState, TaskCheck};
#[cfg(feature = "scheduler")]
pub use self::runs::open::{OpenCounts, Opened, batch::Findings};
#[cfg(feature = "scheduler")]
pub use self::runs::reconcile::{EditScan, Edits, RunPage};
pub use self::runs::renew::{LeaseStatus, ProgressUpdate};
#[cfg(feature = "scheduler")]
pub use self::runs::retrier::Retrier;
#[cfg(feature = "scheduler")]
pub use self::runs::signals::new_signals::CheckedSignals;
#[cfg(feature = "admin")]
pub use self::runs::take_over::Leased;
pub use self::runs::transaction::{CommitResult, RunTransaction};
pub use self::tasks::result::TaskResult;
pub use self::tasks::{Declared, Edit, NewTask, TaskStore};
pub use self::workers::WorkerStore;
use crate::db::Database;
pub use crate::db::engine::Audience;
pub use crate::db::error::{Result, StoreError};
pub use crate::db::pool::StoreOptions;
pub use crate::db::wake_ups::{Notifier, WriteWatcher};

/// The database layer, exposed for the engine conformance tests.
#[doc(hidden)]
pub mod seam {
    pub use crate::db::batch::{Column, Kind, Table};
    pub use crate::db::engine::Locking;
    pub use crate::db::error::ErrorClass;
    pub use crate::db::row::{Decode, Row};
    pub use crate::db::sql::{Sql, set};
    pub use crate::db::value::{Cells, CivilTime, Encode, Json};
    pub use crate::db::{Database, Db};
}

/// An app's database, with a handle for each kind of work. It is cheap to clone. The future of any
/// handle's method may be dropped midway without leaving a transaction open.
#[derive(Clone)]
pub struct Store(Arc<Handles>);

struct Handles {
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
    /// Connects, and checks that this release can use the schema. If `column_zone` is given, it
    /// must be the one that `taskbell migrate` recorded.
    pub async fn open(
        url: &Secret,
        column_zone: Option<Offset>,
        options: StoreOptions,
    ) -> Result<Self> {
        Database::open(url, column_zone, options).await.map(Self::new)
    }

    /// Like `open`, but connects on first use and does not check the schema. The result does not
    /// know the zone of the `Task` columns, and it also reads from a read-only server.
    #[cfg(feature = "admin")]
    pub fn unchecked(url: &Secret, options: StoreOptions) -> Result<Self> {
        Database::unchecked(url, options).map(Self::new)
    }

    fn new(db: Database) -> Self {
        Self::assemble(RunStore::new(db.clone()), QueueStore::new(db.clone()), db, None)
    }

    /// Returns this store on another pool. The two share their in-memory state.
    fn on(&self, db: Database) -> Self {
        Self::assemble(self.0.runs.on(db.clone()), self.0.queues.on(db.clone()), db, Some(self))
    }

    /// Builds the handles that depend on `runs` and `queues`. `origin` is the store that this one
    /// is derived from.
    #[cfg_attr(not(feature = "admin"), allow(unused_variables))]
    fn assemble(runs: RunStore, queues: QueueStore, db: Database, origin: Option<&Self>) -> Self {
        let controls = ControlStore { db: db.clone(), runs: runs.clone() };
        Self(Arc::new(Handles {
            #[cfg(feature = "admin")]
            admin: AdminStore {
                db: db.clone(),
                runs: runs.clone(),
                queues: queues.clone(),
                controls: controls.clone(),
                on_time: origin.map(|store| store.0.admin.on_time.clone()).unwrap_or_default(),
            },
            tasks: TaskStore { db: db.clone() },
            workers: WorkerStore { db: db.clone() },
            controls,
            queues,
            runs,
            db,
        }))
    }

    /// Makes this store and its later clones quarantine the tasks whose writes fail. `options` are
    /// for the retries.
    #[cfg(feature = "scheduler")]
    pub fn retrier(&mut self, options: StoreOptions) -> Retrier {
        let mut runs = self.0.runs.clone();
        let retrier = runs.start_quarantine(options);
        *self = Self::assemble(runs, self.0.queues.clone(), self.0.db.clone(), Some(self));
        retrier
    }

    #[doc(hidden)]
    pub fn database(&self) -> &Database {
        &self.0.db
    }

    pub fn runs(&self) -> &RunStore {
        &self.0.runs
    }

    pub fn queues(&self) -> &QueueStore {
        &self.0.queues
    }

    pub fn tasks(&self) -> &TaskStore {
        &self.0.tasks
    }

    pub fn controls(&self) -> &ControlStore {
        &self.0.controls
    }

    pub fn workers(&self) -> &WorkerStore {
        &self.0.workers
    }

    pub fn logs(&self) -> LogStore {
        LogStore { db: self.0.db.clone() }
    }

    #[cfg(feature = "admin")]
    pub fn admin(&self) -> &AdminStore {
        &self.0.admin
    }

    /// Returns this store with a separate pool, so that neither can use up the other's connections.
    pub fn with_own_pool(&self, options: StoreOptions) -> Self {
        self.on(self.0.db.with_own_pool(options))
    }

    /// Returns a store that waits through a switchover or a restart, for most of its timeout. It is
    /// for callers that do not retry.
    pub fn waiting_for_primary(self) -> Self {
        self.on(self.0.db.clone().waiting_for_primary())
    }

    /// Returns a store that can still read when only a read-only server is reachable.
    #[cfg(feature = "admin")]
    pub fn reading_replicas(self) -> Self {
        self.on(self.0.db.clone().reading_replicas())
    }

    /// Checks the schema's version, and returns the UTC offset that `taskbell migrate` recorded.
    #[cfg(feature = "admin")]
    pub async fn check_schema(&self) -> Result<Offset> {
        self.0.db.check_schema().await
    }

    /// Checks the columns, indexes and server settings that the SQL depends on.
    #[cfg(feature = "admin")]
    pub async fn check_layout(&self, url: &Secret) -> Result<()> {
        self.0.db.check_layout(url).await
    }

    /// The offset that the `Task` columns are kept in, as `taskbell migrate` recorded it.
    #[cfg(feature = "admin")]
    pub fn column_zone(&self) -> Offset {
        self.0.db.column_zone()
    }

    /// A process with a broker has no `audience`, because nobody notifies it.
    pub fn watch_writes(&self, audience: Option<Audience>) -> WriteWatcher {
        self.0.db.watch_writes(audience)
    }

    /// Whether any old transaction in the database can make the scans of open runs slow.
    pub fn keeps_dead_rows(&self) -> bool {
        self.0.db.engine.keeps_dead_rows()
    }

    pub fn notifier(&self) -> Notifier {
        self.0.db.notifier()
    }
}
