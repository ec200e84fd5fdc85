//! The route by which a program says that it has committed a task that is due soon.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::Value;

use super::error::{ErrorCode, GatewayError};
use super::{Gateway, auth, polling};
use crate::web::http::extract;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wake {
    app: String,
    proof: String,
}

pub async fn post(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    match wake(&gateway, request).await {
        Ok(()) => StatusCode::NO_CONTENT.into_response(),
        Err(error) => polling::respond(Value::Null, Err(error)),
    }
}

async fn wake(gateway: &Gateway, request: Request) -> Result<(), GatewayError> {
    let body = extract::anonymous_body(request).await;
    let body = body.map_err(|error| polling::to_gateway_error(error, false, false))?;
    let Wake { app, proof } =
        serde_json::from_slice(&body).map_err(|error| ErrorCode::Malformed.because(error))?;
    let config = gateway.live.borrow().clone();
    let app = auth::authenticate_wake(&app, &proof, &config)?;
    // If the channel is full, the next poll finds the task.
    let _ = gateway.wake_ups.try_send(app.to_owned());
    Ok(())
}
