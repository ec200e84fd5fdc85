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
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Mutex;
use tokio::time::{Interval, MissedTickBehavior, interval};
use tokio_rustls::TlsAcceptor;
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
/// Rate limit, across all connections, for TLS handshakes and for requests that follow an anonymous
/// request. A flood of them would otherwise keep the scheduler's tasks waiting for a thread.
const ANONYMOUS_REQUEST_INTERVAL: Duration = Duration::from_millis(1);
/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 22;
const USE_HTTPS: &str = "This port speaks HTTPS. Use https:// or wss://.\n";
const WANTED_OPEN_FILES: u64 = 65_536;
const DEFAULT_OPEN_FILES: u64 = 1024;
const MAX_PROBE_CONNECTIONS: u64 = 256;

pub fn bind(address: SocketAddr) -> io::Result<Listener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit these sizes.
    socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.bind(address)?;
    let listener = socket.listen(BACKLOG)?;
    info!("listening on {}", listener.local_addr()?);
    Ok(Listener { socket: listener, tls: None })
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

/// A bound address, which speaks either HTTP or HTTPS.
pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    pub fn with_tls(self, tls: TlsAcceptor) -> Self {
        Self { tls: Some(tls), ..self }
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

/// What all the connections of a listener share.
#[derive(Clone)]
struct Service {
    routes: Router,
    tls: Option<TlsAcceptor>,
    rate_limit: Arc<Mutex<Interval>>,
}

/// Accepts connections and serves `routes` on them. It never returns.
pub async fn accept_loop(listener: Listener, routes: Router, max_connections: usize) {
    let Listener { mut socket, tls } = listener;
    // This builds each route once, instead of for every request.
    let routes = routes.with_state(());
    let connections = Connections::new(max_connections);
    let mut rate_limit = interval(ANONYMOUS_REQUEST_INTERVAL);
    rate_limit.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let service = Service { routes, tls, rate_limit: Arc::new(Mutex::new(rate_limit)) };
    loop {
        // axum's `accept` waits and retries after errors, such as too many open files.
        let (stream, peer) = axum::serve::Listener::accept(&mut socket).await;
        let connection = connections.add(peer.ip()).await;
        tokio::spawn(service.clone().serve_connection(stream, connection));
    }
}

impl Service {
    async fn serve_connection(self, stream: TcpStream, connection: Connection) {
        // Without this, each small WebSocket message would wait for the previous one to be
        // acknowledged.
        let _ = stream.set_nodelay(true);
        let serving = async {
            match &self.tls {
                None => self.serve_http(stream, &connection).await,
                Some(tls) => Box::pin(self.serve_https(tls, stream, &connection)).await,
            }
        };
        tokio::select! {
            // Poll the connection first, so that a request that has arrived is read before it is
            // closed.
            biased;
            () = serving => {}
            () = connection.evicted() => {}
            () = connection.timed_out() => {}
        }
    }

    async fn serve_https(&self, tls: &TlsAcceptor, stream: TcpStream, connection: &Connection) {
        let mut first = [0];
        if !matches!(stream.peek(&mut first).await, Ok(1)) {
            return;
        }
        if first != [TLS_HANDSHAKE] {
            let refusal = (StatusCode::BAD_REQUEST, [(header::CONNECTION, "close")], USE_HTTPS);
            let routes = Router::new().fallback(refusal);
            return Self { routes, tls: None, ..self.clone() }.serve_http(stream, connection).await;
        }
        self.rate_limit.lock().await.tick().await;
        if let Ok(stream) = tls.accept(stream).await {
            self.serve_http(stream, connection).await;
        }
    }

    async fn serve_http<Stream>(&self, stream: Stream, connection: &Connection)
    where
        Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let is_first = AtomicBool::new(true);
        let service = service_fn(|request: Request<Incoming>| {
            let is_rate_limited =
                !is_first.swap(false, Ordering::Relaxed) && !connection.is_authenticated();
            self.clone().respond(request.map(Body::new), connection.clone(), is_rate_limited)
        });
        let mut http = http1::Builder::new();
        http.max_buf_size(MAX_HEADER_BYTES).header_read_timeout(None);
        let _ = http.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
    }

    async fn respond(
        self,
        mut request: Request,
        connection: Connection,
        is_rate_limited: bool,
    ) -> Result<Response, Infallible> {
        connection.set_idle(false);
        if is_rate_limited {
            self.rate_limit.lock().await.tick().await;
        }
        connection.make_anonymous();
        request.extensions_mut().insert(connection.clone());
        if self.tls.is_some() {
            // Cookies are marked `Secure` by this header, as they are behind a proxy.
            request.headers_mut().insert("x-forwarded-proto", HeaderValue::from_static("https"));
        }
        // The header covers every port of the host, so only the server of port 443 may send it.
        let host = request.headers().get(header::HOST);
        let is_strict = self.tls.is_some() && host.is_some_and(|it| !it.as_bytes().contains(&b':'));
        let Ok(mut response) = self.routes.oneshot(request).await;
        if is_strict {
            let one_year = HeaderValue::from_static("max-age=31536000");
            response.headers_mut().insert(header::STRICT_TRANSPORT_SECURITY, one_year);
        }
        connection.set_idle(true);
        Ok(response)
    }
}
