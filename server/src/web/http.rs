//! The server's HTTP routes.

mod connections;
pub(crate) mod extract;
mod listener;
mod shared_response;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::watch;

pub(crate) use self::connections::{Connection, network_of};
pub(crate) use self::listener::{answer, bind, connections_for_probes};
pub(crate) use self::shared_response::shared;
use super::{api, console};
use crate::admin::Admin;
use crate::config::Live;
use crate::monitoring::metrics;
use crate::remote::{gateway, xxl_job};
use crate::scheduler::Apps;

pub(crate) fn listen(address: SocketAddr) -> Result<TcpListener> {
    bind(address).with_context(|| format!("listen: cannot use {address}"))
}

pub(crate) async fn serve(
    listener: TcpListener,
    apps: watch::Receiver<Apps>,
    admin: Admin,
    live: Live,
) -> Result<()> {
    let probes = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness));
    let scrape = async |apps: State<watch::Receiver<Apps>>| metrics::scrape(&apps.borrow());
    let relays = gateway::Relays::new(&live.borrow());
    let (executors, _standing_in) = xxl_job::start(live.clone(), relays.clone());
    let for_accounts = (api::guarded(admin.clone()).merge(console::router(admin.clone())))
        .layer(from_fn_with_state(admin, console::check_credentials));
    let routes = (probes.route("/metrics", shared(get(scrape))).with_state(apps))
        .merge(gateway::router(live, relays))
        .merge(executors)
        .merge(for_accounts)
        .layer(DefaultBodyLimit::max(extract::BODY_BYTES))
        .layer(map_response(with_safe_headers));
    answer(listener, routes, listener::connections_for_server()).await;
    Ok(())
}

/// Every route of the API and the console, from the lists that their routers are built from.
pub fn routes() -> Vec<(Method, String)> {
    api::routes().into_iter().chain(console::routes()).collect()
}

/// One app's broken database is no reason to take the server from the others.
async fn readiness(State(apps): State<watch::Receiver<Apps>>) -> (StatusCode, String) {
    let (working, all) = apps.borrow().working();
    let status =
        if working == 0 && all > 0 { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
    (status, format!("{working} of {all} apps are served\n"))
}

async fn with_safe_headers(mut response: Response) -> Response {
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
