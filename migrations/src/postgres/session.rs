//! Statements that also work through a connection pooler in transaction mode.
//!
//! A pooler may give each transaction another server connection. So no statement is prepared, and
//! settings are sent again with each transaction.

use std::sync::Arc;

use async_trait::async_trait;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Executor, PgConnection, Row, ValueRef};

use super::literal::with_values;
use crate::driver::{Connection, DriverRow, Value, boxed};

/// A connection whose transactions all begin with the same settings. A script that begins a
/// transaction must start with BEGIN, and one that ends it must end with COMMIT or ROLLBACK.
pub struct Session {
    connection: PgConnection,
    /// SET LOCAL statements, each with its semicolon.
    settings: Arc<str>,
    is_in_transaction: bool,
}

impl Session {
    pub fn new(connection: PgConnection, settings: impl Into<Arc<str>>) -> Self {
        Self { connection, settings: settings.into(), is_in_transaction: false }
    }

    pub(super) fn is_in_transaction(&self) -> bool {
        self.is_in_transaction
    }

    pub(super) async fn close(self) -> sqlx::Result<()> {
        sqlx::Connection::close(self.connection).await
    }

    /// Statements that are sent together form one transaction, also without BEGIN.
    fn with_settings(&mut self, sql: String) -> String {
        let was_in_transaction = self.is_in_transaction;
        let end = sql.trim_end_matches(';');
        self.is_in_transaction = (was_in_transaction || sql.starts_with("BEGIN"))
            && !(end.ends_with("COMMIT") || end.ends_with("ROLLBACK"));
        if was_in_transaction { sql } else { [&*self.settings, &sql].concat() }
    }
}

#[async_trait]
impl Connection for Session {
    async fn select(
        &mut self,
        sql: String,
        arguments: Vec<Value>,
    ) -> sqlx::Result<Vec<Box<dyn DriverRow>>> {
        self.script(with_values(sql, &arguments)).await
    }

    async fn write(&mut self, sql: String, arguments: Vec<Value>) -> sqlx::Result<u64> {
        Connection::execute(self, with_values(sql, &arguments)).await
    }

    async fn script(&mut self, sql: String) -> sqlx::Result<Vec<Box<dyn DriverRow>>> {
        let sql = self.with_settings(sql);
        self.connection.script(sql).await
    }

    async fn execute(&mut self, sql: String) -> sqlx::Result<u64> {
        let sql = self.with_settings(sql);
        Connection::execute(&mut self.connection, sql).await
    }
}

#[async_trait]
impl Connection for PgConnection {
    async fn select(
        &mut self,
        sql: String,
        arguments: Vec<Value>,
    ) -> sqlx::Result<Vec<Box<dyn DriverRow>>> {
        self.script(with_values(sql, &arguments)).await
    }

    async fn write(&mut self, sql: String, arguments: Vec<Value>) -> sqlx::Result<u64> {
        Connection::execute(self, with_values(sql, &arguments)).await
    }

    async fn script(&mut self, sql: String) -> sqlx::Result<Vec<Box<dyn DriverRow>>> {
        self.fetch_all(AssertSqlSafe(sql)).await.map(boxed)
    }

    async fn execute(&mut self, sql: String) -> sqlx::Result<u64> {
        Ok(Executor::execute(self, AssertSqlSafe(sql)).await?.rows_affected())
    }
}

/// A statement that is not prepared returns every value as text.
impl DriverRow for PgRow {
    fn int(&self, column: usize) -> sqlx::Result<Option<i64>> {
        self.try_get_unchecked(column)
    }

    fn boolean(&self, column: usize) -> sqlx::Result<Option<bool>> {
        Ok(self.bytes(column)?.map(|text| !matches!(text, b"f" | b"0")))
    }

    fn bytes(&self, column: usize) -> sqlx::Result<Option<&[u8]>> {
        let value = self.try_get_raw(column)?;
        (!value.is_null()).then(|| value.as_bytes()).transpose().map_err(sqlx::Error::Decode)
    }

    fn to_text(&self) -> sqlx::Result<Vec<String>> {
        crate::driver::texts(self)
    }
}
