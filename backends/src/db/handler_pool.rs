//! The connection pool for handlers' transactions on a database server.
//!
//! sqlx's pool is not used because it would wait forever on a server that has vanished, and it
//! backs off further with each attempt to connect.

use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, Pool, RecycleError, RecycleResult};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use super::error::{Result, StoreError};
use super::pool::{Borrowed, CHECK_TIMEOUT, close_idle, pool_of};

/// The most transactions that one worker's handlers may have open, however many slots it has. The
/// limit exists because all workers share the database's connections.
const MAX_TRANSACTIONS: usize = 32;
/// How many more transactions may be waiting for a user who has locked their task's row.
const MAX_WAITING: usize = 64;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// Connections are replaced at this age, because only a new session sees changed server settings.
const MAX_AGE: Duration = Duration::from_secs(1800);

/// How an engine opens sessions for handlers, and begins their transactions.
pub(super) trait Sessions: Send + Sync + 'static {
    type Session: Send;

    fn open(&self) -> impl Future<Output = Result<Self::Session>> + Send;

    /// Begins the transaction of the lease with this fencing token. Fails on a read-only server.
    fn begin(
        &self,
        session: &mut Self::Session,
        token: u64,
    ) -> impl Future<Output = Result<()>> + Send;
}

pub(super) struct Connector<S>(S);

impl<S: Sessions> Manager for Connector<S> {
    type Type = S::Session;
    type Error = StoreError;

    async fn create(&self) -> Result<S::Session> {
        with_connect_timeout(self.0.open()).await
    }

    async fn recycle(&self, _: &mut S::Session, metrics: &Metrics) -> RecycleResult<StoreError> {
        if metrics.age() > MAX_AGE {
            Err(RecycleError::message("the connection is too old"))
        } else {
            Ok(())
        }
    }
}

async fn with_connect_timeout<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(CONNECT_TIMEOUT, work).await.unwrap_or(Err(StoreError::Timeout(CONNECT_TIMEOUT)))
}

pub(super) struct HandlerPool<S: Sessions> {
    pool: Pool<Connector<S>>,
    working: Arc<Semaphore>,
    waiting: Arc<Semaphore>,
}

/// A session with an open transaction. It is closed on drop unless it is given back.
pub(super) struct Begun<S: Sessions> {
    borrowed: Borrowed<Connector<S>>,
    waiting: Arc<Semaphore>,
    /// Comes from `HandlerPool::working` at first, and from `waiting` after `begin_waiting`.
    permit: OwnedSemaphorePermit,
}

impl<S: Sessions> HandlerPool<S> {
    pub fn new(sessions: S) -> Self {
        let pool = pool_of(Connector(sessions), MAX_TRANSACTIONS + MAX_WAITING);
        let weak = pool.weak();
        tokio::spawn(async move {
            loop {
                sleep(IDLE_TIMEOUT / 2).await;
                let Some(pool) = weak.upgrade() else { return };
                pool.retain(|_, metrics| metrics.last_used() < IDLE_TIMEOUT);
            }
        });
        let [working, waiting] = [MAX_TRANSACTIONS, MAX_WAITING].map(Semaphore::new).map(Arc::new);
        Self { pool, working, waiting }
    }

    pub async fn begin(&self, token: u64) -> Result<Begun<S>> {
        let permit =
            self.working.clone().acquire_owned().await.expect("the semaphore is never closed");
        let borrowed = self.begin_on_primary(token).await?;
        Ok(Begun { borrowed, waiting: self.waiting.clone(), permit })
    }

    async fn begin_on_primary(&self, token: u64) -> Result<Borrowed<Connector<S>>> {
        loop {
            let mut borrowed = Borrowed::from(&self.pool).await?;
            let is_new = borrowed.is_new();
            let beginning = self.pool.manager().0.begin(borrowed.get(), token);
            if is_new {
                return with_connect_timeout(beginning).await.map(|()| borrowed);
            }
            match timeout(CHECK_TIMEOUT, beginning).await {
                Ok(Ok(())) => return Ok(borrowed),
                _ => close_idle(&self.pool),
            }
        }
    }
}

impl<S: Sessions> Begun<S> {
    pub fn session(&mut self) -> &mut S::Session {
        self.borrowed.get()
    }

    /// See `HandlerTransaction::begin_waiting`.
    pub fn begin_waiting(&mut self) -> bool {
        if Arc::ptr_eq(self.permit.semaphore(), &self.waiting) {
            return true;
        }
        let Ok(permit) = self.waiting.clone().try_acquire_owned() else { return false };
        self.permit = permit;
        true
    }

    /// The transaction must have ended.
    pub fn give_back(self) {
        self.borrowed.give_back();
    }
}

/// Makes sqlx count one transaction as permanently open, so that a handler's own `begin()` creates
/// a savepoint.
pub(super) async fn count_as_in_transaction<C>(connection: &mut C) -> Result<()>
where
    C: sqlx::Connection + taskbell_migrations::driver::Connection,
{
    // The forgotten value only borrows the connection.
    std::mem::forget(connection.begin().await?);
    connection.script("ROLLBACK".into()).await?;
    Ok(())
}
