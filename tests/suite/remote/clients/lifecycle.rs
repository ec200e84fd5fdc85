//! One worker from start to shutdown, in each language and over each transport.

use nix::sys::signal::Signal;
use serde_json::json;

use super::fake_server::FakeServer;
use super::programs::Language::{self, Java, Python};
use super::programs::{rig_with_token, url_of};
use crate::process::Process;
use crate::services::{Engine, eventually};
use crate::support::rig::{Rig, column};

#[tokio::test]
async fn python_over_a_socket() {
    run_lifecycle(Python, "ws").await;
}

#[tokio::test]
async fn python_by_polling() {
    run_lifecycle(Python, "http").await;
}

#[tokio::test]
async fn java_over_a_socket() {
    run_lifecycle(Java, "ws").await;
}

#[tokio::test]
async fn java_by_polling() {
    run_lifecycle(Java, "http").await;
}

async fn run_lifecycle(language: Language, scheme: &str) {
    let rig = rig_with_token(Engine::Sqlite).await;
    let (first, second, fake_server) =
        tokio::join!(rig.server(), rig.server(), FakeServer::start());
    let (first_url, second_url) = (url_of(&first, scheme).await, url_of(&second, scheme).await);
    let urls = format!("{scheme}://{}, {first_url}/, {second_url}", fake_server.address);
    let mut worker = language.scripted(&rig, &urls, &[("TEST_CRON", "0 0 3 1 1 ?")]);
    worker.wait_for_log(&format!("connected to {first_url}")).await;

    tokio::join!(the_declared_task_runs(&rig), start_waiting(&rig, "moves"));
    first.signal(Signal::SIGKILL);
    worker.wait_for_log(&format!("connected to {second_url}")).await;
    tokio::join!(
        the_run_was_kept(&rig, "moves"),
        start_waiting(&rig, "finishes"),
        start_waiting(&rig, "outlasts"),
    );
    the_worker_stops_gracefully(&rig, &mut worker, language).await;

    fake_server.assert_workers_rejected_it();
    let log = worker.log();
    assert!(!log.contains("started bait") && !log.contains("gateway-token"));
}

async fn output(rig: &Rig, id: &str) -> String {
    rig.history(id, "output").await.join("\n")
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
}

async fn the_declared_task_runs(rig: &Rig) {
    let declared = "SELECT cronString, timeZoneId FROM Task WHERE id = 'nightly'";
    assert_eq!(rig.sql(declared).await, ["0 0 3 1 1 ?|Asia/Shanghai"]);
    let due = jiff::Timestamp::from_millisecond(jiff::Timestamp::now().as_second() * 1000 - 750);
    let (column, millis) = due.map(|due| (column(due), due.as_millisecond())).unwrap();
    rig.sql(&format!("UPDATE Task SET nextTriggerTime = '{column}' WHERE id = 'nightly'")).await;
    rig.until_task("nightly", "0|1").await;
    let expected = [
        "job round 0 shard 0/4=north by schedule",
        "job round 0 shard 3/4=west by schedule",
        &format!("at {millis} token "),
        "报表 <&> 🔔 for acme",
    ];
    assert_has(&output(rig, "nightly").await, &expected);
}

/// Adds a task that waits, and returns once its first output line and its progress are in the
/// database.
async fn start_waiting(rig: &Rig, id: &str) {
    rig.add(id, json!({"do": ["wait"]}), json!({})).await;
    let shown = format!(
        "SELECT progressDone, progressTotal FROM TaskRun \
         WHERE taskId = '{id}' AND output LIKE '%before the gate%'"
    );
    rig.until(&shown, &["3|8"]).await;
}

async fn the_run_was_kept(rig: &Rig, id: &str) {
    let lease = format!("SELECT state, attempt, wakeAt FROM TaskRun WHERE taskId = '{id}'");
    let before = rig.sql(&lease).await;
    eventually("its lease is renewed", async || (rig.sql(&lease).await != before).then_some(()))
        .await;
    rig.open_gate(id);
    rig.until_task(id, "3|1").await;
    assert_eq!(rig.history(id, "attempt, outcome").await, ["1|succeeded"]);
    assert_has(&output(rig, id).await, &["before the gate", "after the gate"]);
}

async fn the_worker_stops_gracefully(rig: &Rig, worker: &mut Process, language: Language) {
    worker.signal(Signal::SIGTERM);
    rig.open_gate("finishes");
    // A JVM exits with 128 plus the signal's number.
    assert_eq!(worker.exit().await.code(), Some(if language == Java { 143 } else { 0 }));
    assert_eq!(rig.history("finishes", "outcome").await, ["succeeded"]);
    assert_eq!(rig.history("outlasts", "outcome").await, ["interrupted"]);
    assert_has(&worker.log(), &["stopping outlasts/0 attempt 1"]);
    rig.until("SELECT COUNT(*) FROM TaskWorker WHERE aliveUntil = heartbeatAt", &["1"]).await;
}
