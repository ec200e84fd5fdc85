//! A worker with short handlers claims more runs than it has free slots.

use serde_json::json;

use crate::on_each_server_engine;
use crate::services::Engine;
use crate::sql::trigger;
use crate::support::rig::{Rig, ids, in_seconds, max_concurrent};

on_each_server_engine!(
    prefetched_runs_keep_to_the_slots_and_go_back_when_handlers_turn_slow,
    a_run_that_would_fail_with_its_worker_is_claimed_only_for_a_free_slot,
);

async fn prefetched_runs_keep_to_the_slots_and_go_back_when_handlers_turn_slow(engine: Engine) {
    let rig = Rig::new(engine).await;
    rig.add_many(ids("short", 400), json!({}), json!({"nextTriggerTime": in_seconds(-60)})).await;
    let slow = json!({"do": [{"gate": "go"}]});
    rig.add_many(ids("slow", 100), slow, json!({"nextTriggerTime": in_seconds(-1)})).await;
    let _server = rig.server().await;
    rig.until("SELECT COUNT(*) FROM TaskRun", &["500"]).await;
    let _worker = rig.worker_with(&[("TEST_SLOTS", "16"), ("TEST_TYPES", "job")]).await;

    let leased = "SELECT COUNT(*), COUNT(CASE WHEN taskId LIKE 'slow%' THEN 1 END) \
                  FROM TaskRun WHERE state = 'leased'";
    rig.until(leased, &["16|16"]).await;
    rig.open_gate("go");
    rig.until_all_done().await;
    assert_eq!(max_concurrent(&rig.event_log(), |_| true), 16);
    assert_eq!(rig.sql("SELECT COUNT(*), MAX(attempt) FROM TaskHistory").await, ["500|1"]);
}

async fn a_run_that_would_fail_with_its_worker_is_claimed_only_for_a_free_slot(engine: Engine) {
    let rig = Rig::new(engine).await;
    rig.add_many(ids("short", 400), json!({}), json!({"nextTriggerTime": in_seconds(-60)})).await;
    let columns = json!({"nextTriggerTime": in_seconds(-1), "options": {"failover": false}});
    rig.add_many(ids("once", 100), json!({"do": [{"gate": "go"}]}), columns).await;
    let _server = rig.server().await;
    rig.until("SELECT COUNT(*) FROM TaskRun", &["500"]).await;
    let is_claimed = "NEW.attempt > OLD.attempt AND NEW.failover = 'fail'";
    let note = "INSERT INTO Effect (task) VALUES (NEW.taskId)";
    rig.sql(&trigger(engine, "AFTER UPDATE ON TaskRun", is_claimed, note)).await;
    let _worker = rig.worker_with(&[("TEST_SLOTS", "16"), ("TEST_TYPES", "job")]).await;

    rig.until("SELECT COUNT(*) FROM Effect", &["16"]).await;
    rig.open_gate("go");
    rig.until_all_done().await;
    assert_eq!(rig.sql("SELECT COUNT(*) FROM Effect").await, ["100"]);
}
