//! Limits how long statements wait.

use crate::db::engine::WaitControl;

/// An expression that identifies the server. It is needed because each server has its own process
/// ids.
macro_rules! server {
    () => {
        "CAST(extract(epoch FROM pg_postmaster_start_time()) * 1000000 AS bigint)"
    };
}

pub(super) const CONTROL: WaitControl = WaitControl {
    identify: concat!("SELECT ", server!(), ", pg_backend_pid()"),
    cancel: |server, pid| format!("SELECT pg_cancel_backend({pid}) WHERE {} = {server}", server!()),
    shorten_lock_waits: "SET LOCAL lock_timeout = '1ms'",
    restore_lock_waits: "SET LOCAL lock_timeout = '5s'",
};
