//! The locks that this process holds. An ephemeral node lasts as long as its session, so this
//! process must itself release a lock that is not renewed in time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until};
use zookeeper_client::Error;

use super::nodes::Nodes;

const RELEASE_RETRY_DELAY: Duration = Duration::from_millis(100);

struct Entry {
    nodes: Nodes,
    until: Instant,
    timer: AbortHandle,
}

/// By owner.
#[derive(Clone, Default)]
pub struct HeldLocks(Arc<Mutex<HashMap<String, Entry>>>);

impl HeldLocks {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, owner: &str, nodes: Nodes, until: Instant) {
        let mut entries = self.lock();
        let timer = tokio::spawn(self.clone().release_when_due(owner.to_owned())).abort_handle();
        entries.insert(owner.to_owned(), Entry { nodes, until, timer });
    }

    /// Extends a lock. Returns `None` if it has already been released.
    pub fn extend(&self, owner: &str, until: Instant) -> Option<Nodes> {
        let mut entries = self.lock();
        let entry = entries.get_mut(owner)?;
        entry.until = until.max(entry.until);
        Some(entry.nodes.clone())
    }

    pub fn remove(&self, owner: &str) -> Option<Nodes> {
        let entry = self.lock().remove(owner)?;
        entry.timer.abort();
        Some(entry.nodes)
    }

    async fn release_when_due(self, owner: String) {
        let expired = loop {
            let until = {
                let mut entries = self.lock();
                match entries.get(&owner) {
                    Some(entry) if entry.until > Instant::now() => entry.until,
                    _ => break entries.remove(&owner),
                }
            };
            sleep_until(until).await;
        };
        if let Some(entry) = expired {
            release(&entry.nodes, &owner).await;
        }
    }
}

/// Retries until the node is deleted, or has disappeared with its session, or is forbidden.
pub async fn release(nodes: &Nodes, owner: &str) {
    let may_pass = |error| error != Error::NoAuth;
    while nodes.release(owner).await.is_err_and(may_pass) && !nodes.client.state().is_terminated() {
        sleep(RELEASE_RETRY_DELAY).await;
    }
}
