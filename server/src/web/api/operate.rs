//! What the routes that carry out an operation have in common.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::{IntoResponse, NoContent, Response};
use serde::Deserialize;
use taskbell_core::control::operation::{Operation, Seen};
use utoipa::IntoParams;

use crate::admin::{ApiError, AppDesk, Result};
use crate::web::http::extract::Query;

/// Says `false` if it was so already. A body would turn the 204 into another status.
pub const CHANGED_HEADER: &str = "taskbell-changed";

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct AsRead {
    /// Its `revision` when it was read, or `none` if it did not exist. If it has another now, the
    /// answer is 409.
    pub revision: Option<String>,
    /// A task's `round` when it was read.
    pub round: Option<i64>,
    /// A task's id, where the path has `-`.
    #[param(ignore)]
    id: Option<String>,
}

impl AsRead {
    pub fn at(revision: Option<String>) -> Self {
        Self { revision, round: None, id: None }
    }
}

/// For a route that changes something and has no guard, so that none is taken to be checked.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoQuery {}

impl<S: Send + Sync> FromRequestParts<S> for AsRead {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        Ok(Query::from_request_parts(parts, state).await?.0)
    }
}

pub struct Done {
    has_changed: bool,
}

impl IntoResponse for Done {
    fn into_response(self) -> Response {
        ([(CHANGED_HEADER, self.has_changed.to_string())], NoContent).into_response()
    }
}

pub async fn operate(app: AppDesk, read: AsRead, operation: Operation) -> Result<Done> {
    if read.round.is_some() && operation.task().is_none() {
        return Err(ApiError::Malformed("round: only a task has one".into()));
    }
    if read.id.is_some() && read.id.as_deref() != operation.task() {
        return Err(ApiError::Malformed("id: is for a task's path with `-` as its id".into()));
    }
    let seen = Seen { revision: read.revision, round: read.round };
    Ok(Done { has_changed: app.operate(operation, &seen).await? })
}
