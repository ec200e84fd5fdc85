//! The open connections of one listener, and which of them gives way to a new one.
//!
//! A connection is authenticated from when a request on it shows valid credentials until its next
//! request, which behind a proxy may be someone else's. The others are anonymous. Their number is
//! limited by closing old ones, since refusing new ones would shut out probes and users too.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::Request;
use taskbell_backends::backoff::should_log;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::warn;

/// For a request's headers, and again for its body.
pub const ANONYMOUS_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than proxies usually keep an idle connection, so that they are the ones to close it.
const AUTHENTICATED_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_ANONYMOUS: usize = 512;
/// Every connection gets this long. It also bounds the rate at which a flood is accepted.
const MIN_AGE: Duration = Duration::from_millis(250);

/// What counts as one client: an IPv4 address, or the /64 in which an IPv6 host picks its own.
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
    /// By network, and then by the time of their last request and their id. Without those that
    /// have been told to close.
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

    /// Closes the oldest of the network that has the most, or says how long it is too young for.
    fn close_one(&mut self) -> Result<(), Duration> {
        let oldest = self.anonymous.iter().filter_map(|(network, all)| {
            all.first_key_value().map(|(key, close)| (all.len(), *key, *network, close))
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

    /// Waits until there is room for it.
    pub async fn add(self: &Arc<Self>, address: IpAddr) -> Connection {
        while let Some(wait) = self.make_room() {
            if should_log(&["connections"]) {
                warn!("too many connections are open; closing old ones that have no credentials");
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
        let (all, close) = (self.clone(), CancellationToken::new());
        let entry = Entry { all, id, address, close, state: Mutex::new(state) };
        entry.set_kind(Some(Kind::Anonymous(Instant::now())));
        Connection(Arc::new(entry))
    }

    /// How long to wait for a connection to end, if there is no room yet.
    fn make_room(&self) -> Option<Duration> {
        let mut table = self.table.lock().unwrap();
        let max_anonymous = MAX_ANONYMOUS.min(self.max.saturating_sub(table.authenticated));
        if table.open - table.authenticated < max_anonymous {
            return None;
        }
        // Those that are closing count until their sockets are closed. Several close at a time, or
        // each new connection would wait for one task's turn on a busy runtime.
        let mut staying: usize = table.anonymous.values().map(BTreeMap::len).sum();
        while staying >= max_anonymous - max_anonymous / 16 {
            match table.close_one() {
                Ok(()) => staying -= 1,
                Err(wait) => return Some(wait),
            }
        }
        Some(MIN_AGE)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Since then.
    Anonymous(Instant),
    Authenticated,
}

struct State {
    /// None while it is not in the table.
    kind: Option<Kind>,
    /// None while a request is being handled.
    idle_since: Option<Instant>,
}

struct Entry {
    all: Arc<Connections>,
    id: u64,
    address: IpAddr,
    close: CancellationToken,
    state: Mutex<State>,
}

impl Entry {
    fn set_kind(&self, kind: Option<Kind>) {
        let mut state = self.state.lock().unwrap();
        let mut table = self.all.table.lock().unwrap();
        let network = network_of(self.address);
        // Some room is always left for probes.
        let is_full = table.authenticated >= self.all.max - self.all.max / 8;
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
        self.all.released.notify_one();
    }
}

/// It counts as open until its last clone is dropped.
#[derive(Clone)]
pub struct Connection(Arc<Entry>);

impl Connection {
    pub fn of(request: &Request) -> Self {
        request.extensions().get().cloned().expect("the listener gives each request its connection")
    }

    pub fn address(&self) -> IpAddr {
        self.0.address
    }

    /// The present request has shown valid credentials.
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

    /// Resolves when it must be closed to make room.
    pub async fn evicted(&self) {
        self.0.close.cancelled().await;
    }

    /// Resolves when the client has taken too long to read a response and send the next headers.
    pub(super) async fn timed_out(&self) {
        loop {
            let timeout = match self.is_authenticated() {
                true => AUTHENTICATED_TIMEOUT,
                false => ANONYMOUS_TIMEOUT,
            };
            let deadline = self.0.state.lock().unwrap().idle_since.map(|since| since + timeout);
            // No deadline that is set from now on is earlier than this.
            let next_look = Instant::now() + ANONYMOUS_TIMEOUT;
            match deadline {
                Some(deadline) if deadline <= Instant::now() => return,
                _ => sleep_until(deadline.map_or(next_look, |it| it.min(next_look))).await,
            }
        }
    }
}
