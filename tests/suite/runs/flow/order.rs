//! Ordered tasks run in the order of their INSERTs.

use serde_json::{Value, json};

use crate::on_each_engine;
use crate::services::Engine;
use crate::support::rig::{Rig, in_seconds};

on_each_engine!(
    the_order_is_that_of_the_inserts_whatever_the_ids_times_and_priorities,
    a_retry_or_a_failure_holds_back_only_its_own_mutex,
    a_task_that_is_not_ordered_holds_back_nothing,
);

fn ordered(mutex: &str) -> Value {
    json!({"mutexId": mutex, "options": {"ordered": true, "backoff": "1h"}})
}

async fn the_order_is_that_of_the_inserts_whatever_the_ids_times_and_priorities(engine: Engine) {
    let rig = Rig::new(engine).await;
    let mut ids = Vec::from_iter((0..40).rev().map(|number| format!("t{number:02}")));
    rig.add_many(ids.clone(), json!({}), ordered("order-7")).await;
    let options = json!({"ordered": 1});
    let columns = json!({"mutexId": " ORDER-7", "options": options, "priority": 4, "nextTriggerTime": in_seconds(-60)});
    rig.add("a", json!({}), columns).await;
    ids.push("a".into());
    let _processes = tokio::join!(rig.server(), rig.server(), rig.worker(), rig.worker());
    rig.until_all_done().await;
    assert_eq!(rig.start_order(), ids);
}

async fn a_retry_or_a_failure_holds_back_only_its_own_mutex(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    let fails_once = json!({"attempts": [[{"fail": "down"}]]});
    let gives_up = json!({"do": [{"give_up": "refused"}]});
    for (mutex, script) in [("retried", &fails_once), ("rerun", &gives_up), ("deleted", &gives_up)]
    {
        rig.add(&format!("{mutex}-paid"), script.clone(), ordered(mutex)).await;
        rig.add(&format!("{mutex}-refunded"), json!({}), ordered(mutex)).await;
    }
    rig.add("other", json!({}), ordered("other")).await;
    rig.until("SELECT COUNT(*) FROM TaskHistory", &["4"]).await;
    rig.until("SELECT state FROM TaskRun WHERE taskId LIKE '%refunded'", &["ordered"; 3]).await;
    let why = api.until_why("retried-refunded", "ordered", "waits for retried-paid").await;
    assert_eq!(
        [&why["blocking_task"], &why["needs_someone"]],
        [&json!("retried-paid"), &json!(false)]
    );
    let why = api.until_why("rerun-refunded", "ordered", "Rerun it or delete it").await;
    assert_eq!(why["needs_someone"], true);

    // The claim refuses a run that was queued out of order.
    rig.sql("UPDATE TaskRun SET state = 'queued', line = 'job' WHERE state = 'ordered'").await;
    rig.until("SELECT state FROM TaskRun WHERE taskId LIKE '%refunded'", &["ordered"; 3]).await;

    rig.sql("UPDATE Task SET dataMap = '{}' WHERE id = 'rerun-paid'; DELETE FROM Task WHERE id = 'deleted-paid'").await;
    api.post("tasks/retried-paid/retry", Value::Null).await.expect(204);
    rig.operator().await.rerun("rerun-paid", 0).await.unwrap();
    rig.until_all_done().await;
    for mutex in ["retried", "rerun"] {
        let order =
            rig.start_order().into_iter().filter_map(|id| Some(id.strip_prefix(mutex)?.to_owned()));
        assert_eq!(order.collect::<String>(), "-paid-paid-refunded");
    }
}

async fn a_task_that_is_not_ordered_holds_back_nothing(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let others = [
        json!({"ordered": false}),
        json!({"ordered": " FALSE"}),
        json!({"ordered": null}),
        json!({"ordered": 0}),
        json!({"description": "ordered"}),
    ];
    for (number, options) in others.iter().enumerate() {
        rig.add(
            &format!("paused{number}"),
            json!({}),
            json!({"mutexId": "m", "status": 2, "options": options}),
        )
        .await;
    }
    rig.add("first", json!({}), ordered("m")).await;
    rig.until_task("first", "3|1").await;

    rig.add("invalid", json!({}), json!({"mutexId": "m", "options": "{\"ordered\": true,}"})).await;
    rig.add("last", json!({}), ordered("m")).await;
    rig.until("SELECT state FROM TaskRun", &["ordered"]).await;
    rig.sql("UPDATE Task SET options = NULL WHERE id = 'last'").await;
    rig.until_task("last", "3|1").await;
}

#[tokio::test]
async fn a_row_with_no_place_in_the_order_is_invalid_and_an_insert_keeps_last_insert_id() {
    let rig = Rig::mysql().await;
    let insert = "SELECT LAST_INSERT_ID(7); INSERT INTO Task (id, type, status) VALUES ('t', 'job', 2); SELECT LAST_INSERT_ID()";
    assert_eq!(rig.sql(insert).await, ["7", "7"]);
    rig.sql("UPDATE Task SET insertOrder = NULL, mutexId = 'm', options = '{\"ordered\": true}', status = 0").await;
    let _server = rig.server().await;
    rig.until_task("t", "5|0").await;
    assert!(rig.history("t", "error").await[0].contains("an INSERT that names its columns"));
}
