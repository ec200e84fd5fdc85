//! MySQL and MariaDB.

mod errors;
mod handlers;
mod server;
mod settings;
mod waits;
mod zone;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use jiff::tz::Offset;
use sqlx::mysql::{MySqlConnectOptions, MySqlRow};
use sqlx::{MySql, MySqlConnection};
use taskbell_core::name::digest;

pub(super) use self::errors::classify_mysql;
use self::errors::{NO_SUCH_SESSION, error_number, refuses_named_locks};
use self::handlers::Handlers;
use self::server::Server;
use super::batch::{Column, Kind, Table, listed};
use super::connection::{Connection, DriverRow, implement_connection};
use super::engine::{Checked, Engine, LentTransaction, Locking, WaitControl};
use super::error::Result;
use super::value::Value;

implement_connection!(MySql, MySqlConnection, MySqlRow);

pub(crate) struct MySqlEngine {
    server: Arc<Server>,
    /// Makes the server drop us, and so our row locks, if we freeze in a transaction.
    impatience: String,
    handlers: OnceLock<Handlers>,
}

impl MySqlEngine {
    /// `zone` is the URL's.
    pub(crate) fn new(target: MySqlConnectOptions, zone: Option<String>, lease: Duration) -> Self {
        let seconds = lease.as_secs().max(2);
        Self {
            server: Arc::new(Server::new(target, zone)),
            impatience: format!("SET wait_timeout = {seconds}, net_write_timeout = {seconds}"),
            handlers: OnceLock::new(),
        }
    }

    /// A named lock that a handler's transaction holds, so that others can find its connection.
    fn tag(&self, token: u64) -> String {
        let database = self.server.target.get_database().unwrap_or_default();
        format!("taskbell:{}", digest(&[database, &token.to_string()]))
    }
}

#[async_trait]
impl Engine for MySqlEngine {
    async fn connect(&self) -> Result<Box<dyn Connection>> {
        let mut connection = self.server.connect().await?;
        settings::set_up_for_steps(&mut connection).await?;
        Ok(Box::new(connection))
    }

    async fn check(&self, connection: &mut dyn Connection) -> Result<Checked> {
        let checked = self.server.check(connection, "").await?;
        if checked.is_read_only {
            // An account with enough privileges could still write.
            connection.script("SET SESSION TRANSACTION READ ONLY".into()).await?;
        }
        Ok(checked)
    }

    fn use_column_zone(&self, zone: Offset) {
        self.server.zone.of_columns.get_or_init(|| zone);
    }

    fn now(&self) -> &'static str {
        server::NOW
    }

    fn select_now(&self) -> &'static str {
        server::NOW
    }

    fn begin(&self) -> String {
        format!("{}; BEGIN", self.impatience)
    }

    fn commit(&self) -> &'static str {
        concat!("COMMIT; SET wait_timeout = ", settings::idle_seconds!())
    }

    fn rollback(&self) -> &'static str {
        concat!("ROLLBACK; SET wait_timeout = ", settings::idle_seconds!())
    }

    fn errors_abort_transactions(&self) -> bool {
        false
    }

    fn wait_control(&self) -> Option<&'static WaitControl> {
        Some(&waits::CONTROL)
    }

    fn select_without_waiting(&self, rest: &str) -> String {
        waits::select_without_waiting(rest)
    }

    fn idle_timeout(&self, seconds: u64) -> Option<String> {
        Some(format!("SET wait_timeout = {seconds}"))
    }

    fn table_origin(&self, table: &str) -> Option<String> {
        Some(format!(
            "SELECT CONCAT_WS(' ', @@server_id, @@hostname, @@port, UNIX_TIMESTAMP(CREATE_TIME)), \
             TIMESTAMPDIFF(SECOND, CREATE_TIME, NOW()) FROM information_schema.TABLES \
             WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = '{table}'"
        ))
    }

    fn locking(&self, locking: Locking) -> &'static str {
        match locking {
            Locking::None => "",
            Locking::Skip => "FOR UPDATE SKIP LOCKED",
            Locking::Wait => "FOR UPDATE",
        }
    }

    fn null_safe_equals(&self) -> &'static str {
        "<=>"
    }

    fn ordered_join(&self) -> &'static str {
        "STRAIGHT_JOIN"
    }

    fn force_index(&self, name: &str) -> String {
        format!("FORCE INDEX ({name})")
    }

    fn union_all(&self, selects: &[String]) -> String {
        format!("({})", selects.join(") UNION ALL ("))
    }

    fn escaped_text(&self, text: &[u8]) -> String {
        // How to escape it would depend on `sql_mode` and the character set.
        format!("_utf8mb4 x'{}'", hex::encode(text))
    }

    fn seek_past(&self, prefix: &[(&str, &str)], last: (&str, Option<&str>), _: &str) -> String {
        let later = match last {
            (column, None) => format!("{column} IS NOT NULL"),
            (column, Some(value)) => format!("{column} > {value}"),
        };
        prefix.iter().rfold(later, |later, (column, value)| {
            format!("({column} > {value} OR ({column} = {value} AND {later}))")
        })
    }

    fn draw_number(&self, table: &str) -> String {
        // AUTO_INCREMENT outlives its rows, and unlike a counter row it makes no claim wait.
        format!(
            "INSERT INTO {table} VALUES (); SET @taskbell_token = LAST_INSERT_ID(); \
             DELETE FROM {table} WHERE id = @taskbell_token; SELECT CAST(@taskbell_token AS SIGNED)"
        )
    }

    fn begin_dirty_read(&self) -> Option<&'static str> {
        Some("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; BEGIN")
    }

    fn batch(&self, columns: &[Column]) -> String {
        let columns = listed(columns.iter().enumerate(), |(index, Column(name, kind))| {
            let kind = match kind {
                Kind::Int => "bigint",
                Kind::TaskId => "varchar(256) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
                Kind::Short | Kind::Time => {
                    "varchar(400) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
                }
            };
            format!("{name} {kind} PATH '$[{index}]'")
        });
        // MySQL refuses FOR UPDATE beside a bare JSON_TABLE (error 3569), but not a derived table.
        format!("(SELECT * FROM JSON_TABLE(?, '$[*]' COLUMNS ({columns})) AS batch) AS j")
    }

    fn delete_batch(&self, table: &Table) -> String {
        let (batch, name, on) = (self.batch(table.key), table.name, table.key_matches());
        // Scanning a small table, as the planner would, locks other workers' rows.
        format!("DELETE t FROM {batch} STRAIGHT_JOIN {name} AS t FORCE INDEX (PRIMARY) ON {on}")
    }

    async fn lend_transaction(&self, token: u64) -> Result<Box<dyn LentTransaction>> {
        let handlers = self.handlers.get_or_init(|| Handlers::new(self.server.clone()));
        handlers.begin(&self.tag(token), &self.impatience).await
    }

    async fn evict(&self, via: &mut dyn Connection, token: u64) -> Result<()> {
        // The server that holds the lock works out the id. Sent as a number, it could mean
        // someone else's session to a proxy, or to the next primary.
        match via.script(format!("KILL CONNECTION IS_USED_LOCK('{}')", self.tag(token))).await {
            Err(error) if error_number(&error) == Some(NO_SUCH_SESSION) => Ok(()),
            Err(error) if refuses_named_locks(&error) => Ok(()),
            killed => Ok(killed.map(drop)?),
        }
    }
}
