//! The server's only access to the SDK's internals. It is not part of the stable API.
//!
//! A [`WorkerProxy`] is a real worker whose handlers run in another process. It cannot stop such a
//! handler, nor see that it has stopped, so it records only what the remote side reports. Without a
//! report it abandons the run: the lease and the lock expire, unless a proxy for the same worker,
//! on any server, takes them over first.

mod context;
mod detached;
mod proxy;
mod run;
mod steps;

use std::time::Duration;

use taskbell_backends::lock::LockKind;
use taskbell_backends::store::{NewTask, Store};
use taskbell_core::limits::truncate;
use taskbell_core::secret::Secret;
use taskbell_core::task::definition::Definition;
use tokio::runtime::Handle;

pub use self::context::ContextExt;
pub use self::detached::{DetachExt, lease_states, may_detach};
pub use self::proxy::{Profile, WorkerProxy};
pub use self::run::{ClaimedRuns, RemoteOutcome, RemoteRun};
pub use self::steps::RemoteSteps;
pub use crate::transaction::CommitStatus;
pub use crate::worker::registry::Identity;
use crate::worker::services::Services;
use crate::{Client, Declared, Error, Settings};

const CONNECTIONS: usize = 8;
const MAX_LOCK_LOCATION_CHARS: usize = 32;

/// Returns the kind of lock service, with the Redis database or ZooKeeper root. It leaves out
/// the hosts, because one service can have many names.
pub fn lock_location(settings: &Settings) -> Result<String, Error> {
    let kind = LockKind::of(settings.lock_url.as_ref())?.as_str();
    let url = settings.lock_url.as_ref().map_or("", Secret::expose);
    let after_scheme = url.split(['?', '#']).next().and_then(|url| url.split_once("://"));
    let path = after_scheme.and_then(|(_, rest)| rest.rsplit('@').next()?.split_once('/'));
    Ok(match path.map(|(_, path)| path.trim_end_matches('/')) {
        None | Some("" | "0") => kind.to_owned(),
        Some(path) => truncate(&format!("{kind}/{path}"), MAX_LOCK_LOCATION_CHARS).to_owned(),
    })
}

/// The connections that all of an app's proxies share.
pub struct RemoteWorkers {
    client: Client,
    services: Services,
    runtime: Handle,
}

impl RemoteWorkers {
    pub async fn connect(settings: Settings) -> Result<Self, Error> {
        let client = Client::connect(settings).await?;
        let services = Services::open(&client.settings, CONNECTIONS).await?;
        Ok(Self { client, services, runtime: Handle::current() })
    }

    pub fn store(&self) -> &Store {
        &self.services.store
    }

    pub fn lease(&self) -> Duration {
        self.client.settings.lease
    }

    /// Declares a recurring task, like [`Draft::declare`](crate::Draft::declare).
    pub async fn declare(&self, id: &str, task: &Definition) -> Result<Declared, Error> {
        let (row, schedule) = task.checked(id)?;
        self.client.declare(&NewTask { row, schedule }).await
    }
}

impl Drop for RemoteWorkers {
    /// Keeps the lock connection open for two more leases. Closing a ZooKeeper session would free
    /// locks whose handlers are still running.
    fn drop(&mut self) {
        let locks = self.services.locks.clone();
        let wait = 2 * self.lease();
        self.runtime.spawn(async move {
            tokio::time::sleep(wait).await;
            drop(locks);
        });
    }
}
