//! Metrics, traces, logs and the output of running handlers.

mod history;
mod lines;
pub mod metrics;
mod traces;

use crate::process::Process;
use crate::support::rig::Rig;

/// Starts a `taskbell worker` with these handlers.
async fn worker(rig: &Rig, handlers: &str, flags: &[&str], variables: &[(&str, &str)]) -> Process {
    let config = rig.configure(handlers);
    let args = [&["worker", "--config", &config, "--app", &rig.app], flags].concat();
    let worker = Process::start("taskbell", &args, variables);
    worker.wait_for_log("worker has started").await;
    worker
}
