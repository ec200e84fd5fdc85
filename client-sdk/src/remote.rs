//! Standing in for workers whose handlers run elsewhere. The server's gateways are built on this;
//! it is not a part of the SDK's stable API.
//!
//! A stand-in cannot stop a handler, nor see that it has stopped. So it records only what the
//! remote side answers. Without an answer it walks away: the lease and the lock run out by
//! themselves, unless a stand-in for the same worker, on any server, adopts them first.

mod proxy;
mod run;

use std::time::Duration;

use taskbell_backends::store::{NewTask, Store};
use taskbell_core::task::definition::Definition;
use tokio::runtime::Handle;

pub use self::proxy::{Profile, WorkerProxy};
pub(crate) use self::run::Fate;
pub use self::run::{Answer, RemoteRun, Runs};
pub use crate::worker::registry::Identity;
use crate::worker::services::Services;
use crate::{Client, Declared, Error, Settings};

const CONNECTIONS: usize = 8;

/// The connections that all of an app's stand-ins share.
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

    /// As [`Draft::declare`](crate::Draft::declare) does.
    pub async fn declare(&self, id: &str, task: &Definition) -> Result<Declared, Error> {
        let (row, schedule) = task.checked(id)?;
        self.client.declare(&NewTask { row, schedule }).await
    }
}

impl Drop for RemoteWorkers {
    /// Closing a ZooKeeper session would free locks whose handlers still run.
    fn drop(&mut self) {
        let (locks, wait) = (self.services.locks.clone(), 2 * self.lease());
        self.runtime.spawn(async move {
            tokio::time::sleep(wait).await;
            drop(locks);
        });
    }
}
