//! The pool that lends a connection to each operation, and reconnects when the primary changes.

mod reconnect;

use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, Object, Pool, PoolError, QueueMode, RecycleResult};
use taskbell_migrations::driver::Connection;
use tokio::time::{Instant, sleep, timeout};

use self::reconnect::Reconnecting;
use super::engine::{ConnectionStatus, Engine};
use super::error::{ErrorClass, Result, StoreError};
use super::{Database, Db, classify};

/// A connection is checked this often, even if it is in constant use. A former primary still
/// answers reads, and even accepts writes from an account with enough privileges.
const CHECK_INTERVAL: Duration = Duration::from_millis(1500);
pub(crate) const CHECK_TIMEOUT: Duration = Duration::from_secs(1);
const RECONNECT_DELAY: Duration = Duration::from_millis(200);

/// sqlx's own pool is not used because it pings around every use, and reuses a connection whose
/// operation was dropped midway.
#[derive(Clone)]
pub(crate) struct ConnectionPool {
    pool: Pool<Connector>,
    timeout: Duration,
}

/// What an operation does when new connections cannot reach a primary.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WithoutPrimary {
    Fail,
    Wait,
    /// Runs on a read-only server, where only its writes fail.
    Read,
}

struct Connector(Arc<dyn Engine>);

struct Pooled {
    connection: Box<dyn Connection>,
    /// `None` until its first check.
    next_check: Option<Instant>,
    is_read_only: bool,
}

impl Manager for Connector {
    type Type = Pooled;
    type Error = StoreError;

    async fn create(&self) -> Result<Pooled> {
        Ok(Pooled { connection: self.0.connect().await?, next_check: None, is_read_only: false })
    }

    async fn recycle(&self, pooled: &mut Pooled, _: &Metrics) -> RecycleResult<StoreError> {
        // Only a new connection can find the next primary.
        if pooled.is_read_only { Err(StoreError::ReadOnly.into()) } else { Ok(()) }
    }
}

impl ConnectionPool {
    pub fn new(engine: Arc<dyn Engine>, options: StoreOptions) -> Self {
        Self { pool: pool_of(Connector(engine), options.connections), timeout: options.timeout }
    }
}

pub(crate) fn pool_of<M: Manager>(manager: M, size: usize) -> Pool<M> {
    let pool = Pool::builder(manager).max_size(size).queue_mode(QueueMode::Lifo).build();
    pool.expect("only timeouts make building fail")
}

/// Closes all idle connections. Call it when one connection has found its server gone or read-only.
pub(crate) fn close_idle<M: Manager>(pool: &Pool<M>) {
    pool.retain(|_, _| false);
}

/// A pooled connection that is closed on drop unless it is given back. Closing it rolls back any
/// open transaction.
pub(crate) struct Borrowed<M: Manager>(Option<Object<M>>);

impl<M: Manager<Error = StoreError>> Borrowed<M> {
    pub async fn from(pool: &Pool<M>) -> Result<Self> {
        match pool.get().await {
            Ok(object) => Ok(Self(Some(object))),
            Err(PoolError::Backend(error)) => Err(error),
            Err(_) => Err(sqlx::Error::PoolClosed.into()),
        }
    }

    pub fn get(&mut self) -> &mut M::Type {
        self.0.as_mut().expect("the connection is present until it is given back or dropped")
    }

    #[cfg(any(feature = "mysql", feature = "postgres"))]
    pub fn is_new(&self) -> bool {
        self.0.as_ref().is_some_and(|object| Object::metrics(object).recycle_count == 0)
    }

    pub fn give_back(mut self) {
        drop(self.0.take());
    }
}

impl<M: Manager> Drop for Borrowed<M> {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

/// What an operation needs to get a connection, at its start or when it reconnects.
struct Source {
    pool: Pool<Connector>,
    without_primary: WithoutPrimary,
    /// When to stop waiting for a primary. It is before the operation's own timeout, whose error
    /// would not name the cause.
    wait_until: Instant,
}

impl Source {
    async fn acquire(&self, always_check: bool) -> Result<Borrowed<Connector>> {
        loop {
            match self.try_acquire(always_check).await {
                Err(error) if self.should_retry(&error) => sleep(RECONNECT_DELAY).await,
                acquired => return acquired,
            }
        }
    }

    fn should_retry(&self, error: &StoreError) -> bool {
        let is_temporary = match error {
            StoreError::Connect(error) => classify(error) == ErrorClass::Disconnected,
            error => error.is_outage(),
        };
        is_temporary
            && self.without_primary == WithoutPrimary::Wait
            && Instant::now() < self.wait_until
    }

    async fn try_acquire(&self, always_check: bool) -> Result<Borrowed<Connector>> {
        let may_read = self.without_primary == WithoutPrimary::Read;
        loop {
            let mut borrowed = Borrowed::from(&self.pool).await?;
            let pooled = borrowed.get();
            let now = Instant::now();
            let is_new = pooled.next_check.is_none();
            if !always_check && pooled.next_check > Some(now) {
                return Ok(borrowed);
            }
            let checking = self.pool.manager().0.check(&mut *pooled.connection);
            let ConnectionStatus { is_read_only, valid_for } = if is_new {
                checking.await?
            } else {
                match timeout(CHECK_TIMEOUT, checking).await {
                    Ok(Ok(status)) if !status.is_read_only => status,
                    Ok(Err(_)) => continue,
                    _ => {
                        close_idle(&self.pool);
                        continue;
                    }
                }
            };
            if is_read_only && !may_read {
                return Err(StoreError::ReadOnly);
            }
            pooled.is_read_only = is_read_only;
            pooled.next_check = Some(now + valid_for.min(CHECK_INTERVAL));
            return Ok(borrowed);
        }
    }
}

impl Database {
    /// Returns a handle whose operations wait through a switchover or a restart, for most of their
    /// timeout. It is for callers that do not retry.
    pub fn waiting_for_primary(self) -> Self {
        Self { without_primary: WithoutPrimary::Wait, ..self }
    }

    /// Returns a handle that can still read when only a read-only server is reachable.
    #[cfg(feature = "admin")]
    pub fn reading_replicas(self) -> Self {
        Self { without_primary: WithoutPrimary::Read, ..self }
    }

    /// Whether only a read-only server is reachable.
    #[cfg(feature = "admin")]
    pub async fn is_read_only(&self) -> bool {
        let primary = Self { without_primary: WithoutPrimary::Fail, ..self.clone() };
        let checked = primary.with_connection(async |db| db.moment().await).await;
        matches!(checked, Err(StoreError::ReadOnly))
    }

    /// Runs one operation on its own connection, under the store's timeout.
    pub async fn with_connection<T>(
        &self,
        operation: impl AsyncFnOnce(&mut Db<'_>) -> Result<T>,
    ) -> Result<T> {
        let running = async {
            let ConnectionPool { pool, timeout: limit } = &self.pool;
            let wait_until = Instant::now() + limit.mul_f64(0.8);
            let source =
                Source { pool: pool.clone(), without_primary: self.without_primary, wait_until };
            // Without the box, every operation's future would include the large future for
            // connecting.
            let mut connection = Box::pin(Reconnecting::new(source)).await?;
            let result = operation(&mut self.on(&mut connection)).await;
            match &result {
                Ok(_) => connection.give_back(),
                Err(StoreError::Database(error)) if classify(error) == ErrorClass::ReadOnly => {
                    close_idle(pool)
                }
                Err(_) => {}
            }
            result
        };
        self.with_timeout(running).await.inspect_err(|error| {
            if error.is_outage() || matches!(error, StoreError::Timeout(_)) {
                self.clock.note_outage();
            }
        })
    }

    pub(crate) async fn with_timeout<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.pool.timeout;
        timeout(limit, work).await.unwrap_or(Err(StoreError::Timeout(limit)))
    }

    pub(crate) fn on<'a>(&'a self, connection: &'a mut dyn Connection) -> Db<'a> {
        Db {
            connection,
            engine: &*self.engine,
            column_zone: self.column_zone,
            clock: &self.clock,
            redacted_keys: &self.redacted_keys,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct StoreOptions {
    pub connections: usize,
    /// How long an operation may take before it fails and its connection is closed.
    pub timeout: Duration,
    /// How long the database lets an unresponsive process keep its row locks.
    pub lease: Duration,
}

impl StoreOptions {
    pub fn new(connections: usize, lease: Duration) -> Self {
        Self { connections, timeout: Duration::from_secs(10), lease }
    }
}
