//! Statements and transactions on one connection.

pub(crate) mod batch;
pub(crate) mod clock;
pub(crate) mod engine;
mod errors;
pub(crate) mod isolation;
mod layout;
pub(crate) mod literal;
#[cfg(feature = "mysql")]
pub(crate) mod mysql;
pub(crate) mod pool;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
pub(crate) mod tokens;
pub(crate) mod writes;

use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::Offset;
use taskbell_core::secret::Secret;
use taskbell_core::time::{self, Moment};
use taskbell_migrations::Target;

use self::clock::Clock;
use self::engine::{Argument, Connection, Engine};
use self::isolation::WriteLimits;
use self::pool::{Sessions, WithoutPrimary};
use self::tokens::LastDraw;
use crate::store::runs::due::Cursors;
use crate::store::runs::expire::SeenRenewals;
use crate::store::runs::quarantine::Quarantine;
use crate::store::runs::renew::FailedTaskCheck;
use crate::store::tables::Row;
use crate::store::{Result, StoreError, StoreOptions};

/// A statement and its arguments.
pub(crate) struct Sql(String, Vec<Argument>);

impl Sql {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into(), Vec::new())
    }

    pub fn bind(mut self, text: impl Into<Option<String>>) -> Self {
        self.1.push(Argument::Text(text.into()));
        self
    }

    pub fn int(mut self, number: impl TryInto<i64>) -> Self {
        self.1.push(Argument::Int(number.try_into().unwrap_or(i64::MAX)));
        self
    }

    pub fn time(self, time: Timestamp) -> Self {
        self.bind(utc(time))
    }
}

/// A time as Taskbell's own tables hold it.
pub(crate) fn utc(time: Timestamp) -> String {
    time::to_column(time, Offset::UTC)
}

/// A connection for the length of one step.
pub(crate) struct Db<'a> {
    pub connection: &'a mut dyn Connection,
    pub engine: &'a dyn Engine,
    pub column_zone: Offset,
    pub last_draw: &'a LastDraw,
    pub clock: &'a Clock,
    pub quarantine: &'a Quarantine,
    pub write_limits: WriteLimits,
}

impl Db<'_> {
    pub async fn select(&mut self, sql: Sql) -> Result<Vec<Row>> {
        Ok(self.connection.select(sql.0, sql.1).await?.into_iter().map(Row::new).collect())
    }

    pub async fn write(&mut self, sql: Sql) -> Result<u64> {
        Ok(self.connection.write(sql.0, sql.1).await?)
    }

    /// False if the key is taken.
    pub async fn insert(&mut self, sql: Sql) -> Result<bool> {
        match self.connection.write(sql.0, sql.1).await {
            Ok(_) => Ok(true),
            Err(sqlx::Error::Database(error)) if error.is_unique_violation() => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn script(&mut self, sql: impl Into<String>) -> Result<Vec<Row>> {
        Ok(self.connection.script(sql.into()).await?.into_iter().map(Row::new).collect())
    }

    /// The one row that a script gives.
    pub async fn script_row(&mut self, sql: impl Into<String>) -> Result<Row> {
        Ok(self.script(sql).await?.pop().ok_or(sqlx::Error::RowNotFound)?)
    }

    pub async fn moment(&mut self) -> Result<Moment> {
        let now = self.script_row(format!("SELECT {}", self.engine.now())).await?.time()?;
        Ok(Moment { now, column_zone: self.column_zone })
    }

    pub async fn begin(&mut self) -> Result<Moment> {
        let sql = format!("{}; SELECT {}", self.engine.begin(), self.engine.now());
        Ok(Moment { now: self.script_row(sql).await?.time()?, column_zone: self.column_zone })
    }

    pub async fn commit(&mut self) -> Result<()> {
        self.script(self.engine.commit()).await.map(drop)
    }
}

/// Cheap to clone. Every method may be dropped midway, and leaves no transaction open.
#[derive(Clone)]
pub struct Database {
    pub(crate) engine: Arc<dyn Engine>,
    pub(crate) sessions: Sessions,
    pub(crate) without_primary: WithoutPrimary,
    pub(crate) last_draw: Arc<LastDraw>,
    pub(crate) column_zone: Offset,
    pub(crate) clock: Clock,
    pub(crate) renewals: SeenRenewals,
    pub(crate) failed_task_check: FailedTaskCheck,
    pub(crate) quarantine: Quarantine,
    pub(crate) write_limits: WriteLimits,
    pub(crate) cursors: Cursors,
    #[cfg(feature = "admin")]
    pub(crate) on_time: crate::store::admin::OnTime,
}

impl Database {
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
                Arc::new(self::mysql::MySqlEngine::new(target, zone, options.lease))
            }
            #[cfg(feature = "sqlite")]
            Target::Sqlite(target) => Arc::new(self::sqlite::SqliteEngine::new(target)),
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
            quarantine: Quarantine::default(),
            write_limits: WriteLimits::default(),
            cursors: Cursors::default(),
            #[cfg(feature = "admin")]
            on_time: Default::default(),
        })
    }

    /// The same database on other connections, which this store's steps cannot keep busy.
    pub fn with_own_pool(&self, options: StoreOptions) -> Self {
        Self { sessions: Sessions::new(self.engine.clone(), options), ..self.clone() }
    }

    /// Gives the offset that `taskbell migrate` recorded.
    pub async fn check_schema(&self) -> Result<Offset> {
        let rows =
            self.with_connection(async |db| db.script(taskbell_migrations::SCHEMA_QUERY).await);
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

impl Database {
    pub(crate) fn store(&self) -> crate::store::Store {
        crate::store::Store::new(self.clone())
    }
}
