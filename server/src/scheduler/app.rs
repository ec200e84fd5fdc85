//! The state that one app's loops share.

mod wake_timer;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use taskbell_backends::broker::Broker;
use taskbell_backends::store::{Committed, Notifier, Store, StoreError};
use taskbell_core::route::Route;

use self::wake_timer::WakeTimer;
use crate::config::{AppConfig, Config};
use crate::monitoring::apps::AppStatus;

pub(super) struct App {
    pub name: String,
    pub config: AppConfig,
    /// The server's configuration at startup.
    pub server: Arc<Config>,
    pub broker: Option<Arc<dyn Broker>>,
    /// Set once the database is open.
    pub notifier: Mutex<Notifier>,
    pub wake_timer: WakeTimer,
    /// The canary routes whose runs are waiting for `canary_fallback` to pass.
    pub falling_back: Mutex<HashSet<Route>>,
    pub status: Arc<AppStatus>,
}

impl App {
    pub fn new(
        name: &str,
        config: AppConfig,
        server: Arc<Config>,
        broker: Option<Arc<dyn Broker>>,
    ) -> Self {
        Self {
            name: name.to_owned(),
            config,
            server,
            broker,
            notifier: Mutex::default(),
            wake_timer: WakeTimer::default(),
            falling_back: Mutex::default(),
            status: Arc::new(AppStatus::new(name)),
        }
    }

    /// Counts and publishes what a transaction did. Returns whether it queued any run.
    pub fn announce(&self, mut committed: Committed) -> bool {
        self.status.metrics.count(&committed);
        let queued = !committed.messages.is_empty();
        // This server wakes itself for the next due time, so the others need no wake-up.
        if let Some(due_in) = committed.due_in.take() {
            self.wake_timer.wake_in(due_in);
        }
        committed.announce(&self.name, self.broker.as_deref(), &self.notifier.lock().unwrap());
        queued
    }

    /// Applies edits to the runs of these tasks.
    pub async fn reconcile(&self, store: &Store, task_ids: &[String]) -> Result<(), StoreError> {
        if !task_ids.is_empty() {
            self.announce(store.runs().reconcile(task_ids).await?);
            // A row that replaced another may have been waiting for the old row's runs to end.
            self.wake_timer.wake_in(Duration::ZERO);
        }
        Ok(())
    }
}
