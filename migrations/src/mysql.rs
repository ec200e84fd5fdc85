//! MySQL and MariaDB, where each statement commits by itself.

mod column;
mod foreign_keys;
mod layout;
mod shape;

use std::io::{self, ErrorKind};
use std::time::Duration;

use async_trait::async_trait;
use jiff::tz::Offset;
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor, MySqlConnection};

use crate::database::{Cells, Database, Dialect, cells, identifier};
use crate::layout::Layout;
use crate::plan::Around;
use crate::respell::IdColumn;
use crate::settings::{Settings, release};
use crate::{Adoption, Error, StatusCount};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const LOCK_WAIT_TIMEOUT: u16 = 1205;
const DEADLOCK: u16 = 1213;

pub const DIALECT: Dialect = Dialect {
    // The mode lets zero dates through and nothing be cut short. The wait is brief because the
    // app's statements queue behind an ALTER that waits. MySQL would give sizes up to a day old.
    // The server's limits on a statement would cut a copy short, or hide rows.
    setup: "SET NAMES utf8mb4;\n\
            SET SESSION sql_mode = 'STRICT_ALL_TABLES,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION',\n  \
            lock_wait_timeout = 2, autocommit = 1, sql_safe_updates = 0,\n  \
            sql_select_limit = 18446744073709551615, sql_big_selects = 1\n  \
            /*!80003 , information_schema_stats_expiry = 0, max_execution_time = 0 */\n  \
            /*M! , max_statement_time = 0 */;",
    transaction: None,
    now: "UTC_TIMESTAMP(3)",
    quote,
    layout_query: layout::query,
    layout: layout::compare,
    respell,
    size_query: |table| {
        format!(
            "SELECT COUNT(*), (SELECT MAX(DATA_LENGTH + INDEX_LENGTH) FROM information_schema.TABLES \
             WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = {}) FROM {}",
            quote(table),
            identifier(table),
        )
    },
    is_busy: |error| {
        let error = error.as_database_error().and_then(|it| it.try_downcast_ref());
        matches!(error.map(MySqlDatabaseError::number), Some(LOCK_WAIT_TIMEOUT | DEADLOCK))
    },
};

pub async fn connect(options: MySqlConnectOptions) -> Result<Box<dyn Database>, Error> {
    let options = options.disable_statement_logging();
    let silent = |_| Err(io::Error::new(ErrorKind::TimedOut, "the server did not answer").into());
    let connection = tokio::time::timeout(CONNECT_TIMEOUT, options.connect()).await;
    let mut db: Box<dyn Database> =
        Box::new(connection.unwrap_or_else(silent).map_err(Error::Connect)?);
    check_server(db.value("SELECT VERSION()").await?.unwrap_or_default())?;
    db.run(DIALECT.setup).await?;
    Ok(db)
}

/// These releases brought the last of what Taskbell needs: INVISIBLE, and SKIP LOCKED.
fn check_server(version: String) -> Result<(), Error> {
    let oldest = if version.contains("MariaDB") { [10, 6, 0] } else { [8, 0, 23] };
    // Proxies pass on the prefix that MariaDB greets old clients with.
    match release(version.trim_start_matches("5.5.5-")) {
        Some(found) if found >= oldest => Ok(()),
        _ => Err(Error::OldServer(version)),
    }
}

#[async_trait]
impl Database for MySqlConnection {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    async fn fetch(&mut self, sql: String) -> sqlx::Result<Vec<Cells>> {
        self.fetch_all(AssertSqlSafe(sql)).await?.iter().map(cells).collect()
    }

    async fn lock(&mut self) -> Result<(), Error> {
        lock(self).await
    }

    async fn clock(&mut self) -> Result<Offset, Error> {
        clock(self).await
    }

    async fn count_tasks(&mut self, zone: Offset) -> Result<Adoption, Error> {
        count_rows(self, zone).await
    }

    async fn around_task(&mut self, layout: &Layout, settings: &Settings) -> Result<Around, Error> {
        foreign_keys::around_task(self, layout, settings).await
    }

    async fn close(self: Box<Self>) -> sqlx::Result<()> {
        Connection::close(*self).await
    }
}

/// It waits for as long as it takes, since the holder may be copying a large table.
async fn lock(db: &mut dyn Database) -> Result<(), Error> {
    let sql = "SELECT GET_LOCK(LEFT(CONCAT('taskbell.migrate.', DATABASE()), 64), 5)";
    loop {
        match db.value(sql).await {
            Ok(taken) if taken.as_deref() == Some("1") => return Ok(()),
            Ok(_) => tracing::info!("waiting for another `taskbell migrate` on this database"),
            // Galera clusters refuse named locks. Migrators then only get in each other's way.
            Err(Error::Statement { cause: sqlx::Error::Database(cause), .. }) => {
                tracing::info!(%cause, "the server has no named locks; migrating without one");
                return Ok(());
            }
            Err(error) => return Err(error),
        }
    }
}

/// For the `sql_mode` that the session sets.
fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace('\0', "\\0"))
}

fn respell(column: &IdColumn) -> (String, String) {
    let IdColumn { table, name, collation, compares_like_task } = column;
    // Each form can use an index.
    let (same, unless) = match compares_like_task {
        true => (format!("t.id = x.{name}"), String::new()),
        false => (
            format!("x.{name} = CONVERT(t.id USING utf8mb4) COLLATE {collation}"),
            format!(" AND NOT EXISTS (SELECT 1 FROM Task WHERE id = x.{name} COLLATE utf8mb4_bin)"),
        ),
    };
    let rows = format!("{table} AS x JOIN Task AS t ON {same}");
    let differs = format!("WHERE HEX(t.id) <> HEX(x.{name}){unless}");
    (
        format!("SELECT 1 FROM {rows} {differs} LIMIT 1"),
        format!("UPDATE {rows}\n  SET x.{name} = t.id {differs};"),
    )
}

/// Half a year on is asked too, because London keeps UTC in winter only.
async fn clock(db: &mut dyn Database) -> Result<Offset, Error> {
    let offsets = [0, 182].map(|days| {
        format!(
            "TIMESTAMPDIFF(SECOND, UTC_TIMESTAMP() + INTERVAL {days} DAY, \
             FROM_UNIXTIME(UNIX_TIMESTAMP() + {days} * 86400))"
        )
    });
    let seconds = db.run(&format!("SELECT {}", offsets.join(", "))).await?.concat();
    let mut offsets = seconds.iter().filter_map(|it| Offset::from_seconds(it.parse().ok()?).ok());
    Ok(offsets.find(|offset| *offset != Offset::UTC).unwrap_or(Offset::UTC))
}

async fn count_rows(db: &mut dyn Database, zone: Offset) -> Result<Adoption, Error> {
    let now = format!("UTC_TIMESTAMP(3) + INTERVAL {} SECOND", zone.seconds());
    // A date outside the calendar makes its row invalid, not due.
    let passed = |time| {
        format!("{time} <= {now} AND COALESCE(DAY({time}) BETWEEN 1 AND DAY(LAST_DAY({time})), 0)")
    };
    let sql = format!(
        "SELECT status, COUNT(*),\n SUM(COALESCE(status, 0) IN (0, 1) \
           AND IF(firstTriggerTime <=> NULL, 1, {}) \
           AND IF(nextTriggerTime <=> NULL, COALESCE(cronString, '') = '', {})) \
         FROM Task GROUP BY status ORDER BY status",
        passed("firstTriggerTime"),
        passed("nextTriggerTime"),
    );
    let statuses = db.run(&sql).await?.into_iter().map(|row| StatusCount {
        status: row[0].parse().ok(),
        rows: row[1].parse().unwrap_or_default(),
        due: row[2].parse().unwrap_or_default(),
    });
    Ok(Adoption { statuses: statuses.collect() })
}

#[cfg(test)]
mod tests {
    use super::check_server;

    #[test]
    fn a_server_too_old_is_refused_by_name() {
        for version in ["8.0.23", "8.4.2-log", "9.1.0", "10.6.0-MariaDB", "5.5.5-10.11.2-MariaDB"] {
            assert!(check_server(version.into()).is_ok(), "{version}");
        }
        for version in ["5.7.44-log", "8.0.22", "10.5.27-MariaDB-ubu2004", "8.0.11-TiDB-v7.5.0"] {
            assert!(check_server(version.into()).unwrap_err().to_string().contains(version));
        }
    }
}
