//! Retrying the stages of quarantined tasks, on a connection of their own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};

use super::RunStore;
use super::changes::WriteLimits;
use super::committed::{Committed, WriteFailure};
use super::quarantine::{Quarantine, QuarantinedTasks, Retry};
use crate::db::pool::StoreOptions;
use crate::store::Result;

const BATCH: usize = 250;
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// A pass that has taken this long starts no further stage.
const MAX_PASS_TIME: Duration = Duration::from_secs(3);
/// A write that timed out may only be slow, so occasionally one task is retried with this timeout.
const LONG_TIMEOUT: Duration = Duration::from_secs(5);
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// The stages that a quarantined task may be waiting for.
#[derive(Clone, Copy)]
enum Stage {
    Finish,
    Reconcile,
    OpenExtra,
    Open,
}

/// Retries the tasks that its store has quarantined.
pub struct Retrier {
    shared: Arc<QuarantinedTasks>,
    store: RunStore,
    options: StoreOptions,
    next_pass: Instant,
    next_long_try: Instant,
}

impl RunStore {
    /// Makes this handle and its later clones quarantine tasks. `options` are for the retries.
    pub(in crate::store) fn start_quarantine(&mut self, options: StoreOptions) -> Retrier {
        // Clone the store first, so that the retrier's own stages do not skip quarantined tasks.
        let store = self.on(self.db.with_own_pool(options));
        let shared = Arc::<QuarantinedTasks>::default();
        self.writer.quarantine = Quarantine(Some(shared.clone()));
        Retrier { shared, store, options, next_pass: Instant::now(), next_long_try: Instant::now() }
    }
}

impl Retrier {
    /// Resolves when a task is due for a retry.
    pub async fn wait(&mut self) {
        sleep_until(self.next_pass).await;
        loop {
            let due = self.shared.tasks.lock().unwrap().values().map(|retry| retry.at).min();
            let added = self.shared.added.notified();
            match due {
                Some(at) if at <= Instant::now() => return,
                Some(at) => {
                    let _ = timeout_at(at, added).await;
                }
                None if tokio::time::timeout(IDLE_TIMEOUT, added).await.is_ok() => {}
                None => {
                    // Replacing the pool closes the idle connection.
                    self.store.db = self.store.db.with_own_pool(self.options);
                    self.shared.added.notified().await;
                }
            }
        }
    }

    /// Retries a batch, and returns whether any of its tasks has left quarantine.
    pub async fn retry(&mut self, announce: impl Fn(Committed)) -> Result<bool> {
        let began = Instant::now();
        let long_try = self.pick_long_try();
        let timeout = long_try.as_ref().map_or(WriteLimits::default().timeout, |_| LONG_TIMEOUT);
        self.store.writer.limits = WriteLimits { timeout, waits_for_locks: false };
        let ids = long_try.clone().map_or_else(|| self.due(), |id| vec![id]);

        let mut refused = BTreeMap::new();
        for stage in [Stage::Finish, Stage::Reconcile, Stage::OpenExtra, Stage::Open] {
            let remaining: Vec<_> =
                ids.iter().filter(|id| !refused.contains_key(*id)).cloned().collect();
            // A stage cannot isolate an error that ends its transaction, so a batch that fails that
            // way is split here.
            let mut parts: Vec<_> = remaining.chunks(BATCH).collect();
            while let Some(part) = parts.pop() {
                let all_refused = |failure: WriteFailure| {
                    let refused = part.iter().map(|id| (id.clone(), failure.clone())).collect();
                    vec![Committed { refused, ..Committed::default() }]
                };
                let results = match began.elapsed() > MAX_PASS_TIME && long_try.is_none() {
                    true => all_refused(WriteFailure::NotTried),
                    false => match self.run_stage(stage, part).await {
                        Ok(results) => results,
                        Err(error) if error.is_outage() => return Err(error),
                        Err(error) if part.len() == 1 => all_refused(WriteFailure::of(&error)),
                        Err(_) => {
                            parts.extend(part.chunks(part.len().div_ceil(2)));
                            continue;
                        }
                    },
                };
                for committed in results {
                    refused.extend(committed.refused.iter().cloned());
                    announce(committed);
                }
            }
        }

        let any_done = self.reschedule(&ids, &refused);
        if !any_done {
            // Pause, because a retry locks its tasks' rows, which the app may need too.
            self.next_pass = Instant::now() + began.elapsed().min(RETRY_INTERVAL);
            if long_try.is_some() {
                self.next_long_try = Instant::now() + LONG_TIMEOUT;
            }
        }
        Ok(any_done)
    }

    /// Returns a batch of the tasks that have been due for a retry the longest, in random order.
    fn due(&self) -> Vec<String> {
        let tasks = self.shared.tasks.lock().unwrap();
        let now = Instant::now();
        let mut due: Vec<_> = tasks.iter().filter(|(_, retry)| retry.at <= now).collect();
        due.sort_by_key(|(_, retry)| retry.at);
        let mut ids: Vec<_> = due.into_iter().take(BATCH).map(|(id, _)| id.clone()).collect();
        fastrand::shuffle(&mut ids);
        ids
    }

    /// Returns the task to retry with `LONG_TIMEOUT`: the one that is next in turn, if it timed out
    /// and the last such retry was not too recent.
    fn pick_long_try(&self) -> Option<String> {
        let tasks = self.shared.tasks.lock().unwrap();
        let now = Instant::now();
        let (id, first) = tasks.iter().min_by_key(|(_, retry)| retry.at)?;
        (first.has_timed_out && self.next_long_try <= now).then(|| id.clone())
    }

    async fn run_stage(&self, stage: Stage, ids: &[String]) -> Result<Vec<Committed>> {
        let store = &self.store;
        let among = |mut found: Vec<String>| {
            found.retain(|id| ids.contains(id));
            found
        };
        Ok(match stage {
            Stage::Finish => vec![store.finish_stored(ids).await?],
            Stage::Reconcile => vec![store.reconcile(ids).await?],
            Stage::Open => vec![store.open_tasks(ids).await?],
            Stage::OpenExtra => {
                let requested = among(store.requested_tasks().await?);
                let triggered = among(store.triggered_tasks().await?);
                vec![
                    store.open_requests(&requested).await?.0,
                    store.open_triggered(&triggered).await?.0,
                ]
            }
        })
    }

    /// Releases the tasks that succeeded, and schedules the next retry of those that failed.
    /// Returns whether any was released.
    fn reschedule(&self, ids: &[String], refused: &BTreeMap<String, WriteFailure>) -> bool {
        let mut tasks = self.shared.tasks.lock().unwrap();
        for id in ids {
            match refused.get(id) {
                None => {
                    tasks.remove(id);
                }
                Some(WriteFailure::NotTried) => {}
                Some(failure) => {
                    let at = Instant::now() + RETRY_INTERVAL;
                    let has_timed_out = *failure == WriteFailure::Timeout;
                    tasks.insert(id.clone(), Retry { at, has_timed_out });
                }
            }
        }
        ids.iter().any(|id| !refused.contains_key(id))
    }
}
