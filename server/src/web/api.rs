//! The REST API. Each route's attribute is also its entry in the OpenAPI document.

mod controls;
mod document;
pub mod dto;
mod history;
mod operate;
mod stats;
mod tasks;

use axum::extract::{FromRequest, Request, State};
use axum::http::{HeaderValue, Method, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, Router};
use serde::de::DeserializeOwned;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::dto::{AppView, List, Problem};
pub use self::operate::CHANGED_HEADER;
use super::auth::Caller;
use super::console;
use super::http::extract;
use super::http::extract::is_reading;
use crate::admin::{Admin, ApiError, Result};

pub const PREFIX: &str = "/api/v1";

fn described() -> OpenApiRouter {
    let routes = OpenApiRouter::new().routes(routes!(list_apps)).routes(routes!(document::openapi));
    routes
        .merge(tasks::router())
        .merge(history::router())
        .merge(controls::router())
        .merge(stats::router())
}

/// The API for whoever shows credentials.
pub fn guarded(admin: Admin) -> Router {
    let routes = unguarded(admin.clone()).layer(from_fn_with_state(admin, identify));
    Router::new().nest(PREFIX, routes)
}

/// The API within a process that can reach the databases by itself.
pub fn for_caller(admin: Admin, caller: Caller) -> Router {
    Router::new().nest(PREFIX, unguarded(admin).layer(Extension(caller)))
}

fn unguarded(admin: Admin) -> Router {
    Router::from(described())
        .method_not_allowed_fallback(async || ApiError::WrongMethod)
        .fallback(async || ApiError::NoSuchPath)
        .layer(Extension(admin))
}

pub fn routes() -> Vec<(Method, String)> {
    let mut document = described().into_openapi();
    document::operations(&mut document)
        .map(|(method, path, _)| (method, format!("{PREFIX}{path}")))
        .collect()
}

/// A browser's cookie is good for reading alone, so no other site can make it change anything.
async fn identify(
    State(admin): State<Admin>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let access = &admin.config().access;
    if access.accounts.is_empty() {
        return Err(ApiError::Closed);
    }
    let caller = match request.headers().get(header::AUTHORIZATION) {
        Some(value) => bearer(value).and_then(|token| Caller::with_token(token, access)),
        None if is_reading(request.method()) => console::signed_in(request.headers(), access),
        None => None,
    };
    request.extensions_mut().insert(caller.ok_or(ApiError::Unauthenticated)?);
    Ok(next.run(request).await)
}

pub(crate) fn bearer(value: &HeaderValue) -> Option<&str> {
    let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

/// The apps that the caller has a role in
#[utoipa::path(get, path = "/apps", responses((status = OK, body = List<AppView>)))]
async fn list_apps(admin: Extension<Admin>, caller: Extension<Caller>) -> Json<List<AppView>> {
    let apps = admin.apps(&caller).into_iter();
    Json(apps.map(|app| AppView { name: app.name, role: app.role }).collect())
}

/// A JSON body, whatever its `Content-Type` says. An empty one is `{}`.
struct Body<T>(T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let bytes = extract::body(request).await?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        let mut json =
            serde_json::Deserializer::from_slice(if text.is_empty() { b"{}" } else { text });
        let read = serde_path_to_error::deserialize(&mut json).map_err(|error| error.to_string());
        let whole = read.and_then(|body| json.end().map(|()| body).map_err(|it| it.to_string()));
        whole.map(Self).map_err(ApiError::Malformed)
    }
}

/// The console finds the refusal among the extensions, and shows it as a page.
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let is_unknown = matches!(self, Self::Closed | Self::Unauthenticated);
        let challenge = is_unknown.then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        let problem = Json(Problem::from(&self));
        (self.status(), challenge, Extension(self), problem).into_response()
    }
}
