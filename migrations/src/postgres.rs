//! The PostgreSQL engine. All the migrations run in one transaction, so they also work through a
//! connection pooler.

mod definition;
mod layout;
pub mod literal;
mod options;
mod session;

use async_trait::async_trait;
use jiff::tz::Offset;

pub use self::options::PostgresTarget;
pub(crate) use self::options::parse_url;
pub use self::session::Session;
use crate::driver::{Connection, DriverRow};
use crate::engine::{Database, Dialect, connect_with_timeout};
use crate::error::Error;

/// The first key of Taskbell's two-key advisory locks. It is "Task" in ASCII.
const LOCK_CLASS: i32 = 0x5461_736b;
const OLDEST_SERVER: u32 = 14;
const LOCK_NOT_AVAILABLE: &str = "55P03";
const COMMIT: &str = "COMMIT;";

pub(crate) const DIALECT: Dialect = Dialect {
    setup: "SET client_encoding = 'UTF8';",
    // The lock's first key is `LOCK_CLASS`. Later waits are short, because the app's statements queue
    // behind a waiting ALTER.
    transaction: Some((
        "BEGIN ISOLATION LEVEL READ COMMITTED;\n\
         SET LOCAL lock_timeout = 0;\n\
         SELECT pg_advisory_xact_lock(1415672683, 0);\n\
         SET LOCAL lock_timeout = '2s';",
        COMMIT,
    )),
    now: "clock_timestamp()",
    replace: |table, columns, rows| {
        let new = columns[1..].iter().map(|column| format!("{column} = excluded.{column}"));
        format!(
            "INSERT INTO {table} ({}) VALUES\n  {rows}\n  ON CONFLICT ({}) DO UPDATE SET {};",
            columns.join(", "),
            columns[0],
            Vec::from_iter(new).join(", ")
        )
    },
    layout_query: layout::query,
    compare_layout: layout::compare,
    exact_ids: None,
    size_query: |table| format!("SELECT COUNT(*), pg_total_relation_size('{table}') FROM {table}"),
    is_busy: |error| sqlstate(error) == Some(LOCK_NOT_AVAILABLE),
    has_column_zone: false,
};

/// Returns `None` if the error is not PostgreSQL's.
pub fn sqlstate(error: &sqlx::Error) -> Option<&str> {
    let error: &sqlx::postgres::PgDatabaseError = error.as_database_error()?.try_downcast_ref()?;
    Some(error.code())
}

pub(crate) async fn connect(mut target: PostgresTarget) -> Result<Box<dyn Database>, Error> {
    // With the later schemas, a first one that does not exist yet would be skipped.
    if target.search_path.first().is_some_and(|first| first != "$user") {
        target.search_path.truncate(1);
    }
    let settings = format!("{}SET LOCAL statement_timeout = 0;", target.local_settings());
    let connection = connect_with_timeout(&target.options).await?;
    let mut db: Box<dyn Database> = Box::new(Session::new(connection, settings));
    let version = db.value("SHOW server_version").await?.unwrap_or_default();
    let major = version.split(|c: char| !c.is_ascii_digit()).next().and_then(|it| it.parse().ok());
    if major < Some(OLDEST_SERVER) {
        return Err(Error::OldServer { found: version, needed: "PostgreSQL 14" });
    }
    Ok(db)
}

#[async_trait]
impl Database for Session {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    async fn try_script(&mut self, sql: &str) -> sqlx::Result<Vec<Box<dyn DriverRow>>> {
        if !self.is_in_transaction() || sql == COMMIT {
            return self.script(sql.into()).await;
        }
        let rows = self.script(format!("SAVEPOINT migration; {sql}; RELEASE migration")).await;
        if rows.as_ref().is_err_and(DIALECT.is_busy) {
            self.script("ROLLBACK TO migration".into()).await?;
        }
        rows
    }

    async fn first_statements(&mut self) -> Result<Vec<String>, Error> {
        let db: &mut dyn Database = self;
        let sql = "SELECT quote_ident(current_schema()), current_setting('search_path')";
        let row = db.run(sql).await?.concat();
        let (schema, path) = (&row[0], &row[1]);
        Ok(match schema.as_str() {
            "" if path.contains(',') || path.is_empty() => return Err(Error::NoSchema),
            "" => {
                vec![format!("CREATE SCHEMA {path};"), format!("SET LOCAL search_path = {path};")]
            }
            _ => vec![format!("SET LOCAL search_path = {schema};")],
        })
    }

    async fn utc_offset(&mut self) -> Result<Offset, Error> {
        Ok(Offset::UTC)
    }

    async fn close(self: Box<Self>) -> sqlx::Result<()> {
        Session::close(*self).await
    }
}
