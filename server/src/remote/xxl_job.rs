//! Uses XXL-JOB executors as workers. See docs/reference/xxl-job.md.
//!
//! The `admin` endpoints only write to the app's database, so an executor may call any server. The
//! `registry` assigns each `executor` to one server. There, `serve` runs a `session` with a proxy
//! for it, which starts and follows each `job` through the executor's HTTP `client`.

mod admin;
mod app;
mod client;
mod executor;
mod job;
pub(crate) mod protocol;
mod registry;
mod serve;
mod session;
mod stopping;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::any;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::connections::AppConnections;
use crate::access::credentials::random_secret;
use crate::config::{AppConfig, LiveConfig};

const TOKEN_HEADER: &str = "xxl-job-access-token";
/// The prefix of every executor's worker id.
const WORKER_PREFIX: &str = "xxl-job-";
/// The size limit of a message in either direction. Java executors send results in batches, with up
/// to 50,000 characters in each result.
const MAX_BODY_BYTES: usize = 8 << 20;

struct XxlJob {
    live: LiveConfig,
    connections: AppConnections,
    /// The random id under which this server holds executors.
    server: String,
    /// By app.
    wake_ups: Mutex<HashMap<String, Arc<WakeUps>>>,
}

/// Wakes an app's loops, so that they need not wait for their next poll of the database.
#[derive(Default)]
struct WakeUps {
    executors: Notify,
    callbacks: Notify,
}

/// Returns the HTTP routes that executors call, and the task that serves executors until it is
/// dropped.
pub fn start(live: LiveConfig, connections: AppConnections) -> (Router, AbortOnDropHandle<()>) {
    let xxl_job =
        Arc::new(XxlJob { live, connections, server: random_secret(), wake_ups: Mutex::default() });
    let serving = AbortOnDropHandle::new(tokio::spawn(xxl_job.clone().follow_apps()));
    let answer = any(admin::answer).layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
    (Router::new().route("/xxl-job/{app}/{*call}", answer).with_state(xxl_job), serving)
}

impl XxlJob {
    fn wake_ups(&self, app: &str) -> Arc<WakeUps> {
        self.wake_ups.lock().unwrap().entry(app.to_owned()).or_default().clone()
    }

    async fn follow_apps(self: Arc<Self>) {
        let mut live = self.live.clone();
        let mut registries = HashMap::<String, (AppConfig, AbortOnDropHandle<()>)>::new();
        loop {
            let config = live.borrow_and_update().clone();
            registries.retain(|name, (app, _)| {
                config
                    .apps
                    .get(name)
                    .is_some_and(|current| current.same_but_for_gateway_tokens(app))
            });
            for (name, app) in &config.apps {
                let Some(settings) = &app.xxl_job else { continue };
                registries.entry(name.clone()).or_insert_with(|| {
                    let running =
                        registry::run(self.clone(), name.clone(), app.clone(), settings.clone());
                    (app.clone(), AbortOnDropHandle::new(tokio::spawn(running)))
                });
            }
            if live.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }
}
