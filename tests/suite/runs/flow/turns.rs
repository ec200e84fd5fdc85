//! Groups take turns, and waiters for a mutex delay no other task.

use serde_json::{Value, json};
use taskbell_backends::store::Dispatcher;

use super::gate;
use crate::services::{Engine, eventually};
use crate::support::rig::{Rig, ids, in_seconds};
use crate::{on_each_engine, on_each_server_engine};

on_each_engine!(
    a_small_group_does_not_wait_for_a_large_one,
    groups_alternate_and_each_keeps_its_order,
    due_retries_take_turns_with_other_groups,
    a_round_that_waits_for_its_turn_misfires,
    many_groups_all_run_once_beside_groups_with_nothing_due,
    a_task_opens_before_the_waiters_of_a_mutex_that_are_ahead_of_it,
);

on_each_server_engine!(a_groups_backlog_waits_for_a_canarys_fallback_only_once);

const ONE_SLOT: &[(&str, &str)] = &[("TEST_SLOTS", "1")];
const QUEUED: &str = "SELECT COUNT(*) FROM TaskRun WHERE state = 'queued'";

/// Rows with no group are a group too, and rows with no time get theirs in turns.
async fn a_small_group_does_not_wait_for_a_large_one(engine: Engine) {
    let past = json!(in_seconds(-60));
    let cases = [
        (json!("large"), json!("Large"), &past),
        (Value::Null, json!("small"), &past),
        (json!("large"), Value::Null, &Value::Null),
    ];
    for (large, small, time) in cases {
        let rig = Rig::new(engine).await;
        rig.add_many(
            ids("a", 1200),
            gate("go"),
            json!({"groupId": large, "nextTriggerTime": time}),
        )
        .await;
        let _processes = tokio::join!(rig.server(), rig.worker_with(ONE_SLOT));
        rig.until("SELECT COUNT(*) FROM TaskRun WHERE state = 'leased'", &["1"]).await;
        rig.add("small", json!({}), json!({"groupId": small})).await;
        rig.until(
            &format!("SELECT ({QUEUED}) <= 4, COUNT(nextTriggerTime) FROM Task"),
            &["1|1201"],
        )
        .await;
        rig.open_gate("go");
        rig.until_task("small", "3|1").await;
        // First in, first out would make it the last.
        let position = rig.start_order().iter().position(|id| id == "small").unwrap();
        assert!(position < 300, "{position} runs of {large} went first");
    }
}

async fn groups_alternate_and_each_keeps_its_order(engine: Engine) {
    let rig = Rig::new(engine).await;
    rig.operator().await.set_limit("job", Some(1)).await.unwrap();
    for (group, first) in [("a", -90), ("b", -60), ("c", -30)] {
        for number in 0..4 {
            let columns = json!({"groupId": group, "nextTriggerTime": in_seconds(first - number)});
            rig.add(&format!("{group}{}", 3 - number), json!({}), columns).await;
        }
    }
    let (store, mut dispatcher) = (rig.store().await, Dispatcher::default());
    let due = store.runs().due_work().await.unwrap().due;
    store.runs().open_queues(&[(due[0].clone(), 6)], drop).await.unwrap();
    let mut order = Vec::new();
    for _ in 0..12 {
        let queued = eventually("a run is queued", async || {
            let due_work = store.runs().due_work().await.unwrap();
            store.runs().dispatch(&mut dispatcher, &due_work, drop).await.unwrap();
            rig.sql("SELECT taskId FROM TaskRun WHERE state = 'queued'").await.pop()
        });
        order.push(queued.await);
        rig.sql("DELETE FROM TaskRun WHERE state = 'queued'").await;
    }
    assert_eq!(order.join(" "), "a0 b0 c0 a1 b1 c1 a2 b2 c2 a3 b3 c3");
}

async fn due_retries_take_turns_with_other_groups(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _server = rig.server().await;
    let worker = rig.worker().await;
    let script = json!({"attempts": [[{"fail": "down"}]], "do": [{"gate": "go"}]});
    rig.add_many(ids("a", 1200), script, json!({"groupId": "large", "options": {"backoff": "1h"}}))
        .await;
    rig.until("SELECT COUNT(*) FROM TaskRun WHERE state = 'delayed'", &["1200"]).await;
    drop(worker);
    let _worker = rig.worker_with(ONE_SLOT).await;
    rig.sql(&format!("UPDATE TaskRun SET wakeAt = '{}'", in_seconds(-1))).await;
    rig.until("SELECT COUNT(*) > 1190 FROM TaskRun WHERE state = 'limited'", &["1"]).await;
    rig.add("small", json!({}), json!({"groupId": "small", "nextTriggerTime": in_seconds(-1)}))
        .await;
    rig.open_gate("go");
    rig.until_task("small", "3|1").await;
    let position = rig.start_order().iter().position(|id| id == "small").unwrap() - 1200;
    assert!(position < 300, "{position} retries went first");
}

async fn many_groups_all_run_once_beside_groups_with_nothing_due(engine: Engine) {
    let rig = Rig::new(engine).await;
    rig.add_many(ids("due", 1500), json!({}), json!({"nextTriggerTime": in_seconds(-60)})).await;
    rig.add_many(ids("later", 3000), json!({}), json!({"nextTriggerTime": in_seconds(3600)})).await;
    rig.sql("UPDATE Task SET groupId = id").await;
    for (number, group) in ["\t", "o'clock?", "商户 ", "商户", "\\"].iter().enumerate() {
        rig.add_many(ids(&format!("due-{number}-"), 40), json!({}), json!({"groupId": group}))
            .await;
    }
    let _processes = tokio::join!(rig.server(), rig.server(), rig.worker());
    rig.until("SELECT COUNT(*), MAX(round) FROM Task WHERE status = 3", &["1700|1"]).await;
    assert_eq!(rig.all_starts().len(), 1700);
}

async fn a_task_opens_before_the_waiters_of_a_mutex_that_are_ahead_of_it(engine: Engine) {
    let rig = Rig::new(engine).await;
    let columns = json!({"mutexId": "Books", "nextTriggerTime": in_seconds(-60)});
    rig.add_many(ids("w", 3000), gate("never"), columns).await;
    rig.add("free", json!({}), json!({"nextTriggerTime": in_seconds(-30)})).await;
    let _worker = rig.worker().await;
    let _server = rig.server().await;
    rig.until_task("free", "3|1").await;
    rig.until("SELECT COUNT(*) FROM TaskRun", &["3000"]).await;
    let opened_earlier = "SELECT COUNT(*) <= 500 FROM Task WHERE firstSeenAt < \
                          (SELECT firstSeenAt FROM Task WHERE id = 'free')";
    assert_eq!(rig.sql(opened_earlier).await, ["1"]);
}

async fn a_round_that_waits_for_its_turn_misfires(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = tokio::join!(rig.server(), rig.worker_with(ONE_SLOT));
    rig.add("holder", gate("never"), json!({})).await;
    rig.until_started("holder").await;
    let options = json!({"misfire": "skip", "misfire_after": "3s"});
    let columns = json!({"groupId": "g", "cronString": "@yearly", "nextTriggerTime": in_seconds(1), "options": options});
    rig.add_many(ids("t", 10), json!({}), columns).await;
    rig.until("SELECT COUNT(DISTINCT taskId) FROM TaskHistory WHERE outcome = 'skipped'", &["10"])
        .await;
}

async fn a_groups_backlog_waits_for_a_canarys_fallback_only_once(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    rig.top_settings = "canary_fallback = '3s'".into();
    let _processes = rig.server_and_worker().await;
    rig.add_many(ids("t", 700), json!({}), json!({"groupId": "g", "canaryVersion": "v2"})).await;
    rig.until("SELECT COUNT(*) FROM Task WHERE status = 3", &["700"]).await;
}
