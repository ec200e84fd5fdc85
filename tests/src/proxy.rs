//! A loopback TCP proxy that can cut, stall or rewrite one client's connections while other tests
//! keep using the service.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{self, Runtime};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use crate::services::eventually;

/// Proxies run on their own thread, so that a busy or blocked test does not stall them.
static RELAYS: LazyLock<Runtime> = LazyLock::new(|| {
    runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
});

#[derive(Clone, Copy, Default)]
struct Line {
    stalled: bool,
    refusing: bool,
    /// The number of cuts so far. A connection closes when this changes, even if the proxy is
    /// restored at once.
    cuts: u64,
    trap: Option<(&'static str, Commit)>,
    replacement: Option<(&'static str, &'static str)>,
}

/// Which half of a COMMIT exchange the proxy holds back.
#[derive(Clone, Copy, PartialEq)]
pub enum Commit {
    Request,
    Reply,
}

/// A proxy to one service. Dropping it closes its connections.
pub struct Proxy {
    /// The service's URL, with the proxy's address in place of the service's.
    pub url: String,
    line: watch::Sender<Line>,
    /// The address to which new connections are forwarded.
    service: watch::Sender<String>,
    attempts: Arc<AtomicUsize>,
    server: JoinHandle<()>,
}

impl Proxy {
    /// Starts a proxy to `url`, which must include a port. If it lists several hosts, the first is
    /// used.
    pub async fn to(url: &str) -> Self {
        let (scheme, user, service, path) = split(url);
        let binding = RELAYS.spawn(TcpListener::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, 0))));
        let listener = binding.await.unwrap().unwrap();
        let url = format!("{scheme}://{user}{}{path}", listener.local_addr().unwrap());
        let line = watch::Sender::default();
        let attempts = Arc::default();
        let (service, address) = watch::channel(service.to_owned());
        let server = RELAYS.spawn(serve(listener, address, line.clone(), Arc::clone(&attempts)));
        Self { url, line, service, attempts, server }
    }

    /// Forwards new connections to the host and port of `url`. Open connections are not affected.
    pub fn redirect(&self, url: &str) {
        self.service.send_replace(split(url).2.to_owned());
    }

    /// Closes every connection, and closes new ones immediately until `restore`.
    pub fn cut(&self) {
        self.line.send_modify(|line| *line = Line { refusing: true, cuts: line.cuts + 1, ..*line });
    }

    /// Keeps connections open, but forwards neither data nor a close until `restore`.
    pub fn stall(&self) {
        self.line.send_modify(|line| *line = Line { stalled: true, refusing: false, ..*line });
    }

    /// Stalls the proxy at the next COMMIT on a connection that sends `marker` after this call. The
    /// future resolves once that has happened.
    pub fn stall_at(&self, half: Commit, marker: &'static str) -> impl Future<Output = ()> + use<> {
        self.line.send_modify(|line| line.trap = Some((marker, half)));
        let line = self.line.subscribe();
        eventually("a COMMIT is held back", async move || line.borrow().stalled.then_some(()))
    }

    /// Overwrites each `from` in the bytes that pass, in either direction, until `restore`.
    pub fn replace(&self, from: &'static str, to: &'static str) {
        assert_eq!(from.len(), to.len(), "a packet must keep its length");
        self.line.send_modify(|line| line.replacement = Some((from, to)));
    }

    pub fn restore(&self) {
        self.line.send_modify(|line| *line = Line { cuts: line.cuts, ..Line::default() });
    }

    /// The number of connections that clients have made, including refused ones.
    pub fn attempts(&self) -> usize {
        self.attempts.load(Ordering::Relaxed)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// Splits a URL into its scheme, its user with the `@`, its first host with the port, and the rest.
fn split(url: &str) -> (&str, &str, &str, &str) {
    let (scheme, rest) = url.split_once("://").expect("a URL");
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let (user, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    (scheme, user, hosts.split(',').next().unwrap_or(hosts), path)
}

async fn serve(
    listener: TcpListener,
    service: watch::Receiver<String>,
    line: watch::Sender<Line>,
    attempts: Arc<AtomicUsize>,
) {
    let mut connections = JoinSet::new();
    loop {
        let (client, _) = listener.accept().await.unwrap();
        attempts.fetch_add(1, Ordering::Relaxed);
        while connections.try_join_next().is_some() {}
        let Line { refusing, cuts, .. } = *line.borrow();
        if refusing {
            continue;
        }
        let address = service.borrow().clone();
        let (relay, mut line) = (relay(client, address, line.clone()), line.subscribe());
        connections.spawn(async move {
            tokio::select! {
                biased;
                _ = line.wait_for(|line| line.cuts != cuts) => {}
                _ = relay => {}
            }
        });
    }
}

async fn relay(
    mut client: TcpStream,
    service: String,
    line: watch::Sender<Line>,
) -> std::io::Result<()> {
    let mut service = TcpStream::connect(service).await?;
    client.set_nodelay(true)?;
    service.set_nodelay(true)?;
    let ((from_client, to_client), (from_service, to_service)) = (client.split(), service.split());
    tokio::try_join!(
        pump(from_client, to_service, line.clone()),
        pump(from_service, to_client, line)
    )?;
    Ok(())
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    line: watch::Sender<Line>,
) -> std::io::Result<()> {
    let (mut buffer, mut watcher) = (vec![0; 64 * 1024], line.subscribe());
    let mut marked = false;
    loop {
        let read = from.read(&mut buffer).await;
        let bytes = &mut buffer[..*read.as_ref().unwrap_or(&0)];
        if let Some((from, to)) = line.borrow().replacement {
            overwrite(bytes, from.as_bytes(), to.as_bytes());
        }
        if spring_trap(&line, bytes, &mut marked) != Some(Commit::Reply) {
            let _ = watcher.wait_for(|line| !line.stalled).await;
        }
        match read? {
            0 => return to.shutdown().await,
            _ => to.write_all(bytes).await?,
        }
    }
}

fn overwrite(bytes: &mut [u8], from: &[u8], to: &[u8]) {
    for at in 0..bytes.len() {
        if bytes[at..].starts_with(from) {
            bytes[at..at + to.len()].copy_from_slice(to);
        }
    }
}

fn spring_trap(line: &watch::Sender<Line>, bytes: &[u8], marked: &mut bool) -> Option<Commit> {
    let (marker, half) = line.borrow().trap?;
    let text = String::from_utf8_lossy(bytes);
    *marked |= text.contains(marker);
    (*marked && text.contains("COMMIT")).then(|| {
        *marked = false;
        line.send_modify(|line| *line = Line { stalled: true, trap: None, ..*line });
        half
    })
}
