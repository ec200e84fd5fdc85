//! Jobs that outlast their server, and executors that lose their jobs.

use nix::sys::signal::Signal;
use serde_json::json;

use super::mock::{Mock, call_server};
use super::{LIVE_WORKERS, rig, until_history, waits_for};
use crate::services::Engine;

#[tokio::test]
async fn any_server_accepts_a_callback_and_takes_over_a_dead_servers_jobs() {
    let (rig, mock) = (rig(Engine::MySql, "6s").await, Mock::start().await);
    let first = rig.server().await;
    mock.register(&first).await;
    rig.add("early", waits_for("a"), json!({"options": {"timeout": "1h"}})).await;
    let early = mock.call("/trigger", 1).await;
    assert_eq!((&early["glueType"], &early["executorTimeout"]), (&json!("BEAN"), &json!(0)));
    let second = rig.server().await;
    mock.finish(&second, &early).await;
    until_history(&rig, "early", "outcome", &["succeeded"]).await;

    mock.state().log.push("before");
    rig.add("held", waits_for("b"), json!({"mutexId": "m", "options": {"timeout": "1h"}})).await;
    let held = mock.call("/trigger", 2).await;
    rig.add("meanwhile", waits_for("c"), json!({})).await;
    let meanwhile = mock.call("/trigger", 3).await;
    rig.add("waiter", waits_for("d"), json!({"mutexId": "m"})).await;
    // Wait until the run is parked. If the server were killed between claiming and parking it, the
    // run would be lost.
    rig.until("SELECT state FROM TaskRun WHERE taskId = 'waiter'", &["parked"]).await;
    rig.until("SELECT output FROM TaskRun WHERE taskId = 'held'", &["before\n"]).await;

    // The executor does not register again.
    first.signal(Signal::SIGKILL);
    mock.finish(&second, &meanwhile).await;
    mock.state().log.push("after");
    rig.until("SELECT output FROM TaskRun WHERE taskId = 'held'", &["before\nafter\n"]).await;
    assert_eq!(mock.calls("/trigger").len(), 3);
    for _ in 0..2 {
        mock.finish(&second, &held).await;
    }
    assert_eq!(mock.call("/trigger", 4).await["executorParams"], "d");
    for (id, job) in [("held", held), ("meanwhile", meanwhile)] {
        let once = format!("1|succeeded|{}", job["logId"]);
        until_history(&rig, id, "attempt, outcome, fencingToken", &[&once]).await;
    }
    assert!(mock.calls("/kill").is_empty());
}

#[tokio::test]
async fn a_job_that_outlasts_every_server_is_killed_before_it_starts_again() {
    let (mut rig, mock) = (rig(Engine::Sqlite, "3s").await, Mock::start().await);
    let server = rig.server().await;
    mock.register(&server).await;
    rig.add("long", waits_for("a"), json!({})).await;
    let stray = mock.call("/trigger", 1).await;
    rig.add("once", waits_for("c"), json!({"options": {"failover": false}})).await;
    mock.call("/trigger", 2).await;
    mock.state().answers_kills_badly = true;
    drop(server);
    // Use a server without executors, since one with them could take the jobs over before it sees
    // their leases expire.
    let settings = std::mem::take(&mut rig.app_settings);
    let without_executors = rig.server().await;
    for id in ["long", "once"] {
        until_history(&rig, id, "outcome", &["lost"]).await;
    }
    drop(without_executors);
    rig.app_settings = settings;

    let server = rig.server().await;
    let again = mock.call("/trigger", 3).await;
    assert_eq!(mock.calls("/kill").len(), 2);
    assert_eq!(mock.state().running, [again["jobId"].clone()]);
    let late = json!([{"logId": stray["logId"], "handleCode": 500, "handleMsg": "killed"}]);
    call_server(&server, "callback", late).await;

    // The executor unregisters and registers again, and keeps its job throughout.
    call_server(&server, "registryRemove", mock.registration()).await;
    rig.until(LIVE_WORKERS, &["0"]).await;
    rig.add("next", waits_for("b"), json!({})).await;
    mock.register(&server).await;
    mock.call("/trigger", 4).await;
    mock.finish(&server, &again).await;
    until_history(&rig, "long", "outcome", &["lost", "succeeded"]).await;
    assert_eq!(
        mock.calls("/kill").iter().filter(|call| call["jobId"] == stray["jobId"]).count(),
        1
    );
}

#[tokio::test]
async fn a_job_that_is_forgotten_or_taken_back_starts_again_and_frees_its_slot() {
    let (mut rig, mock) = (rig(Engine::Sqlite, "2s").await, Mock::start().await);
    rig.app_settings += "slots = 2";
    let server = rig.server().await;
    mock.register(&server).await;
    rig.add("kept", waits_for("a"), json!({})).await;
    mock.call("/trigger", 1).await;
    rig.add("forgotten", waits_for("b"), json!({})).await;
    let job = mock.call("/trigger", 2).await;
    mock.state().running.retain(|id| *id != job["jobId"]);

    mock.finish(&server, &mock.call("/trigger", 3).await).await;
    let endings =
        ["lost|the executor no longer has the job, and has not called back", "succeeded|"];
    until_history(&rig, "forgotten", "outcome, COALESCE(error, '')", &endings).await;
    assert!(rig.history("kept", "outcome").await.is_empty());

    // Simulate a database outage that outlasted the lease. The next attempt has the same `jobId`.
    rig.sql("UPDATE TaskRun SET worker = 'gone', token = token + 1 WHERE taskId = 'kept'").await;
    assert_eq!(mock.call("/trigger", 4).await["executorParams"], "a");
    rig.add("later", waits_for("c"), json!({})).await;
    assert_eq!(mock.call("/trigger", 5).await["executorParams"], "c");
}
