//! Handlers' transactions.

use std::sync::Arc;

use async_trait::async_trait;
use sqlx::PgConnection;
use taskbell_migrations::driver::Connection;
use taskbell_migrations::postgres::sqlstate;

use super::marks;
use super::server::{Server, is_read_only};
use crate::db::engine::{HANDLER_SAVEPOINT, HandlerTransaction};
use crate::db::error::{Result, StoreError};
use crate::db::handler_pool::{Begun, HandlerPool, Sessions, count_as_in_transaction};

/// After this long a transaction counts as waiting. It is longer than the default
/// `deadlock_timeout`.
const SET_LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '2s';";
/// The handler has ended the transaction or begun another, or one of its statements has failed.
const HAS_ENDED: [&str; 3] = ["25P01", "3B001", "25P02"];
/// The mark has changed no row, or has waited for a lock until either timeout.
const NOT_MARKED: [&str; 3] = ["22012", "55P03", "57014"];

pub(super) struct Transactions {
    pool: HandlerPool<Arc<Server>>,
    server: Arc<Server>,
}

impl Sessions for Arc<Server> {
    type Session = PgConnection;

    async fn open(&self) -> Result<PgConnection> {
        let mut connection = self.connect().await?;
        count_as_in_transaction(&mut connection).await?;
        Ok(connection)
    }

    async fn begin(&self, connection: &mut PgConnection, token: u64) -> Result<()> {
        // At a higher level, the mark would fail after any renewal of the lease.
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED;{}SELECT {};SAVEPOINT {HANDLER_SAVEPOINT};",
            self.target.local_settings(),
            marks::lock(self, &token.to_string()),
        );
        require_primary(connection, &begin).await
    }
}

async fn require_primary(connection: &mut PgConnection, first: &str) -> Result<()> {
    if is_read_only(connection, first).await? { Err(StoreError::ReadOnly) } else { Ok(()) }
}

impl Transactions {
    pub fn new(server: Arc<Server>) -> Self {
        Self { pool: HandlerPool::new(server.clone()), server }
    }

    pub async fn begin(&self, token: u64) -> Result<Box<dyn HandlerTransaction>> {
        let begun = self.pool.begin(token).await?;
        Ok(Box::new(OpenTransaction { begun, server: self.server.clone() }))
    }
}

struct OpenTransaction {
    begun: Begun<Arc<Server>>,
    server: Arc<Server>,
}

fn is_one_of(codes: [&str; 3], error: &sqlx::Error) -> bool {
    sqlstate(error).is_some_and(|code| codes.contains(&code))
}

#[async_trait]
impl HandlerTransaction for OpenTransaction {
    fn connection(&mut self) -> &mut dyn Connection {
        self.begun.session()
    }

    async fn try_mark_and_commit(
        mut self: Box<Self>,
        mark: &str,
        then: Option<&str>,
    ) -> Result<Option<Box<dyn HandlerTransaction>>> {
        // A statement that fails ends the script. The division fails unless the mark has changed a
        // row. The inner savepoint exists only if the handler's writes are whole.
        let script = format!(
            "RELEASE {HANDLER_SAVEPOINT};SAVEPOINT {HANDLER_SAVEPOINT};SAVEPOINT taskbell_mark;\
             {SET_LOCK_TIMEOUT}WITH marked AS ({mark} RETURNING 1) SELECT 1 / COUNT(*) FROM marked;\
             {}COMMIT",
            then.map(|sql| format!("{sql};")).unwrap_or_default()
        );
        match self.connection().script(script).await {
            Ok(_) => {
                self.begun.give_back();
                Ok(None)
            }
            Err(error) if is_one_of(HAS_ENDED, &error) => Ok(Some(self)),
            Err(error) if is_one_of(NOT_MARKED, &error) => {
                // This fails if it was the COMMIT that failed.
                self.connection()
                    .script("ROLLBACK TO taskbell_mark".into())
                    .await
                    .map_err(|_| error)?;
                Ok(Some(self))
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn prepare_for_final_writes(&mut self) -> Result<()> {
        let script = format!("{}{SET_LOCK_TIMEOUT}", self.server.set_timeouts);
        match self.connection().script(script).await {
            // The mark finds that out too.
            Err(error) if is_one_of(HAS_ENDED, &error) => Ok(()),
            set => Ok(set.map(drop)?),
        }
    }

    fn begin_waiting(&mut self) -> bool {
        self.begun.begin_waiting()
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        self.connection().script("COMMIT".into()).await?;
        self.begun.give_back();
        Ok(())
    }

    async fn rollback(mut self: Box<Self>) -> Result<()> {
        // If the server has become read-only, report that, because it is why the handler failed.
        require_primary(self.begun.session(), "ROLLBACK;").await?;
        self.begun.give_back();
        Ok(())
    }
}
