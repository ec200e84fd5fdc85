//! Bounding statements that wait. MySQL has no timeout for a write, and its shortest wait for a
//! lock is a second.

use crate::db::engine::WaitControl;

/// Tells servers apart, since each has its own connection ids.
macro_rules! server {
    () => {
        "CRC32(CONCAT_WS(' ', @@hostname, @@port, @@server_id))"
    };
}

pub(super) const CONTROL: WaitControl = WaitControl {
    identify: concat!("SELECT ", server!(), ", CONNECTION_ID()"),
    cancel,
    // Where a timeout rolls the transaction back, only cancelling leaves the rest of it whole.
    shorten_lock_waits: "SET @taskbell_lock_wait = @@innodb_lock_wait_timeout; \
        SET innodb_lock_wait_timeout = CAST(IF(@@innodb_rollback_on_timeout, \
        @@innodb_lock_wait_timeout, IF(VERSION() LIKE '%MariaDB%', 0, 1)) AS UNSIGNED)",
    restore_lock_waits: "SET innodb_lock_wait_timeout = @taskbell_lock_wait",
};

/// A proxy may apply a statement that begins with `KILL` to its own sessions.
fn cancel(server: i64, connection_id: i64) -> String {
    format!(
        "SET @taskbell_cancel = IF({} = {server}, {connection_id}, 0); KILL QUERY @taskbell_cancel",
        server!(),
    )
}

/// Each of the two reads the other's part as a comment.
pub(super) fn select_without_waiting(rest: &str) -> String {
    format!(
        "/*M! SET STATEMENT lock_wait_timeout = 0 FOR */ SELECT /*+ MAX_EXECUTION_TIME(200) */ {rest}"
    )
}
