//! The connection pool for handlers' transactions.
//!
//! sqlx's pool is not used because it would wait forever on a server that has vanished, and it
//! backs off further with each attempt to connect.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use deadpool::managed::{Manager, Metrics, Pool, RecycleError, RecycleResult};
use sqlx::MySqlConnection;
use taskbell_migrations::driver::Connection;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::errors::{refuses_named_locks, stopped_before_commit};
use super::marks::IS_WRITABLE;
use super::server::{Server, select_status, status_columns};
use super::settings;
use crate::db::engine::{HANDLER_SAVEPOINT, HandlerTransaction};
use crate::db::error::{Result, StoreError};
use crate::db::pool::{Borrowed, CHECK_TIMEOUT, close_idle, pool_of};
use crate::log_limit::should_log;

/// The most transactions that one worker's handlers may have open, however many slots it has. The
/// limit exists because all workers share the database's connections.
const MAX_TRANSACTIONS: usize = 32;
/// How many more transactions may be waiting for a user who has locked their task's row.
const MAX_WAITING: usize = 64;
/// The seconds after which a transaction counts as waiting. It is longer on a server where a lock
/// timeout rolls the whole transaction back.
const ROW_LOCK_TIMEOUT_SQL: &str = "IF(@@innodb_rollback_on_timeout, 5, 2)";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// Connections are replaced at this age, because only a new session sees changed server settings.
const MAX_AGE: Duration = Duration::from_secs(1800);

pub(super) struct HandlerPool {
    pool: Pool<Connector>,
    working: Arc<Semaphore>,
    shared: Arc<Shared>,
}

/// What every transaction needs.
struct Shared {
    server: Arc<Server>,
    /// Gives a session the settings that Taskbell's own statements need.
    set_store_settings: String,
    waiting: Arc<Semaphore>,
}

struct Connector(Arc<Server>);

struct Session {
    connection: MySqlConnection,
    /// The statement that undoes a transaction's changes to the session.
    reset: String,
    has_named_locks: bool,
}

impl Manager for Connector {
    type Type = Session;
    type Error = StoreError;

    async fn create(&self) -> Result<Session> {
        with_connect_timeout(async {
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
                Err(error) => return Err(error.into()),
                Ok(_) => true,
            };
            if has_named_locks {
                reset += ", @taskbell_released = RELEASE_ALL_LOCKS()";
            }
            // Make sqlx count one transaction as permanently open, so that a handler's own
            // `begin()` creates a savepoint. The forgotten value only borrows the connection.
            std::mem::forget(sqlx::Connection::begin(&mut connection).await?);
            connection.script("ROLLBACK".into()).await?;
            Ok(Session { connection, reset, has_named_locks })
        })
        .await
    }

    async fn recycle(&self, _: &mut Session, metrics: &Metrics) -> RecycleResult<StoreError> {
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

impl HandlerPool {
    pub fn new(server: Arc<Server>, set_timeouts: &str) -> Self {
        let pool = pool_of(Connector(server.clone()), MAX_TRANSACTIONS + MAX_WAITING);
        let weak = pool.weak();
        tokio::spawn(async move {
            loop {
                sleep(IDLE_TIMEOUT / 2).await;
                let Some(pool) = weak.upgrade() else { return };
                pool.retain(|_, metrics| metrics.last_used() < IDLE_TIMEOUT);
            }
        });
        let working = Arc::new(Semaphore::new(MAX_TRANSACTIONS));
        let waiting = Arc::new(Semaphore::new(MAX_WAITING));
        let set_store_settings = format!(
            "{set_timeouts}, {}, innodb_lock_wait_timeout = {ROW_LOCK_TIMEOUT_SQL}",
            settings::STORE_SETTINGS
        );
        Self { pool, working, shared: Arc::new(Shared { server, set_store_settings, waiting }) }
    }

    /// Begins a transaction on the primary, in a session that holds the named lock `lock_name`.
    pub async fn begin(&self, lock_name: &str) -> Result<Box<dyn HandlerTransaction>> {
        let permit =
            self.working.clone().acquire_owned().await.expect("the semaphore is never closed");
        let borrowed = self.begin_on_primary(lock_name).await?;
        Ok(Box::new(OpenTransaction { borrowed, shared: self.shared.clone(), permit }))
    }

    async fn begin_on_primary(&self, lock_name: &str) -> Result<Borrowed<Connector>> {
        loop {
            let mut borrowed = Borrowed::from(&self.pool).await?;
            let is_new = borrowed.is_new();
            let session = borrowed.get();
            // Wait briefly, because a previous transaction's broken connection may still hold it.
            let lock = session.has_named_locks.then(|| format!(", GET_LOCK('{lock_name}', 2)"));
            let lock = lock.unwrap_or_default();
            let status = status_columns();
            let begin =
                format!("BEGIN; SAVEPOINT {HANDLER_SAVEPOINT}; SELECT {status}{lock} LIMIT 1");
            let checking = require_primary(&self.shared.server, session, begin);
            if is_new {
                return with_connect_timeout(checking).await.map(|()| borrowed);
            }
            match timeout(CHECK_TIMEOUT, checking).await {
                Ok(Ok(())) => return Ok(borrowed),
                _ => close_idle(&self.pool),
            }
        }
    }
}

async fn require_primary(server: &Server, session: &mut Session, script: String) -> Result<()> {
    match server.check(&mut session.connection, script).await?.is_read_only {
        true => Err(StoreError::ReadOnly),
        false => Ok(()),
    }
}

struct OpenTransaction {
    borrowed: Borrowed<Connector>,
    shared: Arc<Shared>,
    /// Comes from `HandlerPool::working` at first, and from `waiting` after `begin_waiting`.
    permit: OwnedSemaphorePermit,
}

impl OpenTransaction {
    /// Ends the transaction, and then resets the session. The reset releases every named lock. A
    /// handler's own locks must outlast the commit. Taskbell's must not stay, or a server could kill
    /// the connection's next user.
    async fn end(&mut self, script: &str) -> Result<()> {
        let Session { connection, reset, .. } = self.borrowed.get();
        connection.script(format!("{script}; {reset}")).await?;
        Ok(())
    }
}

#[async_trait]
impl HandlerTransaction for OpenTransaction {
    fn connection(&mut self) -> &mut dyn Connection {
        &mut self.borrowed.get().connection
    }

    async fn try_mark_and_commit(
        mut self: Box<Self>,
        mark: &str,
        then: Option<&str>,
    ) -> Result<Option<Box<dyn HandlerTransaction>>> {
        // A statement that fails ends the script. The SET fails unless the mark has changed a row,
        // and the RELEASE fails if the handler has ended the transaction. With autocommit on, the
        // mark would commit before that.
        let script = format!(
            "{mark} AND {IS_WRITABLE} AND @@autocommit = 0; \
             SET completion_type = IF(ROW_COUNT() = 1, 'NO_CHAIN', ''); \
             RELEASE SAVEPOINT {HANDLER_SAVEPOINT}; {}COMMIT",
            then.map(|sql| format!("{sql}; ")).unwrap_or_default()
        );
        match self.end(&script).await {
            Err(StoreError::Database(error)) if stopped_before_commit(&error) => Ok(Some(self)),
            Err(error) => Err(error),
            Ok(()) => {
                self.borrowed.give_back();
                Ok(None)
            }
        }
    }

    async fn prepare_for_final_writes(&mut self) -> Result<()> {
        // An account with enough privileges could commit on a former primary.
        let script = format!("{}; {}", self.shared.set_store_settings, select_status());
        require_primary(&self.shared.server, self.borrowed.get(), script).await
    }

    fn begin_waiting(&mut self) -> bool {
        if Arc::ptr_eq(self.permit.semaphore(), &self.shared.waiting) {
            return true;
        }
        let Ok(permit) = self.shared.waiting.clone().try_acquire_owned() else { return false };
        self.permit = permit;
        true
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        self.end("COMMIT").await?;
        self.borrowed.give_back();
        Ok(())
    }

    async fn rollback(mut self: Box<Self>) -> Result<()> {
        self.end("ROLLBACK").await?;
        // If the server has become read-only, report that, because it is why the handler failed.
        require_primary(&self.shared.server, self.borrowed.get(), select_status()).await?;
        self.borrowed.give_back();
        Ok(())
    }
}
