//! Jobs that keep running for a while after they, or their executor, were asked to stop.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::executor::{Library, reports, until_reports};
use super::{admin_url, resend_callbacks, rig, until_history, until_output, waits_for};
use crate::proxy::Proxy;
use crate::services::Engine;
use crate::support::rig::{Rig, in_seconds};

on_each_executor!(
    jobs_that_are_slow_to_stop_are_held_until_they_call_back,
    neither_a_lost_callback_nor_a_lost_unregistration_costs_an_attempt,
);

fn resists_until(gate: &str) -> Value {
    json!({"handler": "resist", "param": gate})
}

/// Waits until `count` runs have had their leases of 2 s renewed for this many more seconds.
async fn assert_still_held(rig: &Rig, count: u32, seconds: i64) {
    let history = async || rig.sql("SELECT taskId, outcome, error FROM TaskHistory").await;
    let before = history().await;
    let ended_or_held = format!(
        "SELECT (SELECT COUNT(*) FROM TaskHistory) > {} OR COUNT(*) = {count} FROM TaskRun \
         WHERE unixepoch(wakeAt) > unixepoch('{}')",
        before.len(),
        in_seconds(seconds + 2)
    );
    rig.until(&ended_or_held, &["1"]).await;
    assert_eq!(history().await, before);
}

async fn jobs_that_are_slow_to_stop_are_held_until_they_call_back(library: Library) {
    let rig = rig(Engine::Sqlite, "2s").await;
    let server = rig.server().await;
    let stopping = library.start(&rig, &server).await;
    let mut ids = ["a", "b", "c"];
    for id in ids {
        rig.add(id, resists_until(id), json!({"options": {"max_attempts": 1}})).await;
    }
    until_reports(&stopping.process, "started", 3).await;
    // It closes its port and unregisters. Then it interrupts one job at a time, and waits for each.
    stopping.process.signal(Signal::SIGTERM);
    assert_still_held(&rig, 3, 5).await;
    until_reports(&stopping.process, "interrupted", 1).await;
    ids.sort_by_key(|id| reports(&stopping.process, &format!("interrupted {id}")));
    let [failing, succeeding, interrupted] = ids;
    std::fs::rename(rig.file("error", "the connection pool is closed"), rig.folder.join(failing))
        .unwrap();
    until_history(&rig, failing, "outcome, output LIKE '%pool is closed%'", &["interrupted|1"])
        .await;
    std::fs::remove_file(rig.folder.join(failing)).unwrap();

    // A new process takes the port. It runs the failed job again, and knows nothing of the others.
    let (admin, port) = (admin_url(&server).await, &stopping.port);
    let successor = library.spawn(&rig, &admin, &port.url(), port);
    until_reports(&successor, &format!("started {failing}"), 1).await;
    // If the executor had its own timeout, this job would call back while its handler still runs.
    let options = json!({"options": {"max_attempts": 1, "timeout": "1s"}});
    rig.add("killed", resists_until("killed"), options).await;
    until_reports(&successor, "interrupted killed", 1).await;
    // Wait for longer than the four lease lengths after which a job that is merely missing is lost.
    assert_still_held(&rig, 4, 10).await;

    for (id, outcome) in
        [("killed", "timed_out"), (succeeding, "succeeded"), (interrupted, "interrupted")]
    {
        rig.open_gate(id);
        let first = format!("SELECT outcome FROM TaskHistory WHERE taskId = '{id}' ORDER BY id");
        rig.until(&format!("{first} LIMIT 1"), &[outcome]).await;
    }
}

#[tokio::test]
async fn pyxxl_finishes_its_job_after_it_has_closed_its_port() {
    let rig = rig(Engine::Sqlite, "2s").await;
    let server = rig.server().await;
    let executor = Library::Pyxxl.start(&rig, &server).await;
    rig.add("long", waits_for("gate"), json!({})).await;
    until_reports(&executor.process, "started gate", 1).await;
    executor.process.signal(Signal::SIGTERM);
    assert_still_held(&rig, 1, 5).await;
    rig.open_gate("gate");
    until_history(&rig, "long", "outcome", &["succeeded"]).await;
}

async fn neither_a_lost_callback_nor_a_lost_unregistration_costs_an_attempt(library: Library) {
    // The new release closes its port 5 s before it ends its jobs, which must be within a lease.
    let rig = rig(Engine::Sqlite, "20s").await;
    let server = rig.server().await;
    let admin = Proxy::to(&admin_url(&server).await).await;
    let executor = library.start_with(&rig, &admin.url);
    let once = json!({"options": {"max_attempts": 1}});
    rig.add("short", waits_for("short"), once.clone()).await;
    rig.add("long", waits_for("long"), once).await;
    until_reports(&executor.process, "started", 2).await;
    admin.cut();
    rig.open_gate("short");
    until_output(&rig, "short", "%xxl-job job callback %").await;
    admin.restore();
    resend_callbacks(&rig).await;
    until_history(&rig, "short", "outcome", &["succeeded"]).await;

    admin.replace("api/registryRemove", "api/somethingElse_");
    executor.process.signal(Signal::SIGTERM);
    server.wait_for_log("an XXL-JOB executor was refused").await;
    until_history(&rig, "long", "outcome", &["interrupted"]).await;
    rig.open_gate("long");
    let _successor = library.start(&rig, &server).await;
    until_history(&rig, "long", "outcome", &["interrupted", "succeeded"]).await;
}
