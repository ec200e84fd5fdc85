//! The loop that repairs what a crash or an edit left behind, and logs the runs that cannot start.

mod warnings;

use std::collections::HashSet;
use std::time::Duration;

use taskbell_backends::store::{EditScan, Store, StoreError};
use taskbell_core::admin::issue;
use taskbell_core::admin::issue::Kind;
use taskbell_core::control::canary;
use taskbell_core::control::canary::Rollout;
use tokio::time::Instant;
use tracing::warn;

use self::warnings::Warnings;
use super::app::App;
use super::periodic::Periodic;

const SLOW_INTERVAL: Duration = Duration::from_secs(10);
/// A scan that finds this many edits is followed by another, since one UPDATE may have made many
/// more.
const MANY_EDITS: usize = 20;
/// Limits the scans in one pass, so that they do not hold up its other operations.
const MAX_SCANS_PER_PASS: usize = 20;
const TASKS_PER_TRANSACTION: usize = 500;
const MUTEXES_PER_TRANSACTION: usize = 100;
/// Checking the order takes at most a tenth of the time, however many mutexes are blocked.
const ORDER_CHECK_TIME_DIVISOR: u32 = 10;
const DEAD_WORKER_RETENTION: Duration = Duration::from_secs(3600);

pub(super) struct Recovery<'a> {
    app: &'a App,
    store: &'a Store,
    scan: EditScan,
    next_slow_pass: Instant,
    next_queue_check: Instant,
    next_order_check: Instant,
    unserved: Warnings,
    anomalies: Warnings,
}

impl Periodic for Recovery<'_> {
    const JOB: &'static str = "recover runs";
    const INTERVAL: Duration = Duration::from_secs(1);
    const IDLE_INTERVAL: Duration = SLOW_INTERVAL;

    /// Runs every operation, even if an earlier one fails, and returns the first error.
    async fn run_once(&mut self) -> Result<(), StoreError> {
        let has_runs = self.apply_edits().await;
        let mut results = vec![self.judge_rollouts().await];
        if matches!(has_runs, Ok(false)) {
            self.unserved.update([]);
        } else {
            self.app.status.activity.record();
            results.extend([
                self.wake_waiters().await,
                self.wake_ordered().await,
                self.check_queues().await,
            ]);
        }
        if self.next_slow_pass <= Instant::now() {
            results.extend([self.log_anomalies().await, self.prune_dead_workers().await]);
            results.push(self.store.queues().prune_rates().await);
            self.next_slow_pass = Instant::now() + SLOW_INTERVAL;
        }
        has_runs.and(results.into_iter().collect())
    }
}

impl<'a> Recovery<'a> {
    pub fn new(app: &'a App, store: &'a Store) -> Self {
        Self {
            app,
            store,
            scan: EditScan::default(),
            next_slow_pass: Instant::now(),
            next_queue_check: Instant::now(),
            next_order_check: Instant::now(),
            unserved: Warnings::new(&app.name),
            anomalies: Warnings::new(&app.name),
        }
    }

    async fn judge_rollouts(&self) -> Result<(), StoreError> {
        for Rollout { version, rolled_back: why, .. } in
            self.store.controls().judge_rollouts().await?
        {
            warn!(
                app = self.app.name,
                %version,
                why,
                "a rollout was rolled back; rows that name its version stay on it until it is \
                 aborted"
            );
        }
        Ok(())
    }

    /// Applies edits of task rows to their runs. Returns false if the app has no runs at all.
    async fn apply_edits(&mut self) -> Result<bool, StoreError> {
        let mut has_runs = false;
        for _ in 0..MAX_SCANS_PER_PASS {
            let edits = self.store.runs().find_edits(&mut self.scan).await?;
            has_runs |= edits.has_runs;
            for task_ids in edits.task_ids.chunks(TASKS_PER_TRANSACTION) {
                self.app.reconcile(self.store, task_ids).await?;
            }
            if edits.task_ids.len() < MANY_EDITS {
                break;
            }
        }
        Ok(has_runs)
    }

    /// Queues the runs that wait for a mutex whose last holder died or was in another app.
    async fn wake_waiters(&self) -> Result<(), StoreError> {
        for mutexes in self.store.queues().unheld_mutexes().await?.chunks(MUTEXES_PER_TRANSACTION) {
            self.app.announce(self.store.queues().wake_waiters(mutexes).await?);
        }
        Ok(())
    }

    /// Queues the ordered tasks whose earlier ones were deleted or edited, or whose wake-up was lost.
    async fn wake_ordered(&mut self) -> Result<(), StoreError> {
        let began = Instant::now();
        if began < self.next_order_check {
            return Ok(());
        }
        for mutexes in self.store.queues().mutexes_with_order().await?.chunks(TASKS_PER_TRANSACTION)
        {
            self.app.announce(self.store.runs().wake_ordered(mutexes).await?);
        }
        self.next_order_check = began + began.elapsed() * ORDER_CHECK_TIME_DIVISOR;
        Ok(())
    }

    /// Logs the queues that no worker serves, and moves an unserved canary's runs to stable
    /// workers.
    async fn check_queues(&mut self) -> Result<(), StoreError> {
        if Instant::now() < self.next_queue_check {
            return Ok(());
        }
        let heads = self.store.queues().waiting_queues(None).await?;
        self.next_queue_check = Instant::now() + heads.min_poll_interval;
        let snapshot = self.store.controls().snapshot().await?;
        let queues = heads.queues;
        let now = snapshot.at.now;
        let mut falling_back = HashSet::new();
        for queue in &queues {
            let alive_until = snapshot.last_served(&queue.route);
            if alive_until.is_some_and(|until| until > now) {
                continue;
            }
            if let Some(wait) = self.app.config.canary_fallback
                && queue.route.canary.is_some()
            {
                falling_back.insert(queue.route.clone());
                let until = canary::fallback_until(alive_until, wait, now);
                if let Some(until) = until.filter(|until| queue.was_queued_by(*until, now)) {
                    while self
                        .app
                        .announce(self.store.queues().reroute_to_stable(queue, until).await?)
                    {
                    }
                }
            }
        }
        *self.app.falling_back.lock().unwrap() = falling_back;
        // The log does not show how many runs wait, so each queue counts as one.
        let mut issues =
            issue::of_queues(queues.iter().map(|queue| (&queue.route, 1, queue.since)), &snapshot);
        if issues.iter().any(|issue| issue.kind == Kind::NoFreeSlot) {
            issue::name_slot_holders(
                &mut issues,
                &self.store.queues().slot_holders().await?,
                &snapshot,
            );
        }
        self.unserved.update(issues);
        Ok(())
    }

    async fn log_anomalies(&mut self) -> Result<(), StoreError> {
        let expected = self.app.server.expectations(&self.app.name);
        let snapshot = self.store.controls().snapshot().await?;
        self.anomalies.update(self.store.admin().anomalies(&snapshot, &expected).await?);
        Ok(())
    }

    async fn prune_dead_workers(&self) -> Result<(), StoreError> {
        let kept = DEAD_WORKER_RETENTION.max(self.app.config.canary_fallback.unwrap_or_default());
        self.store.workers().prune_dead(kept).await
    }
}
