//! A user's trigger on `Task` that fails, waits or is slow for some rows.

use serde_json::json;
use taskbell_tests::event_log::Event;

use crate::on_each_server_engine;
use crate::services::Engine;
use crate::sql::{drop_trigger, refusing_trigger, trigger};
use crate::support::rig::{Rig, ids, in_seconds};

on_each_server_engine!(
    a_trigger_that_fails_with_any_error_delays_no_other_task,
    a_trigger_that_waits_for_a_locked_row_delays_no_other_task,
    a_slow_trigger_delays_no_other_task_and_its_own_still_run,
    more_refused_rows_than_fill_a_batch_do_not_hide_those_behind_them,
);

/// Matches tasks named `opening…` when their round opens, and tasks named `ending…` when it ends.
const BLOCKED: &str = "(NEW.id LIKE 'opening%' AND NEW.status = 1) \
                       OR (NEW.id LIKE 'ending%' AND NEW.status = 3)";

async fn create_trigger(rig: &Rig, action: &str) {
    rig.sql(&trigger(rig.db.engine(), "BEFORE UPDATE ON Task", BLOCKED, action)).await;
}

/// Checks that other tasks are on time while the trigger blocks some, and that after `repair` each
/// blocked task has run once.
async fn only_the_blocked_tasks_wait(rig: &Rig, repair: impl AsyncFnOnce()) {
    let (server, worker) = rig.server_and_worker().await;
    rig.add_many(ids("opening", 3).chain(ids("ending", 3)), json!({}), json!({})).await;
    rig.add("ending_writer", json!({"do": ["effect"]}), json!({})).await;
    rig.assert_others_are_on_time().await;
    server.wait_for_log(r#"task="opening0""#).await;
    worker.wait_for_log(r#"task="ending0""#).await;
    rig.until_event(Event::Stopped, "ending_writer", 1).await;
    rig.assert_others_are_on_time().await;

    repair().await;
    rig.until_all_done().await;
    assert!(rig.event_log().iter().all(|entry| entry.attempt == 1));
    assert_eq!(rig.sql("SELECT task FROM Effect").await, ["ending_writer"]);
}

async fn a_trigger_that_fails_with_any_error_delays_no_other_task(engine: Engine) {
    let rig = Rig::alone(engine).await;
    let evaluate = engine.pick("SET @two_rows =", "PERFORM");
    create_trigger(&rig, &format!("{evaluate} (SELECT 1 UNION SELECT 2)")).await;
    only_the_blocked_tasks_wait(&rig, async || drop(rig.sql(drop_trigger(engine)).await)).await;
}

async fn a_trigger_that_waits_for_a_locked_row_delays_no_other_task(engine: Engine) {
    let rig = Rig::alone(engine).await;
    rig.sql("CREATE TABLE Orders (id int PRIMARY KEY, seen int); INSERT INTO Orders VALUES (1, 0)")
        .await;
    create_trigger(&rig, "UPDATE Orders SET seen = seen + 1 WHERE id = 1").await;
    let mut user = rig.open_transaction("SELECT id FROM Orders FOR UPDATE").await;
    only_the_blocked_tasks_wait(&rig, async || drop(user.run("COMMIT").await.unwrap())).await;
    assert_eq!(rig.sql("SELECT seen FROM Orders").await, ["7"]);
}

async fn a_slow_trigger_delays_no_other_task_and_its_own_still_run(engine: Engine) {
    let rig = Rig::alone(engine).await;
    // Unlike `DO SLEEP`, MySQL's statement fails when it is cancelled.
    let slow = engine.pick("UPDATE Slow SET id = id WHERE SLEEP(1.2) = 0", "PERFORM pg_sleep(1.2)");
    create_trigger(&rig, slow).await;
    rig.sql("CREATE TABLE Slow (id int); INSERT INTO Slow VALUES (1)").await;
    let _processes = rig.server_and_worker().await;
    rig.add_many(ids("opening", 3).chain(ids("ending", 3)), json!({}), json!({})).await;
    rig.assert_others_are_on_time().await;
    rig.until_all_done().await;
    assert!(rig.event_log().iter().all(|entry| entry.attempt == 1));
}

#[tokio::test]
async fn a_trigger_that_rolls_the_transaction_back_delays_no_other_task() {
    let rig = Rig::alone(Engine::Sqlite).await;
    create_trigger(&rig, "SELECT RAISE(ROLLBACK, 'not so')").await;
    let (server, _worker) = rig.server_and_worker().await;
    rig.add_many(ids("opening", 1).chain(ids("ending", 1)), json!({}), json!({})).await;
    rig.assert_others_are_on_time().await;
    server.wait_for_log(r#"task="opening0""#).await;
    server.wait_for_log(r#"task="ending0""#).await;

    rig.sql(drop_trigger(Engine::Sqlite)).await;
    rig.until_all_done().await;
    assert!(rig.event_log().iter().all(|entry| entry.attempt == 1));
}

async fn more_refused_rows_than_fill_a_batch_do_not_hide_those_behind_them(engine: Engine) {
    let rig = Rig::alone(engine).await;
    rig.sql(&refusing_trigger(engine, BLOCKED)).await;
    rig.add_many(ids("opening", 520), json!({}), json!({"nextTriggerTime": in_seconds(-60)})).await;
    let _processes = rig.server_and_worker().await;
    rig.run_barrier_task().await;
    rig.assert_others_are_on_time().await;
    rig.sql(drop_trigger(engine)).await;
    rig.until_all_done().await;
}
