//! Handlers' transactions.

use std::sync::Arc;

use async_trait::async_trait;
use sqlx::MySqlConnection;
use taskbell_migrations::driver::Connection;
use tracing::warn;

use super::errors::{refuses_named_locks, stopped_before_commit};
use super::marks::{IS_WRITABLE, lock_name};
use super::server::{Server, select_status, status_columns};
use super::settings;
use crate::db::engine::{HANDLER_SAVEPOINT, HandlerTransaction};
use crate::db::error::{Result, StoreError};
use crate::db::handler_pool::{Begun, HandlerPool, Sessions, count_as_in_transaction};
use crate::log_limit::should_log;

/// The seconds after which a transaction counts as waiting. It is longer on a server where a lock
/// timeout rolls the whole transaction back.
const ROW_LOCK_TIMEOUT_SQL: &str = "IF(@@innodb_rollback_on_timeout, 5, 2)";

pub(super) struct Transactions {
    pool: HandlerPool<Arc<Server>>,
    shared: Arc<Shared>,
}

/// What every transaction needs.
struct Shared {
    server: Arc<Server>,
    /// Gives a session the settings that Taskbell's own statements need.
    set_store_settings: String,
}

pub(in crate::db) struct Session {
    connection: MySqlConnection,
    /// The statement that undoes a transaction's changes to the session.
    reset: String,
    has_named_locks: bool,
}

impl Sessions for Arc<Server> {
    type Session = Session;

    async fn open(&self) -> Result<Session> {
        let mut connection = self.connect().await?;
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
        count_as_in_transaction(&mut connection).await?;
        Ok(Session { connection, reset, has_named_locks })
    }

    async fn begin(&self, session: &mut Session, token: u64) -> Result<()> {
        // Wait briefly, because a previous transaction's broken connection may still hold it.
        let lock = || format!(", GET_LOCK('{}', 2)", lock_name(self, token));
        let lock = session.has_named_locks.then(lock).unwrap_or_default();
        let status = status_columns();
        let begin = format!("BEGIN; SAVEPOINT {HANDLER_SAVEPOINT}; SELECT {status}{lock} LIMIT 1");
        require_primary(self, session, begin).await
    }
}

impl Transactions {
    pub fn new(server: Arc<Server>, set_timeouts: &str) -> Self {
        let set_store_settings = format!(
            "{set_timeouts}, {}, innodb_lock_wait_timeout = {ROW_LOCK_TIMEOUT_SQL}",
            settings::STORE_SETTINGS
        );
        let pool = HandlerPool::new(server.clone());
        Self { pool, shared: Arc::new(Shared { server, set_store_settings }) }
    }

    /// Begins a transaction on the primary, in a session that holds the lease's named lock.
    pub async fn begin(&self, token: u64) -> Result<Box<dyn HandlerTransaction>> {
        let begun = self.pool.begin(token).await?;
        Ok(Box::new(OpenTransaction { begun, shared: self.shared.clone() }))
    }
}

async fn require_primary(server: &Server, session: &mut Session, script: String) -> Result<()> {
    match server.check(&mut session.connection, script).await?.is_read_only {
        true => Err(StoreError::ReadOnly),
        false => Ok(()),
    }
}

struct OpenTransaction {
    begun: Begun<Arc<Server>>,
    shared: Arc<Shared>,
}

impl OpenTransaction {
    /// Ends the transaction, and then resets the session. The reset releases every named lock. A
    /// handler's own locks must outlast the commit. Taskbell's must not stay, or a server could kill
    /// the connection's next user.
    async fn end(&mut self, script: &str) -> Result<()> {
        let Session { connection, reset, .. } = self.begun.session();
        connection.script(format!("{script}; {reset}")).await?;
        Ok(())
    }
}

#[async_trait]
impl HandlerTransaction for OpenTransaction {
    fn connection(&mut self) -> &mut dyn Connection {
        &mut self.begun.session().connection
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
                self.begun.give_back();
                Ok(None)
            }
        }
    }

    async fn prepare_for_final_writes(&mut self) -> Result<()> {
        // An account with enough privileges could commit on a former primary.
        let script = format!("{}; {}", self.shared.set_store_settings, select_status());
        require_primary(&self.shared.server, self.begun.session(), script).await
    }

    fn begin_waiting(&mut self) -> bool {
        self.begun.begin_waiting()
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        self.end("COMMIT").await?;
        self.begun.give_back();
        Ok(())
    }

    async fn rollback(mut self: Box<Self>) -> Result<()> {
        self.end("ROLLBACK").await?;
        // If the server has become read-only, report that, because it is why the handler failed.
        require_primary(&self.shared.server, self.begun.session(), select_status()).await?;
        self.begun.give_back();
        Ok(())
    }
}
