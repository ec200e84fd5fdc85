//! What the exit code tells a script.

use std::process::ExitCode;

use axum::http::StatusCode;

use super::screen::plain;
use crate::logging::{last_words, one_line};
use crate::web::api::dto::Problem;

pub const HELP: &str = "Exit codes: 0 done, 1 another error, 2 wrong usage, 3 not found, \
    4 refused, 5 invalid, 6 conflict, 7 unreachable, 8 the task needs someone (`task why`)";

/// 2 is clap's, for wrong usage.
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
}

/// An error with its exit code. A bare [`Exit`] is one that has been reported already.
#[derive(Debug, thiserror::Error)]
#[error("{}", problem.message)]
pub struct Failure {
    pub exit: Exit,
    /// That of the API's refusal.
    pub status: Option<StatusCode>,
    pub problem: Problem,
}

impl Exit {
    pub fn because(self, message: impl ToString) -> Failure {
        let code = if self == Self::Invalid { "invalid" } else { "unavailable" };
        let problem = Problem { code: code.into(), message: message.to_string(), field: None };
        Failure { exit: self, status: None, problem }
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

/// For a cause that lies in the value of `name`.
pub fn invalid<Cause: ToString>(name: &str) -> impl Fn(Cause) -> Failure {
    move |cause| Exit::Invalid.because(format!("{name}: {}", cause.to_string()))
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    let exit = error.downcast_ref::<Exit>().copied().unwrap_or_else(|| {
        last_words(&plain(&one_line(error)));
        error.downcast_ref::<Failure>().map_or(Exit::Other, |failure| failure.exit)
    });
    ExitCode::from(exit as u8)
}
