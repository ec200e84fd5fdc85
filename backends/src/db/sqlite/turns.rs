//! Taking turns at the write lock. SQLite has no queue for it, and handlers' transactions follow
//! each other within microseconds, so left alone they would starve lease renewals.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use sqlx::SqliteConnection;
use taskbell_migrations::is_sqlite_busy;
use tokio::sync::RwLock;

use crate::db::connection::{Connection, DriverRow};
use crate::db::value::Value;

/// Waiting by itself, SQLite would soon try only every 100 ms.
const NO_WAIT: &str = "PRAGMA busy_timeout = 0";
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(10);
const TIMEOUT: Duration = Duration::from_secs(5);
/// Other processes cannot say that they wait, so each `STRETCH` handlers leave them a `GAP`.
const STRETCH: Duration = Duration::from_millis(200);
const GAP: Duration = Duration::from_millis(20);

pub(super) struct Turns {
    /// Shared by each of Taskbell's own statements while it is being refused.
    waiting: RwLock<()>,
    last_gap: Mutex<Instant>,
}

impl Turns {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { waiting: RwLock::new(()), last_gap: Mutex::new(Instant::now()) })
    }

    /// Called before a handler's transaction begins, `idle` after the last one ended.
    pub async fn let_others_write(&self, idle: Duration) {
        if self.last_gap.lock().unwrap().elapsed() >= STRETCH {
            tokio::time::sleep(GAP.saturating_sub(idle)).await;
            *self.last_gap.lock().unwrap() = Instant::now();
        }
        drop(self.waiting.write().await);
    }
}

/// A connection that keeps asking for the write lock, ahead of this process's handlers.
pub(super) struct Insistent {
    connection: SqliteConnection,
    turns: Arc<Turns>,
}

impl Insistent {
    pub async fn new(mut connection: SqliteConnection, turns: Arc<Turns>) -> sqlx::Result<Self> {
        connection.script(NO_WAIT.into()).await?;
        Ok(Self { connection, turns })
    }

    async fn insist<T>(
        &mut self,
        statement: impl Fn(&mut SqliteConnection) -> BoxFuture<'_, sqlx::Result<T>>,
    ) -> sqlx::Result<T> {
        let (start, mut pause, mut waiting) = (Instant::now(), FIRST_PAUSE, None);
        loop {
            match statement(&mut self.connection).await {
                Err(error) if is_sqlite_busy(&error) && start.elapsed() < TIMEOUT => {}
                answer => return answer,
            }
            if waiting.is_none() {
                waiting = self.turns.waiting.try_read().ok();
            }
            tokio::time::sleep(pause).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
    }
}

type Rows = sqlx::Result<Vec<Box<dyn DriverRow>>>;

#[async_trait]
impl Connection for Insistent {
    async fn select(&mut self, sql: String, arguments: Vec<Value>) -> Rows {
        self.insist(|connection| connection.select(sql.clone(), arguments.clone())).await
    }

    async fn write(&mut self, sql: String, arguments: Vec<Value>) -> sqlx::Result<u64> {
        self.insist(|connection| connection.write(sql.clone(), arguments.clone())).await
    }

    async fn script(&mut self, sql: String) -> Rows {
        self.insist(|connection| connection.script(sql.clone())).await
    }

    async fn execute(&mut self, sql: String) -> sqlx::Result<u64> {
        self.insist(|connection| connection.execute(sql.clone())).await
    }
}
