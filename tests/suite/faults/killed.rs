//! Processes that are killed at the worst moment. Dropping a `Process` sends SIGKILL.

use jiff::SignedDuration;
use serde_json::json;
use taskbell_tests::event_log::Event;

use super::short_leases;
use crate::on_each_server_engine;
use crate::proxy::{Commit, Proxy};
use crate::services::{Engine, broker_url, eventually};
use crate::support::faults::one_attempt;
use crate::support::rig::{Rig, ids};

on_each_server_engine!(
    a_round_runs_although_its_server_died_before_publishing_it,
    another_server_takes_over_without_missing_a_fire_time,
    a_worker_killed_between_claim_and_handler_costs_no_attempt,
    a_killed_workers_runs_and_mutexes_pass_to_another_even_with_the_broker_down,
);

async fn a_round_runs_although_its_server_died_before_publishing_it(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    let database = rig.database_proxy().await;
    let (server, _worker) = (rig.server_behind(&database).await, rig.worker().await);
    rig.until_work_comes_by_queue().await;
    let stalled = database.stall_at(Commit::Reply, "order-1");
    rig.add("order-1", json!({}), json!({})).await;
    stalled.await;
    drop(server);
    rig.until_task("order-1", "3|1").await;
    assert_eq!(rig.history("order-1", "via, outcome").await, ["sweep|succeeded"]);
}

async fn another_server_takes_over_without_missing_a_fire_time(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    let database = rig.database_proxy().await;
    let (first, _worker) = (rig.server_behind(&database).await, rig.worker().await);
    rig.add("tick", json!({}), json!({"cronString": "* * * * * ?"})).await;
    rig.until_started("tick").await;
    // The first server dies with the row locked. The second starts only now, so that it cannot lock
    // the row first.
    database.stall_at(Commit::Request, "tick").await;
    let _second = rig.server().await;
    drop((first, database));

    let starts = rig.until_event(Event::Started, "tick", rig.starts("tick").len() + 2).await;
    for pair in starts.windows(2) {
        assert_eq!(pair[0].scheduled_at + SignedDuration::from_secs(1), pair[1].scheduled_at);
    }
}

async fn a_worker_killed_between_claim_and_handler_costs_no_attempt(engine: Engine) {
    let rig = short_leases(engine).await;
    let database = rig.database_proxy().await;
    let (_server, worker) = tokio::join!(rig.server(), rig.worker_behind(&database));
    let stalled = database.stall_at(Commit::Reply, "order-1");
    rig.add("order-1", json!({}), one_attempt()).await;
    stalled.await;
    rig.until_run("order-1", "leased").await;
    drop(worker);
    assert!(rig.event_log().is_empty());

    let _successor = rig.worker().await;
    rig.until_task("order-1", "3|1").await;
    assert_eq!(rig.history("order-1", "outcome").await, ["lost", "succeeded"]);
}

async fn a_killed_workers_runs_and_mutexes_pass_to_another_even_with_the_broker_down(
    engine: Engine,
) {
    let broker = Proxy::to(&broker_url()).await;
    let rig = Rig { broker_url: Some(broker.url.clone()), ..short_leases(engine).await };
    let (_server, worker) = rig.server_and_worker().await;
    let script = json!({"attempts": [["effect", {"gate": "never"}]], "do": ["effect"]});
    for (id, mutex) in [("plain", ""), ("holder", "m")] {
        rig.add(id, script.clone(), json!({"mutexId": mutex, "options": {"max_attempts": 1}}))
            .await;
        rig.until_started(id).await;
    }
    rig.add("waiter", json!({}), json!({"mutexId": "m"})).await;
    rig.until_run("waiter", "parked").await;
    let _other = rig.worker().await;
    broker.cut();
    drop(worker);
    rig.until_all_done().await;
    let effects = rig.sql("SELECT task, attempt FROM Effect ORDER BY task").await;
    assert_eq!(effects, ["holder|2", "plain|2"]);
}

/// The single worker restarts only when every run is queued, so the runs are never separated by
/// chance.
#[tokio::test]
async fn a_task_that_always_kills_its_worker_fails_and_those_beside_it_complete() {
    let rig = Rig { lease: "2s", ..Rig::new(Engine::Sqlite).await };
    let _server = rig.server().await;
    rig.add("killer", json!({"do": ["kill_worker"]}), json!({})).await;
    rig.add_many(ids("bystander", 2), json!({"do": [{"sleep": 500}]}), one_attempt()).await;

    let unsettled = "SELECT COUNT(*) FROM Task WHERE status < 3";
    let is_settled = async || rig.sql(unsettled).await == ["0"];
    while !is_settled().await {
        let queued = "SELECT COUNT(*) FROM TaskRun WHERE state = 'queued'";
        rig.until(&format!("SELECT ({unsettled}) = ({queued})"), &["1"]).await;
        let mut worker = rig.start("test-worker", &[]);
        eventually("the worker dies or is done", async || {
            (worker.has_exited() || is_settled().await).then_some(())
        })
        .await;
    }
    assert_eq!(rig.sql("SELECT status FROM Task ORDER BY id").await, ["3", "3", "4"]);
    assert_eq!(rig.history("killer", "outcome").await, ["lost"; 5]);
    let error = rig.history("killer", "error").await.remove(4);
    assert!(error.contains("5 attempts in a row were lost"), "{error}");
    assert_eq!(rig.history("bystander0", "outcome").await[0], "lost");
}
