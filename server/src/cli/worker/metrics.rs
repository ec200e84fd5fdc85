//! `/metrics` and `/healthz` for `taskbell worker`.

use anyhow::{Context, Result, anyhow};
use axum::Router;
use axum::routing::get;
use taskbell::Metrics;
use tokio_util::task::AbortOnDropHandle;

use crate::config;
use crate::web::http;

/// Serves both endpoints until the returned handle is dropped.
pub async fn serve(address: &str, metrics: Metrics) -> Result<AbortOnDropHandle<()>> {
    let address = config::address(address).map_err(|cause| anyhow!("--metrics-listen: {cause}"))?;
    let listener =
        http::bind(address).with_context(|| format!("--metrics-listen: cannot use {address}"))?;
    let routes = Router::new().route("/healthz", get("ok\n")).route(
        "/metrics",
        http::share_response(get(async move || {
            crate::monitoring::metrics::response(metrics.text())
        })),
    );
    let serving = http::accept_loop(listener, routes, http::max_probe_connections());
    Ok(AbortOnDropHandle::new(tokio::spawn(serving)))
}
