//! SQLite. It has one writer at a time, so a transaction needs no row locks.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteRow};
use sqlx::{ConnectOptions, Sqlite, SqliteConnection, SqlitePool, Transaction};
use taskbell_migrations::is_sqlite_busy;
use tokio::sync::watch;

use super::batch::{Column, Table, listed};
use super::engine::{
    Argument, Connection, DriverRow, Engine, LentTransaction, Locking, implement_connection,
};
use super::transaction::TRANSACTION_WAIT;
use super::{Result, StoreError};

implement_connection!(Sqlite, SqliteConnection, SqliteRow);

const WATCH_INTERVAL: Duration = Duration::from_millis(20);
/// Takes the write lock at once; upgrading to it later can fail without waiting.
const BEGIN: &str = "BEGIN IMMEDIATE";
/// How long SQLite itself waits for the write lock, in which it tries three times.
const SHORT_WAIT: &str = "PRAGMA busy_timeout = 3";
const WRITE_LOCK_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct SqliteEngine {
    target: SqliteConnectOptions,
    handlers: OnceLock<SqlitePool>,
}

impl SqliteEngine {
    pub(super) fn new(target: SqliteConnectOptions) -> Self {
        let target = target.create_if_missing(false).disable_statement_logging();
        Self { target, handlers: OnceLock::new() }
    }
}

#[async_trait]
impl Engine for SqliteEngine {
    async fn connect(&self) -> Result<Box<dyn Connection>> {
        if !self.target.get_filename().exists() {
            return Err(taskbell_migrations::Error::Missing.into());
        }
        let mut connection = self.target.connect().await.map_err(StoreError::Connect)?;
        connection.script(SHORT_WAIT.into()).await?;
        Ok(Box::new(Insistent(connection)))
    }

    fn now(&self) -> &'static str {
        // Only the SDK's test kit sets this, in a database of its own.
        "COALESCE((SELECT value FROM TaskSetting WHERE name = 'simulated_time'), \
                  strftime('%Y-%m-%d %H:%M:%f', 'now'))"
    }

    fn begin(&self) -> String {
        BEGIN.into()
    }

    fn commit(&self) -> &'static str {
        "COMMIT"
    }

    fn locking(&self, _: Locking) -> &'static str {
        ""
    }

    fn same(&self) -> &'static str {
        "IS"
    }

    fn join(&self) -> &'static str {
        "CROSS JOIN"
    }

    fn force_index(&self, _: &str) -> String {
        String::new()
    }

    fn draw_number(&self) -> &'static str {
        "INSERT INTO TaskToken DEFAULT VALUES; DELETE FROM TaskToken; SELECT last_insert_rowid()"
    }

    fn batch(&self, columns: &[Column]) -> String {
        let columns = listed(columns.iter().enumerate(), |(index, Column(name, _))| {
            format!("value ->> {index} AS {name}")
        });
        format!("(SELECT {columns} FROM json_each(?)) AS j")
    }

    fn update_batch(&self, table: &Table) -> String {
        let set = listed(table.values, |Column(name, _)| format!("{name} = j.{name}"));
        let (batch, on) = (self.batch(&table.columns()), table.key_matches());
        format!("UPDATE {} AS t SET {set} FROM {batch} WHERE {on}", table.name)
    }

    fn delete_batch(&self, table: &Table) -> String {
        let (key, batch) = (listed(table.key, |column| column.0.into()), self.batch(table.key));
        format!("DELETE FROM {} WHERE ({key}) IN (SELECT {key} FROM {batch})", table.name)
    }

    async fn lend_transaction(&self, _: u64) -> Result<Box<dyn LentTransaction>> {
        let pool = self.handlers.get_or_init(|| {
            let options = SqlitePoolOptions::new().max_connections(1);
            options.acquire_timeout(TRANSACTION_WAIT).connect_lazy_with(self.target.clone())
        });
        Ok(Box::new(pool.begin_with(BEGIN).await?))
    }

    fn watch_writes(&self) -> Option<watch::Receiver<()>> {
        let (writes, receiver) = watch::channel(());
        let target = self.target.clone();
        // It ends with its receiver. An error only leaves the receiver to its own polling.
        tokio::spawn(async move {
            while !writes.is_closed() {
                let _ = report_writes(&target, &writes).await;
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
        Some(receiver)
    }
}

/// A connection that keeps asking for the write lock. SQLite has no queue for it, and left to itself
/// soon asks only every 100 ms, so a line of handlers' transactions would starve lease renewals.
struct Insistent(SqliteConnection);

impl Insistent {
    async fn insist<T>(
        &mut self,
        statement: impl Fn(&mut SqliteConnection) -> BoxFuture<'_, sqlx::Result<T>>,
    ) -> sqlx::Result<T> {
        let start = Instant::now();
        loop {
            match statement(&mut self.0).await {
                Err(error) if is_sqlite_busy(&error) && start.elapsed() < WRITE_LOCK_PATIENCE => {}
                answer => return answer,
            }
        }
    }
}

type Rows = sqlx::Result<Vec<Box<dyn DriverRow>>>;

#[async_trait]
impl Connection for Insistent {
    async fn select(&mut self, sql: String, arguments: Vec<Argument>) -> Rows {
        self.insist(|connection| connection.select(sql.clone(), arguments.clone())).await
    }

    async fn write(&mut self, sql: String, arguments: Vec<Argument>) -> sqlx::Result<u64> {
        self.insist(|connection| connection.write(sql.clone(), arguments.clone())).await
    }

    async fn script(&mut self, sql: String) -> Rows {
        self.insist(|connection| connection.script(sql.clone())).await
    }
}

async fn report_writes(
    target: &SqliteConnectOptions,
    writes: &watch::Sender<()>,
) -> sqlx::Result<()> {
    let mut connection = target.connect().await?;
    let mut seen = None;
    while !writes.is_closed() {
        let version = sqlx::query_scalar::<_, i64>("PRAGMA data_version");
        let version = Some(version.fetch_one(&mut connection).await?);
        if std::mem::replace(&mut seen, version) != version {
            writes.send_replace(());
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
    Ok(())
}

#[async_trait]
impl LentTransaction for Transaction<'static, Sqlite> {
    fn connection(&mut self) -> &mut dyn Connection {
        &mut **self
    }

    async fn take_back(&mut self) -> Result<()> {
        Ok(())
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        Ok(Transaction::commit(*self).await?)
    }

    async fn rollback(self: Box<Self>) -> Result<()> {
        Ok(Transaction::rollback(*self).await?)
    }
}
