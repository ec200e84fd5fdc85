//! The `why` route, which explains why a task is not running, tested with real workers.

use serde_json::{Value, json};

use crate::on_each_engine;
use crate::services::{Engine, eventually};
use crate::support::api::Api;
use crate::support::rig::{Rig, in_seconds};

on_each_engine!(each_reason_for_not_running_is_reported);

impl Api {
    /// Waits until the task has this reason, and its explanation contains `words`.
    pub async fn until_why(&self, id: &str, reason: &str, words: &str) -> Value {
        let is_it = |why: &Value| {
            why["reason"] == reason && why["sentence"].as_str().unwrap().contains(words)
        };
        let ask = async || Some(self.read(&format!("tasks/{id}/why")).await).filter(is_it);
        eventually(&format!("{id} is {reason}: {words}"), ask).await
    }
}

fn gate() -> Value {
    json!({"do": [{"gate": "open"}]})
}

async fn each_reason_for_not_running_is_reported(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    // Runs seem to hang after twice their type's longest success. Without this, the reasons would
    // change after five seconds.
    for task_type in ["job", "scarce"] {
        let (started, ended) = (in_seconds(-3600), in_seconds(0));
        rig.sql(&format!(
            "INSERT INTO TaskHistory (taskId, type, round, shard, attempt, outcome, startedAt, endedAt) \
             VALUES ('earlier', '{task_type}', 0, 0, 1, 'succeeded', '{started}', '{ended}')"
        ))
        .await;
    }
    let variables = [("TEST_SLOTS", "3"), ("TEST_TYPES", "job,scarce")];
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker_with(&variables));
    rig.until("SELECT COUNT(DISTINCT type) FROM TaskStat WHERE type <> ''", &["2"]).await;
    api.put("hold?type=held", Value::Null).await.expect(204);
    api.put("limits/scarce", json!({"runs": 1})).await.expect(204);
    rig.add("holder", gate(), json!({"mutexId": "Books"})).await;
    rig.add("first", gate(), json!({"type": "scarce"})).await;
    tokio::join!(rig.until_started("holder"), rig.until_started("first"));

    let (none, after) = (Value::Null, |id: &str| json!({"options": {"after": [id]}}));
    let does = |step: Value| json!({"do": [step]});
    let (fails, slow) = (does(json!({"fail": "no route"})), json!({"options": {"backoff": "1h"}}));
    let later = json!({"nextTriggerTime": in_seconds(7300)});
    let cases = [
        ("paused", &none, json!({"status": 2}), "paused", "is paused", true),
        ("held", &none, json!({"type": "held"}), "held", "type held is on hold", true),
        ("broken", &json!("{"), json!({}), "invalid", "dataMap: not JSON", true),
        ("unserved", &none, json!({"type": "fax"}), "no_worker", "its type fax", true),
        ("canary", &none, json!({"canaryVersion": "v2"}), "no_worker", "version v2", true),
        (
            "spent",
            &does(json!({"give_up": "no such user"})),
            json!({}),
            "failed",
            "no such user",
            true,
        ),
        ("stuck", &none, after("paused"), "parent", "paused, which is paused", true),
        ("orphan", &none, after("absent"), "parent", "absent, which does not exist", true),
        ("child", &none, after("holder"), "parent", "waits for holder", false),
        (
            "locked",
            &json!({}),
            json!({"mutexId": "books"}),
            "mutex",
            "which holder (round 0",
            false,
        ),
        ("second", &json!({}), json!({"type": "scarce"}), "limited", "limit of 1", false),
        ("retried", &fails, slow, "retry", "Attempt 1 failed: no route", false),
        ("dozing", &does(json!({"snooze": 3_600_000})), json!({}), "snoozed", "again in", false),
        ("later", &none, later, "scheduled", "due in 2h", false),
        ("quick", &json!({}), json!({}), "done", "is done", false),
    ];
    for (id, script, columns, ..) in &cases {
        rig.add(id, (*script).clone(), columns.clone()).await;
    }
    for (id, _, _, reason, words, needs_someone) in cases {
        assert_eq!(api.until_why(id, reason, words).await["needs_someone"], needs_someone, "{id}");
    }
    let (locked, holder) = (api.read("tasks/locked").await, api.read("tasks/holder").await);
    assert_eq!([&locked["why"]["blocking_task"], &holder["why"]["reason"]], ["holder", "running"]);
    assert_eq!(holder["runs"][0]["worker"], api.list("workers").await[0]["id"]);

    rig.add("deaf", does(json!({"deaf_gate": "open"})), json!({})).await;
    rig.until_started("deaf").await;
    rig.add("crowded", json!({}), json!({})).await;
    api.until_why("crowded", "slots_busy", "all 3 slots").await;
    api.post("tasks/deaf/cancel", Value::Null).await.expect(204);
    api.until_why("deaf", "cancelling", "has not stopped").await;
    rig.open_gate("open");
    for id in ["crowded", "locked", "second", "child"] {
        api.until_why(id, "done", "").await;
    }
}

#[tokio::test]
async fn a_mutex_is_traced_into_another_app_for_those_who_may_see_it() {
    let shop = Rig::mysql().await.with_accounts();
    let billing = shop.neighbour("billing").await;
    let section = billing.app_section();
    let (server, ..) = &tokio::join!(shop.server_with(&section), shop.worker(), billing.worker());
    billing.add("invoices", gate(), json!({"mutexId": "books"})).await;
    billing.until_started("invoices").await;
    shop.add("a", json!({}), json!({"mutexId": "books"})).await;

    let api = Api::of(server).await;
    let why = api.acting_as("root").until_why("a", "mutex", "which billing/invoices").await;
    assert_eq!([&why["blocking_app"], &why["blocking_task"]], ["billing", "invoices"]);
    let why = api.acting_as("admin").until_why("a", "mutex", "").await.to_string();
    assert!(why.contains("another app has it") && !why.contains("invoices"), "{why}");
}

#[tokio::test]
async fn a_paused_grandparent_a_hold_and_a_moved_time_are_reported() {
    let rig = Rig::new(Engine::Sqlite).await.with_accounts();
    let (_server, api) = rig.api().await;
    rig.add("first", json!({}), json!({"status": 2})).await;
    for (id, parent) in [("second", "first"), ("third", "second")] {
        rig.add(id, json!({}), json!({"options": {"after": parent}})).await;
    }
    rig.until("SELECT COUNT(*) FROM TaskLink", &["2"]).await;
    let why = api.read("tasks/third/why").await;
    assert_eq!(why["needs_someone"], true);
    assert!(why["sentence"].as_str().unwrap().ends_with("It runs after first, which is paused."));

    api.put("hold?type=job", json!({})).await.expect(204);
    assert_eq!(api.read("overview").await["concerns"][0]["sentence"], "type `job` is on hold");

    let moved = json!({"cronString": "@daily", "nextTriggerTime": "2090-02-01"});
    rig.add("moved", json!({}), moved).await;
    assert_eq!(
        api.list("fire-times?cron=@daily&task=moved").await[0]["at"],
        "2090-02-01T00:00:00Z"
    );
}
