//! Runs plain SQL on either engine, as a user at a prompt would.

use jiff::Timestamp;
use jiff::tz::Offset;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor, Row};
use taskbell_core::time;
use taskbell_migrations::Target;

use crate::services::Database;

pub enum Session {
    MySql(sqlx::MySqlConnection),
    Sqlite(sqlx::SqliteConnection),
}

impl Session {
    pub async fn open(db: &Database) -> sqlx::Result<Self> {
        Ok(match Target::parse(&db.url).unwrap() {
            Target::MySql(options) => Self::MySql(options.connect().await?),
            Target::Sqlite(options) => {
                Self::Sqlite(options.create_if_missing(true).connect().await?)
            }
        })
    }

    /// Returns each row as its values joined by `|`.
    pub async fn run(&mut self, sql: &str) -> sqlx::Result<Vec<String>> {
        macro_rules! rows {
            ($connection:expr) => {{
                let rows = $connection.fetch_all(AssertSqlSafe(sql.to_owned())).await?;
                let lines = rows.into_iter().map(|row| {
                    let cell = |at| row.get_unchecked::<Option<&str>, _>(at).unwrap_or("NULL");
                    (0..row.len()).map(cell).collect::<Vec<_>>().join("|")
                });
                Ok(lines.collect())
            }};
        }
        match self {
            Self::MySql(connection) => rows!(connection),
            Self::Sqlite(connection) => rows!(connection),
        }
    }

    async fn close(self) -> sqlx::Result<()> {
        match self {
            Self::MySql(connection) => connection.close().await,
            Self::Sqlite(connection) => connection.close().await,
        }
    }
}

/// Runs SQL in a new session.
pub async fn try_sql(db: &Database, sql: &str) -> sqlx::Result<Vec<String>> {
    let mut session = Session::open(db).await?;
    let rows = session.run(sql).await;
    session.close().await?;
    rows
}

pub async fn sql(db: &Database, sql: &str) -> Vec<String> {
    try_sql(db, sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
}

/// Formats a time for a UTC column.
pub fn column(time: Timestamp) -> String {
    time::to_column(time, Offset::UTC)
}
