//! What the store needs from a kind of database.

use std::any::Any;
use std::time::Duration;

use async_trait::async_trait;
use jiff::tz::Offset;
use tokio::sync::watch;

use super::batch::{Column, Table};
use super::isolation::WaitControl;
use crate::store::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locking {
    None,
    /// Leaves out rows that someone else holds. Steps that never wait cannot deadlock, and one
    /// held row delays no other.
    Skip,
    Wait,
}

/// What a connection that answers has said of itself.
pub(crate) struct Checked {
    pub is_read_only: bool,
    /// Its session must be checked again after this long, if not sooner.
    pub valid_for: Duration,
}

#[async_trait]
pub(crate) trait Engine: Send + Sync {
    async fn connect(&self) -> Result<Box<dyn Connection>>;

    /// Comes before a connection's first use, and now and then after it.
    async fn check(&self, _connection: &mut dyn Connection) -> Result<Checked> {
        Ok(Checked { is_read_only: false, valid_for: Duration::MAX })
    }

    /// Tells it the zone of the `Task` columns, once the schema has been read.
    fn use_column_zone(&self, _zone: Offset) {}

    /// The current time in UTC, as an expression that gives a column's text.
    fn now(&self) -> &'static str;
    fn begin(&self) -> String;
    fn commit(&self) -> &'static str;
    fn locking(&self, locking: Locking) -> &'static str;
    /// An equality operator under which NULL equals NULL.
    fn same(&self) -> &'static str;
    /// A join that reads its left side first.
    fn join(&self) -> &'static str;
    fn force_index(&self, name: &str) -> String;
    /// The rows of all these SELECTs, each of which has its own order and limit.
    fn union_all(&self, selects: &[String]) -> String;
    /// An expression for any text, which no setting can make read as something else.
    fn odd_text(&self, text: &[u8]) -> String;
    /// A condition that seeks in `IX_Task_line` past a line, whose texts come as literals.
    fn past_line(&self, lane: u8, task_type: &str, canary_version: Option<&str>) -> String;
    /// A script whose one row is a number that it has never given before, higher each time.
    fn draw_number(&self) -> &'static str;

    /// Begins a transaction that also sees uncommitted rows. None if rows commit in the order of
    /// their ids, so that there is no need.
    #[cfg(feature = "admin")]
    fn begin_dirty_read(&self) -> Option<&'static str> {
        None
    }

    /// A table `j` of `columns`, made from one parameter: a JSON array of arrays.
    fn batch(&self, columns: &[Column]) -> String;
    fn delete_batch(&self, table: &Table) -> String;

    /// Begins the transaction that a handler writes in, under the lease with this token.
    async fn lend_transaction(&self, token: u64) -> Result<Box<dyn LentTransaction>>;

    /// Ends that transaction from outside, if a frozen or cut-off worker still has it open.
    async fn evict(&self, _via: &mut dyn Connection, _token: u64) -> Result<()> {
        Ok(())
    }

    /// `None` if a transaction that has begun never waits.
    fn wait_control(&self) -> Option<&'static WaitControl> {
        None
    }

    /// A SELECT of `rest` that fails where it would wait for a whole table.
    fn select_without_waiting(&self, rest: &str) -> String {
        format!("SELECT {rest}")
    }

    /// A statement after which the database drops the connection if it is idle for `seconds`.
    fn idle_timeout(&self, _seconds: u64) -> Option<String> {
        None
    }

    /// A query for one row: a text that changes when `table` is made anew or is on another server,
    /// and the table's age in seconds.
    fn table_origin(&self, _table: &str) -> Option<String> {
        None
    }

    fn watch_writes(&self) -> Option<watch::Receiver<()>> {
        None
    }
}

#[async_trait]
pub(crate) trait LentTransaction: Send {
    fn connection(&mut self) -> &mut dyn Connection;
    /// Called once the handler is done, before Taskbell's own rows are locked.
    async fn take_back(&mut self) -> Result<()>;
    /// Lets another handler begin a transaction while this one waits for a user. False if too many
    /// are waiting already.
    fn begin_waiting(&mut self) -> bool {
        true
    }
    async fn commit(self: Box<Self>) -> Result<()>;
    async fn rollback(self: Box<Self>) -> Result<()>;
}

#[derive(Clone, Debug)]
pub enum Argument {
    Int(i64),
    Text(Option<String>),
}

/// A row as its driver gives it. Times are selected as text, which a zero date cannot upset.
pub trait DriverRow: Send + Sync {
    fn int(&self, column: usize) -> sqlx::Result<Option<i64>>;
    fn bytes(&self, column: usize) -> sqlx::Result<Option<&[u8]>>;
}

/// A sqlx connection to either kind of database. Only Taskbell implements it.
#[async_trait]
pub trait Connection: Any + Send + Sync {
    #[doc(hidden)]
    async fn select(
        &mut self,
        sql: String,
        arguments: Vec<Argument>,
    ) -> sqlx::Result<Vec<Box<dyn DriverRow>>>;

    /// Gives the number of rows that the statement matched.
    #[doc(hidden)]
    async fn write(&mut self, sql: String, arguments: Vec<Argument>) -> sqlx::Result<u64>;

    /// Several statements in one round trip. They take no arguments, so a user's text is in them
    /// only as a `literal`.
    #[doc(hidden)]
    async fn script(&mut self, sql: String) -> sqlx::Result<Vec<Box<dyn DriverRow>>>;

    /// A script that writes. Gives the number of rows that it matched.
    #[doc(hidden)]
    async fn execute(&mut self, sql: String) -> sqlx::Result<u64>;
}

/// sqlx's bounds make one generic implementation far longer than this.
macro_rules! implement_connection {
    ($database:ty, $connection:ty, $row:ty) => {
        impl DriverRow for $row {
            fn int(&self, column: usize) -> sqlx::Result<Option<i64>> {
                sqlx::Row::try_get_unchecked(self, column)
            }

            fn bytes(&self, column: usize) -> sqlx::Result<Option<&[u8]>> {
                sqlx::Row::try_get_unchecked(self, column)
            }
        }

        fn bound(
            sql: String,
            arguments: Vec<Argument>,
        ) -> sqlx::query::Query<'static, $database, <$database as sqlx::Database>::Arguments> {
            let query = sqlx::query(sqlx::AssertSqlSafe(sql));
            arguments.into_iter().fold(query, |query, argument| match argument {
                Argument::Int(number) => query.bind(number),
                Argument::Text(text) => query.bind(text),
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
                arguments: Vec<Argument>,
            ) -> sqlx::Result<Vec<Box<dyn DriverRow>>> {
                bound(sql, arguments).fetch_all(self).await.map(boxed)
            }

            async fn write(&mut self, sql: String, arguments: Vec<Argument>) -> sqlx::Result<u64> {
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
