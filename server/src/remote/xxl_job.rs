//! XXL-JOB's executors as workers. See docs/reference/xxl-job.md.
//!
//! The `admin` endpoints only write to the app's database, so an executor may speak to any server.
//! Each app's `roster` there gives an `executor` to one server, which stands in for it, and makes
//! the `calls` that start and follow each `job`.

mod admin;
mod calls;
mod executor;
mod job;
pub(crate) mod protocol;
mod registry;
mod stopping;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::any;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::gateway::Relays;
use crate::config::{AppConfig, Live};
use crate::web::auth::credentials::random_secret;

const TOKEN_HEADER: &str = "xxl-job-access-token";
/// Starts the id of each executor's worker.
const WORKER_PREFIX: &str = "xxl-job-";
/// Of a message in either direction. Java's executors send results in batches, with 50,000
/// characters in each at most.
const BODY_BYTES: usize = 8 << 20;

struct XxlJob {
    live: Live,
    relays: Relays,
    /// What this server holds executors under.
    server: String,
    /// By app.
    news: Mutex<HashMap<String, Arc<News>>>,
}

/// Spares this server the wait for its next look at the database.
#[derive(Default)]
struct News {
    of_executors: Notify,
    of_callbacks: Notify,
}

/// The admin's routes, and what stands in for executors until it is dropped.
pub fn start(live: Live, relays: Relays) -> (Router, AbortOnDropHandle<()>) {
    let xxl_job =
        Arc::new(XxlJob { live, relays, server: random_secret(), news: Mutex::default() });
    let standing_in = AbortOnDropHandle::new(tokio::spawn(xxl_job.clone().follow_apps()));
    let answer = any(admin::answer).layer(DefaultBodyLimit::max(BODY_BYTES));
    (Router::new().route("/xxl-job/{app}/{*call}", answer).with_state(xxl_job), standing_in)
}

impl XxlJob {
    fn news(&self, app: &str) -> Arc<News> {
        self.news.lock().unwrap().entry(app.to_owned()).or_default().clone()
    }

    async fn follow_apps(self: Arc<Self>) {
        let mut live = self.live.clone();
        let mut rosters = HashMap::<String, (AppConfig, AbortOnDropHandle<()>)>::new();
        loop {
            let config = live.borrow_and_update().clone();
            rosters.retain(|name, (app, _)| {
                config.apps.get(name).is_some_and(|it| it.same_but_for_gateway_tokens(app))
            });
            for (name, app) in &config.apps {
                let Some(settings) = &app.xxl_job else { continue };
                rosters.entry(name.clone()).or_insert_with(|| {
                    let keeping =
                        registry::keep(self.clone(), name.clone(), app.clone(), settings.clone());
                    (app.clone(), AbortOnDropHandle::new(tokio::spawn(keeping)))
                });
            }
            if live.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }
}
