//! Mending what a crash or an edit left behind, and noticing what cannot run.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use taskbell_backends::store::{Queue, Store, StoreError, WorkerRecord};
use taskbell_backends::trouble::Trouble;
use taskbell_core::run::RunKey;
use taskbell_core::{canary, time};
use tokio::time::{Instant, sleep};

use super::app::App;
use super::warnings::Warnings;

const INTERVAL: Duration = Duration::from_secs(1);
const TIDY_INTERVAL: Duration = Duration::from_secs(10);
/// A turn is bounded, so that a long table of runs does not put off the expiry of leases.
const PAGES_PER_TURN: usize = 10;
const MUTEXES_PER_STEP: usize = 100;
/// Long enough for a worker to be restarted without a warning.
const UNSERVED_AFTER: Duration = Duration::from_secs(3);
const DEAD_WORKERS_KEPT: Duration = Duration::from_secs(3600);

pub(super) struct Recovery<'a> {
    app: &'a App,
    store: &'a Store,
    /// Where the look for edited rows goes on.
    cursor: Option<RunKey>,
    next_tidy: Instant,
    unserved: Warnings,
    oddities: Warnings,
}

impl<'a> Recovery<'a> {
    pub fn new(app: &'a App, store: &'a Store) -> Self {
        let (unserved, oddities) = (Warnings::new(&app.name), Warnings::new(&app.name));
        Self { app, store, cursor: None, next_tidy: Instant::now(), unserved, oddities }
    }

    pub async fn run(mut self) {
        let mut trouble = Trouble::new(&self.app.name, "recover runs");
        loop {
            let _ = trouble.check(self.turn().await);
            sleep(INTERVAL).await;
        }
    }

    async fn turn(&mut self) -> Result<(), StoreError> {
        if self.follow_edits().await? {
            self.expire_leases().await?;
            self.wake_waiters().await?;
            self.tend_queues().await?;
        } else {
            self.unserved.now([]);
        }
        if self.next_tidy <= Instant::now() {
            self.tidy().await?;
            self.next_tidy = Instant::now() + TIDY_INTERVAL;
        }
        Ok(())
    }

    /// Says whether there may be any runs.
    async fn follow_edits(&mut self) -> Result<bool, StoreError> {
        self.review(self.store.stranded_tasks().await?).await?;
        let mut has_runs = self.cursor.is_some();
        for _ in 0..PAGES_PER_TURN {
            let page = self.store.page_runs(self.cursor.as_ref()).await?;
            self.cursor = page.next;
            has_runs |= !page.is_empty;
            self.review(page.edited).await?;
            if self.cursor.is_none() {
                break;
            }
        }
        Ok(has_runs)
    }

    async fn review(&self, task_ids: Vec<String>) -> Result<(), StoreError> {
        if !task_ids.is_empty() {
            self.app.announce(self.store.review(&task_ids).await?);
            // A row that replaced another may have been waiting for its runs to go.
            self.app.alarm.ring_in(Duration::ZERO);
        }
        Ok(())
    }

    async fn expire_leases(&self) -> Result<(), StoreError> {
        loop {
            let (applied, more) = self.store.expire_leases().await?;
            self.app.announce(applied);
            if !more {
                return Ok(());
            }
        }
    }

    /// For mutexes whose last holder died or was in another app.
    async fn wake_waiters(&self) -> Result<(), StoreError> {
        for mutexes in self.store.unattended_mutexes().await?.chunks(MUTEXES_PER_STEP) {
            self.app.announce(self.store.wake_waiters(mutexes).await?);
        }
        Ok(())
    }

    /// Reports the queues that no worker serves, and lets a canary's fall back.
    async fn tend_queues(&mut self) -> Result<(), StoreError> {
        let (queues, now) = self.store.queues().await?;
        let workers = if queues.is_empty() { Vec::new() } else { self.store.workers().await? };
        let (mut warnings, mut falling_back) = (Vec::new(), HashSet::new());
        for queue in &queues {
            let alive_until = last_alive(&workers, queue);
            if alive_until.is_some_and(|until| until > now) {
                continue;
            }
            let unserved_since = alive_until.map_or(queue.since, |until| until.max(queue.since));
            if time::between(unserved_since, now) >= UNSERVED_AFTER {
                warnings.push(format!("no worker serves {}, so its tasks wait", queue.route));
            }
            if let (Some(wait), Some(_)) = (self.app.config.canary_fallback, &queue.route.canary) {
                falling_back.insert(queue.route.clone());
                let until = canary::fallback_until(alive_until, wait, now);
                if let Some(until) = until.filter(|until| queue.since <= *until) {
                    while self.app.announce(self.store.fall_back(queue, until).await?) {}
                }
            }
        }
        *self.app.falling_back.lock().unwrap() = falling_back;
        self.unserved.now(warnings);
        Ok(())
    }

    async fn tidy(&mut self) -> Result<(), StoreError> {
        let statuses = self.store.unknown_statuses().await?.into_iter().map(|(id, status)| {
            format!("task {id:?} has status {status} and will never run; write 0 to run it or 2 to pause it")
        });
        let ours = &self.app.server.namespace;
        let workers = self.store.workers().await?.into_iter().filter(|worker| worker.is_alive);
        let namespaces = workers.map(|worker| worker.registration.namespace);
        let strangers = namespaces.filter(|theirs| theirs != ours && self.app.broker.is_some());
        let strangers = strangers.map(|theirs| {
            format!("namespace: this server uses `{ours}` and a worker `{theirs}`, so its runs start late")
        });
        self.oddities.now(statuses.chain(strangers));
        let kept = DEAD_WORKERS_KEPT.max(self.app.config.canary_fallback.unwrap_or_default());
        self.store.prune_dead(kept).await
    }
}

fn last_alive(workers: &[WorkerRecord], queue: &Queue) -> Option<Timestamp> {
    let serving = workers.iter().filter(|worker| worker.registration.serves(&queue.route));
    serving.map(|worker| worker.alive_until).max()
}
