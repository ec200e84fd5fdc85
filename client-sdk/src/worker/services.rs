//! A worker's connections to the database, the lock service and the broker.

use std::sync::Arc;

use taskbell_backends::broker::Broker;
use taskbell_backends::lock::{self, LockScope, Locks};
use taskbell_backends::store::{LogStore, Store, StoreOptions, TableLocks};

use super::lock_service::LockService;
use crate::{Error, Settings};

/// Cheap to clone, so that several workers of one app can share the connections.
#[derive(Clone)]
pub(crate) struct Services {
    pub store: Store,
    /// Has its own pool, so that claims and handlers cannot delay renewals and heartbeats.
    pub renewals: Store,
    /// Has its own connection, so that a flood of lines delays nothing else.
    pub logs: LogStore,
    pub locks: Arc<dyn Locks>,
    pub lock_service: LockService,
    pub broker: Option<Arc<dyn Broker>>,
}

impl Services {
    /// Opens a main pool of `connections`. Renewals and table locks each get a separate pool of
    /// half that size.
    pub async fn open(settings: &Settings, connections: usize) -> Result<Self, Error> {
        let store = settings.open_store(connections).await?;
        let ttl = settings.lease;
        // A renewal that hangs must time out early enough to be retried within the lease.
        let short_timeout =
            StoreOptions { timeout: ttl / 3, ..StoreOptions::new(connections / 2, ttl) };
        let namespace = settings.namespace.clone();
        let app = settings.app_name().to_owned();
        let locks: Arc<dyn Locks> = match &settings.lock_url {
            Some(url) => lock::open(url, LockScope { namespace, app, ttl })?,
            None => Arc::new(TableLocks::new(store.with_own_pool(short_timeout), ttl)),
        };
        let broker = settings.open_broker()?;
        let lock_service = LockService::watch(locks.clone(), &store, settings).await?;
        Ok(Self {
            renewals: store.with_own_pool(short_timeout),
            logs: store.with_own_pool(StoreOptions::new(1, ttl)).logs(),
            store,
            locks,
            lock_service,
            broker,
        })
    }
}
