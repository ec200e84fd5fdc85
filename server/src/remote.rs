//! Workers that reach Taskbell through a server.

mod connections;
pub(crate) mod gateway;
pub(crate) mod xxl_job;

use axum::Router;
use tokio::sync::mpsc;

use self::connections::AppConnections;
use crate::config::LiveConfig;

/// Returns the HTTP routes for remote workers, and a guard. Dropping the guard stops the tasks
/// that serve XXL-JOB's executors.
pub(crate) fn start(config: LiveConfig, wake_ups: mpsc::Sender<String>) -> (Router, impl Sized) {
    let connections = AppConnections::new(&config.borrow());
    let (executor_routes, executor_tasks) = xxl_job::start(config.clone(), connections.clone());
    (gateway::router(config, connections, wake_ups).merge(executor_routes), executor_tasks)
}
