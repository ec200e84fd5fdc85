//! `/metrics` and `/healthz` for `taskbell worker`.

use anyhow::{Context, Result, anyhow};
use axum::Router;
use axum::routing::get;
use taskbell::Metrics;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use tracing::info;

use crate::config;

/// Answers until the handle is dropped.
pub async fn serve(address: &str, metrics: Metrics) -> Result<AbortOnDropHandle<()>> {
    let address = config::address(address).map_err(|cause| anyhow!("--metrics-listen: {cause}"))?;
    let listener = TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("--metrics-listen: cannot use {address}"))?;
    info!("listening on {}", listener.local_addr()?);
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/metrics", get(async move || super::answer(metrics.text())));
    Ok(AbortOnDropHandle::new(tokio::spawn(async { drop(axum::serve(listener, routes).await) })))
}
