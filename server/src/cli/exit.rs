//! Exit codes, and the errors that carry them.

use std::process::ExitCode;

use axum::http::StatusCode;

use crate::escape::escape_controls;
use crate::import::error::ImportError;
use crate::logging::{log_fatal_error, one_line};
use crate::web::api::dto::Problem;

pub const HELP: &str = "Exit codes: 0 done, 1 another error, 2 wrong usage, 3 not found, \
    4 refused, 5 invalid, 6 conflict, 7 unreachable, 8 something needs an operator (`task why`, `status`), \
    9 the task failed and 10 the wait timed out (`task add --wait`)";

/// The exit codes for errors. clap itself exits with 2 on wrong usage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{self:?}")]
pub enum Exit {
    Other = 1,
    NotFound = 3,
    Refused = 4,
    Invalid = 5,
    Conflict = 6,
    Unreachable = 7,
    NeedsSomeone = 8,
    TaskFailed = 9,
    TimedOut = 10,
}

/// An error with its exit code. A bare [`Exit`] is used for an error that is already printed.
#[derive(Debug, thiserror::Error)]
#[error("{}", problem.message)]
pub struct Failure {
    pub exit: Exit,
    /// The HTTP status, if the error came from the API.
    pub status: Option<StatusCode>,
    pub problem: Problem,
}

impl Exit {
    pub fn because(self, message: impl ToString) -> Failure {
        let code = if self == Self::Invalid { "invalid" } else { "unavailable" };
        let problem = Problem { code: code.into(), message: message.to_string(), field: None };
        Failure { exit: self, status: None, problem }
    }

    fn of_error(error: &anyhow::Error) -> Self {
        if let Some(failure) = error.downcast_ref::<Failure>() {
            return failure.exit;
        }
        match error.downcast_ref() {
            Some(ImportError::Invalid(_)) => Self::Invalid,
            Some(ImportError::NotFound(_)) => Self::NotFound,
            Some(ImportError::Unreachable(_)) => Self::Unreachable,
            None => Self::Other,
        }
    }

    pub fn of(status: StatusCode) -> Self {
        match status.as_u16() {
            401 | 403 => Self::Refused,
            404 => Self::NotFound,
            400 | 413 | 422 => Self::Invalid,
            409 => Self::Conflict,
            502..=504 => Self::Unreachable,
            _ => Self::Other,
        }
    }
}

/// Returns a function that builds an error about the value of `name`.
pub fn invalid<Cause: ToString>(name: &str) -> impl Fn(Cause) -> Failure {
    move |cause| Exit::Invalid.because(format!("{name}: {}", cause.to_string()))
}

/// Prints the error, unless that is already done, and returns its exit code.
pub fn report(error: &anyhow::Error) -> ExitCode {
    let exit = error.downcast_ref::<Exit>().copied().unwrap_or_else(|| {
        log_fatal_error(&escape_controls(&one_line(error)));
        Exit::of_error(error)
    });
    ExitCode::from(exit as u8)
}
