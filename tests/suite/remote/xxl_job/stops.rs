//! Jobs that keep running for a while after they, or their executor, were asked to stop.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::mock::{Mock, call_server};
use super::{pyxxl, rig, until_history, waits_for};
use crate::process::Process;
use crate::services::Engine;
use crate::support::rig::Rig;

async fn call_back(server: &Process, job: &Value, code: u16, message: &str) {
    let result = json!([{"logId": job["logId"], "handleCode": code, "handleMsg": message}]);
    call_server(server, "callback", result).await;
}

/// Waits until `count` runs have had their leases renewed for this many seconds.
async fn assert_still_held(rig: &Rig, count: u32, seconds: u32) {
    let ended_or_held = format!(
        "SELECT (SELECT COUNT(*) FROM TaskHistory) > 0 OR COUNT(*) = {count} FROM TaskRun \
         WHERE unixepoch(wakeAt) - unixepoch(startedAt) > {seconds} + 2"
    );
    rig.until(&ended_or_held, &["1"]).await;
    assert_eq!(rig.sql("SELECT taskId, outcome, error FROM TaskHistory").await, [""; 0]);
}

#[tokio::test]
async fn jobs_that_are_slow_to_stop_are_held_until_they_call_back() {
    let rig = rig(Engine::Sqlite, "2s").await;
    let server = rig.server().await;
    let (closed, replaced, plain) = tokio::join!(Mock::start(), Mock::start(), Mock::start());
    let once = json!({"options": {"max_attempts": 1}});
    let mut jobs = Vec::new();
    for (id, mock) in [("closed", &closed), ("replaced", &replaced)] {
        mock.register(&server).await;
        rig.add(id, waits_for(id), once.clone()).await;
        jobs.push(mock.call("/trigger", 1).await);
        // Close the port and unregister, as a Java executor does on SIGTERM.
        mock.state().is_closed = true;
        call_server(&server, "registryRemove", mock.registration()).await;
        rig.until("SELECT COUNT(*) FROM TaskWorker WHERE stopping = 0", &["0"]).await;
    }
    plain.register(&server).await;
    let options = json!({"options": {"max_attempts": 1, "timeout": "500ms"}});
    rig.add("killed", waits_for("killed"), options).await;
    let killed = plain.call("/trigger", 1).await;
    // If the executor had its own timeout, a Java job would call back while its handler still runs.
    assert_eq!(killed["executorTimeout"], 0);
    plain.call("/kill", 1).await;
    // A new process takes the port, and knows nothing of the old one's job.
    *replaced.state() = Default::default();
    replaced.register(&server).await;
    // Wait for longer than the four lease lengths after which a job that is merely missing is lost.
    assert_still_held(&rig, 3, 11).await;

    call_back(&server, &killed, 500, "scheduling center kill job. [job running, killed]").await;
    until_history(&rig, "killed", "outcome", &["timed_out"]).await;
    call_back(&server, &jobs[0], 500, "the connection pool is closed").await;
    until_history(&rig, "closed", "outcome", &["interrupted"]).await;
    call_back(&server, &jobs[1], 200, "").await;
    until_history(&rig, "replaced", "outcome", &["succeeded"]).await;
}

#[tokio::test]
async fn an_executor_that_has_closed_its_port_finishes_its_job() {
    let rig = rig(Engine::Sqlite, "2s").await;
    let server = rig.server().await;
    let executor = pyxxl(&rig, &server).await;
    rig.add("long", waits_for("gate"), json!({})).await;
    executor.wait_for_log("> started gate").await;
    executor.signal(Signal::SIGTERM);
    assert_still_held(&rig, 1, 5).await;
    rig.open_gate("gate");
    until_history(&rig, "long", "outcome", &["succeeded"]).await;
}

#[tokio::test]
async fn a_job_killed_by_its_executors_shutdown_costs_no_attempt() {
    let (rig, mock) = (rig(Engine::Sqlite, "10s").await, Mock::start().await);
    let server = rig.server().await;
    mock.register(&server).await;
    rig.add("long", waits_for("gate"), json!({"options": {"max_attempts": 1}})).await;
    // The executor is stopping, but its `registryRemove` never arrived.
    let message = "web container destroy and kill the job. [job running, killed]";
    call_back(&server, &mock.call("/trigger", 1).await, 500, message).await;
    mock.finish(&server, &mock.call("/trigger", 2).await).await;
    until_history(&rig, "long", "outcome", &["interrupted", "succeeded"]).await;
}
