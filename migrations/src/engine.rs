//! The interface that each database engine implements for migrations.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::tz::Offset;

use crate::adoption::Adoption;
use crate::copy::TableCopy;
use crate::driver::{Connection, DriverRow};
use crate::error::Error;
use crate::layout::{Layout, TextRow};
use crate::settings::{Replace, Settings};

/// How long a statement is retried while other transactions hold the locks that it needs.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
/// The pause between retries, which lets the app's statements that queued behind ours run.
const LOCK_RETRY_DELAY: Duration = Duration::from_secs(1);

/// The SQL, and the handling of results, that differ between engines.
pub struct Dialect {
    /// Prepares a session for migrating.
    pub setup: &'static str,
    /// The BEGIN and COMMIT statements, if the engine can migrate in one transaction.
    pub transaction: Option<(&'static str, &'static str)>,
    /// An expression for the current time in UTC.
    pub now: &'static str,
    pub replace: Replace,
    /// Returns the statements that describe the existing tables.
    pub layout_query: fn() -> String,
    /// Compares the rows of `layout_query` with the tables' definitions.
    pub compare_layout: fn(&[TextRow]) -> Layout,
    /// `None` if ids have always been compared exactly.
    pub exact_ids: Option<ExactIds>,
    /// Returns a SELECT of a table's row count and size in bytes.
    pub size_query: fn(&str) -> String,
    /// Whether a statement failed on a lock, and can be retried.
    pub is_busy: fn(&sqlx::Error) -> bool,
    /// False if the times in `Task` carry their own zone.
    pub has_column_zone: bool,
}

/// The SQL for making ids exact.
pub struct ExactIds {
    /// Quotes text as a string literal.
    pub quote: fn(&str) -> String,
    pub id_fix: fn(&IdColumn) -> IdFix,
}

/// A column that holds task ids and does not yet compare them exactly.
#[cfg_attr(not(feature = "mysql"), allow(dead_code, reason = "only MySQL has collations to fix"))]
pub struct IdColumn<'a> {
    pub table: &'a str,
    pub name: &'a str,
    pub collation: &'a str,
    /// Whether the column has the same collation as `Task.id`. It does not if someone has already
    /// changed `Task.id`.
    pub compares_like_task: bool,
}

/// The statements that rewrite the ids in an [`IdColumn`] to match `Task.id` exactly.
pub struct IdFix {
    /// Finds one row whose id differs from its task's, for example in case.
    pub select: String,
    /// Fixes all such rows.
    pub update: String,
}

/// The work that keeps the user's foreign keys to `Task.id` valid while its collation changes.
#[derive(Default)]
pub struct ForeignKeyPlan {
    /// Statements to run before `Task` is altered.
    pub before: Vec<String>,
    /// Statements to run after `Task` is altered.
    pub after: Vec<String>,
    pub copies: Vec<TableCopy>,
    /// Problems that the user must fix first.
    pub faults: Vec<String>,
}

/// A connection that is used only for migrating.
#[async_trait]
pub trait Database: Connection {
    fn dialect(&self) -> &'static Dialect;

    /// Locks out other migrators until the connection closes. Does nothing on an engine whose
    /// transaction already locks them out.
    async fn lock(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Runs a script, so that it can be retried if it fails on a lock.
    async fn try_script(&mut self, sql: &str) -> sqlx::Result<Vec<Box<dyn DriverRow>>> {
        self.script(sql.into()).await
    }

    /// Returns the statements that a plan with any others must start with.
    async fn first_statements(&mut self) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    /// Returns the offset of the database's `NOW()` from UTC.
    async fn utc_offset(&mut self) -> Result<Offset, Error>;

    /// Counts the rows of a user's `Task` table by status.
    async fn count_tasks(&mut self, _zone: Offset) -> Result<Adoption, Error> {
        Ok(Adoption { statuses: Vec::new() })
    }

    /// Plans what the user's foreign keys need while `Task.id` becomes case-sensitive.
    async fn plan_foreign_keys(
        &mut self,
        _layout: &Layout,
        _settings: &Settings,
    ) -> Result<ForeignKeyPlan, Error> {
        Ok(ForeignKeyPlan::default())
    }

    async fn close(self: Box<Self>) -> sqlx::Result<()>;
}

/// What a connection is opened for. Planning must not create a SQLite file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ConnectMode {
    Plan,
    Apply,
}

impl dyn Database + '_ {
    /// Runs SQL, and retries for up to [`LOCK_TIMEOUT`] if it fails on a lock.
    pub async fn run(&mut self, sql: &str) -> Result<Vec<TextRow>, Error> {
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            let cause = match self.fetch_text(sql).await {
                Ok(rows) => return Ok(rows),
                Err(cause) => cause,
            };
            let statement = sql
                .lines()
                .find(|line| !line.starts_with("--"))
                .unwrap_or_default()
                .trim_end_matches([' ', '(', ';']);
            if !(self.dialect().is_busy)(&cause) {
                return Err(Error::Statement { statement: statement.into(), cause });
            }
            if Instant::now() >= deadline {
                return Err(Error::Busy(statement.into()));
            }
            tracing::warn!(statement, "another transaction holds a lock; trying again");
            tokio::time::sleep(LOCK_RETRY_DELAY).await;
        }
    }

    async fn fetch_text(&mut self, sql: &str) -> sqlx::Result<Vec<TextRow>> {
        self.try_script(sql).await?.iter().map(|row| row.to_text()).collect()
    }

    /// Returns the size of a table that will be copied, or `None` if it is empty.
    pub async fn measure(
        &mut self,
        table: &str,
        blocks_app: bool,
    ) -> Result<Option<TableCopy>, Error> {
        let size = self.run(&(self.dialect().size_query)(table)).await?.concat();
        let [rows, bytes] = [0, 1].map(|at| size[at].parse().unwrap_or_default());
        Ok((rows > 0).then(|| TableCopy { table: table.into(), rows, bytes, blocks_app }))
    }

    /// Returns the first value of the first row, if there is a row.
    pub async fn value(&mut self, sql: &str) -> Result<Option<String>, Error> {
        Ok(self.run(sql).await?.into_iter().flatten().next())
    }
}

/// Connects to a server, or says that it did not answer.
#[cfg(any(feature = "mysql", feature = "postgres"))]
pub async fn connect_with_timeout<O>(options: &O) -> Result<O::Connection, Error>
where
    O: sqlx::ConnectOptions<Connection: Sized>,
{
    use std::io::{self, ErrorKind};

    const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
    let timed_out =
        |_| Err(io::Error::new(ErrorKind::TimedOut, "the server did not answer").into());
    let connection = tokio::time::timeout(CONNECT_TIMEOUT, options.connect()).await;
    connection.unwrap_or_else(timed_out).map_err(Error::Connect)
}

/// [`Dialect::replace`] for MySQL and SQLite.
pub fn replace_into(table: &str, columns: &[&str], rows: &str) -> String {
    format!("REPLACE INTO {table} ({}) VALUES\n  {rows};", columns.join(", "))
}

/// Quotes a user's table or column name in a way that MySQL and SQLite accept.
pub fn quote_identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
