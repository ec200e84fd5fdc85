//! Jobs that outlast their server, and executors whose callbacks are lost.

use nix::sys::signal::Signal;
use serde_json::json;

use super::executor::{Library, reports, until_reports};
use super::recorder::Recorder;
use super::{
    LIVE_WORKERS, TOKEN, admin_url, post, registration, resend_callbacks, rig, until_history,
    until_output, waits_for,
};
use crate::proxy::Proxy;
use crate::services::{Engine, eventually};

on_each_executor!(
    any_server_accepts_a_callback_and_takes_over_a_dead_servers_jobs,
    a_job_that_outlasts_every_server_is_killed_before_it_starts_again,
    a_job_that_is_forgotten_or_taken_back_starts_again_and_frees_its_slot,
);

async fn any_server_accepts_a_callback_and_takes_over_a_dead_servers_jobs(library: Library) {
    let (rig, recorder) = (rig(Engine::MySql, "6s").await, Recorder::start().await);
    let first = rig.server().await;
    let url = admin_url(&first).await;
    let (admin, fallback) = (Proxy::to(&url).await, Proxy::to(&url).await);
    let executor = recorder.spawn(library, &rig, &format!("{},{}", admin.url, fallback.url));
    rig.add("early", waits_for("a"), json!({"options": {"timeout": "1h"}})).await;
    let early = recorder.job(1).await;
    assert_eq!((&early["glueType"], &early["executorTimeout"]), (&json!("BEAN"), &json!(0)));
    let second = rig.server().await;
    for proxy in [&admin, &fallback] {
        proxy.redirect(&admin_url(&second).await);
        proxy.cut();
        proxy.restore();
    }
    rig.open_gate("a");
    until_history(&rig, "early", "outcome", &["succeeded"]).await;

    let columns = json!({"mutexId": "m", "options": {"timeout": "1h"}});
    rig.add("held", waits_for("b1,b2"), columns).await;
    let held = recorder.job(2).await;
    rig.add("meanwhile", waits_for("c"), json!({})).await;
    let meanwhile = recorder.job(3).await;
    until_reports(&executor, "started c", 1).await;
    rig.add("waiter", waits_for("d"), json!({"mutexId": "m"})).await;
    // Wait until the run is parked. If the server were killed between claiming and parking it, the
    // run would be lost.
    rig.until("SELECT state FROM TaskRun WHERE taskId = 'waiter'", &["parked"]).await;
    until_output(&rig, "held", "%started b1%").await;

    // The takeover does not wait for the executor's next registration.
    first.signal(Signal::SIGKILL);
    rig.open_gate("c");
    rig.open_gate("b1");
    until_output(&rig, "held", "%started b1%passed b1%").await;
    until_history(&rig, "meanwhile", "outcome", &["succeeded"]).await;
    assert_eq!(recorder.calls(&["run"]).len(), 3);
    // The executor sees an error in place of the reply, and sends the same callback again.
    admin.replace(r#"200,"msg":null"#, r#"503,"msg":null"#);
    rig.open_gate("b2");
    assert_eq!(recorder.job(4).await["executorParams"], "d");
    eventually("the callback is sent again", async || (fallback.attempts() > 0).then_some(()))
        .await;
    for (id, job) in [("held", held), ("meanwhile", meanwhile)] {
        let once = format!("1|succeeded|{}", job["logId"]);
        until_history(&rig, id, "attempt, outcome, fencingToken", &[&once]).await;
    }
    let output = rig.history("held", "output").await.concat();
    for line in ["started b1", "passed b1", "passed b2"] {
        assert_eq!(output.matches(line).count(), 1, "{output}");
    }
    assert!(recorder.calls(&["kill"]).is_empty());
}

async fn a_job_that_outlasts_every_server_is_killed_before_it_starts_again(library: Library) {
    let (mut rig, recorder) = (rig(Engine::Sqlite, "3s").await, Recorder::start().await);
    let server = rig.server().await;
    let admin = Proxy::to(&admin_url(&server).await).await;
    let executor = recorder.spawn(library, &rig, &admin.url);
    rig.add("long", waits_for("a"), json!({})).await;
    let stray = recorder.job(1).await;
    rig.add("once", waits_for("c"), json!({"options": {"failover": false}})).await;
    until_reports(&executor, "started", 2).await;
    recorder.faults().answers_kills_badly = true;
    admin.cut();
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
    until_reports(&executor, "started a", 2).await;
    let calls: Vec<_> =
        recorder.calls(&["run", "kill"]).into_iter().map(|call| call.path).collect();
    assert_eq!(calls, ["run", "run", "kill", "kill", "run"]);
    until_reports(&executor, "killed", 2).await;
    // The killed jobs' callbacks arrive only now.
    admin.redirect(&admin_url(&server).await);
    admin.restore();
    resend_callbacks(&rig).await;
    server.wait_for_log("an executor called back for an attempt that is over").await;

    // An earlier process at the same address unregisters, and the executor keeps its job until and
    // after it registers again.
    let announce = async |call: &str| {
        let (path, body) = (format!("shop/api/{call}"), registration(&recorder.address));
        assert_eq!(post(&server, &path, &TOKEN, body).await, "200 ");
    };
    announce("registryRemove").await;
    rig.until(LIVE_WORKERS, &["0"]).await;
    rig.add("next", waits_for("b"), json!({})).await;
    announce("registry").await;
    until_reports(&executor, "started b", 1).await;
    rig.open_gate("a");
    until_history(&rig, "long", "outcome", &["lost", "succeeded"]).await;
    let kills = recorder.calls(&["kill"]);
    assert_eq!(kills.iter().filter(|call| call.body["jobId"] == stray["jobId"]).count(), 1);
    assert_eq!([reports(&executor, "ended a"), reports(&executor, "started c")], [1, 1]);
}

async fn a_job_that_is_forgotten_or_taken_back_starts_again_and_frees_its_slot(library: Library) {
    let mut rig = rig(Engine::Sqlite, "2s").await;
    rig.app_settings += "slots = 2";
    let server = rig.server().await;
    let admin = Proxy::to(&admin_url(&server).await).await;
    let executor = library.start_with(&rig, &admin.url);
    rig.add("kept", waits_for("a"), json!({})).await;
    rig.add("forgotten", waits_for("b"), json!({})).await;
    until_reports(&executor.process, "started", 2).await;
    admin.cut();
    rig.open_gate("b");
    until_reports(&executor.process, "ended b", 1).await;
    std::fs::remove_file(rig.folder.join("b")).unwrap();

    until_reports(&executor.process, "started b", 2).await;
    admin.restore();
    rig.open_gate("b");
    let endings =
        ["lost|the executor no longer has the job, and has not called back", "succeeded|"];
    until_history(&rig, "forgotten", "outcome, COALESCE(error, '')", &endings).await;
    assert!(rig.history("kept", "outcome").await.is_empty());

    // Simulate a database outage that outlasted the lease. The next attempt has the same `jobId`.
    rig.sql("UPDATE TaskRun SET worker = 'gone', token = token + 1 WHERE taskId = 'kept'").await;
    until_reports(&executor.process, "started a", 2).await;
    rig.add("later", waits_for("c"), json!({})).await;
    until_reports(&executor.process, "started c", 1).await;
    assert_eq!(reports(&executor.process, "killed a"), 1);
}
