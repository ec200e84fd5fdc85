//! Sets the session variables that Taskbell relies on, whatever the server's defaults are.

use taskbell_migrations::driver::Connection;

use crate::db::error::Result;
use crate::db::row::Row;

/// REPEATABLE READ takes gap locks, which would block the app's own INSERTs.
const READ_COMMITTED: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED";
/// MySQL's default `wait_timeout`. A shorter one would disconnect a handler that is busy with other
/// work.
macro_rules! idle_seconds {
    () => {
        28800
    };
}
pub(super) use idle_seconds;

/// The settings that Taskbell's own statements need. Rows may hold zero dates, which must be
/// written back unchanged. Most of the other settings turn off safeguards for interactive use,
/// which would reject a statement or silently truncate its result. MariaDB and MySQL each run only
/// their own versioned comment.
pub(super) const STORE_SETTINGS: &str = "sql_mode = 'STRICT_ALL_TABLES,ALLOW_INVALID_DATES', \
    innodb_lock_wait_timeout = 5, lock_wait_timeout = 5, \
    sql_safe_updates = 0, sql_select_limit = 18446744073709551615, sql_big_selects = 1, \
    sql_auto_is_null = 0 /*M! , max_statement_time = 0 */ /*!80000 , max_execution_time = 0 */";

fn assignments(more: &str) -> String {
    format!("SET completion_type = 'NO_CHAIN', wait_timeout = {}, {more}", idle_seconds!())
}

pub(super) async fn set_up_for_store(connection: &mut dyn Connection) -> Result<()> {
    let settings = assignments(&format!("autocommit = 1, {STORE_SETTINGS}"));
    connection.script(format!("{READ_COMMITTED}; {settings}")).await?;
    Ok(())
}

/// Gives the session the settings that the app's own sessions have. Returns a SET that
/// restores them after a handler and Taskbell have used the session.
pub(super) async fn set_up_for_handlers(connection: &mut dyn Connection) -> Result<String> {
    const NUMBERS: [&str; 9] = [
        "innodb_lock_wait_timeout",
        "lock_wait_timeout",
        "sql_safe_updates",
        "sql_select_limit",
        "sql_big_selects",
        "sql_auto_is_null",
        "net_write_timeout",
        "foreign_key_checks",
        "unique_checks",
    ];
    let numbers = NUMBERS.map(|name| format!("@@{name}")).join(", ");
    let sql = format!(
        "SELECT @@sql_mode, @@global.sql_mode, {numbers} \
         /*M! , 'max_statement_time', @@max_statement_time */ \
         /*!80000 , 'max_execution_time', @@max_execution_time */ LIMIT 1"
    );
    let mut row = Row::of_script(connection, sql).await?;
    let (mode, global_mode) = (row.text()?, row.text()?);
    // The driver turns on IGNORE_SPACE when it connects, so keep it only if the server sets it too.
    let mode = mode.split(',').filter(|name| *name != "IGNORE_SPACE" || global_mode.contains(name));
    // Autocommit is off so that a handler which ignores a deadlock and keeps writing commits
    // nothing.
    let mut values = format!("autocommit = 0, sql_mode = '{}'", mode.collect::<Vec<_>>().join(","));
    for name in NUMBERS {
        values += &format!(", {name} = {}", row.text()?);
    }
    values += &format!(", {} = {}", row.text()?, row.text()?);
    // MariaDB has the newer name from 11.1.
    let has_newer_name = connection.script("DO @@transaction_isolation".into()).await.is_ok();
    let isolation = if has_newer_name { "transaction_isolation" } else { "tx_isolation" };
    let reset = assignments(&format!("{values}, {isolation} = 'READ-COMMITTED'"));
    connection.script(reset.clone()).await?;
    Ok(reset)
}
