//! The server's HTTP routes.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tracing::info;

use crate::scheduler::Apps;

pub async fn listen(address: SocketAddr) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("listen: cannot use {address}"))?;
    info!("listening on {}", listener.local_addr()?);
    Ok(listener)
}

pub async fn serve(listener: TcpListener, apps: watch::Receiver<Apps>) -> Result<()> {
    let routes = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness));
    let scrape = async |apps: State<watch::Receiver<Apps>>| crate::metrics::scrape(&apps.borrow());
    let routes = routes.route("/metrics", get(scrape));
    Ok(axum::serve(listener, routes.with_state(apps)).await?)
}

/// One app's broken database is no reason to take the server from the others.
async fn readiness(State(apps): State<watch::Receiver<Apps>>) -> (StatusCode, String) {
    let (working, all) = apps.borrow().working();
    let status =
        if working == 0 && all > 0 { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
    (status, format!("{working} of {all} apps are served\n"))
}
