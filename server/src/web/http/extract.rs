//! Extractors for a request's path parameters, query string and body.

use std::collections::HashMap;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::connections::ANONYMOUS_TIMEOUT;
use crate::admin::{ApiError, Result};

/// Large enough for a task at all of its size limits, even when form-encoded.
pub const MAX_BODY_BYTES: usize = 1 << 20;
/// Large enough for a sign-in form, or for a worker's proof that it has a gateway token.
const MAX_ANONYMOUS_BODY_BYTES: usize = 16 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

pub fn is_read_only(method: &Method) -> bool {
    [Method::GET, Method::HEAD].contains(method)
}

/// The `{id}` of the path, decoded from the form that [`task_path`](crate::web::paths::task_path)
/// writes.
pub struct TaskId(pub String);

impl<S: Send + Sync> FromRequestParts<S> for TaskId {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let id = parameter(parts, "id").await?;
        let mut query = url::form_urlencoded::parse(parts.uri.query().unwrap_or("").as_bytes());
        let in_query = query.find(|(name, _)| id == "-" && name == "id");
        let id = in_query.map_or(id, |(_, id)| id.into_owned());
        // On PostgreSQL, it would match the id that has U+FFFD in its place.
        if id.contains('\0') { Err(ApiError::NoSuchTask(id)) } else { Ok(Self(id)) }
    }
}

/// The `{name}` of the path.
pub struct Named(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        refuse_nul(parts.uri.path())?;
        parameter(parts, "name").await.map(Self)
    }
}

pub async fn parameter(parts: &mut Parts, name: &str) -> Result<String> {
    let parameters = Path::<HashMap<String, String>>::from_request_parts(parts, &()).await;
    let Path(mut parameters) =
        parameters.map_err(|error| ApiError::Malformed(error.body_text()))?;
    parameters.remove(name).ok_or(ApiError::NoSuchPath)
}

/// A query string. Unlike axum's extractor, it rejects with an [`ApiError`].
pub struct Query<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = parts.uri.query().unwrap_or_default();
        // `TaskId` answers for `id`, as it does for an id in the path.
        query.split('&').filter(|pair| !pair.starts_with("id=")).try_for_each(refuse_nul)?;
        from_form(query.as_bytes()).map(Self)
    }
}

/// On PostgreSQL, a name with a NUL would match the one that has U+FFFD in its place.
fn refuse_nul(encoded: &str) -> Result<()> {
    match encoded.contains("%00") {
        true => Err(ApiError::Malformed("the URL must not hold a NUL (%00)".into())),
        false => Ok(()),
    }
}

/// Parses a query string or a form's body. The error names the field that is wrong.
pub fn from_form<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T> {
    let read = serde_path_to_error::deserialize(serde_html_form::Deserializer::from_bytes(text));
    read.map_err(|error| ApiError::Malformed(error.to_string()))
}

/// Reads the body of a request whose credentials have been checked.
pub async fn body(request: Request) -> Result<Bytes> {
    read(request, MAX_BODY_BYTES, BODY_TIMEOUT).await
}

/// Reads the body of a request without credentials, within tighter limits on size and time.
pub async fn anonymous_body(mut request: Request) -> Result<Bytes> {
    DefaultBodyLimit::max(MAX_ANONYMOUS_BODY_BYTES).apply(&mut request);
    read(request, MAX_ANONYMOUS_BODY_BYTES, ANONYMOUS_TIMEOUT).await
}

async fn read(request: Request, max_bytes: usize, timeout: Duration) -> Result<Bytes> {
    let read = tokio::time::timeout(timeout, Bytes::from_request(request, &())).await;
    read.map_err(|_| ApiError::TimedOut(timeout))?.map_err(|error| match error.status() {
        StatusCode::PAYLOAD_TOO_LARGE => ApiError::TooLarge { max_bytes },
        _ => ApiError::Malformed(error.body_text()),
    })
}

/// Returns the token of an `Authorization: Bearer` header.
pub fn bearer(value: &HeaderValue) -> Option<&str> {
    let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}
