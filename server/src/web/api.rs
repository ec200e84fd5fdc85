//! The REST API. Each handler's `utoipa::path` attribute and doc comment are also its entry in the
//! OpenAPI document.

mod bulk;
mod controls;
pub mod dto;
mod history;
mod openapi;
mod operate;
mod sets;
mod stats;
mod steps;
mod tasks;

use axum::extract::{FromRequest, Request, State};
use axum::http::{Method, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, Router};
use serde::de::DeserializeOwned;
use taskbell_core::text::BOM;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::dto::{AppView, List, Problem};
pub use self::operate::CHANGED_HEADER;
use super::auth::cookies;
use super::http::extract;
use super::http::extract::{bearer, is_read_only};
use crate::access::Caller;
use crate::admin::{Admin, ApiError, AppHandle, Result};
use crate::paths::task_url_under;

pub const PREFIX: &str = "/api/v1";

/// The address of a task's endpoint, as clients see it.
pub(super) fn task_endpoint(app: &AppHandle, id: &str, rest: &str) -> String {
    task_url_under(format_args!("{}{PREFIX}", app.prefix()), &app.name, id, rest)
}

fn documented_router() -> OpenApiRouter {
    let routes = OpenApiRouter::new().routes(routes!(list_apps)).routes(routes!(openapi::openapi));
    routes
        .merge(tasks::router())
        .merge(steps::router())
        .merge(bulk::router())
        .merge(sets::router())
        .merge(history::router())
        .merge(controls::router())
        .merge(stats::router())
}

/// The API as a server offers it, to callers with credentials.
pub fn router(admin: Admin) -> Router {
    let routes = router_without_auth(admin.clone()).layer(from_fn_with_state(admin, authenticate));
    Router::new().nest(PREFIX, routes)
}

/// The API for use in-process, by a command that connects to the databases itself. Every request is
/// made as `caller`.
pub fn for_caller(admin: Admin, caller: Caller) -> Router {
    Router::new().nest(PREFIX, router_without_auth(admin).layer(Extension(caller)))
}

fn router_without_auth(admin: Admin) -> Router {
    Router::from(documented_router())
        .method_not_allowed_fallback(async || ApiError::WrongMethod)
        .fallback(async || ApiError::NoSuchPath)
        .layer(Extension(admin))
}

/// Lists the method and path of every endpoint.
pub fn routes() -> Vec<(Method, String)> {
    let mut document = documented_router().into_openapi();
    openapi::operations(&mut document)
        .map(|(method, path, _)| (method, format!("{PREFIX}{path}")))
        .collect()
}

/// Finds the caller. A session cookie is accepted only for reads, so that another site cannot make
/// a browser change anything.
async fn authenticate(
    State(admin): State<Admin>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let config = admin.config();
    let access = &config.access;
    if access.is_closed() {
        return Err(ApiError::NoAccounts);
    }
    let caller = match request.headers().get(header::AUTHORIZATION) {
        Some(value) => bearer(value).and_then(|token| Caller::with_token(token, access)),
        None if is_read_only(request.method()) => {
            cookies::signed_in_caller(request.headers(), &config)
        }
        None => None,
    };
    request.extensions_mut().insert(caller.ok_or(ApiError::Unauthenticated)?);
    Ok(next.run(request).await)
}

/// List the apps in which the caller has a role
#[utoipa::path(get, path = "/apps", responses((status = OK, body = List<AppView>)))]
async fn list_apps(admin: Extension<Admin>, caller: Extension<Caller>) -> Json<List<AppView>> {
    let apps = admin.apps(&caller).into_iter();
    Json(apps.map(|app| AppView { name: app.name, role: app.role }).collect())
}

/// A JSON body. Its `Content-Type` is ignored, and an empty body counts as `{}`.
struct Body<T>(T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let bytes = extract::body(request).await?;
        let text = bytes.strip_prefix(BOM.as_bytes()).unwrap_or(&bytes).trim_ascii();
        let mut json =
            serde_json::Deserializer::from_slice(if text.is_empty() { b"{}" } else { text });
        let body = serde_path_to_error::deserialize(&mut json)
            .map_err(|error| ApiError::Malformed(error.to_string()))?;
        json.end().map_err(|error| ApiError::Malformed(error.to_string()))?;
        Ok(Self(body))
    }
}

/// The error is also put in the response's extensions, where the console finds it to render a page.
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let needs_credentials = matches!(self, Self::NoAccounts | Self::Unauthenticated);
        let challenge = needs_credentials.then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        let problem = Json(Problem::from(&self));
        (self.status(), challenge, Extension(self), problem).into_response()
    }
}
