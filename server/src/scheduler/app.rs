//! One app, as the scheduler serves it.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use taskbell_backends::broker::Broker;
use taskbell_backends::store::{Applied, Store, StoreOptions};
use taskbell_backends::trouble::Trouble;
use taskbell_core::route::Route;
use tokio::time::sleep;
use tracing::info;

use super::activity::Activity;
use super::alarm::Alarm;
use super::fold::Fold;
use super::opener::Opener;
use super::purge;
use super::recovery::Recovery;
use crate::config::{AppConfig, Config};
use crate::metrics::AppMetrics;

/// One for the opener and one for recovery. The loops that no task waits for share a third.
const CONNECTIONS: usize = 2;

pub(super) struct App {
    pub name: String,
    pub config: AppConfig,
    pub server: Arc<Config>,
    pub broker: Option<Arc<dyn Broker>>,
    pub alarm: Alarm,
    pub activity: Activity,
    /// Canary routes whose runs are waiting out `canary_fallback`.
    pub falling_back: Mutex<HashSet<Route>>,
    pub metrics: AppMetrics,
    working: AtomicBool,
}

impl App {
    pub fn new(
        name: &str,
        config: AppConfig,
        server: Arc<Config>,
        broker: Option<Arc<dyn Broker>>,
    ) -> Self {
        let (alarm, activity, falling_back, metrics, working) = Default::default();
        Self {
            name: name.to_owned(),
            config,
            server,
            broker,
            alarm,
            activity,
            falling_back,
            metrics,
            working,
        }
    }

    pub async fn serve(self: Arc<Self>) {
        let store = self.connect().await;
        info!(app = self.name, "serving app");
        tokio::join!(
            Opener::new(&self, &store).run(),
            Recovery::new(&self, &store).run(),
            self.metrics.keep_sampling(&store),
            self.keep_house(&store)
        );
    }

    async fn keep_house(&self, store: &Store) {
        let store = store.apart(StoreOptions::new(1, self.server.lease));
        let mut fold = Fold::new(self, &store);
        // First, or after a long stop the purge would take history that was never counted.
        fold.catch_up().await;
        tokio::join!(fold.run(), purge::run(self, &store));
    }

    pub fn is_working(&self) -> bool {
        self.working.load(Ordering::Relaxed)
    }

    pub fn set_working(&self, working: bool) {
        self.working.store(working, Ordering::Relaxed);
    }

    /// Says whether the step queued anything.
    pub fn announce(&self, mut applied: Applied) -> bool {
        self.metrics.count(&applied);
        let queued = !applied.notices.is_empty();
        // This server will see to it, so the others need no nudge.
        applied.due_in.take().inspect(|due_in| self.alarm.ring_in(*due_in));
        applied.announce(&self.name, self.broker.as_deref());
        queued
    }

    async fn connect(&self) -> Store {
        let AppConfig { database_url, column_time_zone, .. } = &self.config;
        let options = StoreOptions::new(CONNECTIONS, self.server.lease);
        let mut trouble = Trouble::new(&self.name, "use the app's database");
        loop {
            match trouble.check(Store::open(database_url, *column_time_zone, options).await) {
                Ok(store) => return store,
                Err(pause) => sleep(pause).await,
            }
        }
    }
}
