//! The interface between the store and each kind of database.
//!
//! The store writes standard SQL, and asks the [`Engine`] for each piece that differs. To add an
//! engine, write a module beside the others, name it in `db.rs`, add its migrations, and
//! make `tests/suite/store/conformance.rs` pass on it.
//!
//! The store also relies on an UPDATE counting the rows that it matched, whether or not they
//! changed.

mod transaction;
mod types;

use std::time::Duration;

use async_trait::async_trait;
use jiff::tz::Offset;
use taskbell_migrations::driver::Connection;
use tokio::sync::watch;

pub use self::transaction::{HANDLER_SAVEPOINT, HandlerTransaction};
pub use self::types::{Audience, ClientSql, ConnectionStatus, Locking, OpenWrites, WaitControl};
use super::batch::{Column, Table};
use super::error::{ErrorClass, Result};
use super::value::{Cells, Value};
use super::{classify, literal};

#[async_trait]
pub trait Engine: Send + Sync {
    // Connections.

    async fn connect(&self) -> Result<Box<dyn Connection>>;

    /// Runs before a connection's first use, and at intervals after it.
    async fn check(&self, _connection: &mut dyn Connection) -> Result<ConnectionStatus> {
        Ok(ConnectionStatus { is_read_only: false, valid_for: Duration::MAX })
    }

    /// Receives the zone of the `Task` columns, once the schema has been read.
    fn use_column_zone(&self, _zone: Offset) {}

    /// Whether any old transaction makes scans pass the rows that have changed since it began.
    fn keeps_dead_rows(&self) -> bool {
        false
    }

    /// Reports writes by other connections, if the database can detect them.
    fn watch_writes(&self) -> Option<watch::Receiver<()>> {
        None
    }

    /// Receives what any process sends to `audience` with [`notify`](Self::notify).
    fn listen(&self, _audience: Audience) -> Option<watch::Receiver<()>> {
        None
    }

    /// Sends a wake-up soon, without waiting.
    fn notify(&self, _audience: Audience) {}

    async fn flush_notifications(&self) {}

    // Values.

    /// Selects a time so that `Row` can decode it, even if it is a zero date.
    fn select_time(&self, expression: &str) -> String {
        self.select_as_text(expression)
    }

    /// Selects a value of any type as text, which also works as a quoted literal for that value.
    fn select_as_text(&self, expression: &str) -> String {
        format!("CAST({expression} AS CHAR)")
    }

    /// The current time in UTC, to write to a column or compare with one.
    fn now(&self) -> &'static str;

    /// Selects the current time in UTC, as [`select_time`](Self::select_time) would.
    fn select_now(&self) -> &'static str;

    /// Like [`select_now`](Self::select_now), but as precise as the database can be.
    fn select_precise_now(&self) -> &'static str {
        self.select_now()
    }

    fn bool_literal(&self, flag: bool) -> &'static str {
        if flag { "1" } else { "0" }
    }

    fn push_time_literal(&self, sql: &mut String, time: &str) {
        // A time that was read from SQLite can be any text.
        match literal::plain_text(time.as_bytes()) {
            Some(plain) => sql.extend(["'", plain, "'"]),
            None => sql.push_str(&self.escaped_text(time.as_bytes())),
        }
    }

    /// Returns an expression for arbitrary text. No server setting can change its meaning.
    fn escaped_text(&self, text: &[u8]) -> String;

    /// Replaces any character in JSON's strings that the database's text cannot hold, as
    /// [`escaped_text`](Self::escaped_text) does.
    fn storable_json(&self, json: String) -> String {
        json
    }

    /// Wraps a text expression so that it compares byte for byte, whatever its collation.
    fn exact_text(&self, expression: &str) -> String {
        format!("HEX({expression})")
    }

    /// A text in lower case, by the same rules as in the generated columns.
    fn lower_case(&self, expression: &str) -> String {
        format!("LOWER({expression})")
    }

    /// A text in the form that `LIKE` and `contains` search fastest, which may be case-sensitive.
    fn searchable(&self, expression: &str) -> String {
        expression.into()
    }

    /// The condition that one text is part of another.
    fn contains(&self, text: &str, part: &str) -> String {
        format!("INSTR({text}, {part}) > 0")
    }

    /// The text under a key of a JSON object, or NULL. `column` need not hold valid JSON.
    fn json_text(&self, column: &str, key: &str) -> String;

    // Queries.

    /// The clause that ends a SELECT which locks its rows.
    fn locking(&self, locking: Locking) -> &'static str;

    /// An equality operator under which NULL equals NULL. It may be unable to use an index.
    fn null_safe_equals(&self) -> &'static str;

    /// Whether NULL comes after other values in indexes and in ascending order.
    fn sorts_null_last(&self) -> bool {
        false
    }

    /// An inner join that reads its left side first.
    fn ordered_join(&self) -> &'static str;

    /// A hint that follows a table's name. `PRIMARY` names the primary key.
    fn force_index(&self, name: &str) -> String;

    /// A table with its alias, for a query that must use this index. Where there are no hints, the
    /// indexes on a lane, a state or `nextTriggerTime` can be used only in this way.
    fn by_index(&self, table: &str, alias: &str, index: &str) -> String {
        format!("{table} AS {alias} {}", self.force_index(index))
    }

    /// A table's name for a handler's or a caller's connection, which may look for tables in other schemas.
    fn qualified(&self, table: &str) -> String {
        table.into()
    }

    /// Combines SELECTs with UNION ALL. Each may have its own ORDER BY and LIMIT.
    fn union_all(&self, selects: &[String]) -> String {
        format!("({})", selects.join(") UNION ALL ("))
    }

    /// Returns a condition that seeks in an index past every row with the given prefix. `prefix`
    /// pairs columns with literals, and `last` is its final column, which is text. It may be NULL
    /// unless NULL sorts last.
    /// `next_column` follows `last` in the index.
    fn seek_past(
        &self,
        prefix: &[(&str, &str)],
        last: (&str, Option<&str>),
        next_column: &str,
    ) -> String;

    /// A table `j` of `columns`, made from one parameter: a JSON array of arrays.
    fn batch(&self, columns: &[Column]) -> String;

    /// The condition that joins a batch to a table that is often empty, by its key's first column.
    fn matches_batch(&self, alias: &str, column: &str) -> String {
        format!("{alias}.{column} = j.{column}")
    }

    /// Returns a query for one row with two values: text that changes when `table` is recreated or
    /// is on another server, and the table's age in seconds.
    fn table_origin(&self, _table: &str) -> Option<String> {
        None
    }

    /// The condition that the signal `s` was inserted after the task `t`, which has its id. The
    /// default is for an engine on which a trigger deletes the earlier signals.
    fn signal_follows_task(&self) -> String {
        "TRUE".into()
    }

    /// What a server notes in `TaskSignal.taskCreated` when it checks a new signal.
    fn signal_task_created(&self) -> &'static str {
        "NULL"
    }

    // Writes.

    /// Deletes the rows whose keys are in a [`batch`](Self::batch).
    fn delete_batch(&self, table: &Table) -> String;

    /// An INSERT of these columns of the rows, if the engine has a faster form than a VALUES list.
    fn insert_of_rows(&self, _: &Table, _columns: &[usize], _rows: &[Cells]) -> Option<String> {
        None
    }

    /// Likewise an UPDATE, if it has a faster form than IN and CASE.
    fn update_of_rows(&self, _: &Table, _columns: &[usize], _rows: &[Cells]) -> Option<String> {
        None
    }

    /// Runs an INSERT of one row, and returns false if a unique key is taken. An open transaction
    /// must stay usable, so an engine whose errors abort it has to override this.
    async fn insert_if_absent(
        &self,
        connection: &mut dyn Connection,
        insert: String,
        parameters: Vec<Value>,
    ) -> Result<bool> {
        match connection.write(insert, parameters).await {
            Ok(_) => Ok(true),
            Err(error) if classify(&error) == ErrorClass::DuplicateKey => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Follows an INSERT, and precedes the assignments to make instead if `key` is taken. They may
    /// see the values of those before them, as on MySQL, or the old ones.
    fn on_conflict(&self, key: &str) -> String {
        format!("ON CONFLICT ({key}) DO UPDATE SET")
    }

    /// In those assignments, the value that the INSERT has for a column.
    fn inserted(&self, column: &str) -> String {
        format!("excluded.{column}")
    }

    /// Returns a script that ends by selecting a number higher than any that it has selected
    /// before. `table` has only a generated `id` column.
    fn draw_number(&self, table: &str) -> String;

    /// A script after which [`draw_number`](Self::draw_number) returns numbers above `floor`.
    fn raise_counter(&self, table: &str, floor: u64) -> String {
        format!("INSERT INTO {table} (id) VALUES ({floor}); DELETE FROM {table} WHERE id = {floor}")
    }

    // Transactions.

    fn begin(&self) -> String;
    fn commit(&self) -> &'static str;
    fn rollback(&self) -> &'static str;

    /// Whether a transaction is unusable after a failed statement, until it rolls back to a
    /// savepoint. See `Db::recover`.
    fn errors_abort_transactions(&self) -> bool;

    fn open_writes(&self, _table: &str) -> OpenWrites {
        OpenWrites::InOrder
    }

    /// Begins the transaction that a handler writes in, under the lease with this fencing token.
    /// It starts with [`HANDLER_SAVEPOINT`].
    async fn begin_handler_transaction(&self, token: u64) -> Result<Box<dyn HandlerTransaction>>;

    /// Returns those of the tokens under which a handler's transaction may be open.
    async fn open_transactions(
        &self,
        _via: &mut dyn Connection,
        tokens: Vec<u64>,
    ) -> Result<Vec<u64>> {
        Ok(tokens)
    }

    /// Kills a handler's transaction from another connection, if a frozen or disconnected worker
    /// still has it open.
    async fn kill_handler_transaction(&self, _via: &mut dyn Connection, _token: u64) -> Result<()> {
        Ok(())
    }

    // Marks.

    /// An UPDATE of the runs of the task `:task_id` that belong to its open round. It first locks
    /// the task's row against changes, or with `Locking::Skip` matches nothing if it cannot.
    fn update_run_of_task(&self, assignments: &str, conditions: &str, locking: Locking) -> String;

    /// An expression that identifies the connection for [`Self::kill_marking_transaction`].
    fn connection_id(&self) -> &'static str {
        "NULL"
    }

    /// Kills the connection that has an uncommitted mark on the run that matches the condition
    /// `run`. `via` must not be in a transaction.
    async fn kill_marking_transaction(&self, _via: &mut dyn Connection, _run: &str) -> Result<()> {
        Ok(())
    }

    async fn client_sql(&self, via: &mut dyn Connection) -> Result<ClientSql>;

    // Timeouts.

    /// `None` if a transaction never waits once it has begun.
    fn wait_control(&self) -> Option<&'static WaitControl> {
        None
    }

    /// Returns `SELECT {rest}` in a form that fails instead of waiting for a table lock.
    fn select_without_waiting(&self, rest: &str) -> String {
        format!("SELECT {rest}")
    }

    /// A statement after which the database drops the connection if it is idle for `seconds`.
    fn idle_timeout(&self, _seconds: u64) -> Option<String> {
        None
    }
}
