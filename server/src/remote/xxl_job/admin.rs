//! The endpoints of XXL-JOB's admin that executors call.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use taskbell_backends::log_limit::should_log;
use taskbell_backends::store::{Store, StoreError};
use taskbell_core::limits::{TYPE_CHARS, truncate};
use tracing::{info, warn};

use super::protocol::{Callback, SUCCESS};
use super::{MAX_BODY_BYTES, TOKEN_HEADER, WORKER_PREFIX, XxlJob};
use crate::access::credentials::hash_token;
use crate::admin::ApiError;
use crate::config::{Address, XxlJobConfig};
use crate::web::http::{Connection, extract};

/// Java's executors register every 30 seconds.
const REGISTRATION_LIFETIME: Duration = Duration::from_secs(90);
const MAX_EXECUTORS: usize = 1000;
const MAX_CAUSE_CHARS: usize = 300;

/// An error reply: its `code` and its `msg`.
struct AdminError(StatusCode, String);

enum Message {
    Registry(Address, String),
    RegistryRemove(Address, String),
    Callback(Vec<Callback>),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a registration")]
struct Registration {
    registry_group: String,
    registry_key: String,
    registry_value: String,
}

/// Errors have the HTTP status 200 too, or Java executors would not show their message.
pub async fn answer(
    State(xxl_job): State<Arc<XxlJob>>,
    Path((app, call)): Path<(String, String)>,
    request: Request,
) -> Json<Value> {
    Json(match handle_call(&xxl_job, &app, call.trim_matches('/'), request).await {
        Ok(()) => json!({"code": SUCCESS, "msg": null}),
        Err(AdminError(code, message)) => json!({"code": code.as_u16(), "msg": message}),
    })
}

async fn handle_call(
    xxl_job: &XxlJob,
    app: &str,
    call: &str,
    request: Request,
) -> Result<(), AdminError> {
    let config = xxl_job.live.borrow().clone();
    let known = config.app(app).ok();
    let admitted = known.and_then(|(name, app)| {
        let settings =
            app.xxl_job.as_ref().filter(|settings| has_token(request.headers(), settings))?;
        Some((name, app, settings))
    });
    let Some((name, app, settings)) = admitted else {
        let cause =
            "the access token is wrong, or this server has no such app with xxl_job settings";
        let error = AdminError(StatusCode::UNAUTHORIZED, cause.into());
        return Err(error.logged(known.map(|(name, _)| name)));
    };
    Connection::of(&request).authenticate();
    let message = Message::read(call, request, settings).await;
    let message = message.map_err(|error| error.logged(Some(name)))?;
    let remote = xxl_job.connections.connect(name, app).await.map_err(AdminError::unavailable)?;
    let store = remote.store();
    let wake_ups = xxl_job.wake_ups(name);
    match message {
        Message::Registry(address, key) => {
            let registering = store.admin().register_executor(
                address.as_str(),
                &key,
                REGISTRATION_LIFETIME,
                MAX_EXECUTORS,
            );
            if !registering.await? {
                let cause = format!("the app has {MAX_EXECUTORS} executors already");
                return Err(AdminError::unavailable(cause).logged(Some(name)));
            }
            wake_ups.executors.notify_one();
        }
        Message::RegistryRemove(address, key) => {
            store.admin().unregister_executor(address.as_str(), &key).await?;
            wake_ups.executors.notify_one();
        }
        Message::Callback(callbacks) => {
            store_callbacks(store, name, callbacks).await?;
            wake_ups.callbacks.notify_one();
        }
    }
    Ok(())
}

/// Compares hashes, so that the timing reveals nothing about the access token.
fn has_token(headers: &HeaderMap, settings: &XxlJobConfig) -> bool {
    let given = headers.get(TOKEN_HEADER).and_then(|value| value.to_str().ok());
    given.is_some_and(|given| hash_token(given) == hash_token(settings.access_token.expose()))
}

/// Stores the callbacks. A late one is not an error, or its executor would resend it forever.
async fn store_callbacks(
    store: &Store,
    app: &str,
    callbacks: Vec<Callback>,
) -> Result<(), StoreError> {
    let leased = store.runs().leased_to(WORKER_PREFIX).await?;
    for callback in callbacks {
        let token = callback.log_id;
        let code = callback.code;
        match leased.iter().find(|run| run.lease.token == token) {
            Some(leased) => store.admin().store_callback(&leased.lease, &callback).await?,
            None if should_log(&[app, "late callback"]) => {
                info!(app, token, code, "an executor called back for an attempt that is over");
            }
            None => {}
        }
    }
    Ok(())
}

impl Message {
    async fn read(
        call: &str,
        request: Request,
        settings: &XxlJobConfig,
    ) -> Result<Self, AdminError> {
        let is_post = request.method() == Method::POST;
        let registration = |body| Registration::read(body, settings);
        match call {
            "api/registry" if is_post => {
                registration(json_of(request).await?).map(|(at, key)| Self::Registry(at, key))
            }
            "api/registryRemove" if is_post => {
                registration(json_of(request).await?).map(|(at, key)| Self::RegistryRemove(at, key))
            }
            "api/callback" if is_post => {
                Callback::read_all(json_of(request).await?).map(Self::Callback).map_err(malformed)
            }
            _ => {
                let cause = "expected a POST to api/registry, api/registryRemove or api/callback \
                             under /xxl-job/APP/";
                Err(AdminError(StatusCode::NOT_FOUND, cause.into()))
            }
        }
    }
}

impl Registration {
    /// Returns the executor's address and its app name.
    fn read(body: Value, settings: &XxlJobConfig) -> Result<(Address, String), AdminError> {
        let Self { registry_group, registry_key, registry_value } =
            serde_path_to_error::deserialize(body).map_err(malformed)?;
        if !registry_group.trim().eq_ignore_ascii_case("EXECUTOR") {
            return Err(malformed("registryGroup: must be EXECUTOR"));
        }
        let key = registry_key.trim();
        if !(1..=TYPE_CHARS).contains(&key.chars().count()) || key.contains(char::is_control) {
            let cause = format!("registryKey: must be 1 to {TYPE_CHARS} characters on one line");
            return Err(malformed(cause));
        }
        let forbidden =
            |cause| AdminError(StatusCode::FORBIDDEN, format!("registryValue: {cause}"));
        Ok((settings.allow(&registry_value).map_err(forbidden)?, key.to_owned()))
    }
}

async fn json_of(request: Request) -> Result<Value, AdminError> {
    let body = extract::body(request).await.map_err(|error| match error {
        ApiError::TooLarge { .. } => {
            let cause = format!("the body is over {} MiB", MAX_BODY_BYTES >> 20);
            AdminError(StatusCode::PAYLOAD_TOO_LARGE, cause)
        }
        other => malformed(other),
    })?;
    serde_json::from_slice(&body)
        .map_err(|error| malformed(format!("the body is not JSON: {error}")))
}

fn malformed(cause: impl Display) -> AdminError {
    // The cause may quote a value of any length.
    let cause = cause.to_string();
    AdminError(StatusCode::BAD_REQUEST, truncate(&cause, MAX_CAUSE_CHARS).to_owned())
}

impl AdminError {
    fn unavailable(cause: impl Display) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, cause.to_string())
    }

    /// Logs the error too, because the server's log is the first place to look for a missing
    /// executor.
    fn logged(self, app: Option<&str>) -> Self {
        if should_log(&["xxl_job", app.unwrap_or_default(), self.0.as_str()]) {
            warn!(app, cause = self.1, "an XXL-JOB executor was refused");
        }
        self
    }
}

impl From<StoreError> for AdminError {
    fn from(error: StoreError) -> Self {
        Self::unavailable(error)
    }
}
