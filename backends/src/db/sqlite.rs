//! SQLite. It has one writer at a time, so a transaction needs no row locks.

mod turns;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};
use sqlx::{ConnectOptions, Sqlite, SqlitePool, Transaction};
use taskbell_migrations::driver::Connection;
use tokio::sync::watch;

use self::turns::{RetryingConnection, Turns};
use super::batch::{Column, Table, listed};
use super::engine::{ClientSql, Engine, HANDLER_SAVEPOINT, HandlerTransaction, Locking};
use super::error::{ErrorClass, Result, StoreError};

/// Effectively unlimited. A handler may wait for the single connection until its own timeout or a
/// lost lease stops it.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const WATCH_INTERVAL: Duration = Duration::from_millis(20);
/// Takes the write lock immediately, because upgrading to it later can fail without waiting.
const BEGIN: &str = "BEGIN IMMEDIATE";

pub(crate) struct SqliteEngine {
    target: SqliteConnectOptions,
    handlers: OnceLock<SqlitePool>,
    turns: Arc<Turns>,
}

impl SqliteEngine {
    pub(crate) fn new(target: SqliteConnectOptions) -> Self {
        let target = target.create_if_missing(false).disable_statement_logging();
        Self { target, handlers: OnceLock::new(), turns: Turns::new() }
    }

    fn handlers_pool(&self) -> SqlitePool {
        let turns = self.turns.clone();
        let options = SqlitePoolOptions::new().before_acquire(move |_, connection| {
            let turns = turns.clone();
            Box::pin(async move {
                turns.let_others_write(connection.idle_for).await;
                Ok(true)
            })
        });
        let options = options.max_connections(1).acquire_timeout(ACQUIRE_TIMEOUT);
        options.acquire_slow_threshold(ACQUIRE_TIMEOUT).connect_lazy_with(self.target.clone())
    }
}

#[async_trait]
impl Engine for SqliteEngine {
    async fn connect(&self) -> Result<Box<dyn Connection>> {
        let file = self.target.get_filename();
        if !file.exists() {
            return Err(taskbell_migrations::Error::NoFile(file.into()).into());
        }
        let connection = self.target.connect().await.map_err(StoreError::Connect)?;
        Ok(Box::new(RetryingConnection::new(connection, self.turns.clone()).await?))
    }

    fn now(&self) -> &'static str {
        // Only the SDK's test kit sets this, in a database of its own.
        "COALESCE((SELECT value FROM TaskSetting WHERE name = 'simulated_time'), \
                  strftime('%Y-%m-%d %H:%M:%f', 'now'))"
    }

    fn select_now(&self) -> &'static str {
        self.now()
    }

    fn begin(&self) -> String {
        BEGIN.into()
    }

    fn commit(&self) -> &'static str {
        "COMMIT"
    }

    fn rollback(&self) -> &'static str {
        "ROLLBACK"
    }

    fn errors_abort_transactions(&self) -> bool {
        false
    }

    fn locking(&self, _: Locking) -> &'static str {
        ""
    }

    fn null_safe_equals(&self) -> &'static str {
        "IS"
    }

    fn ordered_join(&self) -> &'static str {
        "CROSS JOIN"
    }

    fn force_index(&self, _: &str) -> String {
        String::new()
    }

    fn json_text(&self, column: &str, key: &str) -> String {
        format!("CASE WHEN json_valid({column}) THEN json_extract({column}, '$.{key}') END")
    }

    fn union_all(&self, selects: &[String]) -> String {
        format!("SELECT * FROM ({})", selects.join(") UNION ALL SELECT * FROM ("))
    }

    fn escaped_text(&self, text: &[u8]) -> String {
        match str::from_utf8(text) {
            // Bytes would be read in the file's encoding, which may be UTF-16.
            Ok(text) => format!("('{}')", text.replace('\'', "''").replace('\0', "'||char(0)||'")),
            // A bare CAST has a type affinity, which stops SQLite from seeking in an index.
            Err(_) => format!("(CAST(x'{}' AS TEXT)||'')", hex::encode(text)),
        }
    }

    fn seek_past(
        &self,
        prefix: &[(&str, &str)],
        last: (&str, Option<&str>),
        next_column: &str,
    ) -> String {
        // With `>`, SQLite would scan every row that has the prefix. So use `>=` with the next
        // possible value: NULL sorts before any text, and a blob sorts after.
        let mut bound = prefix.to_vec();
        match last {
            (column, None) => bound.push((column, "''")),
            (column, Some(value)) => bound.extend([(column, value), (next_column, "x''")]),
        }
        let (columns, values): (Vec<_>, Vec<_>) = bound.into_iter().unzip();
        format!("({}) >= ({})", columns.join(", "), values.join(", "))
    }

    fn draw_number(&self, table: &str) -> String {
        format!(
            "INSERT INTO {table} DEFAULT VALUES; DELETE FROM {table}; SELECT last_insert_rowid()"
        )
    }

    fn batch(&self, columns: &[Column]) -> String {
        let columns = listed(columns.iter().enumerate(), |(index, Column(name, _))| {
            format!("value ->> {index} AS {name}")
        });
        format!("(SELECT {columns} FROM json_each(?)) AS j")
    }

    fn delete_batch(&self, table: &Table) -> String {
        let key = listed(table.key, |column| column.0.into());
        let batch = self.batch(table.key);
        format!("DELETE FROM {} WHERE ({key}) IN (SELECT {key} FROM {batch})", table.name)
    }

    async fn begin_handler_transaction(&self, _: u64) -> Result<Box<dyn HandlerTransaction>> {
        let pool = self.handlers.get_or_init(|| self.handlers_pool());
        let mut transaction = pool.begin_with(BEGIN).await?;
        transaction.script(format!("SAVEPOINT {HANDLER_SAVEPOINT}")).await?;
        Ok(Box::new(transaction))
    }

    fn update_run_of_task(&self, assignments: &str, conditions: &str, _: Locking) -> String {
        format!(
            "UPDATE TaskRun SET {assignments} WHERE taskId = :task_id AND {conditions} \
             AND roundId = (SELECT openRound FROM Task WHERE id = TaskRun.taskId)"
        )
    }

    async fn client_sql(&self, _: &mut dyn Connection) -> Result<ClientSql> {
        Ok(ClientSql { engine: "sqlite", ..ClientSql::default() })
    }

    fn watch_writes(&self) -> Option<watch::Receiver<()>> {
        let (writes, receiver) = watch::channel(());
        let target = self.target.clone();
        // The task ends when the receiver is dropped. Errors are ignored, because the receiver also
        // polls.
        tokio::spawn(async move {
            while !writes.is_closed() {
                let _ = report_writes(&target, &writes).await;
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
        Some(receiver)
    }
}

/// Returns `None` if the error is not from SQLite, or its code has no class of its own.
pub(super) fn classify_sqlite(error: &sqlx::Error) -> Option<ErrorClass> {
    error.as_database_error()?.try_downcast_ref::<sqlx::sqlite::SqliteError>()?;
    taskbell_migrations::is_sqlite_busy(error).then_some(ErrorClass::LockTimeout)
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
impl HandlerTransaction for Transaction<'static, Sqlite> {
    fn connection(&mut self) -> &mut dyn Connection {
        &mut **self
    }

    /// There are no round trips to save.
    async fn try_mark_and_commit(
        self: Box<Self>,
        _: &str,
        _: Option<&str>,
    ) -> Result<Option<Box<dyn HandlerTransaction>>> {
        Ok(Some(self))
    }

    async fn prepare_for_final_writes(&mut self) -> Result<()> {
        Ok(())
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        Ok(Transaction::commit(*self).await?)
    }

    async fn rollback(self: Box<Self>) -> Result<()> {
        Ok(Transaction::rollback(*self).await?)
    }
}
