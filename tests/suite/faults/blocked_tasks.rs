//! Whatever blocks one task blocks no other, and is logged.

use nix::sys::signal::Signal;
use serde_json::json;
use taskbell_tests::event_log::Event;

use crate::services::Engine;
use crate::sql::{drop_trigger, refusing_trigger, try_sql};
use crate::support::rig::{Rig, ids, in_seconds, max_concurrent};
use crate::{on_each_engine, on_each_server_engine};

on_each_engine!(
    a_row_that_a_users_trigger_refuses_delays_no_other,
    a_new_run_does_not_take_the_turn_of_one_that_waits_for_a_mutex,
    waiters_whose_workers_have_left_do_not_hold_up_a_mutex,
    a_status_written_during_an_open_round_is_applied_or_reported,
);

on_each_server_engine!(
    a_locked_row_keeps_neither_its_mutex_nor_a_slot_and_is_reported,
    a_stopping_worker_keeps_the_lease_of_a_handler_that_blocks_its_thread,
);

async fn a_row_that_a_users_trigger_refuses_delays_no_other(engine: Engine) {
    let rig = Rig::new(engine).await;
    let refused =
        "(NEW.id = 'opening' AND NEW.status = 1) OR (NEW.id = 'ending' AND NEW.status = 3)";
    rig.sql(&refusing_trigger(engine, refused)).await;
    rig.add_many(
        ["opening".into(), "ending".into()].into_iter().chain(ids("t", 50)),
        json!({}),
        json!({}),
    )
    .await;
    let (server, worker) = rig.server_and_worker().await;
    rig.until("SELECT id FROM Task WHERE status <> 3 ORDER BY id", &["ending", "opening"]).await;
    server.wait_for_log(r#"task="opening" error="not so""#).await;
    worker.wait_for_log(r#"task="ending" error="not so""#).await;
    rig.run_barrier_task().await;

    rig.sql(drop_trigger(engine)).await;
    rig.until_all_done().await;
    assert_eq!((rig.starts("opening").len(), rig.starts("ending").len()), (1, 1));
}

#[tokio::test]
async fn sqlite_refuses_an_id_that_is_not_text() {
    let rig = Rig::new(Engine::Sqlite).await;
    let insert = try_sql(&rig.db, "INSERT INTO Task (id, type) VALUES (randomblob(16), 'job')");
    assert!(insert.await.unwrap_err().to_string().contains("id must be text"));
}

#[tokio::test]
async fn an_id_that_is_not_utf_8_is_reported_once_and_delays_no_other() {
    let rig = Rig::new(Engine::Sqlite).await;
    rig.sql("INSERT INTO Task (id, type, dataMap) VALUES (CAST(x'ff41' AS TEXT), 'job', '{')")
        .await;
    let (server, _worker) = rig.server_and_worker().await;
    server.wait_for_log("the update did not reach its row").await;
    rig.run_barrier_task().await;
    assert_eq!(rig.sql("SELECT outcome FROM TaskHistory").await, ["succeeded"]);
}

async fn a_new_run_does_not_take_the_turn_of_one_that_waits_for_a_mutex(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (server, _worker) = rig.server_and_worker().await;
    rig.add(
        "waiter",
        json!({}),
        json!({"mutexId": "m", "type": "other", "nextTriggerTime": in_seconds(-60)}),
    )
    .await;
    rig.add("newcomer", json!({}), json!({"mutexId": "m", "type": "other"})).await;
    rig.until("SELECT state FROM TaskRun", &["queued"; 2]).await;
    // The mutex is free, but with no server nothing wakes the waiting run.
    drop(server);
    rig.sql("UPDATE TaskRun SET state = 'parked', line = 'm', wakeAt = scheduledAt WHERE taskId = 'waiter'").await;
    let _worker = rig.worker_with(&[("TEST_TYPES", "other")]).await;
    rig.until("SELECT state FROM TaskRun", &["parked"; 2]).await;
    let _server = rig.server().await;
    rig.until_all_done().await;
    assert_eq!(rig.event_log()[0].task, "waiter");
}

async fn waiters_whose_workers_have_left_do_not_hold_up_a_mutex(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_processes, mut leaver) =
        tokio::join!(rig.server_and_worker(), rig.worker_with(&[("TEST_TYPES", "other")]));
    rig.add("holder", json!({"do": [{"gate": "go"}]}), json!({"mutexId": "m"})).await;
    rig.until_started("holder").await;
    rig.add_many(ids("w", 5), json!({}), json!({"mutexId": "m", "type": "other"})).await;
    rig.until("SELECT state FROM TaskRun WHERE type = 'other'", &["parked"; 5]).await;
    leaver.signal(Signal::SIGTERM);
    leaver.exit().await;
    rig.until("SELECT state FROM TaskRun WHERE type = 'other'", &["queued"; 5]).await;
}

async fn a_status_written_during_an_open_round_is_applied_or_reported(engine: Engine) {
    let rig = Rig::new(engine).await;
    let server = rig.server().await;
    rig.add_many(["done".into(), "odd".into()], json!({}), json!({})).await;
    rig.until("SELECT status FROM Task", &["1"; 2]).await;
    drop(server);
    rig.sql("UPDATE Task SET status = CASE id WHEN 'done' THEN 3 ELSE 9 END").await;
    let server = rig.server().await;
    server.wait_for_log("task \"odd\" has status 9").await;
    rig.until("SELECT taskId FROM TaskRun", &["odd"]).await;
    rig.until_task("done", "3|0").await;
}

async fn a_locked_row_keeps_neither_its_mutex_nor_a_slot_and_is_reported(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (server, worker) = tokio::join!(rig.server(), rig.worker_with(&[("TEST_SLOTS", "2")]));
    rig.add("mutex", json!({"do": [{"gate": "go"}]}), json!({"mutexId": "m"})).await;
    rig.add("writer", json!({"do": [{"gate": "go"}, "effect"]}), json!({})).await;
    rig.until("SELECT state FROM TaskRun", &["leased"; 2]).await;
    let lock = |id| format!("SELECT id FROM Task WHERE id = '{id}' FOR UPDATE");
    let insert = format!(
        "INSERT INTO Task (id, type, nextTriggerTime) VALUES ('due', 'job', '{}')",
        in_seconds(2)
    );
    let locks = ["due", "mutex", "writer"].map(lock).join("; ");
    let mut user = rig.open_transaction(&format!("{insert}; COMMIT; BEGIN; {locks}")).await;
    rig.open_gate("go");

    rig.add("same_mutex", json!({"do": [{"gate": "later"}]}), json!({"mutexId": "m"})).await;
    rig.until_started("same_mutex").await;
    rig.run_barrier_task().await;
    worker.wait_for_log("another transaction has locked its task").await;
    server.wait_for_log("cannot be opened: its row is locked").await;
    user.run("COMMIT").await.unwrap();
    rig.open_gate("later");
    rig.until_all_done().await;
    assert_eq!(rig.sql("SELECT COUNT(*) FROM Effect").await, ["1"]);
}

async fn a_stopping_worker_keeps_the_lease_of_a_handler_that_blocks_its_thread(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    rig.lease = "4s";
    let (_server, mut stopping) =
        tokio::join!(rig.server(), rig.worker_with(&[("TEST_GRACE_MS", "0")]));
    rig.add("a", json!({"attempts": [[{"block": "go"}]]}), json!({"mutexId": "m"})).await;
    rig.until_started("a").await;
    let _successor = rig.worker().await;
    stopping.signal(Signal::SIGTERM);
    let long_after = format!("SELECT wakeAt > '{}', attempt FROM TaskRun", in_seconds(13));
    rig.until(&long_after, &["1|1"]).await;
    assert!(rig.events(Event::Stopped, "a").is_empty());
    rig.open_gate("go");
    assert!(stopping.exit().await.success());
    rig.until_task("a", "3|1").await;
    assert_eq!(max_concurrent(&rig.event_log(), |_| true), 1);
}

#[tokio::test]
async fn a_worker_with_another_app_name_or_lock_service_is_reported() {
    let rig = Rig::mysql().await;
    let _worker = rig.worker_with(&[("TASKBELL_APP", "shopp")]).await;
    rig.server().await.wait_for_log("app: this server uses `shop` and a worker `shopp`").await;

    let mut other_database = url::Url::parse(rig.lock_url.as_ref().unwrap()).unwrap();
    other_database.set_path("13");
    let mut stranger = rig.start("test-worker", &[("TASKBELL_LOCK_URL", other_database.as_str())]);
    assert!(!stranger.exit().await.success());
    assert!(stranger.log().contains("this worker uses another redis"), "{}", stranger.log());
}
