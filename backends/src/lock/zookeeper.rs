//! Locks in ZooKeeper. Each is an ephemeral node, in a session whose timeout is the scope's `ttl`.

mod held_locks;
mod nodes;
mod record;
mod session;
#[cfg(feature = "admin")]
pub mod survey;
mod target;
#[cfg(feature = "zookeeper-tls")]
mod tls;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::{try_join, try_join_all};
use taskbell_core::name::Name;
use taskbell_core::secret::Secret;
use tokio::time::Instant;
use zookeeper_client::{Client, Error, SessionState};

use self::held_locks::HeldLocks;
use self::nodes::Nodes;
use self::session::Session;
pub use self::target::{Login, Target};
use super::epoch::ServiceState;
use super::fairness::LockState;
use super::lazy_connection::LazyConnection;
use super::service::{Failure, Service, ServiceResult};
use super::{LockError, LockGrant, LockScope};

pub struct ZooKeeper {
    target: Arc<Target>,
    /// `<root>/<namespace>`.
    home: String,
    ttl: Duration,
    /// The shortest session timeout that a server has granted. By default, servers allow 2 to 20
    /// ticks.
    granted_millis: AtomicU64,
    connection: LazyConnection<Session, Failure>,
    held_locks: HeldLocks,
}

impl ZooKeeper {
    pub fn new(url: &Secret, scope: &LockScope) -> Result<Self, LockError> {
        let target = Target::parse(url)?;
        Ok(Self {
            home: format!("{}/{}", target.root, scope.namespace),
            target: Arc::new(target),
            ttl: scope.ttl,
            granted_millis: AtomicU64::new(u64::MAX),
            connection: LazyConnection::new(),
            held_locks: HeldLocks::default(),
        })
    }

    async fn session(&self) -> ServiceResult<Session> {
        let open = || {
            let (target, home, ttl) = (self.target.clone(), self.home.clone(), self.ttl);
            async move { Session::open(&target, &home, ttl).await }
        };
        let session = self.connection.get(|it| !it.client.state().is_terminated(), open).await?;
        let granted = session.client.session_timeout().as_millis() as u64;
        self.granted_millis.fetch_min(granted, Ordering::Relaxed);
        Ok(session)
    }

    async fn nodes(&self, mutex: &Name) -> ServiceResult<Nodes> {
        let session = self.session().await?;
        Ok(Nodes::new(session.client.clone(), session.acl(), &self.home, mutex))
    }

    /// Tracks the lock if it was or may have been taken, and passes the result on.
    fn track(
        &self,
        held: &LockGrant,
        nodes: Nodes,
        taken: Result<bool, Error>,
    ) -> ServiceResult<bool> {
        // The node may have been created even if the request failed.
        if taken != Ok(false) {
            self.held_locks.add(&held.owner, nodes, Instant::now() + self.ttl);
        }
        Ok(taken?)
    }

    async fn renew_one(&self, held: &LockGrant) -> ServiceResult<bool> {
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
) -> ServiceResult<T> {
    let mut watcher = client.state_watcher();
    if watcher.state() != SessionState::SyncConnected {
        return Err(Error::ConnectionLoss.into());
    }
    tokio::select! {
        biased;
        result = request => Ok(result?),
        _ = watcher.changed() => Err(Error::ConnectionLoss.into()),
    }
}

#[async_trait]
impl Service for ZooKeeper {
    async fn prepare(&self) -> ServiceResult<()> {
        let session = self.session().await?;
        while_connected(&session.client, session.protect(&self.home, &self.target.login)).await
    }

    async fn read(&self) -> ServiceResult<ServiceState> {
        let client = self.session().await?.client;
        while_connected(&client, record::read(&client, &self.home)).await
    }

    async fn write(&self, old: &str, new: &str) -> ServiceResult<()> {
        let session = self.session().await?;
        while_connected(&session.client, record::write(&session, &self.home, old, new)).await
    }

    async fn age(&self) -> Duration {
        let Ok(session) = self.session().await else { return Duration::ZERO };
        while_connected(&session.client, record::age(&session, &self.home))
            .await
            .unwrap_or_default()
    }

    async fn read_lock(&self, mutex: &Name) -> ServiceResult<(LockState, ServiceState)> {
        let nodes = self.nodes(mutex).await?;
        let reads = try_join(nodes.read_lock(), record::read(&nodes.client, &self.home));
        while_connected(&nodes.client, reads).await
    }

    async fn take(
        &self,
        held: &LockGrant,
        (_, before): &(LockState, ServiceState),
    ) -> ServiceResult<bool> {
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

    async fn replace(&self, owner: &str, held: &LockGrant) -> ServiceResult<bool> {
        let nodes = self.nodes(&held.mutex).await?;
        let taken = nodes.replace(owner, &held.owner).await;
        self.track(held, nodes, taken)
    }

    async fn renew(&self, held: &[LockGrant]) -> ServiceResult<Vec<bool>> {
        try_join_all(held.iter().map(|held| self.renew_one(held))).await
    }

    async fn release(&self, held: &LockGrant) -> ServiceResult<()> {
        if let Some(nodes) = self.held_locks.remove(&held.owner) {
            held_locks::release(&nodes, &held.owner).await;
        }
        Ok(())
    }

    async fn add_waiter(&self, mutex: &Name, app: &str) -> ServiceResult<()> {
        Ok(self.nodes(mutex).await?.add_waiter(app).await?)
    }

    async fn remove_waiter(&self, mutex: &Name, app: &str) -> ServiceResult<()> {
        Ok(self.nodes(mutex).await?.remove_waiter(app).await?)
    }

    fn validity(&self) -> Duration {
        self.ttl.min(Duration::from_millis(self.granted_millis.load(Ordering::Relaxed)))
    }
}

impl fmt::Display for ZooKeeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.target.fmt(f)
    }
}

/// `Target::parse` refuses a URL that would lead here.
#[cfg(not(feature = "zookeeper-tls"))]
mod tls {
    use zookeeper_client::{Client, Connector};

    use super::target::TlsFiles;
    use super::{Failure, ServiceResult};
    use crate::connect::url::Address;

    pub async fn connect(_: Connector, _: &TlsFiles, _: &[Address]) -> ServiceResult<Client> {
        Err(Failure("this build lacks the `zookeeper-tls` feature".into()))
    }
}
