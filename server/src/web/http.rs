//! HTTP plumbing: the listener, its connections, and request extractors.

mod connections;
pub(crate) mod extract;
mod listener;
mod shared_response;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use tokio::net::TcpListener;

pub(crate) use self::connections::{Connection, network_of};
pub(super) use self::listener::max_server_connections;
pub(crate) use self::listener::{answer, bind, connections_for_probes};
pub(crate) use self::shared_response::shared;

/// Binds the address of the `listen` setting.
pub(crate) fn listen(address: SocketAddr) -> Result<TcpListener> {
    bind(address).with_context(|| format!("listen: cannot use {address}"))
}
