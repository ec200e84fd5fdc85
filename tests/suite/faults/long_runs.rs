//! Handlers that take longer than a lease.

use nix::sys::signal::Signal;
use serde_json::json;
use taskbell_tests::event_log::Event;
use tokio::time::sleep;

use super::queues::Queue;
use super::{LEASE, short_leases, with_each_lock};
use crate::on_each_server_engine;
use crate::services::Engine;
use crate::support::faults::one_attempt;
use crate::support::rig::{Rig, ids, max_concurrent};

on_each_server_engine!(blocked_threads_and_a_long_transaction_cost_no_run_its_lease);

#[tokio::test]
async fn a_handler_five_leases_long_keeps_its_run_and_its_lock_and_holds_no_message() {
    with_each_lock(Engine::MySql, async |rig| {
        let (_server, worker) = rig.server_and_worker().await;
        rig.until_work_comes_by_queue().await;
        rig.add("long", json!({"do": [{"gate": "go"}]}), json!({"mutexId": "m"})).await;
        rig.until_started("long").await;
        let _rival = rig.worker_with(&[("TEST_TYPES", "other")]).await;
        sleep(LEASE * 5).await;

        // A worker that stops consuming returns its unacknowledged messages to the queue. The queue
        // stays empty, so the worker held no message that could hit the broker's consumer timeout.
        worker.signal(Signal::SIGTERM);
        Queue::of(&rig).await.until_queue_has(0, 0).await;
        rig.add("waiter", json!({}), json!({"type": "other", "mutexId": "m"})).await;
        rig.until_run("waiter", "parked").await;
        rig.open_gate("go");
        rig.until_all_done().await;
        assert_eq!(rig.history("long", "outcome").await, ["succeeded"]);
        assert_eq!(max_concurrent(&rig.event_log(), |_| true), 1);
    })
    .await;
}

async fn blocked_threads_and_a_long_transaction_cost_no_run_its_lease(engine: Engine) {
    let rig = short_leases(engine).await;
    let _processes = rig.server_and_worker().await;
    let (wait, block) = (json!({"gate": "go"}), json!({"block": "go"}));
    rig.add("bystander", json!({"do": [wait]}), json!({"mutexId": "m"})).await;
    rig.add("writer", json!({"do": ["effect", {"child": "ready"}, wait]}), json!({})).await;
    rig.until_started("bystander").await;
    rig.until_task("ready", "3|1").await;
    // Block every thread that the worker has for handlers.
    for id in ids("blocker", 2) {
        rig.add(&id, json!({"do": [block]}), json!({})).await;
        rig.until_started(&id).await;
    }
    sleep(LEASE * 2).await;
    rig.open_gate("go");
    rig.until_all_done().await;
    assert_eq!(rig.sql("SELECT outcome FROM TaskHistory").await, ["succeeded"; 5]);
    assert_eq!(rig.sql("SELECT attempt FROM Effect").await, ["1"]);
}

/// During the transaction nothing else can write, not even a lease renewal.
#[tokio::test]
async fn on_sqlite_a_long_transaction_restarts_the_running_handlers_at_no_cost() {
    let rig = short_leases(Engine::Sqlite).await;
    let _processes = rig.server_and_worker().await;
    for (id, first) in [("bystander", json!({"sleep": 0})), ("writer", json!("effect"))] {
        let script = json!({"attempts": [[first, {"deaf_gate": "never"}]], "do": ["effect"]});
        rig.add(id, script, one_attempt()).await;
        rig.until_started(id).await;
    }
    rig.until_all_done().await;
    assert_eq!(rig.history("writer", "outcome").await, ["lost", "succeeded"]);
    assert_eq!(rig.history("bystander", "outcome").await, ["lost", "succeeded"]);
    assert_eq!(rig.sql("SELECT attempt FROM Effect").await, ["2", "2"]);
}

#[tokio::test]
async fn a_full_worker_leaves_new_runs_to_an_idle_one() {
    let rig = Rig::mysql().await;
    let _full = tokio::join!(rig.server(), rig.worker_with(&[("TEST_SLOTS", "2")]));
    rig.add("long", json!({"do": [{"gate": "never"}]}), json!({"options": {"shards": 2}})).await;
    rig.until_event(Event::Started, "long", 2).await;
    // The full worker must return these to the queue, and not keep them for its next free slot.
    rig.add_many(ids("early", 4), json!({}), json!({})).await;
    let queue = Queue::of(&rig).await;
    rig.until("SELECT COUNT(*) FROM TaskRun WHERE state = 'queued'", &["4"]).await;
    queue.until_queue(|messages, consumers| messages >= 4 && consumers == 0).await;

    let idle = rig.worker().await;
    rig.until_work_comes_by_queue().await;
    rig.until("SELECT id FROM Task WHERE status <> 3", &["long"]).await;
    queue.until_queue_has(0, 1).await;
    assert!(rig.event_log().iter().all(|entry| entry.task == "long" || entry.pid == idle.pid()));
}

#[tokio::test]
async fn back_to_back_sqlite_transactions_cost_no_run_its_lease() {
    let rig = Rig::new(Engine::Sqlite).await;
    let _processes = tokio::join!(rig.server(), rig.worker_with(&[("TEST_SLOTS", "60")]));
    // Each takes the write lock as soon as the previous one releases it, so the last waits for
    // longer than a lease.
    rig.add_many(ids("writer", 60), json!({"do": ["effect", {"sleep": 200}]}), json!({})).await;
    rig.until_all_done().await;
    assert_eq!(rig.sql("SELECT DISTINCT outcome FROM TaskHistory").await, ["succeeded"]);
}
