//! The server's HTTP interface: the top-level router, with the API and the console below it.

pub(crate) mod api;
pub(crate) mod auth;
mod console;
pub(crate) mod http;
mod prefix;
mod session_check;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::get;
use tokio::sync::watch;

use self::http::extract::MAX_BODY_BYTES;
use crate::admin::Admin;
use crate::monitoring::apps::{AppCounts, Apps};
use crate::monitoring::metrics;

/// Serves all of the server's HTTP routes until the future is dropped.
pub(crate) async fn serve(
    listener: http::Listener,
    apps: watch::Receiver<Apps>,
    admin: Admin,
    worker_routes: Router,
) {
    http::accept_loop(listener, router(apps, admin, worker_routes), http::max_server_connections())
        .await;
}

/// Lists every HTTP route of the API and the console, so that tests can check them all.
pub fn routes() -> Vec<(Method, String)> {
    api::routes().into_iter().chain(console::routes()).collect()
}

/// `worker_routes` are the endpoints for remote workers, which check their own credentials.
fn router(apps: watch::Receiver<Apps>, admin: Admin, worker_routes: Router) -> Router {
    let scrape = async |apps: State<watch::Receiver<Apps>>| metrics::scrape(&apps.borrow());
    let account_routes = api::router(admin.clone())
        .merge(console::router(admin.clone()))
        .layer(from_fn_with_state(admin.clone(), session_check::check_credentials));
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", http::share_response(get(scrape)))
        .with_state(apps)
        .merge(worker_routes)
        .merge(account_routes)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(map_response(add_security_headers));
    prefix::with_or_without(routes, admin)
}

/// The server is ready unless all of its apps are failing, so that one app's broken database does
/// not take it out of service for the others.
async fn readiness(State(apps): State<watch::Receiver<Apps>>) -> (StatusCode, String) {
    let AppCounts { working, all } = apps.borrow().counts();
    let status =
        if working == 0 && all > 0 { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
    (status, format!("{working} of {all} apps are served\n"))
}

/// A header that the handler has set is kept.
async fn add_security_headers(mut response: Response) -> Response {
    let policy = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
