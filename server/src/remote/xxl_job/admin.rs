//! The endpoints of XXL-JOB's admin that executors call.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use taskbell_backends::backoff::should_log;
use taskbell_backends::store::{Store, StoreError};
use taskbell_core::limits::{TYPE_CHARS, truncate};
use tracing::{info, warn};

use super::protocol::{Callback, SUCCESS};
use super::{BODY_BYTES, TOKEN_HEADER, WORKER_PREFIX, XxlJob};
use crate::admin::ApiError;
use crate::config::{Address, XxlJobConfig};
use crate::web::auth::credentials::hash_token;
use crate::web::http::extract;

/// Java's executors register every 30 seconds.
const REGISTRATION_LASTS: Duration = Duration::from_secs(90);
const MAX_EXECUTORS: usize = 1000;
const CAUSE_CHARS: usize = 300;

struct Fault(StatusCode, String);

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

/// A fault has the HTTP status 200 too, or Java's executors would not show its message.
pub async fn answer(
    State(xxl_job): State<Arc<XxlJob>>,
    Path((app, call)): Path<(String, String)>,
    request: Request,
) -> Json<Value> {
    Json(match hear(&xxl_job, &app, call.trim_matches('/'), request).await {
        Ok(()) => json!({"code": SUCCESS, "msg": null}),
        Err(Fault(code, message)) => json!({"code": code.as_u16(), "msg": message}),
    })
}

async fn hear(xxl_job: &XxlJob, app: &str, call: &str, request: Request) -> Result<(), Fault> {
    let config = xxl_job.live.borrow().clone();
    let known = config.app(app).ok();
    let admitted = known.and_then(|(name, app)| {
        let settings = app.xxl_job.as_ref().filter(|it| has_token(request.headers(), it))?;
        Some((name, app, settings))
    });
    let Some((name, app, settings)) = admitted else {
        let cause =
            "the access token is wrong, or this server has no such app with xxl_job settings";
        let fault = Fault(StatusCode::UNAUTHORIZED, cause.into());
        return Err(fault.logged(known.map(|(name, _)| name)));
    };
    crate::web::http::Connection::of(&request).authenticate();
    let message = Message::read(call, request, settings).await;
    let message = message.map_err(|fault| fault.logged(Some(name)))?;
    let relay = xxl_job.relays.of(name, app).await.map_err(Fault::unavailable)?;
    let (store, news) = (relay.store(), xxl_job.news(name));
    match message {
        Message::Registry(address, key) => {
            let registering = store.admin().register_executor(
                address.as_str(),
                &key,
                REGISTRATION_LASTS,
                MAX_EXECUTORS,
            );
            if !registering.await? {
                let cause = format!("the app has {MAX_EXECUTORS} executors already");
                return Err(Fault::unavailable(cause).logged(Some(name)));
            }
            news.of_executors.notify_one();
        }
        Message::RegistryRemove(address, key) => {
            store.admin().unregister_executor(address.as_str(), &key).await?;
            news.of_executors.notify_one();
        }
        Message::Callback(callbacks) => {
            leave(store, name, callbacks).await?;
            news.of_callbacks.notify_one();
        }
    }
    Ok(())
}

/// By their hashes, so that the time that it takes tells nothing of the token.
fn has_token(headers: &HeaderMap, settings: &XxlJobConfig) -> bool {
    let given = headers.get(TOKEN_HEADER).and_then(|value| value.to_str().ok());
    given.is_some_and(|given| hash_token(given) == hash_token(settings.access_token.expose()))
}

/// One that comes too late is no fault, or its executor would send it for ever.
async fn leave(store: &Store, app: &str, callbacks: Vec<Callback>) -> Result<(), StoreError> {
    let leased = store.runs().leased_to(WORKER_PREFIX).await?;
    for callback in callbacks {
        let (token, code) = (callback.log_id, callback.code);
        match leased.iter().find(|it| it.lease.token == token) {
            Some(leased) => store.admin().leave_callback(&leased.lease, &callback).await?,
            None if should_log(&[app, "late callback"]) => {
                info!(app, token, code, "an executor called back for an attempt that is over");
            }
            None => {}
        }
    }
    Ok(())
}

impl Message {
    async fn read(call: &str, request: Request, settings: &XxlJobConfig) -> Result<Self, Fault> {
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
                Err(Fault(StatusCode::NOT_FOUND, cause.into()))
            }
        }
    }
}

impl Registration {
    /// The executor's address and its app name.
    fn read(body: Value, settings: &XxlJobConfig) -> Result<(Address, String), Fault> {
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
        let forbidden = |cause| Fault(StatusCode::FORBIDDEN, format!("registryValue: {cause}"));
        Ok((settings.allow(&registry_value).map_err(forbidden)?, key.to_owned()))
    }
}

async fn json_of(request: Request) -> Result<Value, Fault> {
    let body = extract::body(request).await.map_err(|refusal| match refusal {
        ApiError::TooLarge { .. } => {
            let cause = format!("the body is over {} MiB", BODY_BYTES >> 20);
            Fault(StatusCode::PAYLOAD_TOO_LARGE, cause)
        }
        other => malformed(other),
    })?;
    serde_json::from_slice(&body)
        .map_err(|error| malformed(format!("the body is not JSON: {error}")))
}

fn malformed(cause: impl Display) -> Fault {
    // It may quote a value of any length.
    let cause = cause.to_string();
    Fault(StatusCode::BAD_REQUEST, truncate(&cause, CAUSE_CHARS).to_owned())
}

impl Fault {
    fn unavailable(cause: impl Display) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, cause.to_string())
    }

    /// Whoever looks for a missing executor reads the server's log first.
    fn logged(self, app: Option<&str>) -> Self {
        if should_log(&["xxl_job", app.unwrap_or_default(), self.0.as_str()]) {
            warn!(app, cause = self.1, "an XXL-JOB executor was refused");
        }
        self
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::unavailable(error)
    }
}
