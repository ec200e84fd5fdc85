//! Shares SQLite's write lock fairly. SQLite has no queue for the lock, and handlers' transactions
//! follow each other within microseconds, so they would otherwise starve lease renewals.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use sqlx::SqliteConnection;
use taskbell_migrations::driver::{Connection, DriverRow};
use taskbell_migrations::is_sqlite_busy;
use tokio::sync::RwLock;

use crate::db::value::Value;

/// Turns off SQLite's own retries, which soon back off to one every 100 ms.
const NO_WAIT: &str = "PRAGMA busy_timeout = 0";
const MIN_RETRY_DELAY: Duration = Duration::from_millis(1);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(10);
const TIMEOUT: Duration = Duration::from_secs(5);
/// Other processes cannot signal that they are waiting, so handlers leave the lock free for `GAP`
/// once in every `GAP_INTERVAL`.
const GAP_INTERVAL: Duration = Duration::from_millis(200);
const GAP: Duration = Duration::from_millis(20);

pub(super) struct Turns {
    /// Each of Taskbell's own statements holds this for reading while it retries. Handlers wait
    /// until none does.
    waiting: RwLock<()>,
    last_gap: Mutex<Instant>,
}

impl Turns {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { waiting: RwLock::new(()), last_gap: Mutex::new(Instant::now()) })
    }

    /// Call this before a handler's transaction begins. `idle` is the time since the last one
    /// ended.
    pub async fn let_others_write(&self, idle: Duration) {
        if self.last_gap.lock().unwrap().elapsed() >= GAP_INTERVAL {
            tokio::time::sleep(GAP.saturating_sub(idle)).await;
            *self.last_gap.lock().unwrap() = Instant::now();
        }
        drop(self.waiting.write().await);
    }
}

/// A connection that retries while the database is busy, and has priority over this process's
/// handlers.
pub(super) struct RetryingConnection {
    connection: SqliteConnection,
    turns: Arc<Turns>,
}

impl RetryingConnection {
    pub async fn new(mut connection: SqliteConnection, turns: Arc<Turns>) -> sqlx::Result<Self> {
        connection.script(NO_WAIT.into()).await?;
        Ok(Self { connection, turns })
    }

    async fn retry_while_busy<T>(
        &mut self,
        statement: impl Fn(&mut SqliteConnection) -> BoxFuture<'_, sqlx::Result<T>>,
    ) -> sqlx::Result<T> {
        let start = Instant::now();
        let mut delay = MIN_RETRY_DELAY;
        let mut waiting = None;
        loop {
            match statement(&mut self.connection).await {
                Err(error) if is_sqlite_busy(&error) && start.elapsed() < TIMEOUT => {}
                answer => return answer,
            }
            if waiting.is_none() {
                waiting = self.turns.waiting.try_read().ok();
            }
            tokio::time::sleep(delay).await;
            delay = MAX_RETRY_DELAY.min(delay * 2);
        }
    }
}

type Rows = sqlx::Result<Vec<Box<dyn DriverRow>>>;

#[async_trait]
impl Connection for RetryingConnection {
    async fn select(&mut self, sql: String, arguments: Vec<Value>) -> Rows {
        self.retry_while_busy(|connection| connection.select(sql.clone(), arguments.clone())).await
    }

    async fn write(&mut self, sql: String, arguments: Vec<Value>) -> sqlx::Result<u64> {
        self.retry_while_busy(|connection| connection.write(sql.clone(), arguments.clone())).await
    }

    async fn script(&mut self, sql: String) -> Rows {
        self.retry_while_busy(|connection| connection.script(sql.clone())).await
    }

    async fn execute(&mut self, sql: String) -> sqlx::Result<u64> {
        self.retry_while_busy(|connection| connection.execute(sql.clone())).await
    }
}
