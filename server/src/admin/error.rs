//! The errors of the admin service, with their HTTP statuses, codes and messages.

use std::fmt;
use std::time::Duration;

use axum::http::StatusCode;
use taskbell_backends::store::StoreError;
use taskbell_core::say;
use taskbell_core::sentence::Sentence;
use taskbell_core::task::Invalid;

use crate::access::Role;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub enum ApiError {
    /// No account is configured.
    NoAccounts,
    Unauthenticated,
    Forbidden {
        app: String,
        needed: Role,
    },
    /// A form was posted without its session's form token.
    BadFormToken,
    NoSuchApp(String),
    NoSuchTask(String),
    NoSuchAttempt(String),
    NoSuchBulk(String),
    NoSuchPath,
    WrongMethod,
    IdTaken(String),
    /// The same bulk action is under way, with this id.
    BulkRunning(u64),
    /// A task's definition has changed since the caller read it.
    EditConflict,
    /// An operation's target has changed since the caller read it.
    StaleTarget,
    /// A form lacks a required value.
    Incomplete(Sentence),
    /// The request cannot be parsed.
    Malformed(String),
    Invalid {
        field: &'static str,
        cause: String,
    },
    TooLarge {
        max_bytes: usize,
    },
    /// The body did not arrive within this time.
    TimedOut(Duration),
    /// The app's database failed.
    Unavailable(String),
}

impl ApiError {
    pub fn invalid(field: &'static str, cause: impl ToString) -> Self {
        Self::Invalid { field, cause: cause.to_string() }
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::NoAccounts | Self::Unauthenticated => StatusCode::UNAUTHORIZED,
            Self::Forbidden { .. } | Self::BadFormToken => StatusCode::FORBIDDEN,
            Self::NoSuchApp(_)
            | Self::NoSuchTask(_)
            | Self::NoSuchAttempt(_)
            | Self::NoSuchBulk(_)
            | Self::NoSuchPath => StatusCode::NOT_FOUND,
            Self::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Self::IdTaken(_) | Self::BulkRunning(_) | Self::EditConflict | Self::StaleTarget => {
                StatusCode::CONFLICT
            }
            Self::Malformed(_) => StatusCode::BAD_REQUEST,
            Self::Invalid { .. } | Self::Incomplete(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Self::TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TimedOut(_) => StatusCode::REQUEST_TIMEOUT,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// A stable code for programs, which must not depend on the message's wording.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NoAccounts => "closed",
            Self::Unauthenticated => "unauthenticated",
            Self::Forbidden { .. } | Self::BadFormToken => "forbidden",
            Self::NoSuchApp(_) => "no_such_app",
            Self::NoSuchTask(_) => "no_such_task",
            Self::NoSuchAttempt(_) => "no_such_attempt",
            Self::NoSuchBulk(_) => "no_such_bulk_action",
            Self::BulkRunning(_) => "already_running",
            Self::NoSuchPath => "no_such_route",
            Self::WrongMethod => "wrong_method",
            Self::IdTaken(_) => "id_taken",
            Self::EditConflict | Self::StaleTarget => "edited_meanwhile",
            Self::Malformed(_) => "malformed",
            Self::Invalid { .. } | Self::Incomplete(_) => "invalid",
            Self::TooLarge { .. } => "too_large",
            Self::TimedOut(_) => "timed_out",
            Self::Unavailable(_) => "unavailable",
        }
    }

    /// The request's field that caused the error, if there is one.
    pub fn field(&self) -> Option<&'static str> {
        match self {
            Self::Invalid { field, .. } => Some(field),
            Self::IdTaken(_) => Some("id"),
            _ => None,
        }
    }

    /// The message, in a form that can be translated.
    pub fn sentence(&self) -> Sentence {
        match self {
            Self::NoAccounts => say!(
                "No user or token is configured, so the console and the API are closed. `taskbell access --help` says how to add one."
            ),
            Self::Unauthenticated => {
                say!("Sign in, or send a valid token as `Authorization: Bearer`.")
            }
            Self::Forbidden { app, needed } => say!(
                "This needs the role {role} in the app {app}.",
                role = needed.as_str(),
                app = app
            ),
            Self::BadFormToken => say!(
                "This form is out of date, or came from another site. Reload the page and try again."
            ),
            Self::NoSuchApp(app) => say!("No app is named {app}.", app = app),
            Self::NoSuchTask(id) => say!("No task has the id {id}.", id = id),
            Self::NoSuchAttempt(id) => {
                say!("No such attempt of {id} is running or in the history.", id = id)
            }
            Self::NoSuchBulk(id) => say!("No bulk action has the number {id}.", id = id),
            Self::BulkRunning(id) => {
                say!("The same action is under way, as bulk action {id}.", id = id)
            }
            Self::Incomplete(sentence) => sentence.clone(),
            Self::NoSuchPath => say!("There is nothing at this address."),
            Self::WrongMethod => say!("This address does not take that HTTP method."),
            Self::IdTaken(id) => say!("A task with the id {id} exists already.", id = id),
            Self::EditConflict => say!(
                "Someone has changed this task since it was read. Read it again, and repeat the edit."
            ),
            Self::StaleTarget => say!(
                "This has changed since it was read, so nothing was done. Read it again, and then decide."
            ),
            Self::Malformed(cause) => say!("The request cannot be read: {cause}", cause = cause),
            Self::Invalid { field, cause } => {
                say!("{field}: {cause}", field = field, cause = cause)
            }
            Self::TooLarge { max_bytes } => {
                say!("The request is larger than {bytes} bytes.", bytes = max_bytes)
            }
            Self::TimedOut(timeout) => say!(
                "The request did not arrive within {seconds} seconds.",
                seconds = timeout.as_secs()
            ),
            Self::Unavailable(cause) => {
                say!("The app's database cannot be used: {cause}", cause = cause)
            }
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sentence().fmt(f)
    }
}

impl From<Invalid> for ApiError {
    /// Reports the column under the name of its API field, which is what operators see.
    fn from(Invalid { column, cause, .. }: Invalid) -> Self {
        let field = match column {
            "cronString" => "cron",
            "timeZoneId" => "time_zone",
            "firstTriggerTime" | "nextTriggerTime" => "at",
            "dataMap" => "data",
            "contextMap" => "context",
            "mutexId" => "mutex",
            "groupId" => "group",
            "canaryVersion" => "canary",
            other => other,
        };
        Self::Invalid { field, cause }
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::NoSuchTask(id) => Self::NoSuchTask(id),
            StoreError::Invalid(invalid) => invalid.into(),
            other => Self::Unavailable(other.to_string()),
        }
    }
}
