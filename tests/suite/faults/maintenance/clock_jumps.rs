//! Jumps of the database's clock.

use jiff::tz::Offset;
use serde_json::json;
use taskbell_tests::event_log::Event;

use crate::on_each_server_engine;
use crate::services::Engine;
use crate::support::own_stack::OwnStack;
use crate::support::rig::Rig;

on_each_server_engine!(
    healthy_runs_and_workers_are_left_alone_when_the_clock_jumps_forward,
    a_dead_workers_runs_start_elsewhere_within_seconds_when_the_clock_jumps_back,
);

async fn with_own_clock(engine: Engine) -> (OwnStack, Rig) {
    let (stack, db) = OwnStack::with_clock(engine);
    let rig = Rig::on(db, Offset::UTC).await;
    (stack, Rig { lease: "4s", ..rig })
}

async fn healthy_runs_and_workers_are_left_alone_when_the_clock_jumps_forward(engine: Engine) {
    let (stack, rig) = with_own_clock(engine).await;
    let (server, _worker) = rig.server_and_worker().await;
    let waits = json!({"do": ["effect", {"gate": "go"}]});
    rig.add("plain", waits.clone(), json!({})).await;
    // One shard runs, while the others wait for the mutex and for their assigned worker.
    let pinned = json!({"shards": 3, "strategy": "average", "failover": false});
    rig.add("pinned", waits, json!({"mutexId": "m", "options": pinned})).await;
    rig.until_started("plain").await;
    rig.until_started("pinned").await;
    for _ in 0..5 {
        stack.jump_clock(30).await;
    }
    rig.open_gate("go");
    rig.until("SELECT taskId FROM TaskRun", &[]).await;
    assert_eq!(rig.sql("SELECT outcome FROM TaskHistory").await, ["succeeded"; 4]);
    server.wait_for_log("the database's clock has jumped forward").await;
}

async fn a_dead_workers_runs_start_elsewhere_within_seconds_when_the_clock_jumps_back(
    engine: Engine,
) {
    let (stack, rig) = with_own_clock(engine).await;
    let (server, worker) = tokio::join!(rig.server(), rig.worker_with(&[("TEST_SLOTS", "1")]));
    let pinned = json!({"options": {"shards": 2, "strategy": "average"}});
    rig.add("a", json!({"do": [{"gate": "go"}]}), pinned).await;
    let first = rig.until_started("a").await;
    drop(worker);
    stack.jump_clock(-3600).await;
    rig.open_gate("go");
    let _successor = rig.worker().await;

    let last = rig.until_event(Event::Started, "a", 3).await.remove(2);
    assert!(last.at.duration_since(first.at).as_secs() < 25, "{last:?}");
    rig.until_task("a", "3|1").await;
    server.wait_for_log("the database's clock has jumped back").await;
}
