//! A problem with one row or one run's result must not delay other tasks.

mod leases;
mod triggers;

use std::time::{Duration, Instant};

use serde_json::json;
use taskbell_tests::event_log::Event;

use crate::on_each_server_engine;
use crate::services::{Engine, unique_name};
use crate::sql::now;
use crate::support::rig::{Rig, ids, in_seconds};

on_each_server_engine!(
    a_report_that_waits_for_a_locked_row_frees_its_limit_and_outlives_its_worker,
    transactions_that_wait_for_a_locked_row_leave_connections_to_other_handlers,
);

/// The time allowed from a task's INSERT until it is done: a poll, two seconds, and a margin for a
/// slow machine.
const MAX_DELAY: Duration = Duration::from_secs(5);

impl Rig {
    /// Twice runs more tasks than a worker has slots, and asserts that they finish within
    /// `MAX_DELAY`.
    async fn assert_others_are_on_time(&self) {
        for _ in 0..2 {
            let (prefix, began) = (unique_name(), Instant::now());
            self.add_many(ids(&prefix, 20), json!({}), json!({"nextTriggerTime": in_seconds(-1)}))
                .await;
            let left =
                format!("SELECT COUNT(*) FROM Task WHERE id LIKE '{prefix}%' AND status <> 3");
            while self.sql(&left).await != ["0"] {
                assert!(began.elapsed() < MAX_DELAY, "other tasks are delayed");
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
}

#[tokio::test]
async fn an_apps_gap_lock_delays_only_the_tasks_that_move_into_the_gap() {
    let rig = Rig::alone(Engine::MySql).await;
    rig.add("near", json!({}), json!({"nextTriggerTime": in_seconds(3600)})).await;
    rig.add("far", json!({}), json!({"nextTriggerTime": "2090-01-01"})).await;
    let _processes = rig.server_and_worker().await;
    let daily = json!({"cronString": "@delay 24h", "nextTriggerTime": in_seconds(-1)});
    rig.add_many(ids("plain", 6), json!({"do": [{"gate": "go"}]}), daily.clone()).await;
    rig.add("writer", json!({"do": ["effect", {"gate": "go"}]}), daily).await;
    rig.until("SELECT state FROM TaskRun", &["leased"; 7]).await;

    let pause = "UPDATE Task FORCE INDEX (IX_Task_nextTriggerTime) SET status = 2 \
                 WHERE nextTriggerTime >= '2080-01-01'";
    let mut user = rig.open_transaction(pause).await;
    rig.open_gate("go");
    rig.until_event(Event::Stopped, "writer", 1).await;
    rig.assert_others_are_on_time().await;
    let rounds = "SELECT round FROM Task WHERE cronString IS NOT NULL";
    assert_eq!(rig.sql(rounds).await, ["0"; 7], "the gap lock should block these tasks");

    user.run("COMMIT").await.unwrap();
    rig.until(rounds, &["1"; 7]).await;
    assert!(rig.event_log().iter().all(|entry| entry.attempt == 1));
    assert_eq!(rig.sql("SELECT task FROM Effect").await, ["writer"]);
}

#[tokio::test]
async fn a_lock_on_one_tasks_history_delays_no_other() {
    let rig = Rig::alone(Engine::MySql).await;
    let _processes = rig.server_and_worker().await;
    // These two rows bound the gap that the user locks.
    rig.add_many(["zz0".into(), "zz2".into()], json!({}), json!({})).await;
    rig.until_all_done().await;
    let query = "SELECT id FROM TaskHistory FORCE INDEX (IX_TaskHistory_task) \
                WHERE taskId = 'zz1' FOR UPDATE";
    let mut user = rig.open_transaction(query).await;
    rig.add("zz1", json!({}), json!({})).await;
    rig.until_event(Event::Stopped, "zz1", 1).await;
    rig.assert_others_are_on_time().await;
    assert!(rig.history("zz1", "outcome").await.is_empty(), "the lock should block this task");

    user.run("COMMIT").await.unwrap();
    rig.until_task("zz1", "3|1").await;
    assert_eq!(rig.history("zz1", "outcome").await, ["succeeded"]);
}

async fn a_report_that_waits_for_a_locked_row_frees_its_limit_and_outlives_its_worker(
    engine: Engine,
) {
    let rig = Rig { lease: "4s", ..Rig::new(engine).await };
    rig.operator().await.set_limit("job", Some(1)).await.unwrap();
    let (_server, worker) = rig.server_and_worker().await;
    rig.add("locked", json!({"do": [{"gate": "go"}]}), json!({})).await;
    rig.until_started("locked").await;
    let mut user = rig.open_transaction("SELECT id FROM Task WHERE id = 'locked' FOR UPDATE").await;
    rig.open_gate("go");
    rig.run_barrier_task().await;

    drop(worker);
    let _successor = rig.worker().await;
    rig.until(&format!("SELECT wakeAt < {} FROM TaskRun", now(engine)), &["1"]).await;
    user.run("COMMIT").await.unwrap();
    rig.until_task("locked", "3|1").await;
    assert_eq!(rig.history("locked", "outcome").await, ["succeeded"]);
}

async fn transactions_that_wait_for_a_locked_row_leave_connections_to_other_handlers(
    engine: Engine,
) {
    let rig = Rig::alone(engine).await;
    let (_server, worker) = tokio::join!(rig.server(), rig.worker_with(&[("TEST_SLOTS", "50")]));
    let writes = json!({"do": [{"gate": "go"}, "effect"]});
    rig.add("big", writes.clone(), json!({"options": {"shards": 40}})).await;
    rig.until_event(Event::Started, "big", 40).await;
    let mut user = rig.open_transaction("SELECT id FROM Task WHERE id = 'big' FOR UPDATE").await;
    rig.open_gate("go");
    rig.until_event(Event::Stopped, "big", 32).await;

    let began = Instant::now();
    rig.add("other", writes, json!({})).await;
    rig.until_task("other", "3|1").await;
    assert!(began.elapsed() < MAX_DELAY, "another transaction is delayed");
    worker.wait_for_log("another transaction has locked its task").await;
    user.run("COMMIT").await.unwrap();
    rig.until_all_done().await;
    assert_eq!(rig.sql("SELECT COUNT(*), MAX(attempt) FROM Effect").await, ["41|1"]);
}
