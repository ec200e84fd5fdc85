//! Accepting connections and speaking HTTP on them, within limits that no client can raise.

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

/// Of a request's line and headers.
const HEADER_BYTES: usize = 32 << 10;
/// Each way. The kernel's own choice grows to megabytes, which count against a container's memory.
const SOCKET_BUFFER_BYTES: u32 = 64 << 10;
/// A client that finds it full tries again only after a second or more.
const BACKLOG: u32 = 2048;
/// Between requests, over all connections, that follow an anonymous one. A flood of them would
/// otherwise keep the scheduler's tasks waiting for a thread.
const ANONYMOUS_INTERVAL: Duration = Duration::from_millis(1);
const WANTED_OPEN_FILES: u64 = 65_536;
const USUAL_OPEN_FILES: u64 = 1024;
const MAX_FOR_PROBES: u64 = 256;

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit them.
    socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.bind(address)?;
    let listener = socket.listen(BACKLOG)?;
    info!("listening on {}", listener.local_addr()?);
    Ok(listener)
}

fn open_files() -> (u64, u64) {
    getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((USUAL_OPEN_FILES, USUAL_OPEN_FILES))
}

/// Raises the limit on open files if it may, and leaves half to databases and the configuration.
pub fn connections_for_server() -> usize {
    let (soft, hard) = open_files();
    let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(WANTED_OPEN_FILES)), hard);
    (open_files().0.min(WANTED_OPEN_FILES) / 2) as usize
}

/// A worker's files are for its handlers, and its commands would inherit a raised limit.
pub fn connections_for_probes() -> usize {
    (open_files().0 / 4).clamp(1, MAX_FOR_PROBES) as usize
}

/// Never ends.
pub async fn answer(mut listener: TcpListener, routes: Router, max_connections: usize) {
    // Builds each route once, and not for every request.
    let routes = routes.with_state(());
    let connections = Connections::new(max_connections);
    let mut pace = interval(ANONYMOUS_INTERVAL);
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let pace = Arc::new(Mutex::new(pace));
    loop {
        // It waits out errors, such as a lack of files.
        let (stream, peer) = Listener::accept(&mut listener).await;
        let connection = connections.add(peer.ip()).await;
        tokio::spawn(serve(stream, connection, routes.clone(), pace.clone()));
    }
}

async fn serve(
    stream: TcpStream,
    connection: Connection,
    routes: Router,
    pace: Arc<Mutex<Interval>>,
) {
    // The gateway's small messages must not wait for each other's acknowledgements.
    let _ = stream.set_nodelay(true);
    let is_first = AtomicBool::new(true);
    let service = service_fn(|request: Request<Incoming>| {
        let is_paced = !is_first.swap(false, Ordering::Relaxed) && !connection.is_authenticated();
        let (connection, routes, pace) = (connection.clone(), routes.clone(), pace.clone());
        async move {
            connection.set_idle(false);
            if is_paced {
                pace.lock().await.tick().await;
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
    http.max_buf_size(HEADER_BYTES).header_read_timeout(None);
    tokio::select! {
        // A request that has arrived is looked at before its connection is closed.
        biased;
        _ = http.serve_connection(TokioIo::new(stream), service).with_upgrades() => {}
        () = connection.evicted() => {}
        () = connection.timed_out() => {}
    }
}
