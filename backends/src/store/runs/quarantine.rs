//! The tasks whose writes have failed. A server's stages skip them, and `retrier` tries them again.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;
use tokio::time::Instant;

use super::committed::WriteFailure;

/// The most tasks that can be quarantined. Further ones stay in the normal batches.
const MAX_TASKS: usize = 10_000;

/// The set of quarantined tasks. It is always empty in a store that has no retrier.
#[derive(Clone, Default)]
pub(super) struct Quarantine(pub(super) Option<Arc<QuarantinedTasks>>);

#[derive(Default)]
pub(super) struct QuarantinedTasks {
    pub tasks: Mutex<BTreeMap<String, Retry>>,
    pub added: Notify,
}

pub(super) struct Retry {
    pub at: Instant,
    pub has_timed_out: bool,
}

impl Quarantine {
    pub fn add<'a>(&self, ids: impl IntoIterator<Item = &'a str>, failure: &WriteFailure) {
        let Some(shared) = &self.0 else { return };
        let mut tasks = shared.tasks.lock().unwrap();
        for id in ids {
            if tasks.len() < MAX_TASKS && !tasks.contains_key(id) {
                let has_timed_out = *failure == WriteFailure::Timeout;
                tasks.insert(id.to_owned(), Retry { at: Instant::now(), has_timed_out });
                shared.added.notify_one();
            }
        }
    }

    #[cfg(feature = "scheduler")]
    pub fn ids(&self) -> Vec<String> {
        let ids =
            |shared: &Arc<QuarantinedTasks>| shared.tasks.lock().unwrap().keys().cloned().collect();
        self.0.as_ref().map(ids).unwrap_or_default()
    }

    pub fn contains(&self, id: &str) -> bool {
        self.0.as_ref().is_some_and(|shared| shared.tasks.lock().unwrap().contains_key(id))
    }
}
