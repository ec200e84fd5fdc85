//! Errors from clients and workers, as opposed to a handler's own failures.

use taskbell_backends::broker::BrokerUrlError;
use taskbell_backends::lock::LockError;
use taskbell_backends::store::StoreError;
use taskbell_core::task::Invalid;

/// An error from a client or a worker. No message contains a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is missing or wrong. The message names it.
    #[error("{0}")]
    Setting(String),
    /// The task or operation is invalid, so nothing was changed.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// An operation named a task that does not exist.
    #[error("no task has the id {0:?}")]
    NoSuchTask(String),
    /// The task that was waited for has failed permanently, or is invalid.
    #[error("the task {id:?} has failed: {}", error.as_deref().unwrap_or("the history has no error"))]
    TaskFailed {
        /// The task's id.
        id: String,
        /// Its newest error in the history.
        error: Option<String>,
    },
    /// The task with this id had not ended when the wait for its result timed out.
    #[error("the task {0:?} has not ended in time")]
    Timeout(String),
    /// The database cannot be reached, refused a statement, or needs `taskbell migrate`.
    #[error(transparent)]
    Database(DatabaseError),
    /// The worker could not start, or had to stop.
    #[error("{0}")]
    Worker(String),
    /// The run's transaction is not available.
    #[error("the run's transaction {0}")]
    Transaction(String),
}

/// The cause of an [`Error::Database`].
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct DatabaseError(StoreError);

impl DatabaseError {
    /// Returns the driver's error, if that is the cause. Use it to check, for example, whether a
    /// deadlock has ended the transaction that you passed in.
    pub fn as_sqlx(&self) -> Option<&sqlx::Error> {
        match &self.0 {
            StoreError::Connect(error) | StoreError::Database(error) => Some(error),
            _ => None,
        }
    }
}

impl Error {
    pub(crate) fn setting(name: &str, cause: impl std::fmt::Display) -> Self {
        Self::Setting(format!("{name}: {cause}"))
    }
}

#[doc(hidden)]
impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Invalid(invalid) => Self::Invalid(invalid),
            StoreError::NoSuchTask(id) => Self::NoSuchTask(id),
            error => Self::Database(DatabaseError(error)),
        }
    }
}

#[doc(hidden)]
impl From<BrokerUrlError> for Error {
    fn from(error: BrokerUrlError) -> Self {
        Self::Setting(error.to_string())
    }
}

#[doc(hidden)]
impl From<LockError> for Error {
    fn from(error: LockError) -> Self {
        Self::Setting(error.to_string())
    }
}

/// Joins a handler's error and its causes. It leaves out a cause that the text already ends with, as
/// each of sqlx's errors does.
pub(crate) fn with_causes(error: &anyhow::Error) -> String {
    let join = |text: String, cause: String| {
        if text.ends_with(&format!(": {cause}")) { text } else { format!("{text}: {cause}") }
    };
    error.chain().map(ToString::to_string).reduce(join).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_that_its_error_repeats_is_given_once() {
        let error = sqlx::Error::Io(std::io::Error::other("broken pipe"));
        assert_eq!(
            with_causes(&anyhow::Error::from(error).context("cannot pay")),
            "cannot pay: error communicating with database: broken pipe"
        );
    }
}
