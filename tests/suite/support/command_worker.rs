//! Starts `taskbell worker`, which runs tasks as commands and HTTP calls.

use crate::process::Process;
use crate::support::rig::Rig;

/// Starts a worker with these handlers. It also gets one Taskbell variable and one other, so that
/// tests can check which of them a command inherits.
pub async fn worker(rig: &Rig, handlers: &str, flags: &[&str]) -> Process {
    let variables = [("TASKBELL_APPS__SHOP__DATABASE_URL", &*rig.db.url), ("REGION", "north")];
    worker_with(rig, handlers, flags, &variables).await
}

/// Starts a worker with these handlers, flags and variables.
pub async fn worker_with(
    rig: &Rig,
    handlers: &str,
    flags: &[&str],
    variables: &[(&str, &str)],
) -> Process {
    let config = rig.configure(handlers);
    let args = [&["worker", "--config", &config, "--app", &rig.app], flags].concat();
    let worker = Process::start("taskbell", &args, variables);
    worker.wait_for_log("worker has started").await;
    worker
}
