//! The locks behind `mutexId`.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use taskbell_core::name::Name;
use taskbell_core::secret::Secret;

/// One acquisition of a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Held {
    pub mutex: Name,
    /// Never reused, so that a late renewal or release cannot touch the next holder's lock.
    pub owner: String,
}

/// Who takes locks, and for how long they outlive their holder.
#[derive(Clone, Debug)]
pub struct LockScope {
    pub namespace: String,
    pub app: String,
    pub ttl: Duration,
}

/// Every call answers within a third of the scope's `ttl`, and may be dropped midway. An
/// implementation connects when first used and reconnects by itself.
#[async_trait]
pub trait Locks: Send + Sync {
    /// `None` if the lock is held, or if it is the turn of another app that has been waiting.
    async fn try_lock(&self, mutex: &Name) -> Result<Option<Held>, LockError>;

    /// Whether `try_lock` would succeed now.
    async fn is_free(&self, mutex: &Name) -> Result<bool, LockError>;

    /// Extends each lock, and says for each whether it is still held.
    async fn renew(&self, held: &[Held]) -> Result<Vec<bool>, LockError>;

    async fn release(&self, held: &Held) -> Result<(), LockError>;

    /// How long a lock is certain to last from the sending of the call that took or renewed it.
    /// It is the scope's `ttl` unless the service grants less.
    fn validity(&self) -> Duration;
}

#[derive(Debug, thiserror::Error)]
#[error("lock_url: {0}")]
pub struct LockError(pub(crate) String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    Table,
    Redis,
    ZooKeeper,
}

impl LockKind {
    /// Checks `lock_url` without connecting. No URL means a table in the app's database.
    pub fn of(url: Option<&Secret>) -> Result<Self, LockError> {
        let Some(url) = url else { return Ok(Self::Table) };
        match url.expose().split_once("://") {
            Some(("redis" | "rediss", _)) => Ok(Self::Redis),
            Some(("zk", _)) => Ok(Self::ZooKeeper),
            _ => Err(LockError("expected redis://host:6379 or zk://host:2181/root".into())),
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

/// The lock service that `url` names. It runs on the current Tokio runtime.
pub fn open(url: &Secret, _scope: LockScope) -> Result<Arc<dyn Locks>, LockError> {
    let kind = LockKind::of(Some(url))?;
    Err(LockError(format!("this build lacks the `{}` feature", kind.as_str())))
}
