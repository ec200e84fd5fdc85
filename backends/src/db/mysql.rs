//! MySQL and MariaDB.

mod errors;
mod handlers;
mod marks;
mod server;
mod settings;
mod signals;
mod waits;
mod zone;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use jiff::tz::Offset;
use sqlx::mysql::MySqlConnectOptions;
use taskbell_migrations::driver::Connection;

pub(super) use self::errors::classify_mysql;
use self::handlers::Transactions;
use self::server::Server;
use super::batch::{Column, Kind, Table, listed};
use super::engine::{
    ClientSql, ConnectionStatus, Engine, HandlerTransaction, Locking, OpenWrites, WaitControl,
};
use super::error::Result;

pub(crate) struct MySqlEngine {
    server: Arc<Server>,
    /// A statement that makes the server close the connection, and so release its row locks, if
    /// this process freezes during a transaction.
    set_timeouts: String,
    handlers: OnceLock<Transactions>,
}

impl MySqlEngine {
    /// `zone` is the `timezone` parameter of the URL.
    pub(crate) fn new(target: MySqlConnectOptions, zone: Option<String>, lease: Duration) -> Self {
        let seconds = lease.as_secs().max(2);
        Self {
            server: Arc::new(Server::new(target, zone)),
            set_timeouts: format!("SET wait_timeout = {seconds}, net_write_timeout = {seconds}"),
            handlers: OnceLock::new(),
        }
    }
}

#[async_trait]
impl Engine for MySqlEngine {
    async fn connect(&self) -> Result<Box<dyn Connection>> {
        let mut connection = self.server.connect().await?;
        settings::set_up_for_store(&mut connection).await?;
        Ok(Box::new(connection))
    }

    async fn check(&self, connection: &mut dyn Connection) -> Result<ConnectionStatus> {
        let checked = self.server.check(connection, server::select_status()).await?;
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

    fn select_precise_now(&self) -> &'static str {
        "CAST(UTC_TIMESTAMP(6) AS CHAR)"
    }

    fn begin(&self) -> String {
        format!("{}; BEGIN", self.set_timeouts)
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
            Locking::Skip | Locking::SkipToDelete => "FOR UPDATE SKIP LOCKED",
            Locking::Wait => "FOR UPDATE",
            Locking::NoWait => "FOR UPDATE NOWAIT",
        }
    }

    fn on_conflict(&self, _key: &str) -> String {
        "ON DUPLICATE KEY UPDATE".into()
    }

    fn inserted(&self, column: &str) -> String {
        format!("VALUES({column})")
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

    fn lower_case(&self, expression: &str) -> String {
        // Collations differ in which letters they lowercase, and the generated columns use this one.
        format!("LOWER(CONVERT({expression} USING utf8mb4) COLLATE utf8mb4_bin)")
    }

    fn searchable(&self, expression: &str) -> String {
        format!("CAST(CONVERT({expression} USING utf8mb4) AS BINARY)")
    }

    fn signal_follows_task(&self) -> String {
        signals::follows_task()
    }

    fn signal_task_created(&self) -> &'static str {
        signals::TASK_CREATED
    }

    fn json_text(&self, column: &str, key: &str) -> String {
        // Past a depth of 100, MySQL's JSON functions fail the whole query. So from a text with that
        // many brackets, only the key and its value are parsed.
        let text = format!("CONVERT({column} USING utf8mb4)");
        let member = format!(r#""{key}"\s*:\s*"(?:[^"\\]++|\\.)*+""#);
        let json = format!(
            "IF(LENGTH({column}) - LENGTH(REPLACE(REPLACE({column}, '[', ''), '{{', '')) < 100, \
             {text}, CONCAT('{{', REGEXP_SUBSTR({text}, {}), '}}'))",
            self.escaped_text(member.as_bytes()),
        );
        format!(
            "CASE WHEN JSON_VALID({json}) THEN JSON_UNQUOTE(JSON_EXTRACT({json}, '$.{key}')) END"
        )
    }

    fn escaped_text(&self, text: &[u8]) -> String {
        // Hex is used because escaping would depend on `sql_mode` and the character set.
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
        // AUTO_INCREMENT keeps its value when the rows are deleted, and unlike a counter row it
        // never makes a claim wait.
        format!(
            "INSERT INTO {table} VALUES (); SET @taskbell_token = LAST_INSERT_ID(); \
             DELETE FROM {table} WHERE id = @taskbell_token; SELECT CAST(@taskbell_token AS SIGNED)"
        )
    }

    fn open_writes(&self, _: &str) -> OpenWrites {
        OpenWrites::DirtyRead("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; BEGIN")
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
        let batch = self.batch(table.key);
        let name = table.name;
        let on = table.key_matches();
        // Without the hints, the planner would scan a small table and lock other workers' rows.
        format!("DELETE t FROM {batch} STRAIGHT_JOIN {name} AS t FORCE INDEX (PRIMARY) ON {on}")
    }

    async fn begin_handler_transaction(&self, token: u64) -> Result<Box<dyn HandlerTransaction>> {
        let new_pool = || Transactions::new(self.server.clone(), &self.set_timeouts);
        self.handlers.get_or_init(new_pool).begin(token).await
    }

    async fn kill_handler_transaction(&self, via: &mut dyn Connection, token: u64) -> Result<()> {
        marks::kill_by_lock(via, &marks::lock_name(&self.server, token)).await
    }

    fn update_run_of_task(&self, assignments: &str, conditions: &str, locking: Locking) -> String {
        marks::update_run_of_task(assignments, conditions, locking)
    }

    fn connection_id(&self) -> &'static str {
        "CONNECTION_ID()"
    }

    async fn kill_marking_transaction(&self, via: &mut dyn Connection, run: &str) -> Result<()> {
        marks::kill_by_mark(via, run).await
    }

    async fn client_sql(&self, via: &mut dyn Connection) -> Result<ClientSql> {
        marks::client_sql(&self.server, via).await
    }
}
