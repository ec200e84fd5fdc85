//! An app's database. Each step in the life of a run is written once, over an [`Engine`] that
//! supplies the few pieces of SQL that differ between MySQL and SQLite.

mod adoption;
mod applied;
mod batch;
mod calendars;
mod chains;
mod changes;
#[cfg(feature = "oversight")]
mod checkup;
mod claim;
mod clock;
mod controls;
mod dependencies;
mod engine;
mod expiry;
mod finish;
mod history;
mod isolation;
mod lanes;
mod layout;
mod leases;
mod links;
mod literal;
mod locks;
#[cfg(feature = "mysql")]
mod mysql;
mod open;
mod operations;
mod outage;
mod outlook;
#[cfg(feature = "oversight")]
pub mod oversight;
mod pool;
mod purge;
mod refence;
mod reports;
mod requests;
mod review;
mod rollouts;
mod rounds;
mod rows;
mod session;
mod set_aside;
#[cfg(feature = "sqlite")]
mod simulation;
#[cfg(feature = "sqlite")]
mod sqlite;
mod tasks;
mod tokens;
mod transaction;
mod waiting;
mod workers;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use jiff::tz::Offset;
use taskbell_core::secret::Secret;
use taskbell_core::task::Invalid;
use taskbell_migrations::{Target, connect_advice};

pub use self::adoption::Leased;
pub use self::applied::Applied;
#[cfg(feature = "oversight")]
pub use self::checkup::{Access, Account, Privilege};
pub use self::claim::{Claim, Claimant, Claimed, Offer, SoFar};
use self::clock::Clock;
pub use self::engine::Connection;
use self::engine::Engine;
use self::expiry::SeenRenewals;
pub use self::finish::Finished;
pub use self::isolation::Refusal;
use self::isolation::WriteLimits;
use self::leases::FailedTaskCheck;
pub use self::leases::{Bulletin, Standing};
pub use self::locks::TableLocks;
pub use self::open::Opened;
use self::outlook::Waymarks;
pub use self::outlook::{DueLine, Outlook};
use self::pool::{Sessions, WithoutPrimary};
pub use self::purge::{Bookmark, Purged};
pub use self::review::*;
pub use self::set_aside::Retrier;
use self::set_aside::SetAside;
pub use self::tasks::{Declared, Edit, NewTask};
use self::tokens::LastDraw;
pub use self::transaction::{Completion, RunTransaction};
pub use self::waiting::*;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    #[error(transparent)]
    Schema(#[from] taskbell_migrations::Error),
    #[error("database_url: cannot connect: {0}{advice}", advice = connect_advice(.0))]
    Connect(sqlx::Error),
    #[error("database_url: the database did not answer within {0:?}")]
    Silent(Duration),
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
    pub patience: Duration,
    /// How long the database lets a silent process keep the rows that it has locked.
    pub lease: Duration,
}

impl StoreOptions {
    pub fn new(connections: usize, lease: Duration) -> Self {
        Self { connections, patience: Duration::from_secs(10), lease }
    }
}

/// Cheap to clone. Every method may be dropped midway, and leaves no transaction open.
#[derive(Clone)]
pub struct Store {
    engine: Arc<dyn Engine>,
    sessions: Sessions,
    without_primary: WithoutPrimary,
    last_draw: Arc<LastDraw>,
    column_zone: Offset,
    clock: Clock,
    renewals: SeenRenewals,
    failed_task_check: FailedTaskCheck,
    set_aside: SetAside,
    write_limits: WriteLimits,
    waymarks: Waymarks,
    #[cfg(feature = "oversight")]
    on_time: oversight::OnTime,
}

impl Store {
    /// Connects, and checks that the schema is one this release can use. A `column_zone` must be
    /// the one that `taskbell migrate` recorded.
    pub async fn open(
        url: &Secret,
        column_zone: Option<Offset>,
        options: StoreOptions,
    ) -> Result<Self> {
        let mut store = Self::unchecked(url, options)?;
        store.column_zone = store.check_schema().await?;
        taskbell_migrations::check_zone(store.column_zone, column_zone)?;
        store.check_layout(url).await?;
        store.engine.use_column_zone(store.column_zone);
        Ok(Self { without_primary: WithoutPrimary::Fail, ..store })
    }

    /// Connects when first used, whatever the schema. It does not know the `Task` columns' zone,
    /// and it reads from a read-only server too.
    pub fn unchecked(url: &Secret, options: StoreOptions) -> Result<Self> {
        let engine: Arc<dyn Engine> = match Target::parse(url.expose())? {
            #[cfg(feature = "mysql")]
            Target::MySql(target) => {
                let zone = Target::zone_of(url.expose());
                Arc::new(mysql::MySqlEngine::new(target, zone, options.lease))
            }
            #[cfg(feature = "sqlite")]
            Target::Sqlite(target) => Arc::new(sqlite::SqliteEngine::new(target)),
        };
        let sessions = Sessions::new(engine.clone(), options);
        Ok(Self {
            engine,
            sessions,
            without_primary: WithoutPrimary::Read,
            last_draw: Arc::default(),
            column_zone: Offset::UTC,
            clock: Clock::default(),
            renewals: SeenRenewals::default(),
            failed_task_check: FailedTaskCheck::default(),
            set_aside: SetAside::default(),
            write_limits: WriteLimits::default(),
            waymarks: Waymarks::default(),
            #[cfg(feature = "oversight")]
            on_time: Default::default(),
        })
    }

    /// The same database on other connections, which this store's steps cannot keep busy.
    pub fn apart(&self, options: StoreOptions) -> Self {
        Self { sessions: Sessions::new(self.engine.clone(), options), ..self.clone() }
    }

    /// Gives the offset that `taskbell migrate` recorded.
    pub async fn check_schema(&self) -> Result<Offset> {
        let rows = self.step(async |db| db.script(taskbell_migrations::SCHEMA_QUERY).await);
        let mut rows = match rows.await {
            Err(StoreError::Database(error)) if taskbell_migrations::is_missing_table(&error) => {
                return Err(taskbell_migrations::Error::Missing.into());
            }
            rows => rows?,
        };
        let settings = rows.iter_mut().map(|row| Ok((row.text()?, row.text()?)));
        Ok(taskbell_migrations::check(&settings.collect::<Result<Vec<_>>>()?)?)
    }

    /// The offset that the `Task` columns are kept in, as `taskbell migrate` recorded it.
    pub fn column_zone(&self) -> Offset {
        self.column_zone
    }

    /// Resolves when another connection may have written. Only SQLite can tell.
    pub fn writes(&self) -> Writes {
        Writes(self.engine.watch_writes())
    }
}

/// Stands in for the broker's nudges, where the database can report writes.
pub struct Writes(Option<tokio::sync::watch::Receiver<()>>);

impl Writes {
    pub fn are_reported(&self) -> bool {
        self.0.is_some()
    }

    pub async fn next(&mut self) {
        if let Some(writes) = &mut self.0
            && writes.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}
