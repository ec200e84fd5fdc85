//! The distributed locks behind `mutexId`.
//!
//! [`Locks`] is the interface. The store implements it on the `TaskLock` table, and `service`
//! implements it on `redis` and `zookeeper`.

#[cfg(any(feature = "redis", feature = "zookeeper"))]
mod epoch;
pub(crate) mod expiry;
#[cfg(any(feature = "redis", feature = "zookeeper"))]
mod fairness;
mod identity;
#[cfg(any(feature = "redis", feature = "zookeeper"))]
mod lazy_connection;
#[cfg(feature = "redis")]
mod redis;
#[cfg(any(feature = "redis", feature = "zookeeper"))]
mod service;
#[cfg(feature = "admin")]
mod survey;
#[cfg(feature = "zookeeper")]
mod zookeeper;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use taskbell_core::name::Name;
use taskbell_core::secret::Secret;

pub use self::identity::{Connectivity, Identity, Inspection, LockStatus};
#[cfg(feature = "redis")]
pub use self::redis::info as redis_info;
#[cfg(feature = "admin")]
pub use self::survey::{Problem, Survey};

/// The TTL that is assumed for an unknown holder. It equals the default lease.
pub(crate) const DEFAULT_TTL: Duration = Duration::from_secs(10);

/// One acquisition of a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockGrant {
    pub mutex: Name,
    /// Never reused, so that a late renewal or release cannot touch the next holder's lock.
    pub owner: String,
}

/// Which app takes the locks, and how long a lock lasts without renewal.
#[derive(Clone, Debug)]
pub struct LockScope {
    pub namespace: String,
    pub app: String,
    pub ttl: Duration,
}

/// A lock provider. Every call returns within a third of the scope's `ttl`, and may be dropped
/// midway. An implementation connects on first use and reconnects by itself.
#[async_trait]
pub trait Locks: Send + Sync {
    /// Detects whether the service has lost state, and returns its identity. After a loss, no lock
    /// is granted until the old holders have stopped.
    ///
    /// A worker calls this before it takes locks, and then twice a second if it uses a service.
    /// `earlier` is the identity that the app's workers knew before this process started. The table
    /// has no identity.
    async fn check_in(&self, earlier: Option<&Identity>) -> Result<Option<Identity>, LockError>;

    /// Reads the epoch that workers have recorded in the service, if any. It changes nothing.
    async fn inspect(&self) -> Result<Option<Inspection>, LockError>;

    /// Returns `None` if the lock is or may be held, or if another app has waited for it and is
    /// next.
    async fn try_lock(&self, mutex: &Name) -> Result<Option<LockGrant>, LockError>;

    /// Atomically transfers a held lock from any process to a new owner. Returns `None` if `before`
    /// no longer holds it.
    async fn take_over(&self, before: &LockGrant) -> Result<Option<LockGrant>, LockError>;

    /// Whether `try_lock` would succeed now. This does not register the app as a waiter.
    async fn is_free(&self, mutex: &Name) -> Result<bool, LockError>;

    /// Extends each lock, and returns for each whether it is still held. A lock must be renewed and
    /// released through the same `Locks` value that took it.
    async fn renew(&self, held: &[LockGrant]) -> Result<Vec<bool>, LockError>;

    async fn release(&self, held: &LockGrant) -> Result<(), LockError>;

    /// How long a lock is guaranteed to last, from when the call that took or renewed it was sent.
    /// It is the scope's `ttl` unless the service grants less.
    fn validity(&self) -> Duration;
}

/// Lets the store ask the worker whether a handler's transaction may still commit.
pub trait CommitGuard: Send + Sync {
    /// Resolves once the transaction may no longer commit. That cancels its wait for the task's
    /// row.
    fn expired(&self) -> BoxFuture<'_, ()>;

    /// If the run has a mutex, how long a COMMIT may take to reach the database. A limit is needed
    /// because a lock service cannot reject a late COMMIT.
    fn commit_timeout(&self) -> Option<Duration>;

    /// Returns false if the transaction may not commit. Otherwise the mutex is kept until
    /// `committed` is called or `timeout` has passed.
    fn begin_commit(&self, timeout: Option<Duration>) -> bool;

    fn committed(&self);
}

#[derive(Debug, thiserror::Error)]
#[error("lock_url: {0}")]
pub struct LockError(pub(crate) String);

impl LockError {
    /// Returns the message without the setting's name.
    pub fn into_cause(self) -> String {
        self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    Table,
    Redis,
    ZooKeeper,
}

impl LockKind {
    /// Reads the scheme of `lock_url`. No URL means a table in the app's database.
    pub fn of(url: Option<&Secret>) -> Result<Self, LockError> {
        let Some(url) = url else { return Ok(Self::Table) };
        let scheme = url.expose().split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        match scheme.as_deref() {
            Some("redis" | "redis-sentinel" | "redis-cluster") => Ok(Self::Redis),
            Some("rediss" | "rediss-sentinel" | "rediss-cluster") => Ok(Self::Redis),
            Some("zk" | "zks") => Ok(Self::ZooKeeper),
            _ => Err(LockError(
                "expected redis://host:6379 or zk://host:2181/root; the other schemes are \
                 redis-sentinel, redis-cluster and, for TLS, rediss, rediss-sentinel, \
                 rediss-cluster and zks"
                    .into(),
            )),
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Table => "table",
            Self::Redis => "redis",
            Self::ZooKeeper => "zookeeper",
        }
    }
}

/// Checks `lock_url` without connecting. If it is more than one server's address, returns what it
/// sets, without its secrets.
#[cfg(feature = "admin")]
pub fn check_url(url: &Secret) -> Result<Option<String>, LockError> {
    match LockKind::of(Some(url))? {
        #[cfg(feature = "redis")]
        LockKind::Redis => {
            let target = redis::Target::parse(url)?;
            Ok((!target.is_single()).then(|| target.to_string()))
        }
        #[cfg(feature = "zookeeper")]
        LockKind::ZooKeeper => {
            let target = zookeeper::Target::parse(url)?;
            Ok(match &target.login {
                zookeeper::Login::None => (target.addresses.len() > 1).then(|| target.to_string()),
                login => Some(format!("{target}, with a {} login", login.scheme())),
            })
        }
        kind => Err(not_built(kind)),
    }
}

/// Checks each server of the service, and how they are set up. Returns `None` if the URL is just
/// one server's address.
#[cfg(feature = "admin")]
#[cfg_attr(not(any(feature = "redis", feature = "zookeeper")), allow(unused_variables))]
pub async fn survey(url: &Secret, scope: &LockScope) -> Result<Option<Survey>, LockError> {
    match LockKind::of(Some(url))? {
        #[cfg(feature = "redis")]
        LockKind::Redis => Ok(redis::survey::survey(&redis::Redis::new(url, scope)?).await),
        #[cfg(feature = "zookeeper")]
        LockKind::ZooKeeper => {
            let zookeeper = zookeeper::ZooKeeper::new(url, scope)?;
            Ok(zookeeper::survey::survey(&zookeeper, scope.ttl / 3).await)
        }
        kind => Err(not_built(kind)),
    }
}

/// Creates the client for `url`. Its work runs on the current Tokio runtime, even if it is later
/// called from another.
#[cfg_attr(not(any(feature = "redis", feature = "zookeeper")), allow(unused_variables))]
pub fn open(url: &Secret, scope: LockScope) -> Result<Arc<dyn Locks>, LockError> {
    match LockKind::of(Some(url))? {
        #[cfg(feature = "redis")]
        LockKind::Redis => Ok(service::locks(redis::Redis::new(url, &scope)?, scope)),
        #[cfg(feature = "zookeeper")]
        LockKind::ZooKeeper => Ok(service::locks(zookeeper::ZooKeeper::new(url, &scope)?, scope)),
        kind => Err(not_built(kind)),
    }
}

fn not_built(kind: LockKind) -> LockError {
    LockError(format!("this build lacks the `{}` feature", kind.as_str()))
}
