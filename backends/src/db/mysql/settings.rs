//! The variables of a session, whatever the server's own are.

use crate::db::connection::Connection;
use crate::db::error::Result;
use crate::db::row::Row;

/// REPEATABLE READ takes gap locks, which would block the app's own INSERTs.
const READ_COMMITTED: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED";
/// The server's default. A shorter one would cut off a handler that is busy with something else.
macro_rules! idle_seconds {
    () => {
        28800
    };
}
pub(super) use idle_seconds;

/// What Taskbell's own statements need. Rows may hold zero dates, which must be written back as
/// they are. Most of the rest are guards for people at a prompt, which would refuse a statement or
/// silently shorten its answer. Each kind of server reads only its own of the two comments.
pub(super) const OWN: &str = "sql_mode = 'STRICT_ALL_TABLES,ALLOW_INVALID_DATES', \
    innodb_lock_wait_timeout = 5, lock_wait_timeout = 5, \
    sql_safe_updates = 0, sql_select_limit = 18446744073709551615, sql_big_selects = 1, \
    sql_auto_is_null = 0 /*M! , max_statement_time = 0 */ /*!80000 , max_execution_time = 0 */";

fn setup(more: &str) -> String {
    let idle = idle_seconds!();
    format!("{READ_COMMITTED}; SET completion_type = 'NO_CHAIN', wait_timeout = {idle}, {more}")
}

pub(super) async fn set_up_for_steps(connection: &mut dyn Connection) -> Result<()> {
    connection.script(setup(&format!("autocommit = 1, {OWN}"))).await?;
    Ok(())
}

/// Leaves the session as the app's own would be. Gives the statements that make it so again,
/// after a handler and then Taskbell have had it.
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
    let mut row = Row::new(connection.script(sql).await?.pop().ok_or(sqlx::Error::RowNotFound)?);
    let (mode, global_mode) = (row.text()?, row.text()?);
    // The driver asks for this mode when it connects.
    let mode = mode.split(',').filter(|it| *it != "IGNORE_SPACE" || global_mode.contains(it));
    // Without autocommit, a handler that swallows a deadlock and writes on commits nothing.
    let mut values = format!("autocommit = 0, sql_mode = '{}'", mode.collect::<Vec<_>>().join(","));
    for name in NUMBERS {
        values += &format!(", {name} = {}", row.text()?);
    }
    values += &format!(", {} = {}", row.text()?, row.text()?);
    let reset = setup(&values);
    connection.script(reset.clone()).await?;
    Ok(reset)
}
