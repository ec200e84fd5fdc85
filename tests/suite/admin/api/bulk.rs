//! Actions on all the tasks that match a filter, and "retry now".

use std::time::Duration;

use serde_json::{Value, json};

use crate::services::{Engine, eventually};
use crate::sql::Session;
use crate::support::api::{Api, each};
use crate::support::rig::{Rig, ids, in_seconds};
use crate::{on_each_engine, on_each_server_engine};

on_each_engine!(
    every_failed_task_is_rerun_once_even_if_it_fails_again,
    a_paced_action_survives_a_restart_and_can_be_stopped,
    retry_now_starts_a_waiting_retry_and_adds_no_round,
);

on_each_server_engine!(
    a_locked_or_protected_row_holds_up_no_other_task,
    a_batch_that_times_out_on_a_lock_is_tried_again_and_refuses_no_task,
    so_do_resumed_tasks_even_among_others_that_have_no_worker,
);

async fn start(api: &Api, body: Value) -> String {
    format!("bulk-actions/{}", api.post("bulk-actions", body).await.expect(201)["id"])
}

async fn until(api: &Api, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(&format!("{path} has got far enough"), async || {
        Some(api.read(path).await).filter(&holds)
    })
    .await
}

async fn ended(api: &Api, path: &str) -> Value {
    let bulk = until(api, path, |bulk| !bulk["ended_at"].is_null()).await;
    json!(["state", "total", "changed", "unchanged", "refused"].map(|field| &bulk[field]))
}

async fn add_failed(rig: &Rig, prefix: &str, count: usize) {
    rig.add_many(ids(prefix, count), json!({"do": [{"give_up": "no"}]}), json!({})).await;
    let failed = format!("SELECT COUNT(*) FROM Task WHERE id LIKE '{prefix}%' AND status = 4");
    rig.until(&failed, &[&count.to_string()]).await;
}

async fn every_failed_task_is_rerun_once_even_if_it_fails_again(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    add_failed(&rig, "old", 3).await;
    rig.sql(&format!("UPDATE TaskHistory SET endedAt = '{}'", in_seconds(-7200))).await;
    add_failed(&rig, "order", 300).await;
    rig.sql("UPDATE Task SET dataMap = '{}' WHERE id LIKE 'order1%'").await;
    rig.sql("UPDATE Task SET options = '{\"shards\": 0}' WHERE id = 'order7'").await;

    let body =
        json!({"action": "rerun", "filter": {"type": "job", "state": "failed", "since": "1h"}});
    assert_eq!(api.post("bulk-actions/count", body.clone()).await.expect(200)["tasks"], 300);
    let path = start(&api, body).await;
    assert_eq!(ended(&api, &path).await, json!(["done", 300, 299, 0, 1]));
    assert!(api.read(&path).await["refusals"]["order7"].as_str().unwrap().contains("shards"));
    rig.until("SELECT COUNT(*) FROM TaskRequest", &["0"]).await;
    let rounds =
        rig.sql("SELECT status, round, COUNT(*) FROM Task GROUP BY 1, 2 ORDER BY 1, 2").await;
    assert_eq!(rounds, ["3|2|111", "4|1|4", "4|2|188"]);
    assert_eq!(rig.sql("SELECT actor, action FROM TaskAudit").await, ["token:admin|rerun"]);

    for filter in [json!({"type": " "}), json!({"limit": 5})] {
        assert_eq!(
            api.post("bulk-actions", json!({"action": "delete", "filter": filter}))
                .await
                .expect(422)["field"],
            "filter"
        );
    }
    assert_eq!(
        api.post("bulk-actions", json!({"action": "pause", "filter": {}, "rate": "5"}))
            .await
            .expect(422)["field"],
        "rate"
    );
    let recent = json!({"state": "failed", "since": "1h"});
    let slowly = json!({"action": "delete", "filter": recent, "rate": "1/h"});
    let path = start(&api, slowly.clone()).await;
    api.post("bulk-actions", slowly).await.expect(409);
    until(&api, &path, |bulk| bulk["changed"] == 1).await;
    api.post(&format!("{path}/stop"), Value::Null).await.expect(204);
    let path = start(&api, json!({"action": "delete", "filter": {"state": "failed"}})).await;
    assert_eq!(ended(&api, &path).await, json!(["done", 191, 191, 0, 0]));
    assert_eq!(rig.sql("SELECT COUNT(*) FROM Task").await, ["111"]);
    for (task, trail) in
        [("order8", &["delete", "rerun"][..]), ("order7", &["delete"]), ("order1", &["rerun"])]
    {
        assert_eq!(each(&api.list(&format!("audit?task={task}")).await, "action"), trail);
    }
    assert_eq!(api.get("audit?action=rm").await.expect(422)["field"], "action");
    let pause = json!({"action": "pause", "filter": {"type": "job"}});
    assert_eq!(api.post("bulk-actions/count", pause).await.expect(200)["tasks"], 0);

    let store = rig.store().await;
    rig.sql(&format!("UPDATE TaskBulk SET endedAt = '{}' WHERE id = 1", in_seconds(-7200))).await;
    while store.admin().purge_bulks(Duration::from_secs(3600)).await.unwrap().next.is_some() {}
    assert_eq!(rig.sql("SELECT COUNT(*), MIN(id) > 1 FROM TaskBulk").await, ["2|1"]);
    assert_eq!(rig.sql("SELECT COUNT(*) FROM TaskBulkItem WHERE bulkId = 1").await, ["0"]);
}

async fn a_paced_action_survives_a_restart_and_can_be_stopped(engine: Engine) {
    const PAUSED: &str = "SELECT COUNT(*) FROM Task WHERE status = 2";
    let rig = Rig::new(engine).await.with_accounts();
    let later = json!({"nextTriggerTime": "2090-01-01"});
    rig.add_many(ids("a", 40), Value::Null, later.clone()).await;
    let (server, api) = rig.api().await;
    let body = |rate| json!({"action": "pause", "filter": {"type": "job"}, "rate": rate});
    let path = start(&api, body("1/h")).await;
    until(&api, &path, |bulk| bulk["changed"] == 1).await;
    let second = api.acting_as("operator").post("bulk-actions", body("9/s")).await;
    assert_eq!(second.expect(409)["code"], "already_running");
    api.acting_as("operator").post(&format!("{path}/stop"), Value::Null).await.expect(204);
    assert_eq!(ended(&api, &path).await, json!(["stopped", 40, 1, 0, 0]));
    assert_eq!(api.read(&path).await["stopped_by"], "token:operator");
    assert_eq!(rig.sql(PAUSED).await, ["1"]);

    let path = start(&api, body("1/h")).await;
    until(&api, &path, |bulk| bulk["changed"] == 1).await;
    drop(server);
    // These are resumed, retyped and created while no server runs.
    rig.sql("UPDATE Task SET status = 0; UPDATE Task SET type = 'other' WHERE id = 'a9'").await;
    rig.add("b", Value::Null, later).await;
    rig.sql(&format!(
        "UPDATE TaskBulk SET request = REPLACE(request, '1/h', '500/s'), nextAt = '{}'",
        in_seconds(-60)
    ))
    .await;
    let (_server, api) = rig.api().await;
    assert_eq!(ended(&api, &path).await, json!(["done", 40, 38, 2, 0]));
    assert_eq!(
        rig.sql("SELECT id FROM Task WHERE status <> 2 ORDER BY id").await,
        ["a0", "a1", "a9", "b"]
    );
    let why = api.read("tasks/a20/why").await;
    assert!(why["sentence"].as_str().unwrap().contains("token:admin paused it"), "{why}");
}

/// Creates a user's table `Note`, with a row whose foreign key names the task.
async fn add_note(rig: &Rig, task: &str, on_delete: &str) {
    let collation = rig.db.engine().pick("CHARSET utf8mb4 COLLATE utf8mb4_bin", "");
    rig.sql(&format!(
        "CREATE TABLE Note (id int PRIMARY KEY, task varchar(256) {collation}, \
         FOREIGN KEY (task) REFERENCES Task (id) {on_delete}); INSERT INTO Note VALUES (1, '{task}')"
    ))
    .await;
}

async fn a_locked_or_protected_row_holds_up_no_other_task(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    rig.add_many(ids("a", 30), Value::Null, json!({"status": 3})).await;
    add_note(&rig, "a15", "").await;
    let (_server, api) = rig.api().await;
    let mut user = Session::open(&rig.db).await.unwrap();
    user.run("BEGIN; SELECT id FROM Task WHERE id = 'a0' FOR UPDATE").await.unwrap();
    let path = start(&api, json!({"action": "delete", "filter": {}})).await;
    rig.until("SELECT id FROM Task ORDER BY id", &["a0", "a15"]).await;
    assert_eq!(api.read(&path).await["state"], "running");
    user.run("COMMIT").await.unwrap();
    assert_eq!(ended(&api, &path).await, json!(["done", 30, 29, 0, 1]));
    assert!(api.read(&path).await["refusals"]["a15"].as_str().unwrap().contains("foreign key"));
}

async fn a_batch_that_times_out_on_a_lock_is_tried_again_and_refuses_no_task(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    rig.add_many(ids("a", 30), Value::Null, json!({"status": 3})).await;
    add_note(&rig, "a15", "ON DELETE CASCADE").await;
    let (server, api) = rig.api().await;
    let mut user = rig.open_transaction("SELECT * FROM Note WHERE id = 1 FOR UPDATE").await;
    let path = start(&api, json!({"action": "delete", "filter": {}})).await;
    server.wait_for_log("cannot go on with a bulk action").await;
    user.run("COMMIT").await.unwrap();
    assert_eq!(ended(&api, &path).await, json!(["done", 30, 30, 0, 0]));
    assert_eq!(rig.sql("SELECT COUNT(*) FROM Task").await, ["0"]);
}

#[tokio::test]
async fn reruns_wait_for_the_workers_so_that_live_work_is_not_queued_behind_them() {
    let rig = Rig::mysql().await.with_accounts();
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    add_failed(&rig, "order", 300).await;
    rig.sql(r#"UPDATE Task SET dataMap = '{"do": [{"gate": "go"}]}'"#).await;
    waits_for_the_workers(&rig, &api, "rerun").await;
}

async fn so_do_resumed_tasks_even_among_others_that_have_no_worker(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    rig.add_many(ids("order", 300), json!({"do": [{"gate": "go"}]}), json!({"status": 2})).await;
    rig.sql("UPDATE Task SET type = 'unserved' WHERE id LIKE '%5'").await;
    waits_for_the_workers(&rig, &api, "resume").await;
}

async fn waits_for_the_workers(rig: &Rig, api: &Api, action: &str) {
    let path = start(api, json!({"action": action, "filter": {}})).await;
    // Its time moves on only after a second of waiting for the workers.
    let mut seen = Vec::new();
    eventually("the action waits", async || {
        let now = rig.sql("SELECT changed, nextAt FROM TaskBulk WHERE changed > 0").await.pop()?;
        let before = std::mem::replace(&mut seen, Vec::from_iter(now.split('|').map(String::from)));
        (before.first() == seen.first() && before != seen).then_some(())
    })
    .await;
    assert!(seen[0].parse::<u32>().unwrap() < 150, "{seen:?}");
    rig.open_gate("go");
    assert_eq!(ended(api, &path).await, json!(["done", 300, 300, 0, 0]));
    rig.until("SELECT DISTINCT status FROM Task WHERE type = 'job'", &["3"]).await;
}

async fn retry_now_starts_a_waiting_retry_and_adds_no_round(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    let script = json!({"attempts": [[{"fail": "down"}]]});
    rig.add("late", script.clone(), json!({"round": 3, "options": {"backoff": "1h"}})).await;
    rig.add_many(ids("a", 20), script, json!({"options": {"backoff": "1h"}})).await;
    rig.until("SELECT COUNT(*) FROM TaskRun WHERE state = 'delayed'", &["21"]).await;
    for (task, round, open) in [("a0", None, 0), ("late", None, 3), ("late", Some(3), 3)] {
        let rerun = api.post(&format!("tasks/{task}/rerun"), json!({"round": round})).await;
        let hint = format!("{open} has not ended; if a run waits for a retry, use retry now");
        assert!(rerun.expect(422)["message"].as_str().unwrap().contains(&hint), "{task}");
    }
    rig.sql("DELETE FROM Task WHERE id = 'late'").await;
    api.post("tasks/a0/retry", Value::Null).await.expect(204);
    rig.until_task("a0", "3|1").await;
    assert!(
        api.post("tasks/a0/retry", Value::Null).await.expect(422)["message"]
            .as_str()
            .unwrap()
            .contains("no run that waits")
    );
    let path = start(&api, json!({"action": "retry", "filter": {"state": "retrying"}})).await;
    assert_eq!(ended(&api, &path).await, json!(["done", 19, 19, 0, 0]));
    rig.until("SELECT status, round, COUNT(*) FROM Task GROUP BY 1, 2", &["3|1|20"]).await;
}
