//! Handles the queues whose first due task cannot be opened.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use taskbell_backends::log_limit::should_log;
use taskbell_backends::store::{DueQueue, Store, StoreError};
use taskbell_core::route::Route;
use tokio::time::Instant;
use tracing::warn;

use crate::scheduler::app::App;

/// A queue whose first task stays due for this long is logged as blocked.
const BLOCKED_AFTER: Duration = Duration::from_secs(5);
/// How often the queues whose first task stays due are searched for rows that replaced others.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
const MAX_QUEUES_PER_SEARCH: usize = 16;

/// A queue's route, priority and first due time. It stays the same until the first task is opened.
type HeadKey = (Route, u8, Option<Timestamp>);

pub(super) struct BlockedQueues<'a> {
    app: &'a App,
    store: &'a Store,
    /// The queues that could not be opened, and since when.
    blocked: HashMap<HeadKey, Instant>,
    /// The queues that were due at the last search for replaced rows.
    due_at_last_search: HashSet<HeadKey>,
    last_search: Instant,
}

impl<'a> BlockedQueues<'a> {
    pub fn new(app: &'a App, store: &'a Store) -> Self {
        Self {
            app,
            store,
            blocked: HashMap::new(),
            due_at_last_search: HashSet::new(),
            last_search: Instant::now(),
        }
    }

    /// Reconciles the due tasks whose row replaced another. Such a task cannot be opened while the
    /// old row has runs, and among many runs the regular scan for edits would be slow to find them.
    pub async fn reconcile_replaced(&mut self, queues: Vec<&DueQueue>) -> Result<(), StoreError> {
        if self.last_search.elapsed() < SEARCH_INTERVAL {
            return Ok(());
        }
        let queues = || queues.iter().copied();
        let heads = queues().map(head_of).collect();
        let earlier = std::mem::replace(&mut self.due_at_last_search, heads);
        self.last_search = Instant::now();
        let still_due =
            queues().filter(|queue| earlier.contains(&head_of(queue))).take(MAX_QUEUES_PER_SEARCH);
        let still_due: Vec<_> = still_due.cloned().collect();
        if still_due.is_empty() {
            return Ok(());
        }
        self.app
            .reconcile(self.store, &self.store.runs().tasks_blocked_by_old_runs(&still_due).await?)
            .await
    }

    /// Logs the queues that stay blocked. Another server's batch also locks rows briefly, so a
    /// queue counts as blocked only if its first task does not change.
    pub async fn log(&mut self, queues: &[(DueQueue, usize)]) -> Result<(), StoreError> {
        let controls = self.store.controls().load().await?;
        let mut seen = std::mem::take(&mut self.blocked);
        for (queue, _) in queues.iter().filter(|(queue, _)| !controls.holds(&queue.route.task_type))
        {
            let app = self.app.name.as_str();
            let route = &queue.route;
            let head = head_of(queue);
            let since = seen.remove(&head).unwrap_or_else(Instant::now);
            self.blocked.insert(head, since);
            if since.elapsed() > BLOCKED_AFTER && should_log(&[app, "blocked", &route.key()]) {
                warn!(
                    app,
                    "a due task of {route} cannot be opened: its row is locked, a trigger or \
                     constraint refuses its update, or it has replaced one whose handler is still \
                     running"
                );
            }
        }
        Ok(())
    }
}

fn head_of(queue: &DueQueue) -> HeadKey {
    (queue.route.clone(), queue.priority, queue.since)
}
