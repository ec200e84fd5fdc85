//! Connections, statements and transactions.

use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, Object, Pool, PoolError, QueueMode, RecycleError};
use jiff::Timestamp;
use jiff::tz::Offset;
use taskbell_core::time::{self, Moment};

use super::engine::{Argument, Connection, Engine};
use super::rows::Row;
use super::{Result, Store, StoreError, StoreOptions};

/// A connection idle for longer is checked before use, as its server may have gone meanwhile.
const TRUSTED_IDLE: Duration = Duration::from_secs(2);
const CHECK_PATIENCE: Duration = Duration::from_secs(1);

/// A statement and its arguments.
pub(super) struct Sql(String, Vec<Argument>);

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
pub(super) fn utc(time: Timestamp) -> String {
    time::to_column(time, Offset::UTC)
}

/// A connection for the length of one step.
pub(super) struct Db<'a> {
    pub connection: &'a mut dyn Connection,
    pub engine: &'a dyn Engine,
    pub column_zone: Offset,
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

/// sqlx's own pool pings around every use, and takes back a connection whose step was dropped
/// midway. This one does neither.
#[derive(Clone)]
pub(super) struct Sessions {
    pool: Pool<Connector>,
    patience: Duration,
}

struct Connector(Arc<dyn Engine>);

impl Manager for Connector {
    type Type = Box<dyn Connection>;
    type Error = StoreError;

    async fn create(&self) -> Result<Self::Type> {
        self.0.connect().await
    }

    async fn recycle(
        &self,
        connection: &mut Self::Type,
        metrics: &Metrics,
    ) -> Result<(), RecycleError<StoreError>> {
        if metrics.last_used() < TRUSTED_IDLE {
            return Ok(());
        }
        match tokio::time::timeout(CHECK_PATIENCE, connection.script("SELECT 1".into())).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(RecycleError::message("the connection is gone")),
        }
    }
}

impl Sessions {
    pub fn new(engine: Arc<dyn Engine>, options: StoreOptions) -> Self {
        let pool = Pool::builder(Connector(engine)).max_size(options.connections);
        let pool = pool.queue_mode(QueueMode::Lifo).build();
        Self { pool: pool.expect("only timeouts make building fail"), patience: options.patience }
    }
}

/// Closes its connection unless the step ended well, which rolls back whatever it left open.
struct Borrowed(Option<Object<Connector>>);

impl Drop for Borrowed {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

impl Store {
    /// Runs one step on a connection of its own, within the store's patience.
    pub(super) async fn step<T>(
        &self,
        step: impl AsyncFnOnce(&mut Db<'_>) -> Result<T>,
    ) -> Result<T> {
        let stepping = async {
            let mut borrowed = Borrowed(None);
            let connection = match self.sessions.pool.get().await {
                Ok(connection) => borrowed.0.insert(connection),
                Err(PoolError::Backend(error)) => return Err(error),
                Err(_) => return Err(sqlx::Error::PoolClosed.into()),
            };
            let done = step(&mut self.on(connection.as_mut().as_mut())).await?;
            drop(borrowed.0.take());
            Ok(done)
        };
        self.patiently(stepping).await
    }

    pub(super) async fn patiently<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let patience = self.sessions.patience;
        tokio::time::timeout(patience, work).await.unwrap_or(Err(StoreError::Silent(patience)))
    }

    pub(super) fn on<'a>(&'a self, connection: &'a mut dyn Connection) -> Db<'a> {
        Db { connection, engine: &*self.engine, column_zone: self.column_zone }
    }
}
