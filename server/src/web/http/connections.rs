//! Tracks a listener's open connections, and chooses which one to close when there are too many.
//!
//! A connection is authenticated from the moment that a request on it shows valid credentials until
//! its next request, which behind a proxy may come from someone else. All other connections are
//! anonymous. Their number is limited by closing old ones, because refusing new ones would also
//! shut out health probes and users.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::Request;
use taskbell_backends::log_limit::should_log;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::warn;

/// How long an anonymous client has to send a request's headers, and then again its body.
pub const ANONYMOUS_TIMEOUT: Duration = Duration::from_secs(10);
/// The idle timeout of an authenticated connection. It is longer than a proxy's usual one, so that
/// the proxy closes the connection first.
const AUTHENTICATED_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_ANONYMOUS: usize = 512;
/// No connection is evicted before this age. This also limits the rate at which a flood of
/// connections is accepted.
const MIN_AGE: Duration = Duration::from_millis(250);

/// The network that counts as one client: an IPv4 address, or an IPv6 /64, within which a host can
/// pick any address.
pub fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

pub struct Connections {
    max: usize,
    table: Mutex<Table>,
    released: Notify,
}

#[derive(Default)]
struct Table {
    open: usize,
    authenticated: usize,
    /// The tokens that close anonymous connections, by network and then by the time of the last
    /// request and the connection's id. Connections that are already closing are left out.
    anonymous: HashMap<IpAddr, BTreeMap<(Instant, u64), CancellationToken>>,
    last_id: u64,
}

impl Table {
    fn remove_anonymous(&mut self, network: IpAddr, key: (Instant, u64)) {
        let Some(of_network) = self.anonymous.get_mut(&network) else { return };
        of_network.remove(&key);
        if of_network.is_empty() {
            self.anonymous.remove(&network);
        }
    }

    /// Closes the oldest anonymous connection of the network that has the most. If that connection
    /// is younger than `MIN_AGE`, returns the time to wait instead.
    fn close_one(&mut self) -> Result<(), Duration> {
        let oldest = self.anonymous.iter().filter_map(|(network, of_network)| {
            let (key, close) = of_network.first_key_value()?;
            Some((of_network.len(), *key, *network, close))
        });
        let chosen = oldest.max_by_key(|(count, key, ..)| (*count, Reverse(*key)));
        let (_, key, network, close) = chosen.ok_or(MIN_AGE)?;
        if let Some(wait) = MIN_AGE.checked_sub(key.0.elapsed()) {
            return Err(wait);
        }
        close.cancel();
        self.remove_anonymous(network, key);
        Ok(())
    }
}

impl Connections {
    pub fn new(max: usize) -> Arc<Self> {
        Arc::new(Self { max, table: Mutex::default(), released: Notify::new() })
    }

    /// Registers a new connection, after waiting until there is room for it.
    pub async fn add(self: &Arc<Self>, address: IpAddr) -> Connection {
        while let Some(wait) = self.make_room() {
            if should_log(&["connections"]) {
                warn!("too many connections are open; closing old unauthenticated ones");
            }
            let _ = timeout(wait, self.released.notified()).await;
        }
        let id = {
            let mut table = self.table.lock().unwrap();
            table.open += 1;
            table.last_id += 1;
            table.last_id
        };
        let state = State { kind: None, idle_since: Some(Instant::now()) };
        let close = CancellationToken::new();
        let entry =
            Entry { connections: self.clone(), id, address, close, state: Mutex::new(state) };
        entry.set_kind(Some(Kind::Anonymous(Instant::now())));
        Connection(Arc::new(entry))
    }

    /// Returns `None` if there is room for a new connection. Otherwise it starts closing old ones,
    /// and returns how long to wait for them.
    fn make_room(&self) -> Option<Duration> {
        let mut table = self.table.lock().unwrap();
        let max_anonymous = MAX_ANONYMOUS.min(self.max.saturating_sub(table.authenticated));
        if table.open - table.authenticated < max_anonymous {
            return None;
        }
        // A closing connection counts until its socket is closed. Close several at a time, or on a
        // busy runtime each new connection would wait for one task to be scheduled.
        let mut remaining: usize = table.anonymous.values().map(BTreeMap::len).sum();
        while remaining >= max_anonymous - max_anonymous / 16 {
            match table.close_one() {
                Ok(()) => remaining -= 1,
                Err(wait) => return Some(wait),
            }
        }
        Some(MIN_AGE)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Anonymous since this time.
    Anonymous(Instant),
    Authenticated,
}

struct State {
    /// `None` while the connection is not in the table.
    kind: Option<Kind>,
    /// `None` while a request is being handled.
    idle_since: Option<Instant>,
}

struct Entry {
    connections: Arc<Connections>,
    id: u64,
    address: IpAddr,
    close: CancellationToken,
    state: Mutex<State>,
}

impl Entry {
    fn set_kind(&self, kind: Option<Kind>) {
        let mut state = self.state.lock().unwrap();
        let mut table = self.connections.table.lock().unwrap();
        let network = network_of(self.address);
        // Keep an eighth of the connections anonymous, so that health probes always find room.
        let is_full = table.authenticated >= self.connections.max - self.connections.max / 8;
        if kind == Some(Kind::Authenticated) && is_full {
            return;
        }
        match std::mem::replace(&mut state.kind, kind) {
            Some(Kind::Anonymous(since)) => table.remove_anonymous(network, (since, self.id)),
            Some(Kind::Authenticated) => table.authenticated -= 1,
            None => {}
        }
        match kind {
            Some(Kind::Anonymous(since)) if !self.close.is_cancelled() => {
                let of_network = table.anonymous.entry(network).or_default();
                of_network.insert((since, self.id), self.close.clone());
            }
            Some(Kind::Anonymous(_)) => {}
            Some(Kind::Authenticated) => table.authenticated += 1,
            None => table.open -= 1,
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.set_kind(None);
        self.connections.released.notify_one();
    }
}

/// A handle to a connection, which counts as open until the last clone is dropped.
#[derive(Clone)]
pub struct Connection(Arc<Entry>);

impl Connection {
    pub fn of(request: &Request) -> Self {
        request.extensions().get().cloned().expect("the listener gives each request its connection")
    }

    pub fn address(&self) -> IpAddr {
        self.0.address
    }

    /// Records that the current request has shown valid credentials.
    pub fn authenticate(&self) {
        self.0.set_kind(Some(Kind::Authenticated));
    }

    pub fn make_anonymous(&self) {
        self.0.set_kind(Some(Kind::Anonymous(Instant::now())));
    }

    pub(super) fn is_authenticated(&self) -> bool {
        self.0.state.lock().unwrap().kind == Some(Kind::Authenticated)
    }

    pub(super) fn set_idle(&self, is_idle: bool) {
        self.0.state.lock().unwrap().idle_since = is_idle.then(Instant::now);
    }

    /// Resolves when the connection must be closed to make room for new ones.
    pub async fn evicted(&self) {
        self.0.close.cancelled().await;
    }

    /// Resolves when the client has taken too long to read a response and send the next headers.
    pub(super) async fn timed_out(&self) {
        loop {
            let timeout =
                if self.is_authenticated() { AUTHENTICATED_TIMEOUT } else { ANONYMOUS_TIMEOUT };
            let deadline = self.0.state.lock().unwrap().idle_since.map(|since| since + timeout);
            // Any deadline that is set from now on is later than this, so sleeping until then
            // misses none.
            let next_check = Instant::now() + ANONYMOUS_TIMEOUT;
            match deadline {
                Some(deadline) if deadline <= Instant::now() => return,
                _ => sleep_until(deadline.map_or(next_check, |at| at.min(next_check))).await,
            }
        }
    }
}
