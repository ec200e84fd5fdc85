//! What an engine's methods take and return.

use std::time::Duration;

use taskbell_core::words;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locking {
    None,
    /// Skips rows that another transaction has locked. Transactions that never wait cannot
    /// deadlock, and one locked row does not delay the others.
    Skip,
    /// Like `Skip`, but also skips rows that could be updated and not deleted without waiting.
    SkipToDelete,
    Wait,
    /// Fails if another transaction has locked a row.
    NoWait,
}

/// The result of checking a connection.
pub struct ConnectionStatus {
    pub is_read_only: bool,
    /// The longest time until the connection must be checked again.
    pub valid_for: Duration,
}

/// The SQL that limits how long a statement waits.
pub struct WaitControl {
    /// Selects a number that identifies the server, and the connection's id on that server.
    pub identify: &'static str,
    /// Takes those two numbers and returns a script that cancels the connection's current
    /// statement. The script does nothing on any other server.
    pub cancel: fn(i64, i64) -> String,
    pub shorten_lock_waits: &'static str,
    pub restore_lock_waits: &'static str,
}

/// How to find out whether uncommitted rows have ids below those of committed ones.
pub enum OpenWrites {
    /// They never do.
    InOrder,
    /// The statement that begins a transaction which also sees uncommitted rows.
    DirtyRead(&'static str),
    /// A query for an id of each open transaction that has written to the table.
    Writers(String),
}

/// What a gateway worker's transaction needs besides the mark, because Taskbell has not set up its
/// connection. The SQL may name the parameter `:fencing_token`, and has no other `:`.
#[derive(Default)]
pub struct ClientSql {
    /// The engine's name in the gateway's protocol.
    pub engine: &'static str,
    /// Makes the connection one that `Engine::kill_handler_transaction` finds, until `end`.
    pub begin: Option<String>,
    pub end: Option<String>,
    /// Goes before the mark.
    pub prefix: &'static str,
    /// Follows the mark's conditions, and is false on any other database than the app's primary.
    pub condition: String,
}

words! {
    /// Whom a wake-up is for.
    pub enum Audience {
        /// Something may be due before their next poll.
        Servers = "servers",
        /// A run was queued.
        Workers = "workers",
    }
}
