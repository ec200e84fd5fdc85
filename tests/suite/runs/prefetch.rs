//! A worker with short handlers claims more runs than it has free slots.

use serde_json::json;

use crate::support::rig::{Rig, ids, in_seconds, max_concurrent};

#[tokio::test]
async fn prefetched_runs_keep_to_the_slots_and_go_back_when_handlers_turn_slow() {
    let rig = Rig::mysql().await;
    rig.add_many(ids("short", 400), json!({}), json!({"nextTriggerTime": in_seconds(-60)})).await;
    let slow = json!({"do": [{"gate": "go"}]});
    rig.add_many(ids("slow", 100), slow, json!({"nextTriggerTime": in_seconds(-1)})).await;
    let _server = rig.server().await;
    rig.until("SELECT COUNT(*) FROM TaskRun", &["500"]).await;
    let _worker = rig.worker_with(&[("TEST_SLOTS", "16"), ("TEST_TYPES", "job")]).await;

    let leased = "SELECT COUNT(*), SUM(taskId LIKE 'slow%') FROM TaskRun WHERE state = 'leased'";
    rig.until(leased, &["16|16"]).await;
    rig.open_gate("go");
    rig.until_all_done().await;
    assert_eq!(max_concurrent(&rig.event_log(), |_| true), 16);
    assert_eq!(rig.sql("SELECT COUNT(*), MAX(attempt) FROM TaskHistory").await, ["500|1"]);
}

#[tokio::test]
async fn a_run_that_would_fail_with_its_worker_is_claimed_only_for_a_free_slot() {
    let rig = Rig::mysql().await;
    rig.add_many(ids("short", 400), json!({}), json!({"nextTriggerTime": in_seconds(-60)})).await;
    let columns = json!({"nextTriggerTime": in_seconds(-1), "options": {"failover": false}});
    rig.add_many(ids("once", 100), json!({"do": [{"gate": "go"}]}), columns).await;
    let _server = rig.server().await;
    rig.until("SELECT COUNT(*) FROM TaskRun", &["500"]).await;
    rig.sql(
        "CREATE TRIGGER claims AFTER UPDATE ON TaskRun FOR EACH ROW INSERT INTO Effect (task) \
         SELECT NEW.taskId FROM DUAL WHERE NEW.attempt > OLD.attempt AND NEW.failover = 'fail'",
    )
    .await;
    let _worker = rig.worker_with(&[("TEST_SLOTS", "16"), ("TEST_TYPES", "job")]).await;

    rig.until("SELECT COUNT(*) FROM Effect", &["16"]).await;
    rig.open_gate("go");
    rig.until_all_done().await;
    assert_eq!(rig.sql("SELECT COUNT(*) FROM Effect").await, ["100"]);
}
