//! The import errors that have an exit code of their own.

use std::fmt::Display;

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Unreachable(String),
}

/// Returns a function that builds an error about `name`, which is a file or a flag.
pub fn invalid<Cause: Display>(name: &str) -> impl Fn(Cause) -> ImportError {
    move |cause| ImportError::Invalid(format!("{name}: {cause}"))
}
