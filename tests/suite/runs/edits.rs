//! Edits by SQL while a round is open. The user's edit wins.

use serde_json::json;
use taskbell_tests::event_log::Event;

use crate::services::Engine;
use crate::sql::{Session, replace_task};
use crate::support::rig::{Rig, column, in_seconds, max_concurrent};
use crate::{on_each_engine, on_each_server_engine};

const FAR: &str = "2098-01-01 00:00:00.000";

on_each_engine!(
    a_task_paused_while_it_runs_ends_its_round_and_stays_paused,
    a_pause_holds_runs_that_have_not_started,
    pausing_and_resuming_a_running_task_opens_no_second_round,
    a_new_time_withdraws_a_round_that_has_not_started,
    a_new_time_is_kept_by_a_round_that_has_started,
    a_new_time_ends_the_wait_for_a_retry,
    a_new_cron_is_used_when_the_next_time_is_computed,
    queued_runs_follow_their_row,
    deleting_a_task_cancels_its_handler_and_drops_its_runs,
    a_task_that_replaces_another_waits_for_the_old_handler,
    a_task_inserted_after_a_delete_waits_for_the_old_handler,
    a_handler_may_edit_its_own_task,
);

on_each_server_engine!(rows_that_a_user_holds_locked_delay_no_others);

fn gated() -> serde_json::Value {
    json!({"do": [{"gate": "go"}]})
}

async fn a_task_paused_while_it_runs_ends_its_round_and_stays_paused(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    rig.add("cron", gated(), json!({"cronString": "* * * * * ?"})).await;
    rig.add("once", gated(), json!({})).await;
    rig.until_started("cron").await;
    rig.until_started("once").await;
    rig.sql("UPDATE Task SET status = 2").await;
    rig.open_gate("go");
    rig.until("SELECT id, status, round FROM Task ORDER BY id", &["cron|2|1", "once|3|1"]).await;

    rig.add("later", json!({}), json!({"nextTriggerTime": in_seconds(2)})).await;
    rig.until_task("later", "3|1").await;
    assert_eq!(rig.starts("cron").len(), 1);
    rig.sql("UPDATE Task SET status = 0 WHERE id = 'cron'").await;
    assert_eq!(rig.until_event(Event::Started, "cron", 2).await[1].round, 1);
}

async fn a_pause_holds_runs_that_have_not_started(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = tokio::join!(rig.server(), rig.worker_with(&[("TEST_SLOTS", "1")]));
    rig.add("a", gated(), json!({"options": {"shards": 3}})).await;
    rig.until_started("a").await;
    rig.sql("UPDATE Task SET status = 2").await;
    rig.open_gate("go");
    rig.until("SELECT state FROM TaskRun", &["held", "held"]).await;
    rig.run_barrier_task().await;
    assert_eq!(rig.starts("a").len(), 1);

    rig.sql("UPDATE Task SET status = 0 WHERE id = 'a'").await;
    rig.until_task("a", "3|1").await;
    let runs = "SELECT COUNT(*), COUNT(DISTINCT shard), COUNT(DISTINCT roundId), MAX(attempt) \
                FROM TaskHistory WHERE taskId = 'a'";
    assert_eq!(rig.sql(runs).await, ["3|3|1|1"]);
}

async fn pausing_and_resuming_a_running_task_opens_no_second_round(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    rig.add("a", gated(), json!({})).await;
    rig.add("cron", gated(), json!({"cronString": "* * * * * ?"})).await;
    rig.until_started("a").await;
    rig.until_started("cron").await;
    rig.sql("UPDATE Task SET status = 2; UPDATE Task SET status = 0").await;
    rig.add("later", json!({}), json!({"nextTriggerTime": in_seconds(1)})).await;
    rig.until_task("later", "3|1").await;
    assert_eq!(rig.starts("cron").len(), 1);
    rig.open_gate("go");
    rig.until_task("a", "3|1").await;
    assert_eq!(rig.starts("a").len(), 1);
    assert_eq!(rig.until_event(Event::Started, "cron", 2).await[1].round, 1);
}

async fn a_new_time_withdraws_a_round_that_has_not_started(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _server = rig.server().await;
    rig.add("a", json!({}), json!({"options": {"shards": 2}})).await;
    rig.until_task("a", "1|0").await;
    rig.sql(&format!("UPDATE Task SET nextTriggerTime = '{FAR}'")).await;
    let _worker = rig.worker().await;
    rig.until_task("a", "0|0").await;
    rig.run_barrier_task().await;
    assert!(rig.starts("a").is_empty());
    assert_eq!(rig.sql("SELECT nextTriggerTime FROM Task WHERE id = 'a'").await, [FAR]);
    assert_eq!(rig.sql("SELECT COUNT(*) FROM TaskRun").await, ["0"]);
}

async fn a_new_time_is_kept_by_a_round_that_has_started(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = tokio::join!(rig.server(), rig.worker_with(&[("TEST_SLOTS", "3")]));
    rig.add("cron", gated(), json!({"cronString": "* * * * * ?"})).await;
    rig.until_started("cron").await;
    rig.add("once", gated(), json!({"options": {"shards": 4}})).await;
    rig.until_started("once").await;
    rig.sql(&format!("UPDATE Task SET nextTriggerTime = '{FAR}'")).await;
    rig.open_gate("go");
    let row = format!("0|1|{FAR}");
    rig.until("SELECT status, round, nextTriggerTime FROM Task", &[&row, &row]).await;
    assert_eq!(rig.starts("once").len(), 4);
}

async fn a_new_time_ends_the_wait_for_a_retry(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    rig.add("a", json!({"do": [{"fail": "no"}]}), json!({"options": {"backoff": "1h"}})).await;
    rig.until("SELECT state FROM TaskRun", &["delayed"]).await;
    rig.sql("UPDATE Task SET nextTriggerTime = NULL, dataMap = NULL").await;
    rig.until_task("a", "3|1").await;
}

async fn a_new_cron_is_used_when_the_next_time_is_computed(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    rig.add("a", gated(), json!({"cronString": "* * * * * ?"})).await;
    rig.until_started("a").await;
    rig.sql("UPDATE Task SET cronString = '0 0 8 1 1 ? 2098', timeZoneId = 'GMT+8'").await;
    rig.open_gate("go");
    rig.until("SELECT round, nextTriggerTime FROM Task", &[&format!("1|{FAR}")]).await;

    rig.sql("UPDATE Task SET timeZoneId = 'Asia/Tokyo', nextTriggerTime = NULL").await;
    rig.until("SELECT round, nextTriggerTime FROM Task", &["1|2097-12-31 23:00:00.000"]).await;
}

async fn queued_runs_follow_their_row(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let due = in_seconds(-5);
    rig.add("typo", json!({"v": 1}), json!({"type": "jbo", "nextTriggerTime": due})).await;
    rig.add("canary", json!({}), json!({"canaryVersion": "v9"})).await;
    rig.add("waits", json!({}), json!({"type": "other"})).await;
    rig.until("SELECT state FROM TaskRun", &["queued"; 3]).await;
    rig.sql(
        "UPDATE Task SET type = 'job', dataMap = '{\"v\":2}' WHERE id = 'typo'; \
         UPDATE Task SET canaryVersion = '' WHERE id = 'canary'; \
         UPDATE Task SET priority = 4, mutexId = 'M' WHERE id = 'waits'",
    )
    .await;
    rig.until("SELECT taskId, priority, mutexId FROM TaskRun", &["waits|4|m"]).await;
    let start = rig.until_started("typo").await;
    assert_eq!(
        (start.data.as_str(), start.attempt, column(start.scheduled_at)),
        (r#"{"v":2}"#, 1, due)
    );
    assert_eq!(rig.history("canary", "outcome, canaryVersion").await, ["succeeded|NULL"]);
}

async fn deleting_a_task_cancels_its_handler_and_drops_its_runs(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = tokio::join!(rig.server(), rig.worker_with(&[("TEST_SLOTS", "1")]));
    let empty_the_table =
        if engine == Engine::Sqlite { "DELETE FROM Task" } else { "TRUNCATE Task" };
    for (id, removal) in [("a", "DELETE FROM Task WHERE id = 'a'"), ("b", empty_the_table)] {
        rig.add(id, gated(), json!({"options": {"shards": 3}})).await;
        rig.until_started(id).await;
        rig.sql(removal).await;
        rig.until_event(Event::SawCancel, id, 1).await;
        rig.until("SELECT COUNT(*) FROM TaskRun", &["0"]).await;
        assert_eq!(rig.history(id, "outcome").await, ["cancelled"]);
        assert_eq!(rig.starts(id).len(), 1);
    }
}

async fn a_task_that_replaces_another_waits_for_the_old_handler(engine: Engine) {
    a_new_row_waits_for_the_old_handler(engine, |row| replace_task(engine, "a", row)).await;
}

async fn a_task_inserted_after_a_delete_waits_for_the_old_handler(engine: Engine) {
    let edit = |row: &str| format!("BEGIN; DELETE FROM Task; COMMIT; INSERT INTO Task {row}");
    a_new_row_waits_for_the_old_handler(engine, edit).await;
}

async fn a_new_row_waits_for_the_old_handler(engine: Engine, edit: impl Fn(&str) -> String) {
    let rig = Rig::new(engine).await;
    let _processes = tokio::join!(rig.server_and_worker(), rig.worker());
    rig.add("a", json!({"do": [{"block": "go"}, "effect"]}), json!({"round": 7})).await;
    rig.until_started("a").await;
    let row = r#"(id, type, dataMap) VALUES ('a', 'job', '{"do":["effect"]}')"#;
    rig.sql(&edit(row)).await;
    rig.run_barrier_task().await;
    assert_eq!(rig.starts("a").len(), 1);
    rig.open_gate("go");
    rig.until_task("a", "3|1").await;
    assert_eq!(rig.history("a", "round, outcome").await, ["7|cancelled", "0|succeeded"]);
    assert_eq!(rig.sql("SELECT round FROM Effect").await, ["0"]);
    assert_eq!(max_concurrent(&rig.event_log(), |entry| entry.task == "a"), 1);
}

async fn a_handler_may_edit_its_own_task(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let postpone = format!("UPDATE Task SET nextTriggerTime = '{FAR}' WHERE id = 'moves'");
    rig.add("moves", json!({"do": [{"sql": postpone}]}), json!({})).await;
    rig.add(
        "goes",
        json!({"do": ["effect", {"sql": "DELETE FROM Task WHERE id = 'goes'"}]}),
        json!({}),
    )
    .await;
    rig.until(
        "SELECT id, status, round, nextTriggerTime FROM Task",
        &[&format!("moves|0|1|{FAR}")],
    )
    .await;
    assert_eq!(rig.sql("SELECT task FROM Effect").await, ["goes"]);
    rig.until("SELECT outcome FROM TaskHistory", &["succeeded"; 2]).await;
}

async fn rows_that_a_user_holds_locked_delay_no_others(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    rig.add("running", gated(), json!({})).await;
    rig.until_started("running").await;
    rig.add("due", json!({}), json!({"nextTriggerTime": FAR})).await;
    let mut user = Session::open(&rig.db).await.unwrap();
    let due = in_seconds(1);
    let hold = format!(
        "BEGIN; UPDATE Task SET nextTriggerTime = '{due}' WHERE id = 'due'; COMMIT; BEGIN; \
         SELECT id FROM Task WHERE id = 'due' FOR UPDATE; SELECT id FROM Task WHERE id = 'running' FOR UPDATE"
    );
    user.run(&hold).await.unwrap();
    rig.open_gate("go");
    rig.until_event(Event::Stopped, "running", 1).await;

    rig.add("behind", json!({}), json!({"nextTriggerTime": in_seconds(2)})).await;
    rig.until_task("behind", "3|1").await;
    rig.until_task("running", "1|0").await;
    user.run("COMMIT").await.unwrap();
    rig.until_all_done().await;
    assert_eq!(rig.sql("SELECT outcome FROM TaskHistory").await, ["succeeded"; 3]);
}
