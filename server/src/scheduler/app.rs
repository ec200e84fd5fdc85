//! One app, as the scheduler serves it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::broker::Broker;
use taskbell_backends::store::{Committed, Store, StoreError, StoreOptions};
use taskbell_core::run::route::Route;
use tokio::time::sleep;
use tracing::info;

use super::activity::Activity;
use super::alarm::Alarm;
use super::opener::Opener;
use super::recovery::Recovery;
use super::rollup::Fold;
use super::{leases, purge, quarantine};
use crate::config::{AppConfig, Config};
use crate::monitoring::alerting;
use crate::monitoring::alerting::Surroundings;
use crate::monitoring::metrics::AppMetrics;

/// For the opener, leases and recovery. The loops that no task waits for share a third.
const CONNECTIONS: usize = 2;

pub(crate) struct App {
    pub name: String,
    pub config: AppConfig,
    pub server: Arc<Config>,
    pub broker: Option<Arc<dyn Broker>>,
    pub alarm: Alarm,
    pub activity: Activity,
    /// Canary routes whose runs are waiting out `canary_fallback`.
    pub falling_back: Mutex<HashSet<Route>>,
    pub metrics: AppMetrics,
    /// How the last use of its database went, if there has been one.
    health: Mutex<Option<Result<(), String>>>,
}

impl App {
    pub fn new(
        name: &str,
        config: AppConfig,
        server: Arc<Config>,
        broker: Option<Arc<dyn Broker>>,
    ) -> Self {
        let (alarm, activity, falling_back, metrics, health) = Default::default();
        Self {
            name: name.to_owned(),
            config,
            server,
            broker,
            alarm,
            activity,
            falling_back,
            metrics,
            health,
        }
    }

    pub async fn serve(self: Arc<Self>, around: Surroundings) {
        let mut store = self.connect().await;
        let retrier = store.retrier(StoreOptions::new(1, self.server.lease));
        info!(app = self.name, "serving app");
        tokio::join!(
            Opener::new(&self, &store).run(),
            Recovery::new(&self, &store).run(),
            leases::run(&self, &store),
            quarantine::run(&self, retrier),
            self.keep_house(&store, around)
        );
    }

    async fn keep_house(&self, store: &Store, around: Surroundings) {
        let store = store.with_own_pool(StoreOptions::new(1, self.server.lease));
        let counting = async {
            let mut fold = Fold::new(self, &store);
            // First, or after a long stop the purge would take history that was never counted.
            while !fold.catch_up().await {}
            tokio::join!(fold.run(), purge::run(self, &store));
        };
        tokio::join!(
            counting,
            self.metrics.keep_sampling(&store, &self.activity),
            alerting::run(self, &store, around)
        );
    }

    pub fn is_working(&self) -> bool {
        *self.health.lock().unwrap() == Some(Ok(()))
    }

    /// Why its database cannot be used.
    pub fn fault(&self) -> Option<String> {
        self.health.lock().unwrap().clone()?.err()
    }

    pub fn note_health<T>(&self, result: &Result<T, StoreError>) {
        let health = result.as_ref().map(drop).map_err(ToString::to_string);
        let is_well = health.is_ok();
        let earlier = self.health.lock().unwrap().replace(health);
        if earlier.is_some_and(|earlier| earlier.is_ok() != is_well) {
            self.activity.note();
        }
    }

    /// Says whether the step queued anything.
    pub fn announce(&self, mut applied: Committed) -> bool {
        self.metrics.count(&applied);
        let queued = !applied.notices.is_empty();
        // This server will see to it, so the others need no nudge.
        applied.due_in.take().inspect(|due_in| self.alarm.ring_in(*due_in));
        applied.announce(&self.name, self.broker.as_deref());
        queued
    }

    /// Applies edits to the runs of these tasks.
    pub async fn review(&self, store: &Store, task_ids: &[String]) -> Result<(), StoreError> {
        if !task_ids.is_empty() {
            self.announce(store.runs().reconcile(task_ids).await?);
            // A row that replaced another may have been waiting for its runs to go.
            self.alarm.ring_in(Duration::ZERO);
        }
        Ok(())
    }

    async fn connect(&self) -> Store {
        let AppConfig { database_url, column_time_zone, .. } = &self.config;
        let options = StoreOptions::new(CONNECTIONS, self.server.lease);
        let mut backoff = Backoff::new(&self.name, "use the app's database");
        loop {
            let opened = Store::open(database_url, *column_time_zone, options).await;
            self.note_health(&opened);
            match backoff.check(opened) {
                Ok(store) => return store,
                Err(pause) => sleep(pause).await,
            }
        }
    }
}
