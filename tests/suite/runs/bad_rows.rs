//! A row that cannot run is reported with its cause, and blocks no other.

use serde_json::json;

use crate::on_each_engine;
use crate::services::Engine;
use crate::support::rig::{Rig, ids, in_seconds};

on_each_engine!(
    a_bad_row_becomes_invalid_and_names_its_column,
    a_row_that_goes_bad_while_queued_becomes_invalid,
    a_type_with_no_worker_waits_and_is_reported,
    an_unknown_status_is_reported_and_never_run,
    any_text_can_be_an_id_a_type_or_a_mutex,
    a_row_pasted_from_a_spreadsheet_runs,
);

async fn a_bad_row_becomes_invalid_and_names_its_column(engine: Engine) {
    let rig = Rig::new(engine).await;
    let bad = [
        (json!({"cronString": "0 0 25 * * ?"}), "cronString: ", "25"),
        (json!({"cronString": "0 0 0 30 2 ?"}), "cronString: ", "never fires"),
        (
            json!({"cronString": "@daily", "timeZoneId": "Mars/Olympus"}),
            "timeZoneId: ",
            "Mars/Olympus",
        ),
        (json!({"dataMap": "{'single': 'quotes'}"}), "dataMap: ", "not JSON"),
        (json!({"contextMap": "{"}), "contextMap: ", "not JSON"),
        (json!({"options": {"max_atempts": 3}}), "options: ", "max_atempts"),
        (json!({"options": {"timeout": 30}}), "options: ", "timeout"),
        (json!({"options": {"shards": 0}}), "options: ", "shards"),
        (json!({"type": " "}), "type: ", "blank"),
        (json!({"round": -1}), "round: ", "-1"),
    ];
    for (index, (row, ..)) in bad.iter().enumerate() {
        rig.add(&format!("bad{index}"), json!({}), row.clone()).await;
    }
    rig.add_many(ids("good", 100), json!({}), json!({})).await;
    let (server, _worker) = rig.server_and_worker().await;
    rig.until(
        "SELECT status, COUNT(*) FROM Task GROUP BY status ORDER BY status",
        &["3|100", "5|10"],
    )
    .await;

    for (index, (_, column, cause)) in bad.iter().enumerate() {
        let recorded = rig.history(&format!("bad{index}"), "outcome, error").await.concat();
        assert!(
            recorded.starts_with(&format!("invalid|{column}")) && recorded.contains(cause),
            "{recorded}"
        );
        server.wait_for_log(&format!("task=\"bad{index}\" error=\"{column}")).await;
    }
    rig.sql("UPDATE Task SET dataMap = ' ', status = 0 WHERE id = 'bad3'").await;
    rig.until_task("bad3", "3|1").await;
}

#[tokio::test]
async fn a_zero_date_makes_its_row_invalid() {
    let rig = Rig::mysql().await;
    rig.sql(
        "SET sql_mode = 'ALLOW_INVALID_DATES'; \
         INSERT INTO Task (id, type, firstTriggerTime, nextTriggerTime) VALUES \
         ('a', 'job', NULL, '0000-00-00'), ('b', 'job', NULL, '2020-00-10'), \
         ('c', 'job', '0000-00-00', NULL), ('d', 'job', NULL, '2020-02-30'), ('good', 'job', NULL, '2021-01-01')",
    )
    .await;
    let _processes = rig.server_and_worker().await;
    rig.until("SELECT status FROM Task ORDER BY id", &["5", "5", "5", "5", "3"]).await;
    let errors =
        "SELECT LEFT(error, 28) FROM TaskHistory WHERE outcome = 'invalid' ORDER BY taskId";
    let expected = [
        "nextTriggerTime: 0000-00-00 ",
        "nextTriggerTime: 2020-00-10 ",
        "firstTriggerTime: 0000-00-00",
        "nextTriggerTime: 2020-02-30 ",
    ];
    assert_eq!(rig.sql(errors).await, expected);
}

async fn a_row_that_goes_bad_while_queued_becomes_invalid(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _server = rig.server().await;
    rig.add("a", json!({}), json!({})).await;
    rig.until_task("a", "1|0").await;
    rig.sql("UPDATE Task SET dataMap = '{'").await;
    let _worker = rig.worker().await;
    rig.until_task("a", "5|0").await;
    rig.sql("UPDATE Task SET dataMap = '{}', status = 0").await;
    rig.until_task("a", "3|1").await;
    assert_eq!(rig.history("a", "outcome, attempt").await, ["invalid|0", "succeeded|1"]);
}

async fn a_type_with_no_worker_waits_and_is_reported(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (server, _old_release) = rig.server_and_worker().await;
    let row =
        json!({"type": "new", "nextTriggerTime": in_seconds(-60), "options": {"max_attempts": 1}});
    rig.add_many(ids("new", 1300), json!({}), row).await;
    server.wait_for_log("no worker serves type `new`").await;
    rig.run_barrier_task().await;
    assert_eq!(rig.sql("SELECT COUNT(*) FROM TaskRun").await, ["1000"]);

    let _new_release = rig.worker_with(&[("TEST_TYPES", "job,new")]).await;
    rig.until_all_done().await;
    assert_eq!(
        rig.sql("SELECT COUNT(*), MAX(attempt) FROM TaskHistory WHERE type = 'new'").await,
        ["1300|1"]
    );
    server.wait_for_log("a warning has ended").await;
}

async fn an_unknown_status_is_reported_and_never_run(engine: Engine) {
    let rig = Rig::new(engine).await;
    rig.add("odd", json!({}), json!({"status": 9})).await;
    let (server, _worker) = rig.server_and_worker().await;
    server.wait_for_log("task \"odd\" has status 9").await;
    rig.run_barrier_task().await;
    assert!(rig.starts("odd").is_empty());
}

async fn any_text_can_be_an_id_a_type_or_a_mutex(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (long, odd) = ("订".repeat(256), "a.b#c@d *'\"\\😀");
    let types = format!("{long},{odd},null");
    let _processes = (rig.server().await, rig.worker_with(&[("TEST_TYPES", &types)]).await);
    let rows = [
        (&*long, &*long, "}/😀"),
        (odd, odd, "../x"),
        ("null", "null", "null"),
        (" 12", odd, "12"),
    ];
    for (id, task_type, mutex) in rows {
        rig.add(
            id,
            json!({"attempts": [[{"fail": id}]]}),
            json!({"type": task_type, "mutexId": mutex}),
        )
        .await;
    }
    rig.until_all_done().await;
    for (id, task_type, _) in rows {
        assert_eq!(
            rig.starts(id).iter().map(|start| &start.task_type).collect::<Vec<_>>(),
            [task_type; 2]
        );
    }
}

async fn a_row_pasted_from_a_spreadsheet_runs(engine: Engine) {
    let rig = Rig::new(engine).await;
    let once = json!({
        "type": "\u{feff} JOB\r\n", "cronString": "\r", "timeZoneId": "", "mutexId": " Ledger\u{200b}",
        "canaryVersion": " \r\n", "contextMap": "", "status": null,
        "options": "\u{feff}{\r\n\"timeout\": \"\", \"shards\": \"２\"}\r\n",
    });
    rig.add("once", json!({}), once).await;
    let yearly = json!({
        "cronString": " 0　0　8　1　jan　？\r\n", "timeZoneId": "asia/shanghai ",
        "firstTriggerTime": "2090-06-01 00:00:00", "dataMap": " ", "options": "",
    });
    rig.add("yearly", json!({}), yearly).await;
    let _processes = rig.server_and_worker().await;

    rig.until_task("once", "3|1").await;
    assert_eq!(rig.history("once", "type, outcome").await, ["job|succeeded"; 2]);
    let next = "SELECT nextTriggerTime FROM Task WHERE id = 'yearly'";
    rig.until(next, &["2091-01-01 00:00:00.000"]).await;
}
