//! A worker's connections.

use std::sync::Arc;

use taskbell_backends::broker::Broker;
use taskbell_backends::lock::{self, LockScope, Locks};
use taskbell_backends::store::{Store, StoreOptions, TableLocks};

use super::lock_service::LockService;
use crate::{Error, Settings};

/// Cheap to clone, so that the stand-ins of one app can share them.
#[derive(Clone)]
pub(crate) struct Services {
    pub store: Store,
    pub renewals: Store,
    pub locks: Arc<dyn Locks>,
    pub lock_service: LockService,
    pub broker: Option<Arc<dyn Broker>>,
}

impl Services {
    /// Renewals and table locks each get half as many `connections` again.
    pub async fn open(settings: &Settings, connections: usize) -> Result<Self, Error> {
        let store = settings.open_store(connections).await?;
        let ttl = settings.lease;
        // A renewal that hangs must fail in time for another to be tried.
        let prompt = StoreOptions { timeout: ttl / 3, ..StoreOptions::new(connections / 2, ttl) };
        let (namespace, app) = (settings.namespace.clone(), settings.app_name().to_owned());
        let locks: Arc<dyn Locks> = match &settings.lock_url {
            Some(url) => lock::open(url, LockScope { namespace, app, ttl })?,
            None => Arc::new(TableLocks::new(store.with_own_pool(prompt), ttl)),
        };
        let broker = settings.open_broker()?;
        let lock_service = LockService::watch(locks.clone(), &store, settings).await?;
        Ok(Self { renewals: store.with_own_pool(prompt), store, locks, lock_service, broker })
    }
}
