//! The interface to a handler's transaction.

use async_trait::async_trait;
use taskbell_migrations::driver::Connection;

use crate::db::error::Result;

/// A savepoint disappears when its transaction ends, so this one shows whether a handler's
/// transaction is still the one that was begun for it.
pub const HANDLER_SAVEPOINT: &str = "taskbell_run";

/// The transaction that a handler writes in.
#[async_trait]
pub trait HandlerTransaction: Send {
    fn connection(&mut self) -> &mut dyn Connection;
    /// Runs `mark` and `then`, and commits, in one round trip. Returns the transaction, with nothing committed,
    /// unless it has its savepoint, is on the primary, and `mark` changes one row. If only
    /// the savepoint is missing, it has the mark, and must be rolled back.
    async fn try_mark_and_commit(
        self: Box<Self>,
        mark: &str,
        then: Option<&str>,
    ) -> Result<Option<Box<dyn HandlerTransaction>>>;
    /// Called when the handler is done, before Taskbell locks its own rows.
    async fn prepare_for_final_writes(&mut self) -> Result<()>;
    /// Lets another handler begin a transaction while this one waits for a user's row lock. Returns
    /// false if too many are waiting already.
    fn begin_waiting(&mut self) -> bool {
        true
    }
    async fn commit(self: Box<Self>) -> Result<()>;
    async fn rollback(self: Box<Self>) -> Result<()>;
}
