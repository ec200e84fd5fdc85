//! Accepts connections and serves HTTP on them, within limits that no client can raise.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::serve::Listener;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Mutex;
use tokio::time::{Interval, MissedTickBehavior, interval};
use tower::ServiceExt;
use tracing::info;

use super::connections::{Connection, Connections};

/// The limit on a request line and its headers together.
const MAX_HEADER_BYTES: usize = 32 << 10;
/// The size of each socket's send and receive buffers. The kernel would let them grow to megabytes,
/// which count against a container's memory limit.
const SOCKET_BUFFER_BYTES: u32 = 64 << 10;
/// The listen backlog is large because a client that finds it full waits a second or more to retry.
const BACKLOG: u32 = 2048;
/// Rate limit, across all connections, for requests that follow an anonymous request. A flood of
/// them would otherwise keep the scheduler's tasks waiting for a thread.
const ANONYMOUS_REQUEST_INTERVAL: Duration = Duration::from_millis(1);
const WANTED_OPEN_FILES: u64 = 65_536;
const DEFAULT_OPEN_FILES: u64 = 1024;
const MAX_PROBE_CONNECTIONS: u64 = 256;

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit these sizes.
    socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.bind(address)?;
    let listener = socket.listen(BACKLOG)?;
    info!("listening on {}", listener.local_addr()?);
    Ok(listener)
}

struct OpenFileLimit {
    soft: u64,
    hard: u64,
}

fn open_file_limit() -> OpenFileLimit {
    let (soft, hard) =
        getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((DEFAULT_OPEN_FILES, DEFAULT_OPEN_FILES));
    OpenFileLimit { soft, hard }
}

/// The connection limit for a server. Raises the limit on open files if it can, and leaves half of
/// them for databases and configuration files.
pub fn max_server_connections() -> usize {
    let OpenFileLimit { soft, hard } = open_file_limit();
    let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(WANTED_OPEN_FILES)), hard);
    (open_file_limit().soft.min(WANTED_OPEN_FILES) / 2) as usize
}

/// The connection limit for a worker's probes and metrics. It is low, because the worker's handlers
/// need the files. The limit on open files is not raised, since commands would inherit it.
pub fn max_probe_connections() -> usize {
    (open_file_limit().soft / 4).clamp(1, MAX_PROBE_CONNECTIONS) as usize
}

/// Accepts connections and serves `routes` on them. It never returns.
pub async fn accept_loop(mut listener: TcpListener, routes: Router, max_connections: usize) {
    // This builds each route once, instead of for every request.
    let routes = routes.with_state(());
    let connections = Connections::new(max_connections);
    let mut rate_limit = interval(ANONYMOUS_REQUEST_INTERVAL);
    rate_limit.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let rate_limit = Arc::new(Mutex::new(rate_limit));
    loop {
        // axum's `accept` waits and retries after errors, such as too many open files.
        let (stream, peer) = Listener::accept(&mut listener).await;
        let connection = connections.add(peer.ip()).await;
        tokio::spawn(serve_connection(stream, connection, routes.clone(), rate_limit.clone()));
    }
}

async fn serve_connection(
    stream: TcpStream,
    connection: Connection,
    routes: Router,
    rate_limit: Arc<Mutex<Interval>>,
) {
    // Without this, each small WebSocket message would wait for the previous one to be
    // acknowledged.
    let _ = stream.set_nodelay(true);
    let is_first = AtomicBool::new(true);
    let service = service_fn(|request: Request<Incoming>| {
        let is_rate_limited =
            !is_first.swap(false, Ordering::Relaxed) && !connection.is_authenticated();
        let connection = connection.clone();
        let routes = routes.clone();
        let rate_limit = rate_limit.clone();
        async move {
            connection.set_idle(false);
            if is_rate_limited {
                rate_limit.lock().await.tick().await;
            }
            connection.make_anonymous();
            let mut request = request.map(Body::new);
            request.extensions_mut().insert(connection.clone());
            let Ok(response) = routes.oneshot(request).await;
            connection.set_idle(true);
            Ok::<_, Infallible>(response)
        }
    });
    let mut http = http1::Builder::new();
    http.max_buf_size(MAX_HEADER_BYTES).header_read_timeout(None);
    tokio::select! {
        // Poll the connection first, so that a request that has arrived is read before it is
        // closed.
        biased;
        _ = http.serve_connection(TokioIo::new(stream), service).with_upgrades() => {}
        () = connection.evicted() => {}
        () = connection.timed_out() => {}
    }
}
