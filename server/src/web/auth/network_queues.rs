//! A queue for each network, so that a flood of sign-ins from one does not delay the others.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

#[derive(Default)]
pub(super) struct NetworkQueues(Mutex<HashMap<IpAddr, Weak<AsyncMutex<()>>>>);

impl NetworkQueues {
    /// Waits until the earlier sign-ins from this network have dropped their guards.
    pub async fn wait(&self, network: IpAddr) -> OwnedMutexGuard<()> {
        self.queue_of(network).lock_owned().await
    }

    fn queue_of(&self, network: IpAddr) -> Arc<AsyncMutex<()>> {
        let mut queues = self.0.lock().unwrap();
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(&network).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(network, Arc::downgrade(&queue));
        queue
    }
}
