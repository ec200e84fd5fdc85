//! HTTP plumbing: the listener, its connections, and request extractors.

mod connections;
pub(crate) mod extract;
mod listener;
mod shared_response;

use std::net::SocketAddr;

use anyhow::{Context, Result};

pub(crate) use self::connections::{Connection, network_of};
pub(super) use self::listener::max_server_connections;
pub(crate) use self::listener::{Listener, accept_loop, bind, max_probe_connections};
pub(crate) use self::shared_response::share_response;

/// Binds the address of the `listen` setting.
pub(crate) fn listen(address: SocketAddr) -> Result<Listener> {
    bind(address).with_context(|| format!("listen: cannot use {address}"))
}
