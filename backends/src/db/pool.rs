//! Lending a connection to each step, and following the primary when another server becomes it.

mod reconnect;

use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, Object, Pool, PoolError, QueueMode, RecycleResult};
use tokio::time::{Instant, sleep, timeout};

use self::reconnect::Reconnecting;
use super::connection::Connection;
use super::engine::{Checked, Engine};
use super::error::{ErrorClass, Result, StoreError};
use super::{Database, Db, classify};

/// A connection is checked this often, however busy it is. A former primary still answers reads,
/// and even takes writes from an account with enough privileges.
const CHECK_INTERVAL: Duration = Duration::from_millis(1500);
pub(crate) const CHECK_TIMEOUT: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

/// sqlx's own pool pings around every use, and takes back a connection whose step was dropped
/// midway. This one does neither.
#[derive(Clone)]
pub(crate) struct Sessions {
    pool: Pool<Connector>,
    patience: Duration,
}

/// What a step does while new connections reach no primary.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WithoutPrimary {
    Fail,
    Wait,
    /// It goes ahead on a read-only server, where only its writes fail.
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

impl Sessions {
    pub fn new(engine: Arc<dyn Engine>, options: StoreOptions) -> Self {
        Self { pool: pool_of(Connector(engine), options.connections), patience: options.timeout }
    }
}

pub(crate) fn pool_of<M: Manager>(manager: M, size: usize) -> Pool<M> {
    let pool = Pool::builder(manager).max_size(size).queue_mode(QueueMode::Lifo).build();
    pool.expect("only timeouts make building fail")
}

/// For when one connection has shown that its server is gone or read-only.
pub(crate) fn close_idle<M: Manager>(pool: &Pool<M>) {
    pool.retain(|_, _| false);
}

/// Closes its connection unless it is given back, which rolls back whatever it left open.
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
        self.0.as_mut().expect("it is taken only at the end")
    }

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

/// What a step needs to get a connection, at its start or later.
struct Source {
    pool: Pool<Connector>,
    without_primary: WithoutPrimary,
    /// The step's own timeout comes later, and would not name the cause.
    wait_until: Instant,
}

impl Source {
    async fn acquire(&self, always_check: bool) -> Result<Borrowed<Connector>> {
        loop {
            match self.try_acquire(always_check).await {
                Err(error) if self.waits_after(&error) => sleep(RECONNECT_PAUSE).await,
                acquired => return acquired,
            }
        }
    }

    fn waits_after(&self, error: &StoreError) -> bool {
        let may_pass = match error {
            StoreError::Connect(error) => classify(error) == ErrorClass::Disconnected,
            error => error.is_outage(),
        };
        may_pass && self.without_primary == WithoutPrimary::Wait && Instant::now() < self.wait_until
    }

    async fn try_acquire(&self, always_check: bool) -> Result<Borrowed<Connector>> {
        let may_read = self.without_primary == WithoutPrimary::Read;
        loop {
            let mut borrowed = Borrowed::from(&self.pool).await?;
            let (pooled, asked) = (borrowed.get(), Instant::now());
            let is_new = pooled.next_check.is_none();
            if !always_check && pooled.next_check > Some(asked) {
                return Ok(borrowed);
            }
            let checking = self.pool.manager().0.check(&mut *pooled.connection);
            let Checked { is_read_only, valid_for } = if is_new {
                checking.await?
            } else {
                match timeout(CHECK_TIMEOUT, checking).await {
                    Ok(Ok(checked)) if !checked.is_read_only => checked,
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
            pooled.next_check = Some(asked + valid_for.min(CHECK_INTERVAL));
            return Ok(borrowed);
        }
    }
}

impl Database {
    /// The same store, whose steps wait through a switchover or a restart for most of their
    /// patience. It is for callers that would not try again.
    pub fn waiting_for_primary(self) -> Self {
        Self { without_primary: WithoutPrimary::Wait, ..self }
    }

    /// The same store, which can still be read while only a read-only server answers.
    pub fn reading_replicas(self) -> Self {
        Self { without_primary: WithoutPrimary::Read, ..self }
    }

    /// Runs one step on a connection of its own, within the store's patience.
    pub async fn with_connection<T>(
        &self,
        step: impl AsyncFnOnce(&mut Db<'_>) -> Result<T>,
    ) -> Result<T> {
        let stepping = async {
            let Sessions { pool, patience } = &self.sessions;
            let wait_until = Instant::now() + patience.mul_f64(0.8);
            let source =
                Source { pool: pool.clone(), without_primary: self.without_primary, wait_until };
            // Boxed, or the future of every step would hold all that connecting needs.
            let mut connection = Box::pin(Reconnecting::new(source)).await?;
            let done = step(&mut self.on(&mut connection)).await;
            match &done {
                Ok(_) => connection.give_back(),
                Err(StoreError::Database(error)) if classify(error) == ErrorClass::ReadOnly => {
                    close_idle(pool)
                }
                Err(_) => {}
            }
            done
        };
        self.with_timeout(stepping).await.inspect_err(|error| {
            if error.is_outage() || matches!(error, StoreError::Timeout(_)) {
                self.clock.note_outage();
            }
        })
    }

    pub(crate) async fn with_timeout<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let patience = self.sessions.patience;
        timeout(patience, work).await.unwrap_or(Err(StoreError::Timeout(patience)))
    }

    pub(crate) fn on<'a>(&'a self, connection: &'a mut dyn Connection) -> Db<'a> {
        Db { connection, engine: &*self.engine, column_zone: self.column_zone, clock: &self.clock }
    }
}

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
