//! A connection and its rows, as a driver provides them.

use std::any::Any;

use async_trait::async_trait;

use super::value::Value;

/// A row as its driver gives it. Times are selected as text, which a zero date cannot upset.
pub trait DriverRow: Send + Sync {
    fn int(&self, column: usize) -> sqlx::Result<Option<i64>>;
    fn boolean(&self, column: usize) -> sqlx::Result<Option<bool>>;
    fn bytes(&self, column: usize) -> sqlx::Result<Option<&[u8]>>;
}

/// A sqlx connection to either kind of database. Only Taskbell implements it.
#[async_trait]
pub trait Connection: Any + Send + Sync {
    #[doc(hidden)]
    async fn select(
        &mut self,
        sql: String,
        arguments: Vec<Value>,
    ) -> sqlx::Result<Vec<Box<dyn DriverRow>>>;

    /// Gives the number of rows that the statement matched.
    #[doc(hidden)]
    async fn write(&mut self, sql: String, arguments: Vec<Value>) -> sqlx::Result<u64>;

    /// Several statements in one round trip. They take no arguments, so a user's text is in them
    /// only as a `literal`.
    #[doc(hidden)]
    async fn script(&mut self, sql: String) -> sqlx::Result<Vec<Box<dyn DriverRow>>>;

    /// A script that writes. Gives the number of rows that it matched.
    #[doc(hidden)]
    async fn execute(&mut self, sql: String) -> sqlx::Result<u64>;
}

/// Implements [`Connection`] and [`DriverRow`] for the MySQL or SQLite driver. sqlx's bounds would
/// make a generic implementation far longer.
macro_rules! implement_connection {
    ($database:ty, $connection:ty, $row:ty) => {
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
        }

        fn bound(
            sql: String,
            arguments: Vec<Value>,
        ) -> sqlx::query::Query<'static, $database, <$database as sqlx::Database>::Arguments> {
            let query = sqlx::query(sqlx::AssertSqlSafe(sql));
            arguments.into_iter().fold(query, |query, argument| match argument {
                Value::Int(number) => query.bind(i64::try_from(number).unwrap_or(i64::MAX)),
                // Neither MySQL nor SQLite has a boolean type, and both take a time as text.
                Value::Bool(flag) => query.bind(i64::from(flag)),
                Value::Text(text) => query.bind(text),
                Value::Time(time) => query.bind(time.0),
                Value::Null(_) => query.bind(None::<String>),
            })
        }

        fn boxed(rows: Vec<$row>) -> Vec<Box<dyn DriverRow>> {
            rows.into_iter().map(|row| Box::new(row) as _).collect()
        }

        #[async_trait]
        impl Connection for $connection {
            async fn select(
                &mut self,
                sql: String,
                arguments: Vec<Value>,
            ) -> sqlx::Result<Vec<Box<dyn DriverRow>>> {
                bound(sql, arguments).fetch_all(self).await.map(boxed)
            }

            async fn write(&mut self, sql: String, arguments: Vec<Value>) -> sqlx::Result<u64> {
                Ok(bound(sql, arguments).execute(self).await?.rows_affected())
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
pub(crate) use implement_connection;
