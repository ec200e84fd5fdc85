//! The locks that this process holds. An ephemeral node lasts as long as its session, so we give
//! up a lock that is not renewed ourselves.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until};

use super::nodes::Nodes;

const RETRY_RELEASE: Duration = Duration::from_millis(100);

struct Holding {
    nodes: Nodes,
    until: Instant,
    timer: AbortHandle,
}

/// By owner.
#[derive(Clone, Default)]
pub struct Holdings(Arc<Mutex<HashMap<String, Holding>>>);

impl Holdings {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Holding>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, owner: &str, nodes: Nodes, until: Instant) {
        let mut holdings = self.lock();
        let timer = tokio::spawn(self.clone().release_when_due(owner.to_owned())).abort_handle();
        holdings.insert(owner.to_owned(), Holding { nodes, until, timer });
    }

    /// `None` once the lock is given up.
    pub fn extend(&self, owner: &str, until: Instant) -> Option<Nodes> {
        let mut holdings = self.lock();
        let holding = holdings.get_mut(owner)?;
        holding.until = until.max(holding.until);
        Some(holding.nodes.clone())
    }

    pub fn forget(&self, owner: &str) -> Option<Nodes> {
        let holding = self.lock().remove(owner)?;
        holding.timer.abort();
        Some(holding.nodes)
    }

    async fn release_when_due(self, owner: String) {
        loop {
            let until = {
                let mut holdings = self.lock();
                match holdings.get(&owner) {
                    Some(holding) if holding.until > Instant::now() => Ok(holding.until),
                    _ => Err(holdings.remove(&owner)),
                }
            };
            match until {
                Ok(until) => sleep_until(until).await,
                Err(Some(holding)) => return release(&holding.nodes, &owner).await,
                Err(None) => return,
            }
        }
    }
}

/// Goes on until the node is gone, with its session if need be.
pub async fn release(nodes: &Nodes, owner: &str) {
    while nodes.release(owner).await.is_err() && !nodes.client.state().is_terminated() {
        sleep(RETRY_RELEASE).await;
    }
}
