//! One interface to sqlx's drivers, shared by the migrations and the store.

use std::any::Any;

use async_trait::async_trait;

/// The type of a column or a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Int,
    Bool,
    Text,
    Time,
}

/// The value of a statement's parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Null(Type),
    /// Wide enough for both `i64` and `u64`. As a parameter it is capped at `i64::MAX`.
    Int(i128),
    Bool(bool),
    Text(String),
    /// A date and time with no zone, as `YYYY-MM-DD HH:MM:SS` with an optional fraction.
    Time(String),
}

/// A row from any driver. Times are selected as text, because a zero date cannot be decoded.
pub trait DriverRow: Send + Sync {
    fn int(&self, column: usize) -> sqlx::Result<Option<i64>>;
    fn boolean(&self, column: usize) -> sqlx::Result<Option<bool>>;
    fn bytes(&self, column: usize) -> sqlx::Result<Option<&[u8]>>;
    /// Returns every column as text, with NULL as the empty string. Fails on invalid UTF-8.
    fn to_text(&self) -> sqlx::Result<Vec<String>>;
}

/// A sqlx connection to any kind of database. Only Taskbell implements it.
#[async_trait]
pub trait Connection: Any + Send + Sync {
    /// Runs a statement and returns its rows.
    #[doc(hidden)]
    async fn select(
        &mut self,
        sql: String,
        arguments: Vec<Value>,
    ) -> sqlx::Result<Vec<Box<dyn DriverRow>>>;

    /// Runs a statement and returns the number of rows that it matched.
    #[doc(hidden)]
    async fn write(&mut self, sql: String, arguments: Vec<Value>) -> sqlx::Result<u64>;

    /// Sends one or more statements as text, in one round trip, and returns all their rows. They
    /// take no arguments, so the caller must escape any text that comes from a user.
    #[doc(hidden)]
    async fn script(&mut self, sql: String) -> sqlx::Result<Vec<Box<dyn DriverRow>>>;

    /// Like `script`, but returns the number of rows that the statements matched.
    #[doc(hidden)]
    async fn execute(&mut self, sql: String) -> sqlx::Result<u64>;
}

pub(crate) fn boxed<R: DriverRow + 'static>(rows: Vec<R>) -> Vec<Box<dyn DriverRow>> {
    rows.into_iter().map(|row| Box::new(row) as _).collect()
}

pub(crate) fn texts<R>(row: &R) -> sqlx::Result<Vec<String>>
where
    R: sqlx::Row,
    usize: sqlx::ColumnIndex<R>,
    for<'r> Option<String>: sqlx::Decode<'r, R::Database>,
{
    let cell = |column| Ok(row.try_get_unchecked::<Option<String>, _>(column)?.unwrap_or_default());
    (0..row.len()).map(cell).collect()
}

/// Implements [`Connection`] and [`DriverRow`] for a driver that prepares statements. sqlx's trait bounds would make a
/// generic implementation far longer.
#[cfg(any(feature = "mysql", feature = "sqlite"))]
macro_rules! implement_connection {
    ($database:ty, $connection:ty, $row:ty, $query:ident) => {
        impl DriverRow for $row {
            fn int(&self, column: usize) -> sqlx::Result<Option<i64>> {
                sqlx::Row::try_get_unchecked(self, column)
            }

            fn boolean(&self, column: usize) -> sqlx::Result<Option<bool>> {
                Ok(self.int(column)?.map(|number| number != 0))
            }

            fn bytes(&self, column: usize) -> sqlx::Result<Option<&[u8]>> {
                sqlx::Row::try_get_unchecked(self, column)
            }

            fn to_text(&self) -> sqlx::Result<Vec<String>> {
                texts(self)
            }
        }

        fn $query(
            sql: String,
            arguments: Vec<Value>,
        ) -> sqlx::query::Query<'static, $database, <$database as sqlx::Database>::Arguments> {
            let query = sqlx::query(sqlx::AssertSqlSafe(sql));
            arguments.into_iter().fold(query, |query, argument| match argument {
                Value::Int(number) => query.bind(i64::try_from(number).unwrap_or(i64::MAX)),
                // Neither MySQL nor SQLite has a boolean type, and both take a time as text.
                Value::Bool(flag) => query.bind(i64::from(flag)),
                Value::Text(text) => query.bind(text),
                Value::Time(time) => query.bind(time),
                Value::Null(_) => query.bind(None::<String>),
            })
        }

        #[async_trait]
        impl Connection for $connection {
            async fn select(
                &mut self,
                sql: String,
                arguments: Vec<Value>,
            ) -> sqlx::Result<Vec<Box<dyn DriverRow>>> {
                $query(sql, arguments).fetch_all(self).await.map(boxed)
            }

            async fn write(&mut self, sql: String, arguments: Vec<Value>) -> sqlx::Result<u64> {
                Ok($query(sql, arguments).execute(self).await?.rows_affected())
            }

            async fn script(&mut self, sql: String) -> sqlx::Result<Vec<Box<dyn DriverRow>>> {
                sqlx::Executor::fetch_all(self, sqlx::AssertSqlSafe(sql)).await.map(boxed)
            }

            async fn execute(&mut self, sql: String) -> sqlx::Result<u64> {
                Ok(sqlx::Executor::execute(self, sqlx::AssertSqlSafe(sql)).await?.rows_affected())
            }
        }
    };
}

#[cfg(feature = "mysql")]
implement_connection!(sqlx::MySql, sqlx::MySqlConnection, sqlx::mysql::MySqlRow, mysql_query);
#[cfg(feature = "sqlite")]
implement_connection!(sqlx::Sqlite, sqlx::SqliteConnection, sqlx::sqlite::SqliteRow, sqlite_query);
