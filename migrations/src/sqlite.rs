//! SQLite, where all the migrations are one transaction.

use jiff::tz::Offset;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor, SqliteConnection};

use crate::database::{Answer, Cells, Database, Dialect, Owner, Purpose, cells};
use crate::{Adoption, Error};

const BUSY: i32 = 5;

const DIALECT: Dialect = Dialect {
    // It stays with the file, and lets readers work beside the writer.
    setup: "PRAGMA journal_mode = WAL;",
    transaction: Some(("BEGIN IMMEDIATE;", "COMMIT;")),
    now: "strftime('%Y-%m-%d %H:%M:%f', 'now')",
    sql: |migration| migration.sqlite,
    is_busy,
};

/// Whether a SQLite statement did nothing because another connection had the write lock.
pub fn is_busy(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code()?.parse::<i32>().ok());
    code.is_some_and(|extended| extended & 0xff == BUSY)
}

pub async fn connect(
    options: SqliteConnectOptions,
    purpose: Purpose,
) -> Result<Box<dyn Database>, Error> {
    let file = options.get_filename();
    if file.parent().is_some_and(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()) {
        return Err(Error::Url("the folder of the SQLite file does not exist".into()));
    }
    let options = match purpose {
        // An empty database stands in, so that looking creates no file.
        Purpose::Look if !file.exists() => SqliteConnectOptions::new().in_memory(true),
        _ => options.create_if_missing(true),
    };
    Ok(Box::new(options.disable_statement_logging().connect().await.map_err(Error::Connect)?))
}

impl Database for SqliteConnection {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn fetch(&mut self, sql: String) -> Answer<'_, sqlx::Result<Vec<Cells>>> {
        let rows = self.fetch_all(AssertSqlSafe(sql));
        Box::pin(async { rows.await?.iter().map(cells).collect() })
    }

    fn lock(&mut self) -> Answer<'_, Result<(), Error>> {
        Box::pin(async { Ok(()) })
    }

    fn owner(&mut self, table: &'static str) -> Answer<'_, Result<Owner, Error>> {
        Box::pin(async move {
            let sql =
                format!("SELECT sql FROM sqlite_master WHERE name = '{table}' COLLATE NOCASE");
            Ok(match <dyn Database>::value(self, &sql).await? {
                None => Owner::Nobody,
                Some(definition) if definition.contains("-- Taskbell:") => Owner::Taskbell,
                Some(_) => Owner::User,
            })
        })
    }

    fn clock(&mut self) -> Answer<'_, Result<Offset, Error>> {
        Box::pin(async { Ok(Offset::UTC) })
    }

    fn adopt(&mut self, _: Offset) -> Answer<'_, Result<(String, Adoption), Error>> {
        let cause = "SQLite cannot change a table's columns; rename it, drop its indexes, run \
                     `taskbell migrate`, and copy its rows with INSERT INTO Task (…) SELECT";
        Box::pin(async { Err(Error::Shape(cause.into())) })
    }

    fn close(self: Box<Self>) -> Answer<'static, sqlx::Result<()>> {
        Box::pin(Connection::close(*self))
    }
}
