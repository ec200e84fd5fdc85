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

    tokio::join!(
        each_ending_is_recorded(&rig, language),
        the_declared_task_runs(&rig),
        handlers_receive_their_parents(&rig),
        handlers_are_cancelled(&rig, &worker),
        async {
            if language == Python {
                coroutines_work_too(&rig).await;
            }
        },
        start_waiting(&rig, "moves"),
    );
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

async fn handlers_receive_their_parents(rig: &Rig) {
    let script = || json!({"do": "parents"});
    rig.add("first", script(), json!({"nextTriggerTime": "2020-01-02 03:04:05"})).await;
    rig.add("unrecorded", script(), json!({"status": 3, "round": 1})).await;
    rig.add("next", script(), json!({"options": {"after": ["first", "unrecorded"]}})).await;
    rig.until_task("next", "3|1").await;
    assert_has(&output(rig, "next").await, &["after first 0 1577934245", "after unrecorded - -"]);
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

async fn each_ending_is_recorded(rig: &Rig, language: Language) {
    let long_number = format!(r#"{{"do": "give_up", "account": {}}}"#, "9".repeat(5000));
    let cases = [
        ("fail", json!({"do": "fail"}), "4|1", "failed failed"),
        ("crash", json!({"do": "crash"}), "4|1", "failed failed"),
        ("give_up", json!(long_number), "4|1", "gave_up"),
        ("resume", json!({"do": "resume"}), "3|1", "snoozed succeeded"),
        ("flood", json!({"do": "flood"}), "3|1", "succeeded"),
        ("large", json!({"do": "hoard", "size": 70_000}), "4|1", "gave_up"),
        ("huge", json!({"do": "hoard", "size": 5 << 20}), "4|1", "gave_up"),
    ];
    for (id, script, ..) in &cases {
        rig.add(id, script.clone(), json!({})).await;
    }
    for (id, _, task, outcomes) in cases {
        rig.until_task(id, task).await;
        assert_eq!(rig.history(id, "outcome").await.join(" "), outcomes, "{id}");
    }
    let (failure, frame, crash) = match language {
        Python => ("ValueError: the bank is closed", ", in job", "SystemExit: 3"),
        Java => (
            "java.lang.IllegalStateException: the bank is closed",
            "at Scripted.job(",
            "java.lang.AssertionError: 3",
        ),
    };
    assert_eq!(rig.history("fail", "error").await, [failure; 2]);
    assert_has(&output(rig, "fail").await, &[failure, frame]);
    assert_has(&output(rig, "crash").await, &[crash, frame]);
    assert_eq!(rig.history("give_up", "error").await, ["no such account"]);
    assert_has(&output(rig, "resume").await, &["resumed after 5120"]);
    assert_has(&output(rig, "flood").await, &["line 4998", "line 4999"]);
    assert_has(&rig.history("huge", "error").await[0], &["checkpoint is over 1 MiB"]);
    if language == Python {
        rig.add("fork", json!({"do": "fork"}), json!({})).await;
        until_outcomes(rig, "fork", &["succeeded"]).await;
    } else {
        rig.add("misfit", json!({"do": "hoard", "size": "big"}), json!({})).await;
        rig.until_task("misfit", "4|1").await;
        let ending = rig.history("misfit", "outcome, error").await.concat();
        assert_has(&ending, &["gave_up|the data does not fit Details"]);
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
    rig.add(id, json!({"do": "wait"}), json!({})).await;
    let shown = format!(
        "SELECT progressDone, progressTotal FROM TaskRun \
         WHERE taskId = '{id}' AND output LIKE '%before the gate%'"
    );
    rig.until(&shown, &["3|8"]).await;
}

async fn until_outcomes(rig: &Rig, id: &str, outcomes: &[&str]) {
    let query = format!("SELECT outcome FROM TaskHistory WHERE taskId = '{id}' ORDER BY id");
    rig.until(&query, outcomes).await;
}

async fn handlers_are_cancelled(rig: &Rig, worker: &Process) {
    let options = json!({"options": {"timeout": "1s", "max_attempts": 1}});
    rig.add("slow", json!({"do": "wait"}), options).await;
    rig.add("deleted", json!({"do": "wait"}), json!({})).await;
    worker.wait_for_log("started deleted/0").await;
    rig.sql("DELETE FROM Task WHERE id = 'deleted'").await;
    for (id, reason) in [("slow", "timed_out"), ("deleted", "cancelled")] {
        worker.wait_for_log(&format!("{reason} {id}/0 attempt 1")).await;
        until_outcomes(rig, id, &[reason]).await;
    }
}

async fn coroutines_work_too(rig: &Rig) {
    let cases =
        [("crash", "failed", "1m"), ("wait", "timed_out", "1s"), ("end", "succeeded", "1m")];
    for (script, outcome, timeout) in cases {
        let id = format!("async-{script}");
        let columns = json!({"type": "coroutine", "options": {"timeout": timeout}});
        rig.add(&id, json!({"do": script}), columns).await;
        until_outcomes(rig, &id, &[outcome]).await;
    }
    assert_has(&output(rig, "async-crash").await, &["SystemExit: 3", ", in coroutine"]);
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
