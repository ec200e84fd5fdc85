//! Workers join, send heartbeats and leave.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::on_each_engine;
use crate::services::{Engine, eventually};
use crate::support::rig::Rig;

on_each_engine!(
    a_worker_registers_sends_heartbeats_and_unregisters,
    a_stopping_worker_finishes_what_it_runs_and_takes_no_more,
    a_run_that_outlasts_the_grace_period_is_requeued_at_no_cost,
);

async fn a_worker_registers_sends_heartbeats_and_unregisters(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    rig.lease = "4s";
    let variables = [("TEST_TYPES", "b,A"), ("TEST_SLOTS", "3"), ("TASKBELL_CANARY", "v2")];
    let mut worker = rig.worker_with(&variables).await;
    let row = rig.sql("SELECT pid, types, slots, canaryVersion, host <> '' FROM TaskWorker").await;
    assert_eq!(row, [format!(r#"{}|["a","b"]|3|v2|1"#, worker.pid())]);
    rig.until("SELECT heartbeatAt > startedAt, aliveUntil > heartbeatAt FROM TaskWorker", &["1|1"])
        .await;
    worker.signal(Signal::SIGTERM);
    assert!(worker.exit().await.success());
    assert_eq!(rig.sql("SELECT aliveUntil > heartbeatAt FROM TaskWorker").await, ["0"]);
}

async fn a_stopping_worker_finishes_what_it_runs_and_takes_no_more(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_server, mut worker) = rig.server_and_worker().await;
    rig.add("running", json!({"do": [{"gate": "go"}]}), json!({})).await;
    rig.until_started("running").await;
    worker.signal(Signal::SIGTERM);
    worker.wait_for_log("worker is stopping").await;
    rig.add("late", json!({}), json!({})).await;
    rig.until_task("late", "1|0").await;
    rig.open_gate("go");
    assert!(worker.exit().await.success());
    assert_eq!(rig.sql("SELECT taskId, outcome FROM TaskHistory").await, ["running|succeeded"]);
    assert_eq!(rig.sql("SELECT taskId, state, attempt FROM TaskRun").await, ["late|queued|0"]);
}

async fn a_run_that_outlasts_the_grace_period_is_requeued_at_no_cost(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_server, mut worker) =
        tokio::join!(rig.server(), rig.worker_with(&[("TEST_GRACE_MS", "100")]));
    for (id, step) in [("heeds", "gate"), ("deaf", "deaf_gate")] {
        let row = json!({"mutexId": id, "options": {"max_attempts": 1}});
        rig.add(id, json!({"attempts": [[{step: "never"}]]}), row).await;
        rig.until_started(id).await;
    }
    worker.signal(Signal::SIGINT);
    assert!(worker.exit().await.success());
    assert_eq!(rig.sql("SELECT state FROM TaskRun").await, ["queued"; 2]);
    let _successor = rig.worker().await;
    rig.until_all_done().await;
    for id in ["heeds", "deaf"] {
        assert_eq!(rig.history(id, "outcome").await, ["interrupted", "succeeded"]);
    }
}

#[tokio::test]
async fn a_second_signal_ends_the_grace_period() {
    let rig = Rig::new(Engine::Sqlite).await;
    let (_server, mut worker) =
        tokio::join!(rig.server(), rig.worker_with(&[("TEST_GRACE_MS", "3600000")]));
    rig.add("a", json!({"do": [{"gate": "never"}]}), json!({})).await;
    rig.until_started("a").await;
    eventually("the worker stops", async || {
        worker.signal(Signal::SIGINT);
        worker.log().contains("worker has stopped").then_some(())
    })
    .await;
    worker.exit().await;
    assert_eq!(rig.history("a", "outcome").await, ["interrupted"]);
}

#[tokio::test]
async fn a_worker_refuses_to_join_others_that_use_different_locks() {
    let rig = Rig::mysql().await;
    let mut first = rig.worker().await;
    for (variable, value, named) in
        [("TASKBELL_LOCK_URL", "", "lock_url: "), ("TASKBELL_NAMESPACE", "staging", "namespace: ")]
    {
        let mut stranger = rig.start("test-worker", &[(variable, value)]);
        assert!(!stranger.exit().await.success());
        assert!(stranger.log().contains(named), "{}", stranger.log());
    }
    first.signal(Signal::SIGTERM);
    first.exit().await;
    rig.worker_with(&[("TASKBELL_LOCK_URL", "")]).await;
}
