//! What all of one app's executors share on this server.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use taskbell::remote::RemoteWorkers;
use taskbell_backends::log_limit::should_log;
use taskbell_backends::store::Store;
use tokio::sync::watch;
use tracing::warn;

use super::protocol::Callback;
use crate::config::XxlJobConfig;

const POLLS_PER_LEASE: u32 = 10;
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct XxlJobApp {
    pub name: String,
    pub settings: XxlJobConfig,
    pub remote: Arc<RemoteWorkers>,
    /// The stored callbacks, by `log_id`. They are polled only while a job is subscribed.
    pub callbacks: watch::Sender<HashMap<u64, Callback>>,
}

impl XxlJobApp {
    pub fn store(&self) -> &Store {
        self.remote.store()
    }

    pub fn lease(&self) -> Duration {
        self.remote.lease()
    }

    /// How often holds are renewed and executors are polled.
    pub fn poll_interval(&self) -> Duration {
        (self.lease() / POLLS_PER_LEASE).min(MAX_POLL_INTERVAL)
    }

    pub fn warn_unreachable(&self, executor: &str, cause: &str) {
        if should_log(&[&self.name, "executor", executor]) {
            warn!(app = self.name, executor, cause, "cannot call an XXL-JOB executor");
        }
    }
}
