//! PostgreSQL. Nothing here keeps state in a session, so that it also works through a pooler.

mod errors;
mod handlers;
mod marks;
mod notify;
mod server;
mod waits;
mod writes;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use taskbell_migrations::driver::Connection;
use taskbell_migrations::postgres::{PostgresTarget, literal};
use tokio::sync::watch;

pub(super) use self::errors::classify_postgres;
use self::handlers::Transactions;
use self::notify::Sender;
use self::server::Server;
use super::batch::{Column, Kind, Table, listed};
use super::engine::{
    Audience, ClientSql, ConnectionStatus, Engine, HandlerTransaction, Locking, OpenWrites,
    WaitControl,
};
use super::error::Result;
use super::value::{Cells, Value};

pub(crate) struct PostgresEngine {
    server: Arc<Server>,
    handlers: OnceLock<Transactions>,
    sender: Arc<Sender>,
}

impl PostgresEngine {
    pub(crate) fn new(target: PostgresTarget, lease: Duration) -> Self {
        let server = Arc::new(Server::new(target, lease));
        Self { sender: Sender::new(server.clone()), server, handlers: OnceLock::new() }
    }
}

macro_rules! time_as_text {
    ($time:literal, $fraction:literal) => {
        concat!("to_char(", $time, " AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS.", $fraction, "')")
    };
}

#[async_trait]
impl Engine for PostgresEngine {
    async fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(Box::new(self.server.connect_for_store().await?))
    }

    async fn check(&self, connection: &mut dyn Connection) -> Result<ConnectionStatus> {
        let is_read_only = server::is_read_only(connection, "").await?;
        Ok(ConnectionStatus { is_read_only, valid_for: Duration::MAX })
    }

    fn keeps_dead_rows(&self) -> bool {
        true
    }

    fn listen(&self, audience: Audience) -> Option<watch::Receiver<()>> {
        Some(notify::listen(self.server.clone(), self.sender.clone(), audience))
    }

    fn notify(&self, audience: Audience) {
        self.sender.send(notify::channel(&self.server, audience));
    }

    async fn flush_notifications(&self) {
        self.sender.flush().await;
    }

    fn select_time(&self, expression: &str) -> String {
        format!(time_as_text!("{}", "MS"), expression)
    }

    fn select_as_text(&self, expression: &str) -> String {
        // A bare CAST would keep the column's name, and an ORDER BY of that name would sort the text.
        format!("CAST({expression} AS text) || ''")
    }

    fn now(&self) -> &'static str {
        "date_trunc('milliseconds', statement_timestamp())"
    }

    fn select_now(&self) -> &'static str {
        time_as_text!("clock_timestamp()", "MS")
    }

    fn select_precise_now(&self) -> &'static str {
        time_as_text!("clock_timestamp()", "US")
    }

    fn bool_literal(&self, flag: bool) -> &'static str {
        if flag { "TRUE" } else { "FALSE" }
    }

    fn push_time_literal(&self, sql: &mut String, time: &str) {
        literal::push_time(sql, time);
    }

    fn escaped_text(&self, text: &[u8]) -> String {
        literal::text(&String::from_utf8_lossy(text))
    }

    fn storable_json(&self, json: String) -> String {
        const NUL: &str = r"\u0000";
        if !json.contains(NUL) {
            return json;
        }
        let replacement = literal::NUL_REPLACEMENT.to_string();
        Vec::from_iter(json.split(r"\\").map(|part| part.replace(NUL, &replacement))).join(r"\\")
    }

    fn exact_text(&self, expression: &str) -> String {
        format!("({expression}) COLLATE \"C\"")
    }

    fn lower_case(&self, expression: &str) -> String {
        format!("taskbell_lower({expression})")
    }

    fn contains(&self, text: &str, part: &str) -> String {
        format!("strpos({text}, {part}) > 0")
    }

    fn json_text(&self, column: &str, key: &str) -> String {
        format!("taskbell_json_text({column}, '{key}', NULL)")
    }

    fn locking(&self, locking: Locking) -> &'static str {
        // The weaker lock lets marks and users' foreign keys go on. Whoever may replace or delete a
        // task takes the stronger one.
        match locking {
            Locking::None => "",
            Locking::Skip => "FOR NO KEY UPDATE SKIP LOCKED",
            Locking::SkipToDelete => "FOR UPDATE SKIP LOCKED",
            Locking::Wait => "FOR UPDATE",
            Locking::NoWait => "FOR UPDATE NOWAIT",
        }
    }

    fn null_safe_equals(&self) -> &'static str {
        "IS NOT DISTINCT FROM"
    }

    fn sorts_null_last(&self) -> bool {
        true
    }

    fn ordered_join(&self) -> &'static str {
        "JOIN"
    }

    fn force_index(&self, _: &str) -> String {
        String::new()
    }

    fn by_index(&self, table: &str, alias: &str, index: &str) -> String {
        // These are the conditions in the indexes' definitions.
        let condition = match index {
            "IX_Task_line" => "priority + 0 IS NOT NULL",
            "IX_Task_due" => "lane + 0 IS NOT NULL",
            "IX_Task_nextTriggerTime" => "status + 0 = 3",
            "IX_TaskRun_line" => "shard + 0 IS NOT NULL",
            _ => return format!("{table} AS {alias}"),
        };
        format!("(SELECT * FROM {table} WHERE {condition}) AS {alias}")
    }

    fn qualified(&self, table: &str) -> String {
        self.server.qualified(table)
    }

    fn seek_past(&self, prefix: &[(&str, &str)], last: (&str, Option<&str>), _: &str) -> String {
        let bound = prefix.iter().copied().chain([(last.0, last.1.unwrap_or("''"))]);
        let (columns, values): (Vec<_>, Vec<_>) = bound.unzip();
        format!("({}) > ({})", columns.join(", "), values.join(", "))
    }

    fn batch(&self, columns: &[Column]) -> String {
        let columns = listed(columns.iter().enumerate(), |(index, Column(name, kind))| {
            let value = format!("batch ->> {index}");
            match kind {
                Kind::Int => format!("CAST({value} AS bigint) AS {name}"),
                Kind::Time => format!("CAST({value} AS timestamp) AT TIME ZONE 'UTC' AS {name}"),
                Kind::TaskId | Kind::Short => format!("({value}) COLLATE \"C\" AS {name}"),
            }
        });
        format!("(SELECT {columns} FROM jsonb_array_elements(?) AS batch) AS j")
    }

    fn matches_batch(&self, alias: &str, column: &str) -> String {
        writes::matches(&format!("{alias}.{column}"), &format!("j.{column}"))
    }

    fn table_origin(&self, table: &str) -> Option<String> {
        // A promoted standby keeps the time of the last transaction that it replayed.
        Some(format!(
            "SELECT concat(pg_relation_filenode('{table}'), ' ', \
             extract(epoch FROM pg_postmaster_start_time())), \
             CAST(extract(epoch FROM clock_timestamp() - \
             GREATEST(taskbell_created(), pg_postmaster_start_time(), \
             pg_last_xact_replay_timestamp())) AS bigint)"
        ))
    }

    fn signal_follows_task(&self) -> String {
        "s.insertOrder > t.insertOrder".into()
    }

    fn delete_batch(&self, table: &Table) -> String {
        writes::delete(table, &self.batch(table.key))
    }

    fn insert_of_rows(&self, table: &Table, columns: &[usize], rows: &[Cells]) -> Option<String> {
        (rows.len() > 1).then(|| writes::insert(table, columns, rows))
    }

    fn update_of_rows(&self, table: &Table, columns: &[usize], rows: &[Cells]) -> Option<String> {
        (rows.len() > 1).then(|| writes::update(table, columns, rows))
    }

    async fn insert_if_absent(
        &self,
        connection: &mut dyn Connection,
        insert: String,
        parameters: Vec<Value>,
    ) -> Result<bool> {
        errors::insert_if_absent(connection, insert, parameters).await
    }

    fn draw_number(&self, table: &str) -> String {
        format!("SELECT taskbell_draw('{table}_id_seq', 0)")
    }

    fn raise_counter(&self, table: &str, floor: u64) -> String {
        format!("SELECT taskbell_draw('{table}_id_seq', {floor})")
    }

    fn begin(&self) -> String {
        "BEGIN".into()
    }

    fn commit(&self) -> &'static str {
        "COMMIT"
    }

    fn rollback(&self) -> &'static str {
        "ROLLBACK"
    }

    fn errors_abort_transactions(&self) -> bool {
        true
    }

    fn open_writes(&self, table: &str) -> OpenWrites {
        OpenWrites::Writers(format!(
            "SELECT virtualtransaction FROM pg_locks WHERE relation = '{table}'::regclass \
             AND mode = 'RowExclusiveLock' AND {}",
            server::IN_THIS_DATABASE
        ))
    }

    async fn begin_handler_transaction(&self, token: u64) -> Result<Box<dyn HandlerTransaction>> {
        self.handlers.get_or_init(|| Transactions::new(self.server.clone())).begin(token).await
    }

    async fn open_transactions(
        &self,
        via: &mut dyn Connection,
        tokens: Vec<u64>,
    ) -> Result<Vec<u64>> {
        marks::with_lock(&self.server, via, tokens).await
    }

    async fn kill_handler_transaction(&self, via: &mut dyn Connection, token: u64) -> Result<()> {
        marks::kill(&self.server, via, token).await
    }

    fn update_run_of_task(&self, assignments: &str, conditions: &str, locking: Locking) -> String {
        marks::update_run_of_task(&self.server, assignments, conditions, locking)
    }

    async fn client_sql(&self, via: &mut dyn Connection) -> Result<ClientSql> {
        marks::client_sql(&self.server, via).await
    }

    fn wait_control(&self) -> Option<&'static WaitControl> {
        Some(&waits::CONTROL)
    }

    fn select_without_waiting(&self, rest: &str) -> String {
        format!("SET LOCAL lock_timeout = '200ms'; SELECT {rest}")
    }

    fn idle_timeout(&self, seconds: u64) -> Option<String> {
        // Zero would turn the timeout off.
        Some(format!("SET LOCAL idle_in_transaction_session_timeout = '{}s'", seconds.max(1)))
    }
}
