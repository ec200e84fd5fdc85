//! HTTP plumbing: the listener, its connections, and request extractors.

mod connections;
pub(crate) mod extract;
mod listener;
mod shared_response;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use axum::http::Method;
use tokio::net::TcpListener;
use tokio::sync::watch;

pub(crate) use self::connections::{Connection, network_of};
pub(super) use self::listener::max_server_connections;
pub(crate) use self::listener::{answer, bind, connections_for_probes};
pub(crate) use self::shared_response::shared;
use super::{api, console, router};
use crate::admin::Admin;
use crate::config::Live;
use crate::remote::{gateway, xxl_job};
use crate::scheduler::Apps;

/// Binds the address of the `listen` setting.
pub(crate) fn listen(address: SocketAddr) -> Result<TcpListener> {
    bind(address).with_context(|| format!("listen: cannot use {address}"))
}

/// Serves all of the server's HTTP routes until the future is dropped.
pub(crate) async fn serve(
    listener: TcpListener,
    apps: watch::Receiver<Apps>,
    admin: Admin,
    live: Live,
) -> Result<()> {
    let relays = gateway::Relays::new(&live.borrow());
    let (executor_routes, _executor_tasks) = xxl_job::start(live.clone(), relays.clone());
    let worker_routes = gateway::router(live, relays).merge(executor_routes);
    answer(listener, router(apps, admin, worker_routes), max_server_connections()).await;
    Ok(())
}

/// Lists every HTTP route of the API and the console, so that tests can check them all.
pub fn routes() -> Vec<(Method, String)> {
    api::routes().into_iter().chain(console::routes()).collect()
}
