//! The errors that the gateway sends to workers.

use std::fmt::Display;
use std::ops::RangeInclusive;

use axum::http::StatusCode;
use serde::Serialize;
use taskbell_backends::store::StoreError;
use taskbell_core::limits::truncate;

use crate::web::http::extract::MAX_BODY_BYTES;

/// Caps an error message, which may quote the request.
const MAX_CAUSE_CHARS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    Malformed,
    TooLarge,
    Unauthenticated,
    NoSession,
    Invalid,
    UnknownRun,
    Unavailable,
}

impl ErrorCode {
    pub fn because(self, cause: impl Display) -> GatewayError {
        GatewayError { code: self, cause: truncate(&cause.to_string(), MAX_CAUSE_CHARS).to_owned() }
    }

    pub fn status(self) -> StatusCode {
        match self {
            Self::Malformed => StatusCode::BAD_REQUEST,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Unauthenticated | Self::NoSession => StatusCode::UNAUTHORIZED,
            Self::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
            Self::UnknownRun => StatusCode::NOT_FOUND,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

#[derive(Debug)]
pub struct GatewayError {
    pub code: ErrorCode,
    pub cause: String,
}

impl GatewayError {
    pub fn no_session() -> Self {
        ErrorCode::NoSession
            .because("there is no session, or it has ended; begin with hello and conn")
    }

    pub fn too_large() -> Self {
        ErrorCode::TooLarge.because(format!("a message may have up to {MAX_BODY_BYTES} bytes"))
    }
}

impl From<taskbell::Error> for GatewayError {
    fn from(error: taskbell::Error) -> Self {
        let is_server_setting =
            |cause: &str| matches!(cause.split_once(':'), Some(("lock_url" | "namespace", _)));
        match &error {
            // This is the server's setting. An `invalid` error would stop the worker, although
            // another server might accept it.
            taskbell::Error::Setting(cause) if is_server_setting(cause) => {
                ErrorCode::Unavailable.because(error)
            }
            taskbell::Error::Setting(_) | taskbell::Error::Invalid(_) => {
                ErrorCode::Invalid.because(error)
            }
            _ => ErrorCode::Unavailable.because(error),
        }
    }
}

impl From<StoreError> for GatewayError {
    fn from(error: StoreError) -> Self {
        taskbell::Error::from(error).into()
    }
}

pub fn check_length(
    field: &str,
    text: &str,
    chars: RangeInclusive<usize>,
) -> Result<(), GatewayError> {
    if chars.contains(&text.chars().count()) {
        return Ok(());
    }
    let cause = format!("{field}: must have {} to {} characters", chars.start(), chars.end());
    Err(ErrorCode::Invalid.because(cause))
}

impl From<taskbell::Stop> for GatewayError {
    fn from(stop: taskbell::Stop) -> Self {
        match stop {
            taskbell::Stop::GiveUp(cause) => ErrorCode::Invalid.because(cause),
            taskbell::Stop::Retry(cause) => ErrorCode::Unavailable.because(cause),
            _ => ErrorCode::Unavailable.because("it was not saved, and the run is cancelled"),
        }
    }
}
