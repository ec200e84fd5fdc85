//! Runs plain SQL on any engine, as a user at a prompt would.

use jiff::Timestamp;
use jiff::tz::Offset;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Column, ConnectOptions, Connection, Executor, Row, TypeInfo};
use taskbell_core::time;
use taskbell_migrations::Target;

use crate::services::{Database, Engine};

pub enum Session {
    MySql(sqlx::MySqlConnection),
    Postgres(sqlx::PgConnection),
    Sqlite(sqlx::SqliteConnection),
}

impl Session {
    pub async fn open(db: &Database) -> sqlx::Result<Self> {
        Ok(match Target::parse(&db.url).unwrap() {
            Target::MySql(options) => Self::MySql(options.connect().await?),
            Target::Postgres(target) => {
                let mut connection = target.options.connect().await?;
                let settings = target.local_settings().replace("SET LOCAL", "SET");
                if !settings.is_empty() {
                    connection.execute(AssertSqlSafe(settings)).await?;
                }
                Self::Postgres(connection)
            }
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
            Self::Postgres(connection) => {
                let rows = connection.fetch_all(AssertSqlSafe(sql.to_owned())).await?;
                let line =
                    |row: &PgRow| Vec::from_iter((0..row.len()).map(|at| cell(row, at))).join("|");
                Ok(rows.iter().map(line).collect())
            }
            Self::Sqlite(connection) => rows!(connection),
        }
    }

    pub async fn close(self) -> sqlx::Result<()> {
        match self {
            Self::MySql(connection) => connection.close().await,
            Self::Postgres(connection) => connection.close().await,
            Self::Sqlite(connection) => connection.close().await,
        }
    }
}

/// Shows booleans and times as the other engines do.
fn cell(row: &PgRow, at: usize) -> String {
    match (row.get_unchecked::<Option<&str>, _>(at), row.column(at).type_info().name()) {
        (None, _) => "NULL".into(),
        (Some(flag), "BOOL") => u8::from(flag == "t").to_string(),
        (Some(time), "TIMESTAMPTZ") => time.parse().map_or_else(|_| time.into(), column),
        (Some(text), _) => text.into(),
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

/// Returns the statements for a user's trigger that fails an UPDATE of `Task` with "not so", for
/// the rows that meet the condition.
pub fn refusing_trigger(engine: Engine, condition: &str) -> String {
    let trigger = "CREATE TRIGGER veto BEFORE UPDATE ON Task";
    match engine {
        Engine::MySql => format!(
            "{trigger} FOR EACH ROW IF {condition} \
             THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'not so'; END IF"
        ),
        Engine::Postgres => format!(
            "CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'not so'; END $$; \
             {trigger} FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION veto()"
        ),
        Engine::Sqlite => {
            format!("{trigger} WHEN {condition} BEGIN SELECT RAISE(ABORT, 'not so'); END")
        }
    }
}
