//! Connections, statements and typed values. This layer knows nothing of the store's tables.
//!
//! A [`Database`] is a pool that lends a [`Db`] to each operation. Whatever differs between kinds
//! of database is behind [`Engine`], and only this file lists the engines.

pub(crate) mod batch;
pub(crate) mod clock;
pub(crate) mod engine;
pub(crate) mod error;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod handler_pool;
mod layout;
mod literal;
#[cfg(feature = "mysql")]
mod mysql;
pub(crate) mod pool;
#[cfg(feature = "postgres")]
mod postgres;
pub(crate) mod record;
mod redacted_keys;
pub(crate) mod row;
pub(crate) mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
pub(crate) mod timer;
pub(crate) mod value;
pub(crate) mod wake_ups;
mod writes;

use std::sync::Arc;

use jiff::tz::Offset;
use taskbell_core::secret::Secret;
use taskbell_core::time::Moment;
use taskbell_migrations::Target;
use taskbell_migrations::driver::Connection;

use self::clock::Clock;
use self::engine::Engine;
use self::error::{ErrorClass, Result, StoreError};
use self::pool::{ConnectionPool, StoreOptions, WithoutPrimary};
use self::redacted_keys::LastRedactedKeys;
use self::row::Row;
use self::sql::Sql;

/// A connection that one operation has borrowed from the pool.
pub struct Db<'a> {
    pub connection: &'a mut dyn Connection,
    pub engine: &'a dyn Engine,
    pub column_zone: Offset,
    pub clock: &'a Clock,
    pub redacted_keys: &'a LastRedactedKeys,
}

impl Db<'_> {
    pub async fn select(&mut self, sql: Sql) -> Result<Vec<Row>> {
        Ok(self
            .connection
            .select(sql.text, sql.parameters)
            .await?
            .into_iter()
            .map(Row::new)
            .collect())
    }

    /// Returns the number of rows that the statement matched.
    pub async fn write(&mut self, sql: Sql) -> Result<u64> {
        Ok(self.connection.write(sql.text, sql.parameters).await?)
    }

    /// Returns false if a unique key is taken. An open transaction stays usable.
    pub async fn insert_if_absent(&mut self, insert: Sql) -> Result<bool> {
        self.engine.insert_if_absent(self.connection, insert.text, insert.parameters).await
    }

    /// Runs `update`, and then `insert` if no row matched. If another connection inserts the row
    /// in between, its values stay.
    pub async fn upsert(&mut self, update: Sql, insert: Sql) -> Result<()> {
        if self.write(update).await? == 0 {
            self.insert_if_absent(insert).await?;
        }
        Ok(())
    }

    /// Sends several statements in one round trip. They take literals, not parameters.
    pub async fn script(&mut self, sql: impl Into<String>) -> Result<Vec<Row>> {
        Ok(self.connection.script(sql.into()).await?.into_iter().map(Row::new).collect())
    }

    /// Runs a script and returns its last row. Fails if it returns none.
    pub async fn script_row(&mut self, sql: impl Into<String>) -> Result<Row> {
        Row::of_script(self.connection, sql).await
    }

    /// Reads the database's current time.
    pub async fn moment(&mut self) -> Result<Moment> {
        let now = self.script_row(format!("SELECT {}", self.engine.select_now())).await?.time()?;
        Ok(Moment { now, column_zone: self.column_zone })
    }

    /// Begins a transaction, and reads the database's time in the same round trip.
    pub async fn begin(&mut self) -> Result<Moment> {
        let sql = format!("{}; SELECT {}", self.engine.begin(), self.engine.select_now());
        Ok(Moment { now: self.script_row(sql).await?.time()?, column_zone: self.column_zone })
    }

    pub async fn commit(&mut self) -> Result<()> {
        self.script(self.engine.commit()).await?;
        Ok(())
    }

    #[cfg(feature = "admin")]
    pub async fn rollback(&mut self) -> Result<()> {
        self.script(self.engine.rollback()).await?;
        Ok(())
    }

    pub async fn savepoint(&mut self, name: &str) -> Result<()> {
        self.script(format!("SAVEPOINT {name}")).await?;
        Ok(())
    }

    /// Fails if the whole transaction is gone, as it is after a deadlock.
    pub async fn rollback_to(&mut self, savepoint: &str) -> Result<()> {
        self.script(format!("ROLLBACK TO {savepoint}")).await?;
        Ok(())
    }

    /// Makes the transaction usable after a failed statement, which must have been the first to
    /// follow `savepoint`. It sends nothing if the engine needs nothing.
    pub async fn recover(&mut self, savepoint: &str) -> Result<()> {
        if self.engine.errors_abort_transactions() {
            self.rollback_to(savepoint).await?;
        }
        Ok(())
    }
}

/// A connection pool for an app's database. It is cheap to clone. Any method's future may be
/// dropped midway without leaving a transaction open.
#[derive(Clone)]
pub struct Database {
    pub(crate) engine: Arc<dyn Engine>,
    pool: ConnectionPool,
    without_primary: WithoutPrimary,
    column_zone: Offset,
    pub(crate) clock: Clock,
    redacted_keys: LastRedactedKeys,
}

impl Database {
    /// Connects, and checks that this release can use the schema. If `column_zone` is given, it
    /// must be the one that `taskbell migrate` recorded.
    pub async fn open(
        url: &Secret,
        column_zone: Option<Offset>,
        options: StoreOptions,
    ) -> Result<Self> {
        let mut database = Self::unchecked(url, options)?;
        database.column_zone = database.check_schema().await?;
        taskbell_migrations::check_zone(database.column_zone, column_zone)?;
        database.check_layout(url).await?;
        database.engine.use_column_zone(database.column_zone);
        Ok(Self { without_primary: WithoutPrimary::Fail, ..database })
    }

    /// Like `open`, but connects on first use and does not check the schema. The result does not
    /// know the zone of the `Task` columns, and it also reads from a read-only server.
    pub fn unchecked(url: &Secret, options: StoreOptions) -> Result<Self> {
        let engine: Arc<dyn Engine> = match Target::parse(url.expose())? {
            #[cfg(feature = "mysql")]
            Target::MySql(target) => {
                let zone = Target::zone_of(url.expose());
                Arc::new(self::mysql::MySqlEngine::new(target, zone, options.lease))
            }
            #[cfg(feature = "postgres")]
            Target::Postgres(target) => {
                Arc::new(self::postgres::PostgresEngine::new(target, options.lease))
            }
            #[cfg(feature = "sqlite")]
            Target::Sqlite(target) => Arc::new(self::sqlite::SqliteEngine::new(target)),
        };
        let pool = ConnectionPool::new(engine.clone(), options);
        Ok(Self {
            engine,
            pool,
            without_primary: WithoutPrimary::Read,
            column_zone: Offset::UTC,
            clock: Clock::default(),
            redacted_keys: LastRedactedKeys::default(),
        })
    }

    /// Returns the same database with a separate pool, so that neither can use up the other's
    /// connections.
    pub fn with_own_pool(&self, options: StoreOptions) -> Self {
        Self { pool: ConnectionPool::new(self.engine.clone(), options), ..self.clone() }
    }

    /// Checks the schema's version, and returns the UTC offset that `taskbell migrate` recorded.
    pub async fn check_schema(&self) -> Result<Offset> {
        let rows =
            self.with_connection(async |db| db.script(taskbell_migrations::SCHEMA_QUERY).await);
        let mut rows = match rows.await {
            Err(error) if error.class() == ErrorClass::MissingTable => {
                return Err(taskbell_migrations::Error::Missing.into());
            }
            rows => rows?,
        };
        let settings = rows.iter_mut().map(|row| Ok((row.text()?, row.text()?)));
        Ok(taskbell_migrations::check(&settings.collect::<Result<Vec<_>>>()?)?)
    }

    /// The offset that the `Task` columns are kept in, as `taskbell migrate` recorded it.
    #[cfg(feature = "admin")]
    pub fn column_zone(&self) -> Offset {
        self.column_zone
    }
}

/// Asks each engine what an error of its driver means.
pub(crate) fn classify(error: &sqlx::Error) -> ErrorClass {
    #[cfg(feature = "mysql")]
    if let Some(class) = mysql::classify_mysql(error) {
        return class;
    }
    #[cfg(feature = "postgres")]
    if let Some(class) = postgres::classify_postgres(error) {
        return class;
    }
    #[cfg(feature = "sqlite")]
    if let Some(class) = sqlite::classify_sqlite(error) {
        return class;
    }
    match error {
        sqlx::Error::Io(_) => ErrorClass::Disconnected,
        sqlx::Error::Database(error) if error.is_unique_violation() => ErrorClass::DuplicateKey,
        _ if taskbell_migrations::is_missing_table(error) => ErrorClass::MissingTable,
        _ => ErrorClass::Other,
    }
}

impl StoreError {
    /// Why a statement failed. Errors that are not a statement's are `Other`.
    pub fn class(&self) -> ErrorClass {
        match self {
            Self::Database(error) => classify(error),
            _ => ErrorClass::Other,
        }
    }

    /// Whether the statement lost a deadlock, or timed out waiting for a lock.
    pub fn is_lock_conflict(&self) -> bool {
        matches!(self.class(), ErrorClass::Deadlock | ErrorClass::LockTimeout)
    }

    /// Whether the connection broke, or its server is unreachable or read-only. The same statement
    /// may succeed on another connection.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Connect(_) | Self::ReadOnly)
            || matches!(self.class(), ErrorClass::Disconnected | ErrorClass::ReadOnly)
    }
}
