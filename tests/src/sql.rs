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

/// Evaluates `$body` with sqlx's own connection of a `&mut Session`.
#[macro_export]
macro_rules! with_connection {
    ($session:expr, $connection:ident => $body:expr) => {
        match $session {
            $crate::sql::Session::MySql($connection) => $body,
            $crate::sql::Session::Postgres($connection) => $body,
            $crate::sql::Session::Sqlite($connection) => $body,
        }
    };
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

    /// Returns each row as its values joined by `|`. On PostgreSQL, statements that are sent together
    /// form one transaction, which a BEGIN among them continues.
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

/// An expression for the database's current time in UTC.
pub fn now(engine: Engine) -> &'static str {
    engine.pick("UTC_TIMESTAMP(3)", "clock_timestamp()")
}

/// An expression that takes this many seconds.
pub fn sleep(engine: Engine, seconds: f64) -> String {
    format!("{}({seconds})", engine.pick("SLEEP", "pg_sleep"))
}

/// An expression for the day of a time, such as `2090-01-31`.
pub fn date_of(engine: Engine, time: &str) -> String {
    match engine {
        Engine::Postgres => format!("to_char({time}, 'YYYY-MM-DD')"),
        _ => format!("SUBSTR({time}, 1, 10)"),
    }
}

/// Replaces a task with a new row in one transaction. `row` is `(columns) VALUES (values)`.
pub fn replace_task(engine: Engine, id: &str, row: &str) -> String {
    match engine {
        Engine::Postgres => format!("DELETE FROM Task WHERE id = '{id}'; INSERT INTO Task {row}"),
        _ => format!("REPLACE INTO Task {row}"),
    }
}

/// Creates a user's trigger, which runs `action` for each row that meets the condition. `event` is
/// such as `BEFORE UPDATE ON Task`.
pub fn trigger(engine: Engine, event: &str, condition: &str, action: &str) -> String {
    let head = format!("CREATE TRIGGER custom {event} FOR EACH ROW");
    let body = format!("IF {condition} THEN {action}; END IF");
    match engine {
        Engine::MySql => format!("{head} {body}"),
        Engine::Postgres => format!(
            "CREATE FUNCTION custom() RETURNS trigger LANGUAGE plpgsql \
             AS $$ BEGIN {body}; RETURN NEW; END $$; {head} EXECUTE FUNCTION custom()"
        ),
        Engine::Sqlite => format!("{head} WHEN {condition} BEGIN {action}; END"),
    }
}

/// Creates a trigger that fails an UPDATE of `Task` with "not so", for the rows that meet the
/// condition.
pub fn refusing_trigger(engine: Engine, condition: &str) -> String {
    let refusal = match engine {
        Engine::MySql => "SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'not so'",
        Engine::Postgres => "RAISE 'not so'",
        Engine::Sqlite => "SELECT RAISE(ABORT, 'not so')",
    };
    trigger(engine, "BEFORE UPDATE ON Task", condition, refusal)
}

/// Drops what [`trigger`] has created.
pub fn drop_trigger(engine: Engine) -> &'static str {
    if engine == Engine::Postgres { "DROP FUNCTION custom CASCADE" } else { "DROP TRIGGER custom" }
}
