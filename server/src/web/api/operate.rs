//! What the endpoints that apply an operation share: their preconditions and their response.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::{IntoResponse, NoContent, Response};
use serde::Deserialize;
use taskbell_core::operation::{Operation, Precondition};
use utoipa::IntoParams;

use crate::admin::{ApiError, AppHandle, Result};
use crate::web::http::extract::Query;

/// A response header that is `false` if the operation changed nothing. It is a header because a 204
/// response cannot have a body.
pub const CHANGED_HEADER: &str = "taskbell-changed";

/// What the caller last read of an operation's target. The operation fails if that has changed.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Preconditions {
    /// The target's `revision` when it was read, or `none` if it did not exist. If the revision has
    /// changed since, the response is 409.
    pub revision: Option<String>,
    /// A task's `round` when it was read.
    pub round: Option<i64>,
    /// The task's id, if the path has `-` in its place.
    #[param(ignore)]
    id: Option<String>,
}

impl Preconditions {
    pub fn with_revision(revision: Option<String>) -> Self {
        Self { revision, round: None, id: None }
    }
}

/// Rejects every query parameter. It is for endpoints that change something but support no
/// preconditions, so that a caller cannot believe that one was checked.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoQuery {}

impl<S: Send + Sync> FromRequestParts<S> for Preconditions {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        Ok(Query::from_request_parts(parts, state).await?.0)
    }
}

/// The 204 response to an operation.
pub struct OperationResponse {
    pub has_changed: bool,
}

impl IntoResponse for OperationResponse {
    fn into_response(self) -> Response {
        ([(CHANGED_HEADER, self.has_changed.to_string())], NoContent).into_response()
    }
}

pub async fn operate(
    app: AppHandle,
    preconditions: Preconditions,
    operation: Operation,
) -> Result<OperationResponse> {
    if preconditions.round.is_some() && operation.task().is_none() {
        return Err(ApiError::Malformed("round: only a task has one".into()));
    }
    if preconditions.id.is_some() && preconditions.id.as_deref() != operation.task() {
        return Err(ApiError::Malformed(
            "id: is only allowed if the path has `-` as the task's id".into(),
        ));
    }
    let seen = Precondition { revision: preconditions.revision, round: preconditions.round };
    Ok(OperationResponse { has_changed: app.operate(operation, &seen).await? })
}
