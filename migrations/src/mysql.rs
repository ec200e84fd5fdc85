//! The MySQL and MariaDB engine. Each statement commits on its own.

mod alter;
mod column;
mod foreign_keys;
mod layout;
mod options;
mod table;

use async_trait::async_trait;
use jiff::tz::Offset;
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError};
use sqlx::{ConnectOptions, Connection, MySqlConnection};

pub use self::options::parse_url;
use self::options::session_zone;
use crate::adoption::{Adoption, StatusCount};
use crate::engine::{
    Database, Dialect, ExactIds, ForeignKeyPlan, IdColumn, IdFix, connect_with_timeout,
    quote_identifier, replace_into,
};
use crate::error::Error;
use crate::layout::Layout;
use crate::settings::{Settings, parse_version};

const ER_LOCK_WAIT_TIMEOUT: u16 = 1205;
const ER_LOCK_DEADLOCK: u16 = 1213;

pub const DIALECT: Dialect = Dialect {
    // `sql_mode` accepts zero dates and forbids truncation. The lock wait is short because the
    // app's statements queue behind a waiting ALTER. Statistics are not cached, or MySQL would
    // report sizes up to a day old. The server's statement limits are lifted, because they could
    // abort a copy or hide rows.
    setup: "SET NAMES utf8mb4;\n\
            SET SESSION sql_mode = 'STRICT_ALL_TABLES,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION',\n  \
            lock_wait_timeout = 2, autocommit = 1, sql_safe_updates = 0,\n  \
            sql_select_limit = 18446744073709551615, sql_big_selects = 1\n  \
            /*!80003 , information_schema_stats_expiry = 0, max_execution_time = 0 */\n  \
            /*M! , max_statement_time = 0 */;",
    transaction: None,
    now: "UTC_TIMESTAMP(3)",
    replace: replace_into,
    layout_query: layout::query,
    compare_layout: layout::compare,
    exact_ids: Some(ExactIds { quote, id_fix }),
    has_column_zone: true,
    size_query: |table| {
        format!(
            "SELECT COUNT(*), (SELECT MAX(DATA_LENGTH + INDEX_LENGTH) FROM information_schema.TABLES \
             WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = {}) FROM {}",
            quote(table),
            quote_identifier(table),
        )
    },
    is_busy: |error| {
        let error = error.as_database_error().and_then(|error| error.try_downcast_ref());
        matches!(
            error.map(MySqlDatabaseError::number),
            Some(ER_LOCK_WAIT_TIMEOUT | ER_LOCK_DEADLOCK)
        )
    },
};

pub async fn connect(options: MySqlConnectOptions, url: &str) -> Result<Box<dyn Database>, Error> {
    // By default the driver sets UTC, which would hide the zone that the app's own sessions get.
    let options = options.timezone(session_zone(url)).disable_statement_logging();
    let mut db: Box<dyn Database> = Box::new(connect_with_timeout(&options).await?);
    check_server(db.value("SELECT VERSION()").await?.unwrap_or_default())?;
    db.run(DIALECT.setup).await?;
    Ok(db)
}

/// Checks the server's version. Taskbell needs INVISIBLE columns (MySQL 8.0.23) and SKIP LOCKED
/// (MariaDB 10.6).
fn check_server(version: String) -> Result<(), Error> {
    let oldest = if version.contains("MariaDB") { [10, 6, 0] } else { [8, 0, 23] };
    // Proxies pass through the `5.5.5-` prefix that MariaDB sends for old clients.
    match parse_version(version.trim_start_matches("5.5.5-")) {
        Some(found) if found >= oldest => Ok(()),
        _ => Err(Error::OldServer { found: version, needed: "MySQL 8.0.23, MariaDB 10.6" }),
    }
}

#[async_trait]
impl Database for MySqlConnection {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    async fn lock(&mut self) -> Result<(), Error> {
        lock(self).await
    }

    async fn utc_offset(&mut self) -> Result<Offset, Error> {
        utc_offset(self).await
    }

    async fn count_tasks(&mut self, zone: Offset) -> Result<Adoption, Error> {
        count_tasks(self, zone).await
    }

    async fn plan_foreign_keys(
        &mut self,
        layout: &Layout,
        settings: &Settings,
    ) -> Result<ForeignKeyPlan, Error> {
        foreign_keys::plan_foreign_keys(self, layout, settings).await
    }

    async fn close(self: Box<Self>) -> sqlx::Result<()> {
        Connection::close(*self).await
    }
}

/// Takes the migration lock. There is no timeout, because the holder may be copying a large table.
async fn lock(db: &mut dyn Database) -> Result<(), Error> {
    let sql = "SELECT GET_LOCK(LEFT(CONCAT('taskbell.migrate.', DATABASE()), 64), 5)";
    loop {
        match db.value(sql).await {
            Ok(taken) if taken.as_deref() == Some("1") => return Ok(()),
            Ok(_) => tracing::info!("waiting for another `taskbell migrate` on this database"),
            // Galera clusters reject named locks. Concurrent migrators are still safe there, but
            // may have to plan again.
            Err(Error::Statement { cause: sqlx::Error::Database(cause), .. }) => {
                tracing::info!(%cause, "the server has no named locks; migrating without one");
                return Ok(());
            }
            Err(error) => return Err(error),
        }
    }
}

/// Quotes a string literal. It relies on the session's `sql_mode`, in which a backslash escapes.
fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace('\0', "\\0"))
}

fn id_fix(column: &IdColumn) -> IdFix {
    let IdColumn { table, name, collation, compares_like_task } = column;
    // Both forms of the join can use an index.
    let (same, unless) = match compares_like_task {
        true => (format!("t.id = x.{name}"), String::new()),
        false => (
            format!("x.{name} = CONVERT(t.id USING utf8mb4) COLLATE {collation}"),
            format!(" AND NOT EXISTS (SELECT 1 FROM Task WHERE id = x.{name} COLLATE utf8mb4_bin)"),
        ),
    };
    let rows = format!("{table} AS x JOIN Task AS t ON {same}");
    let differs = format!("WHERE HEX(t.id) <> HEX(x.{name}){unless}");
    IdFix {
        select: format!("SELECT 1 FROM {rows} {differs} LIMIT 1"),
        update: format!("UPDATE {rows}\n  SET x.{name} = t.id {differs};"),
    }
}

/// Returns the session's offset from UTC. It also checks half a year ahead, because a zone such as
/// London is at UTC only in winter.
async fn utc_offset(db: &mut dyn Database) -> Result<Offset, Error> {
    let offsets = [0, 182].map(|days| {
        format!(
            "TIMESTAMPDIFF(SECOND, UTC_TIMESTAMP() + INTERVAL {days} DAY, \
             FROM_UNIXTIME(UNIX_TIMESTAMP() + {days} * 86400))"
        )
    });
    let seconds = db.run(&format!("SELECT {}", offsets.join(", "))).await?.concat();
    let mut offsets =
        seconds.iter().filter_map(|text| Offset::from_seconds(text.parse().ok()?).ok());
    Ok(offsets.find(|offset| *offset != Offset::UTC).unwrap_or(Offset::UTC))
}

async fn count_tasks(db: &mut dyn Database, zone: Offset) -> Result<Adoption, Error> {
    let now = format!("UTC_TIMESTAMP(3) + INTERVAL {} SECOND", zone.seconds());
    // A row with an impossible date is invalid, so it does not count as due.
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
    fn an_old_server_is_rejected_with_its_version() {
        for version in ["8.0.23", "8.4.2-log", "9.1.0", "10.6.0-MariaDB", "5.5.5-10.11.2-MariaDB"] {
            assert!(check_server(version.into()).is_ok(), "{version}");
        }
        for version in ["5.7.44-log", "8.0.22", "10.5.27-MariaDB-ubu2004", "8.0.11-TiDB-v7.5.0"] {
            assert!(check_server(version.into()).unwrap_err().to_string().contains(version));
        }
    }
}
