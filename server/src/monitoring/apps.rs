//! The status of the apps that a server serves, for metrics, alerts and the readiness check.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::body::Bytes;
use taskbell_backends::broker::Broker;
use taskbell_backends::store::StoreError;

use super::activity::Activity;
use super::stats::AppMetrics;

/// The apps being served. The scheduler replaces this value whenever the configuration changes.
#[derive(Clone, Default)]
pub struct Apps {
    /// Sorted by name.
    statuses: Vec<Arc<AppStatus>>,
    broker: Option<Arc<dyn Broker>>,
    pub(super) last_scrape: Arc<Mutex<Option<CachedScrape>>>,
}

/// A response body of `GET /metrics`.
pub(super) struct CachedScrape {
    pub text: Bytes,
    pub expires_at: Instant,
}

pub struct AppCounts {
    /// The apps whose database this server can use.
    pub working: usize,
    pub all: usize,
}

impl Apps {
    pub(crate) fn new(statuses: Vec<Arc<AppStatus>>, broker: Option<Arc<dyn Broker>>) -> Self {
        Self { statuses, broker, last_scrape: Arc::default() }
    }

    pub fn counts(&self) -> AppCounts {
        let working = self.iter().filter(|app| app.is_working()).count();
        AppCounts { working, all: self.statuses.len() }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &AppStatus> {
        self.statuses.iter().map(Arc::as_ref)
    }

    /// Returns `None` if there is no broker, or no app that would use it.
    pub(super) fn is_broker_up(&self) -> Option<bool> {
        let broker = self.broker.as_ref()?;
        (!self.statuses.is_empty()).then(|| broker.is_up())
    }
}

/// What the scheduler's loops record about one app.
pub(crate) struct AppStatus {
    pub name: String,
    pub activity: Activity,
    pub metrics: AppMetrics,
    /// The result of the last use of the app's database. `None` before the first.
    health: Mutex<Option<Result<(), String>>>,
}

impl AppStatus {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            activity: Activity::default(),
            metrics: AppMetrics::default(),
            health: Mutex::default(),
        }
    }

    /// Records whether the database worked. A failure or a recovery counts as activity.
    pub fn record_health<T>(&self, result: &Result<T, StoreError>) {
        let health = result.as_ref().map(|_| ()).map_err(ToString::to_string);
        let earlier = self.health.lock().unwrap().replace(health);
        if earlier.is_some_and(|earlier| earlier.is_ok() != result.is_ok()) {
            self.activity.record();
        }
    }

    pub(super) fn is_working(&self) -> bool {
        *self.health.lock().unwrap() == Some(Ok(()))
    }

    pub(super) fn database_error(&self) -> Option<String> {
        self.health.lock().unwrap().clone()?.err()
    }
}
