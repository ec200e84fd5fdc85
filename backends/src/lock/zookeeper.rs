//! Locks in ZooKeeper. Each is an ephemeral node, in a session whose timeout is the scope's `ttl`.

mod address;
mod held_locks;
mod nodes;
mod record;

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::{try_join, try_join_all};
use taskbell_core::name::Name;
use taskbell_core::secret::Secret;
use tokio::time::Instant;
use zookeeper_client::{Client, Error, SessionState};

pub use self::address::Address;
use self::held_locks::HeldLocks;
use self::nodes::Nodes;
use super::epoch::ServiceState;
use super::fairness::LockState;
use super::lazy_connection::LazyConnection;
use super::service::Service;
use super::{LockError, LockGrant, LockScope};

pub struct ZooKeeper {
    hosts: String,
    /// `<root>/<namespace>`.
    home: String,
    ttl: Duration,
    /// The shortest session timeout that a server has granted. By default, servers allow 2 to 20
    /// ticks.
    granted_millis: AtomicU64,
    connection: LazyConnection<Client, Error>,
    held_locks: HeldLocks,
}

impl ZooKeeper {
    pub fn new(url: &Secret, scope: &LockScope) -> Result<Self, LockError> {
        let Address { hosts, root } = Address::parse(url)?;
        Ok(Self {
            hosts,
            home: format!("{root}/{}", scope.namespace),
            ttl: scope.ttl,
            granted_millis: AtomicU64::new(u64::MAX),
            connection: LazyConnection::new(),
            held_locks: HeldLocks::default(),
        })
    }

    async fn client(&self) -> Result<Client, Error> {
        let connect = || {
            let connector = Client::connector().with_session_timeout(self.ttl).with_fail_eagerly();
            let hosts = self.hosts.clone();
            async move { connector.connect(&hosts).await }
        };
        let client = self.connection.get(|client| !client.state().is_terminated(), connect).await?;
        let granted = client.session_timeout().as_millis() as u64;
        self.granted_millis.fetch_min(granted, Ordering::Relaxed);
        Ok(client)
    }

    async fn nodes(&self, mutex: &Name) -> Result<Nodes, Error> {
        Ok(Nodes::new(self.client().await?, &self.home, mutex))
    }

    /// Tracks the lock if it was or may have been taken, and passes the result on.
    fn track(
        &self,
        held: &LockGrant,
        nodes: Nodes,
        taken: Result<bool, Error>,
    ) -> Result<bool, Error> {
        // The node may have been created even if the request failed.
        if taken != Ok(false) {
            self.held_locks.add(&held.owner, nodes, Instant::now() + self.ttl);
        }
        taken
    }

    async fn renew_one(&self, held: &LockGrant) -> Result<bool, Error> {
        let Some(nodes) = self.held_locks.extend(&held.owner, Instant::now() + self.ttl) else {
            return Ok(false);
        };
        let result = while_connected(&nodes.client, nodes.is_held_by(&held.owner)).await;
        result.or_else(
            |error| if nodes.client.state().is_terminated() { Ok(false) } else { Err(error) },
        )
    }
}

/// Runs `request`, but fails as soon as the client is disconnected. A disconnected client does not
/// know whether its session is alive, and would only queue the request.
async fn while_connected<T>(
    client: &Client,
    request: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let mut watcher = client.state_watcher();
    if watcher.state() != SessionState::SyncConnected {
        return Err(Error::ConnectionLoss);
    }
    tokio::select! {
        biased;
        result = request => result,
        _ = watcher.changed() => Err(Error::ConnectionLoss),
    }
}

#[async_trait]
impl Service for ZooKeeper {
    type Error = Error;

    async fn read(&self) -> Result<ServiceState, Error> {
        let client = self.client().await?;
        while_connected(&client, record::read(&client, &self.home)).await
    }

    async fn write(&self, old: &str, new: &str) -> Result<(), Error> {
        let client = self.client().await?;
        while_connected(&client, record::write(&client, &self.home, old, new)).await
    }

    async fn age(&self) -> Duration {
        let Ok(client) = self.client().await else { return Duration::ZERO };
        while_connected(&client, record::age(&client, &self.home)).await.unwrap_or_default()
    }

    async fn read_lock(&self, mutex: &Name) -> Result<(LockState, ServiceState), Error> {
        let nodes = self.nodes(mutex).await?;
        let reads = try_join(nodes.read_lock(), record::read(&nodes.client, &self.home));
        while_connected(&nodes.client, reads).await
    }

    async fn take(
        &self,
        held: &LockGrant,
        (_, before): &(LockState, ServiceState),
    ) -> Result<bool, Error> {
        let nodes = self.nodes(&held.mutex).await?;
        let taken = nodes.take(&held.mutex, &held.owner).await;
        if !self.track(held, nodes, taken)? {
            return Ok(false);
        }
        let after = self.read().await?;
        let is_intact = after.record == before.record && after.changes > before.changes;
        if !is_intact {
            self.release(held).await?;
        }
        Ok(is_intact)
    }

    async fn replace(&self, owner: &str, held: &LockGrant) -> Result<bool, Error> {
        let nodes = self.nodes(&held.mutex).await?;
        let taken = nodes.replace(owner, &held.owner).await;
        self.track(held, nodes, taken)
    }

    async fn renew(&self, held: &[LockGrant]) -> Result<Vec<bool>, Error> {
        try_join_all(held.iter().map(|held| self.renew_one(held))).await
    }

    async fn release(&self, held: &LockGrant) -> Result<(), Error> {
        if let Some(nodes) = self.held_locks.remove(&held.owner) {
            held_locks::release(&nodes, &held.owner).await;
        }
        Ok(())
    }

    async fn add_waiter(&self, mutex: &Name, app: &str) -> Result<(), Error> {
        self.nodes(mutex).await?.add_waiter(app).await
    }

    async fn remove_waiter(&self, mutex: &Name, app: &str) -> Result<(), Error> {
        self.nodes(mutex).await?.remove_waiter(app).await
    }

    fn validity(&self) -> Duration {
        self.ttl.min(Duration::from_millis(self.granted_millis.load(Ordering::Relaxed)))
    }
}

impl fmt::Display for ZooKeeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ZooKeeper at {}", self.hosts)
    }
}
