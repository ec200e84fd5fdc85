//! The errors of the database layer and of the store.

use std::time::Duration;

use taskbell_core::task::Invalid;
use taskbell_migrations::{connect_advice, driver_message};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    #[error(transparent)]
    Schema(#[from] taskbell_migrations::Error),
    #[error("database_url: cannot connect: {}{}", driver_message(.0), connect_advice(.0))]
    Connect(sqlx::Error),
    #[error("database_url: the database did not answer within {0:?}")]
    Timeout(Duration),
    #[error("database_url: the database is read-only; it must lead to the primary")]
    ReadOnly,
    #[error("{}", driver_message(.0))]
    Database(sqlx::Error),
    #[error("Taskbell's own tables hold a value that it did not write: {0:?}")]
    Corrupt(String),
    /// For example, on SQLite a row whose id is not UTF-8 cannot be matched by that id.
    #[error("the update did not reach its row")]
    RowNotUpdated,
    #[error("{0}")]
    KillRefused(String),
    #[error("no task has the id {0:?}")]
    NoSuchTask(String),
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

/// Not `#[from]`, which would make it a source and so repeat its message.
impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// What went wrong with a statement, in terms that do not depend on the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// The connection broke, or a proxy lost its server.
    Disconnected,
    /// The server or the transaction is read-only.
    ReadOnly,
    /// The database rolled the transaction back to break a deadlock.
    Deadlock,
    /// A row with the same unique key exists.
    DuplicateKey,
    /// The statement gave up waiting for a lock.
    LockTimeout,
    MissingTable,
    /// An INSERT left out a column that has no default.
    MissingValue,
    /// The account lacks a grant.
    Denied,
    /// A server option, other than read-only, forbids the statement.
    Forbidden,
    Other,
}

impl StoreError {
    /// For a query that must return a row and returned none.
    pub(crate) fn no_row() -> Self {
        Self::Database(sqlx::Error::RowNotFound)
    }

    /// The database's own message, if it received the statement and rejected it.
    pub(crate) fn database_message(&self) -> Option<&str> {
        match self {
            Self::Database(sqlx::Error::Database(error)) => Some(error.message()),
            _ => None,
        }
    }
}
