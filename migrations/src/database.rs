//! A migrator's own connection, and what it needs to know of each engine.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::tz::Offset;
use sqlx::{ColumnIndex, Decode, Row};

use crate::layout::Layout;
use crate::plan::Around;
use crate::respell::IdColumn;
use crate::settings::Settings;
use crate::{Adoption, Error, TableCopy, Target};

/// How long a statement is tried again while others hold its locks.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
/// Lets through the app's statements that queued behind ours.
const LOCK_PAUSE: Duration = Duration::from_secs(1);

/// A row, with every value as text and NULL as the empty string.
pub type Cells = Vec<String>;

pub struct Dialect {
    /// Prepares a session for migrating.
    pub setup: &'static str,
    /// Around the migrations, where they can be one transaction.
    pub transaction: Option<(&'static str, &'static str)>,
    pub now: &'static str,
    /// A text as a literal.
    pub quote: fn(&str) -> String,
    /// Statements that describe the tables, and what their rows come to.
    pub layout_query: fn() -> String,
    pub layout: fn(&[Cells]) -> Layout,
    /// A SELECT that finds a row whose id is spelled otherwise than its task's, and an UPDATE that
    /// mends all such rows.
    pub respell: fn(&IdColumn) -> (String, String),
    /// A SELECT of a table's rows and bytes.
    pub size_query: fn(&str) -> String,
    pub is_busy: fn(&sqlx::Error) -> bool,
}

#[async_trait]
pub trait Database: Send {
    fn dialect(&self) -> &'static Dialect;

    async fn fetch(&mut self, sql: String) -> sqlx::Result<Vec<Cells>>;

    /// Keeps other migrators out until the connection closes, if the transaction does not.
    async fn lock(&mut self) -> Result<(), Error>;

    /// How far the database's `NOW()` strays from UTC.
    async fn clock(&mut self) -> Result<Offset, Error>;

    /// The rows of a user's `Task`.
    async fn count_tasks(&mut self, _zone: Offset) -> Result<Adoption, Error> {
        Ok(Adoption { statuses: Vec::new() })
    }

    /// Keeps the user's foreign keys to `Task.id` whole while that becomes exact.
    async fn around_task(&mut self, layout: &Layout, settings: &Settings) -> Result<Around, Error>;

    async fn close(self: Box<Self>) -> sqlx::Result<()>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Look,
    Change,
}

pub fn dialect(target: &Target) -> &'static Dialect {
    match *target {
        #[cfg(feature = "mysql")]
        Target::MySql(_) => &crate::mysql::DIALECT,
        #[cfg(feature = "sqlite")]
        Target::Sqlite(_) => &crate::sqlite::DIALECT,
    }
}

pub async fn connect(url: &str, purpose: Purpose) -> Result<Box<dyn Database>, Error> {
    let _ = purpose;
    match Target::parse(url)? {
        #[cfg(feature = "mysql")]
        Target::MySql(options) => {
            // The driver would set UTC, and hide the zone that the app's own sessions get.
            crate::mysql::connect(options.timezone(crate::target::session_zone(url))).await
        }
        #[cfg(feature = "sqlite")]
        Target::Sqlite(options) => crate::sqlite::connect(options, purpose).await,
    }
}

impl dyn Database + '_ {
    /// Runs SQL, and again for a while if it timed out on a lock.
    pub async fn run(&mut self, sql: &str) -> Result<Vec<Cells>, Error> {
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            let cause = match self.fetch(sql.to_owned()).await {
                Ok(rows) => return Ok(rows),
                Err(cause) => cause,
            };
            let statement =
                sql.lines().next().unwrap_or_default().trim_end_matches([' ', '(', ';']);
            if !(self.dialect().is_busy)(&cause) {
                return Err(Error::Statement { statement: statement.into(), cause });
            }
            if Instant::now() >= deadline {
                return Err(Error::Busy(statement.into()));
            }
            tracing::warn!(statement, "another transaction holds a lock; trying again");
            tokio::time::sleep(LOCK_PAUSE).await;
        }
    }

    /// None if the table is empty.
    pub async fn measure(
        &mut self,
        table: &str,
        blocks_app: bool,
    ) -> Result<Option<TableCopy>, Error> {
        let size = self.run(&(self.dialect().size_query)(table)).await?.concat();
        let [rows, bytes] = [0, 1].map(|at| size[at].parse().unwrap_or_default());
        Ok((rows > 0).then(|| TableCopy { table: table.into(), rows, bytes, blocks_app }))
    }

    /// The first value of the first row, if there is a row.
    pub async fn value(&mut self, sql: &str) -> Result<Option<String>, Error> {
        Ok(self.run(sql).await?.into_iter().flatten().next())
    }
}

/// A user's table or column, quoted in the way that both engines read.
pub fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn cells<R: Row>(row: &R) -> sqlx::Result<Cells>
where
    usize: ColumnIndex<R>,
    for<'r> Option<String>: Decode<'r, R::Database>,
{
    let cell = |index| Ok(row.try_get_unchecked::<Option<String>, _>(index)?.unwrap_or_default());
    (0..row.len()).map(cell).collect()
}
