//! Messages over plain HTTP.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use tokio::time::timeout;

use super::Gateway;
use super::message::{self, Code, Fault, Message};
use super::session::Session;
use crate::admin::ApiError;
use crate::web::api::bearer;
use crate::web::http::{Connection, extract};

/// Below the idle limits that proxies usually have.
const MAX_POLL: Duration = Duration::from_secs(20);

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
        Err(refusal) => (Value::Null, Err(fault_of(refusal, session.is_some(), names_session))),
    };
    let answer = async {
        let (body, opened) = gateway.answer(request?, session).await?;
        opened.inspect(|_| connection.authenticate());
        Ok(body)
    };
    respond(id, answer.await)
}

fn fault_of(refusal: ApiError, has_session: bool, names_session: bool) -> Fault {
    match refusal {
        ApiError::TooLarge { .. } if has_session => Fault::too_large(),
        // In the session that has ended, it may have been small enough.
        ApiError::TooLarge { .. } if names_session => Fault::no_session(),
        ApiError::TooLarge { .. } => Code::TooLarge.because(refusal),
        ApiError::TimedOut(_) => Code::Unavailable.because(refusal),
        other => Code::Malformed.because(other),
    }
}

pub async fn poll(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let session = session_of(&gateway, &request);
    let waiting = async {
        let session = session.ok_or_else(Fault::no_session)?;
        timeout(MAX_POLL, session.messages()).await.unwrap_or(Ok(Vec::new()))
    };
    match waiting.await {
        Ok(messages) => Json(messages).into_response(),
        Err(fault) => respond(Value::Null, Err(fault)),
    }
}

fn session_of(gateway: &Gateway, request: &Request) -> Option<Arc<Session>> {
    let session = gateway.session(bearer(request.headers().get(header::AUTHORIZATION)?)?.trim())?;
    Connection::of(request).authenticate();
    Some(session)
}

fn respond(id: Value, answer: Result<Value, Fault>) -> Response {
    let status = answer.as_ref().map_or_else(|fault| fault.code.status(), |_| StatusCode::OK);
    (status, Json(Message::reply(id, answer))).into_response()
}
