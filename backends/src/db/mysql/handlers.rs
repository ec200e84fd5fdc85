//! The connections that handlers' transactions are on.
//!
//! sqlx's pool would wait for ever on a server that has vanished, and longer and longer between
//! its attempts to connect.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use deadpool::managed::{Manager, Metrics, Pool, RecycleError, RecycleResult};
use sqlx::MySqlConnection;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::errors::refuses_named_locks;
use super::server::Server;
use super::settings;
use crate::db::connection::Connection;
use crate::db::engine::LentTransaction;
use crate::db::error::{Result, StoreError};
use crate::db::pool::{Borrowed, CHECK_TIMEOUT, close_idle, pool_of};
use crate::log_limit::should_log;

/// The most that one worker's handlers have open, whatever its slots: the database's connections
/// are shared.
const MAX_TRANSACTIONS: usize = 32;
/// This many more may be waiting for a user who holds their task's row.
const MAX_WAITING: usize = 64;
/// Seconds after which a transaction counts as waiting. A timeout must leave it whole.
const ROW_WAIT: &str = "IF(@@innodb_rollback_on_timeout, 5, 2)";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// Only a new session sees a change to the server's settings.
const MAX_AGE: Duration = Duration::from_secs(1800);

pub(super) struct Handlers {
    pool: Pool<Connector>,
    working: Arc<Semaphore>,
    waiting: Arc<Semaphore>,
}

struct Connector(Arc<Server>);

struct Session {
    connection: MySqlConnection,
    /// Undoes what the last transaction did to the session.
    reset: String,
    has_named_locks: bool,
}

impl Manager for Connector {
    type Type = Session;
    type Error = StoreError;

    async fn create(&self) -> Result<Session> {
        in_time(async {
            let mut connection = self.0.connect().await?;
            let mut reset = settings::set_up_for_handlers(&mut connection).await?;
            let probe = "SELECT GET_LOCK('taskbell', 0), RELEASE_ALL_LOCKS()";
            let has_named_locks = match connection.script(probe.into()).await {
                Err(error) if refuses_named_locks(&error) => {
                    if should_log(&["named locks"]) {
                        warn!(%error, "a frozen worker's transaction cannot be ended from outside");
                    }
                    false
                }
                answer => answer.map(|_| true)?,
            };
            reset += if has_named_locks { "; DO RELEASE_ALL_LOCKS()" } else { "" };
            // sqlx must count one transaction as open for good, so that a handler's own `begin()`
            // makes a savepoint. The value only borrows the connection.
            std::mem::forget(sqlx::Connection::begin(&mut connection).await?);
            connection.script("ROLLBACK".into()).await?;
            Ok(Session { connection, reset, has_named_locks })
        })
        .await
    }

    async fn recycle(&self, _: &mut Session, metrics: &Metrics) -> RecycleResult<StoreError> {
        if metrics.age() > MAX_AGE { Err(RecycleError::message("it is too old")) } else { Ok(()) }
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(CONNECT_TIMEOUT, work).await.unwrap_or(Err(StoreError::Timeout(CONNECT_TIMEOUT)))
}

impl Handlers {
    pub fn new(server: Arc<Server>) -> Self {
        let pool = pool_of(Connector(server), MAX_TRANSACTIONS + MAX_WAITING);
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

    /// Begins a transaction on the primary, whose session holds the named lock `tag`.
    pub async fn begin(&self, tag: &str, impatience: &str) -> Result<Box<dyn LentTransaction>> {
        let permit = self.working.clone().acquire_owned().await.expect("it is never closed");
        let mut borrowed = self.acquire().await?;
        let session = borrowed.get();
        let begin = match session.has_named_locks {
            // The last transaction's connection may have broken, and still be letting go of it.
            true => format!("DO GET_LOCK('{tag}', 2); BEGIN"),
            false => "BEGIN".into(),
        };
        in_time(async { Ok(session.connection.script(begin).await?) }).await?;
        let take_back =
            format!("{impatience}, {}, innodb_lock_wait_timeout = {ROW_WAIT};", settings::OWN);
        let (server, waiting) = (self.pool.manager().0.clone(), self.waiting.clone());
        Ok(Box::new(Lent { borrowed, server, take_back, permit, waiting }))
    }

    async fn acquire(&self) -> Result<Borrowed<Connector>> {
        loop {
            let mut borrowed = Borrowed::from(&self.pool).await?;
            let is_new = borrowed.is_new();
            let checking = require_primary(&self.pool.manager().0, borrowed.get(), "");
            if is_new {
                return in_time(checking).await.map(|()| borrowed);
            }
            match timeout(CHECK_TIMEOUT, checking).await {
                Ok(Ok(())) => return Ok(borrowed),
                _ => close_idle(&self.pool),
            }
        }
    }
}

async fn require_primary(server: &Server, session: &mut Session, first: &str) -> Result<()> {
    match server.check(&mut session.connection, first).await?.is_read_only {
        true => Err(StoreError::ReadOnly),
        false => Ok(()),
    }
}

struct Lent {
    borrowed: Borrowed<Connector>,
    server: Arc<Server>,
    take_back: String,
    /// From `Handlers::working` at first, and from `waiting` after `begin_waiting`.
    permit: OwnedSemaphorePermit,
    waiting: Arc<Semaphore>,
}

impl Lent {
    /// The tag goes with the transaction, or an eviction could hit the connection's next user.
    async fn end(&mut self, verb: &str) -> Result<()> {
        let Session { connection, reset, .. } = self.borrowed.get();
        connection.script(format!("{verb}; {reset}")).await?;
        Ok(())
    }
}

#[async_trait]
impl LentTransaction for Lent {
    fn connection(&mut self) -> &mut dyn Connection {
        &mut self.borrowed.get().connection
    }

    async fn take_back(&mut self) -> Result<()> {
        // An account with enough privileges could commit on a former primary.
        require_primary(&self.server, self.borrowed.get(), &self.take_back).await
    }

    fn begin_waiting(&mut self) -> bool {
        Arc::ptr_eq(self.permit.semaphore(), &self.waiting)
            || self.waiting.clone().try_acquire_owned().map(|permit| self.permit = permit).is_ok()
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        self.end("COMMIT").await?;
        self.borrowed.give_back();
        Ok(())
    }

    async fn rollback(mut self: Box<Self>) -> Result<()> {
        self.end("ROLLBACK").await?;
        // If the server has turned read-only, that is why the handler failed.
        require_primary(&self.server, self.borrowed.get(), "").await?;
        self.borrowed.give_back();
        Ok(())
    }
}
