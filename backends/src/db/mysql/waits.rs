//! Limits how long statements wait. MySQL has no timeout for a write, and its shortest lock timeout
//! is one second.

use crate::db::engine::WaitControl;

/// An expression that identifies the server. It is needed because each server has its own
/// connection ids.
macro_rules! server {
    () => {
        "CRC32(CONCAT_WS(' ', @@hostname, @@port, @@server_id))"
    };
}

pub(super) const CONTROL: WaitControl = WaitControl {
    identify: concat!("SELECT ", server!(), ", CONNECTION_ID()"),
    cancel,
    // If a lock timeout would roll back the whole transaction, the timeout is left as it is, and
    // the statement is cancelled instead.
    shorten_lock_waits: "SET @taskbell_lock_wait = @@innodb_lock_wait_timeout; \
        SET innodb_lock_wait_timeout = CAST(IF(@@innodb_rollback_on_timeout, \
        @@innodb_lock_wait_timeout, IF(VERSION() LIKE '%MariaDB%', 0, 1)) AS UNSIGNED)",
    restore_lock_waits: "SET innodb_lock_wait_timeout = @taskbell_lock_wait",
};

/// The script starts with SET, because a proxy may apply a statement that starts with `KILL` to its
/// own sessions.
fn cancel(server: i64, connection_id: i64) -> String {
    format!(
        "SET @taskbell_cancel = IF({} = {server}, {connection_id}, 0); KILL QUERY @taskbell_cancel",
        server!(),
    )
}

/// MariaDB and MySQL each treat the other's syntax as a comment.
pub(super) fn select_without_waiting(rest: &str) -> String {
    format!(
        "/*M! SET STATEMENT lock_wait_timeout = 0 FOR */ SELECT /*+ MAX_EXECUTION_TIME(200) */ {rest}"
    )
}
