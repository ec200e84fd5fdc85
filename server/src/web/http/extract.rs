//! Reading the parts of a request that the API and the console have in common.

use std::collections::HashMap;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::connections::ANONYMOUS_TIMEOUT;
use crate::admin::roles::Role;
use crate::admin::{Admin, ApiError, AppDesk, Result};
use crate::web::auth::Caller;

/// Holds a task at all of its limits, even as a form encodes it.
pub const BODY_BYTES: usize = 1 << 20;
/// Holds a sign-in, or a worker's proof of its token.
const ANONYMOUS_BODY_BYTES: usize = 16 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

/// The `{app}` of the route. A viewer is turned away from a change before its body is read.
impl<S: Send + Sync> FromRequestParts<S> for AppDesk {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let name = parameter(parts, "app").await?;
        let known = parts.extensions.get::<Admin>().zip(parts.extensions.get::<Caller>());
        let (admin, caller) = known.ok_or(ApiError::Unauthenticated)?;
        let app = admin.app(caller, &name)?;
        app.require(if is_reading(&parts.method) { Role::Viewer } else { Role::Operator })?;
        Ok(app)
    }
}

/// The same, for a route that is an admin's alone.
pub struct AsAdmin(pub AppDesk);

impl<S: Send + Sync> FromRequestParts<S> for AsAdmin {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let app = AppDesk::from_request_parts(parts, state).await?;
        app.require(Role::Admin).map(|()| Self(app))
    }
}

pub fn is_reading(method: &Method) -> bool {
    [Method::GET, Method::HEAD].contains(method)
}

/// The `{id}` of the route, as [`task_path`](crate::paths::task_path) writes it.
pub struct TaskId(pub String);

impl<S: Send + Sync> FromRequestParts<S> for TaskId {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let id = parameter(parts, "id").await?;
        let mut query = url::form_urlencoded::parse(parts.uri.query().unwrap_or("").as_bytes());
        let in_query = query.find(|(name, _)| id == "-" && name == "id");
        Ok(Self(in_query.map_or(id, |(_, id)| id.into_owned())))
    }
}

/// The `{name}` of the route.
pub struct Named(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parameter(parts, "name").await.map(Self)
    }
}

pub async fn parameter(parts: &mut Parts, name: &str) -> Result<String> {
    let all = Path::<HashMap<String, String>>::from_request_parts(parts, &()).await;
    let Path(mut all) = all.map_err(|error| ApiError::Malformed(error.body_text()))?;
    all.remove(name).ok_or(ApiError::NoSuchPath)
}

pub struct Query<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        from_form(parts.uri.query().unwrap_or_default().as_bytes()).map(Self)
    }
}

pub fn from_form<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T> {
    let read = serde_path_to_error::deserialize(serde_html_form::Deserializer::from_bytes(text));
    read.map_err(|error| ApiError::Malformed(error.to_string()))
}

/// Only for a request whose credentials have been checked.
pub async fn body(request: Request) -> Result<Bytes> {
    read(request, BODY_BYTES, BODY_TIMEOUT).await
}

pub async fn anonymous_body(mut request: Request) -> Result<Bytes> {
    DefaultBodyLimit::max(ANONYMOUS_BODY_BYTES).apply(&mut request);
    read(request, ANONYMOUS_BODY_BYTES, ANONYMOUS_TIMEOUT).await
}

async fn read(request: Request, most_bytes: usize, timeout: Duration) -> Result<Bytes> {
    let read = tokio::time::timeout(timeout, Bytes::from_request(request, &())).await;
    read.map_err(|_| ApiError::TimedOut(timeout))?.map_err(|error| match error.status() {
        StatusCode::PAYLOAD_TOO_LARGE => ApiError::TooLarge { most_bytes },
        _ => ApiError::Malformed(error.body_text()),
    })
}
