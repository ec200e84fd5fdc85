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
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
});

#[derive(Clone, Copy, Default)]
struct State {
    stalled: bool,
    refusing: bool,
    /// The number of cuts so far. A connection closes when this changes, even if the proxy is
    /// restored at once.
    cuts: u64,
    stall_trigger: Option<(&'static str, Commit)>,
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
    state: watch::Sender<State>,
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
        let binding = RUNTIME.spawn(TcpListener::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, 0))));
        let listener = binding.await.unwrap().unwrap();
        let url = format!("{scheme}://{user}{}{path}", listener.local_addr().unwrap());
        let state = watch::Sender::default();
        let attempts = Arc::default();
        let (service, address) = watch::channel(service.to_owned());
        let server = RUNTIME.spawn(serve(listener, address, state.clone(), Arc::clone(&attempts)));
        Self { url, state, service, attempts, server }
    }

    /// Forwards new connections to the host and port of `url`. Open connections are not affected.
    pub fn redirect(&self, url: &str) {
        self.service.send_replace(split(url).2.to_owned());
    }

    /// Closes every connection, and closes new ones immediately until `restore`.
    pub fn cut(&self) {
        self.state
            .send_modify(|state| *state = State { refusing: true, cuts: state.cuts + 1, ..*state });
    }

    /// Keeps connections open, but forwards neither data nor a close until `restore`.
    pub fn stall(&self) {
        self.state.send_modify(|state| *state = State { stalled: true, refusing: false, ..*state });
    }

    /// Stalls the proxy at the next COMMIT on a connection that sends `marker` after this call. The
    /// future resolves once that has happened. A marker that contains `COMMIT` counts as one itself.
    pub fn stall_at(&self, half: Commit, marker: &'static str) -> impl Future<Output = ()> + use<> {
        self.state.send_modify(|state| state.stall_trigger = Some((marker, half)));
        let state = self.state.subscribe();
        eventually("a COMMIT is held back", async move || state.borrow().stalled.then_some(()))
    }

    /// Overwrites each `from` in the bytes that pass, in either direction, until `restore`.
    pub fn replace(&self, from: &'static str, to: &'static str) {
        assert_eq!(from.len(), to.len(), "a packet must keep its length");
        self.state.send_modify(|state| state.replacement = Some((from, to)));
    }

    pub fn restore(&self) {
        self.state.send_modify(|state| *state = State { cuts: state.cuts, ..State::default() });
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
    state: watch::Sender<State>,
    attempts: Arc<AtomicUsize>,
) {
    let mut connections = JoinSet::new();
    loop {
        let (client, _) = listener.accept().await.unwrap();
        attempts.fetch_add(1, Ordering::Relaxed);
        while connections.try_join_next().is_some() {}
        let State { refusing, cuts, .. } = *state.borrow();
        if refusing {
            continue;
        }
        let address = service.borrow().clone();
        let (forward, mut state) = (forward(client, address, state.clone()), state.subscribe());
        connections.spawn(async move {
            tokio::select! {
                biased;
                _ = state.wait_for(|state| state.cuts != cuts) => {}
                _ = forward => {}
            }
        });
    }
}

async fn forward(
    mut client: TcpStream,
    service: String,
    state: watch::Sender<State>,
) -> std::io::Result<()> {
    let mut service = TcpStream::connect(service).await?;
    client.set_nodelay(true)?;
    service.set_nodelay(true)?;
    let ((from_client, to_client), (from_service, to_service)) = (client.split(), service.split());
    tokio::try_join!(
        copy_one_way(from_client, to_service, state.clone()),
        copy_one_way(from_service, to_client, state)
    )?;
    Ok(())
}

async fn copy_one_way(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    state: watch::Sender<State>,
) -> std::io::Result<()> {
    let (mut buffer, mut watcher) = (vec![0; 64 * 1024], state.subscribe());
    let mut marked = false;
    loop {
        let read = from.read(&mut buffer).await;
        let bytes = &mut buffer[..*read.as_ref().unwrap_or(&0)];
        if let Some((from, to)) = state.borrow().replacement {
            overwrite(bytes, from.as_bytes(), to.as_bytes());
        }
        if stall_if_triggered(&state, bytes, &mut marked) != Some(Commit::Reply) {
            let _ = watcher.wait_for(|state| !state.stalled).await;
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

fn stall_if_triggered(
    state: &watch::Sender<State>,
    bytes: &[u8],
    marked: &mut bool,
) -> Option<Commit> {
    let (marker, half) = state.borrow().stall_trigger?;
    let text = String::from_utf8_lossy(bytes);
    *marked |= text.contains(marker);
    (*marked && (marker.contains("COMMIT") || has_commit(&text))).then(|| {
        *marked = false;
        state.send_modify(|state| *state = State { stalled: true, stall_trigger: None, ..*state });
        half
    })
}

/// The word is also in the name of an isolation level, and in PostgreSQL's reply to a COMMIT.
fn has_commit(text: &str) -> bool {
    const REPLY_HEADER: &str = "C\0\0\0\x0b";
    text.match_indices("COMMIT")
        .any(|(at, _)| !text[at..].starts_with("COMMITTED") && !text[..at].ends_with(REPLY_HEADER))
}
