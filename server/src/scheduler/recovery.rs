//! Mending what a crash or an edit left behind, and noticing what cannot run.

use std::collections::HashSet;
use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::{EditScan, Store, StoreError};
use taskbell_core::admin::issue;
use taskbell_core::admin::issue::Kind;
use taskbell_core::control::canary;
use taskbell_core::control::canary::Rollout;
use tokio::time::Instant;
use tracing::warn;

use super::app::App;
use super::warnings::Warnings;

const INTERVAL: Duration = Duration::from_secs(1);
const CHORE_INTERVAL: Duration = Duration::from_secs(10);
/// A look that finds this many edits is followed by another, as one UPDATE may have made many more.
const MANY_EDITS: usize = 20;
/// A turn is bounded, so that its other steps are not put off.
const LOOKS_PER_TURN: usize = 20;
const TASKS_PER_REVIEW: usize = 500;
const MUTEXES_PER_STEP: usize = 100;
const DEAD_WORKERS_KEPT: Duration = Duration::from_secs(3600);

pub(super) struct Recovery<'a> {
    app: &'a App,
    store: &'a Store,
    scan: EditScan,
    next_chores: Instant,
    next_queue_check: Instant,
    unserved: Warnings,
    oddities: Warnings,
}

impl<'a> Recovery<'a> {
    pub fn new(app: &'a App, store: &'a Store) -> Self {
        let (unserved, oddities) = (Warnings::new(&app.name), Warnings::new(&app.name));
        let (next_chores, next_queue_check) = (Instant::now(), Instant::now());
        Self {
            app,
            store,
            scan: EditScan::default(),
            next_chores,
            next_queue_check,
            unserved,
            oddities,
        }
    }

    pub async fn run(mut self) {
        let mut backoff = Backoff::new(&self.app.name, "recover runs");
        loop {
            let _ = backoff.check(self.turn().await);
            self.app.activity.rest(INTERVAL, CHORE_INTERVAL).await;
        }
    }

    /// A step that fails does not keep the others from their turn.
    async fn turn(&mut self) -> Result<(), StoreError> {
        let has_runs = self.follow_edits().await;
        let mut results = vec![self.judge_rollouts().await];
        if matches!(has_runs, Ok(false)) {
            self.unserved.now([]);
        } else {
            self.app.activity.note();
            results.extend([self.wake_waiters().await, self.tend_queues().await]);
        }
        if self.next_chores <= Instant::now() {
            results.extend([self.warn_of_oddities().await, self.forget_dead_workers().await]);
            self.next_chores = Instant::now() + CHORE_INTERVAL;
        }
        has_runs.and(results.into_iter().collect())
    }

    async fn judge_rollouts(&self) -> Result<(), StoreError> {
        for Rollout { version, rolled_back: why, .. } in
            self.store.controls().judge_rollouts().await?
        {
            warn!(app = self.app.name, %version, why, "a rollout was rolled back; rows that name its version stay on it until it is aborted");
        }
        Ok(())
    }

    /// Says whether there may be any runs.
    async fn follow_edits(&mut self) -> Result<bool, StoreError> {
        let mut has_runs = false;
        for _ in 0..LOOKS_PER_TURN {
            let edits = self.store.runs().find_edits(&mut self.scan).await?;
            has_runs |= edits.has_runs;
            for task_ids in edits.task_ids.chunks(TASKS_PER_REVIEW) {
                self.app.review(self.store, task_ids).await?;
            }
            if edits.task_ids.len() < MANY_EDITS {
                break;
            }
        }
        Ok(has_runs)
    }

    /// For mutexes and limits whose last holder died or was in another app.
    async fn wake_waiters(&self) -> Result<(), StoreError> {
        for mutexes in self.store.queues().unattended_mutexes().await?.chunks(MUTEXES_PER_STEP) {
            self.app.announce(self.store.queues().wake_waiters(mutexes).await?);
        }
        self.app.announce(self.store.queues().wake_limited().await?);
        Ok(())
    }

    /// Reports the queues that no worker serves, and lets a canary's fall back.
    async fn tend_queues(&mut self) -> Result<(), StoreError> {
        if Instant::now() < self.next_queue_check {
            return Ok(());
        }
        let heads = self.store.queues().queue_heads(None).await?;
        self.next_queue_check = Instant::now() + heads.rest;
        let snapshot = self.store.controls().snapshot().await?;
        let (queues, now) = (heads.queues, snapshot.at.now);
        let mut falling_back = HashSet::new();
        for queue in &queues {
            let alive_until = snapshot.last_served(&queue.route);
            if alive_until.is_some_and(|until| until > now) {
                continue;
            }
            if let (Some(wait), Some(_)) = (self.app.config.canary_fallback, &queue.route.canary) {
                falling_back.insert(queue.route.clone());
                let until = canary::fallback_until(alive_until, wait, now);
                if let Some(until) = until.filter(|until| queue.was_queued_by(*until, now)) {
                    while self.app.announce(self.store.queues().fall_back(queue, until).await?) {}
                }
            }
        }
        *self.app.falling_back.lock().unwrap() = falling_back;
        // The log gives no counts.
        let mut issues =
            issue::of_queues(queues.iter().map(|it| (&it.route, 1, it.since)), &snapshot);
        if issues.iter().any(|it| it.kind == Kind::NoFreeSlot) {
            issue::name_slot_holders(
                &mut issues,
                &self.store.queues().slot_holders().await?,
                &snapshot,
            );
        }
        self.unserved.now(issues);
        Ok(())
    }

    async fn warn_of_oddities(&mut self) -> Result<(), StoreError> {
        let expected = self.app.server.expectations(&self.app.name);
        let snapshot = self.store.controls().snapshot().await?;
        self.oddities.now(self.store.admin().anomalies(&snapshot, &expected).await?);
        Ok(())
    }

    async fn forget_dead_workers(&self) -> Result<(), StoreError> {
        let kept = DEAD_WORKERS_KEPT.max(self.app.config.canary_fallback.unwrap_or_default());
        self.store.workers().prune_dead(kept).await
    }
}
