//! The gateway's transport over plain HTTP, with long polling.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use tokio::time::timeout;

use super::Gateway;
use super::error::{ErrorCode, GatewayError};
use super::message::{self, Message};
use super::session::Session;
use crate::admin::ApiError;
use crate::web::api::dto::RawJson;
use crate::web::http::extract::bearer;
use crate::web::http::{Connection, extract};

/// Shorter than the usual idle timeout of HTTP proxies.
const POLL_TIMEOUT: Duration = Duration::from_secs(20);

pub async fn post(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let session = session_of(&gateway, &request);
    let connection = Connection::of(&request);
    let names_session = request.headers().contains_key(header::AUTHORIZATION);
    let body = match session {
        Some(_) => extract::body(request).await,
        None => extract::anonymous_body(request).await,
    };
    let (id, request) = match body {
        Ok(bytes) => message::read(&bytes),
        Err(error) => (Value::Null, Err(to_gateway_error(error, session.is_some(), names_session))),
    };
    let answer = async {
        let (body, opened) = gateway.answer(request?, session).await?;
        if opened.is_some() {
            connection.authenticate();
        }
        Ok(body)
    };
    respond(id, answer.await)
}

pub fn to_gateway_error(error: ApiError, has_session: bool, names_session: bool) -> GatewayError {
    match error {
        ApiError::TooLarge { .. } if has_session => GatewayError::too_large(),
        // The session has ended. The body might have been within a session's limit.
        ApiError::TooLarge { .. } if names_session => GatewayError::no_session(),
        ApiError::TooLarge { .. } => ErrorCode::TooLarge.because(error),
        ApiError::TimedOut(_) => ErrorCode::Unavailable.because(error),
        other => ErrorCode::Malformed.because(other),
    }
}

pub async fn poll(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let session = session_of(&gateway, &request);
    let waiting = async {
        let session = session.ok_or_else(GatewayError::no_session)?;
        timeout(POLL_TIMEOUT, session.messages()).await.unwrap_or(Ok(Vec::new()))
    };
    match waiting.await {
        Ok(messages) => Json(messages).into_response(),
        Err(error) => respond(Value::Null, Err(error)),
    }
}

fn session_of(gateway: &Gateway, request: &Request) -> Option<Arc<Session>> {
    let session = gateway.session(bearer(request.headers().get(header::AUTHORIZATION)?)?.trim())?;
    Connection::of(request).authenticate();
    Some(session)
}

pub fn respond(id: Value, answer: Result<RawJson, GatewayError>) -> Response {
    let status = answer.as_ref().map_or_else(|error| error.code.status(), |_| StatusCode::OK);
    (status, Json(Message::reply(id, answer))).into_response()
}
