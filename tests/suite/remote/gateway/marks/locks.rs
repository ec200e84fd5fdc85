//! The row locks that a mark holds, and what waits for them.

use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{Setup, with_values};
use crate::on_each_server_engine;
use crate::services::{Engine, eventually};
use crate::sql::{Session, sleep, try_sql};

on_each_server_engine!(
    a_task_cannot_be_deleted_between_a_mark_and_its_commit,
    an_expired_lease_ends_only_a_transaction_that_is_still_open,
    an_expired_lease_ends_each_open_transaction_of_its_attempt,
    checkpoints_keep_a_lease_although_their_locks_stop_its_renewals,
    a_shard_is_retried_although_the_others_always_hold_the_task_for_their_marks,
    a_connection_whose_mark_has_committed_is_not_killed_for_another_ones_lock,
);

async fn a_task_cannot_be_deleted_between_a_mark_and_its_commit(engine: Engine) {
    let mut setup = Setup::new(engine, "10m", json!({})).await;
    let run = setup.start("t", json!({})).await;
    setup.sql("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN").await;
    assert!(setup.write("complete", &run, "NULL").await);
    let (limit, message) = engine.pick(
        ("SET innodb_lock_wait_timeout = 1", "Lock wait timeout"),
        ("SET LOCAL lock_timeout = '1s'", "lock timeout"),
    );
    let error = try_sql(&setup.rig.db, &format!("{limit}; DELETE FROM Task")).await.unwrap_err();
    assert!(error.to_string().contains(message), "{error}");
}

#[tokio::test]
async fn a_mark_follows_a_renewal_under_the_strictest_isolation() {
    let mut setup = Setup::new(Engine::MySql, "10m", json!({})).await;
    let run = setup.start("t", json!({})).await;
    setup.sql("SET autocommit = 0 /*M!101108 , innodb_snapshot_isolation = ON */").await;
    let expiry = "SELECT wakeAt FROM TaskRun";
    let before = setup.sql(expiry).await;
    let is_renewed = async || (setup.rig.sql(expiry).await > before).then_some(());
    eventually("the lease is renewed", is_renewed).await;
    assert!(setup.write("complete", &run, "NULL").await);
}

async fn an_expired_lease_ends_only_a_transaction_that_is_still_open(engine: Engine) {
    let mut setup = Setup::new(engine, "4s", json!({})).await;
    setup
        .rig
        .add_many(["begun", "marked", "committed"].map(String::from), json!({}), json!({}))
        .await;
    let mut sessions = Vec::new();
    for _ in 0..3 {
        let run = setup.peer.next("run").await;
        let id = run["task_id"].as_str().unwrap().to_owned();
        if id == "begun" {
            setup.begin(&run).await;
        } else {
            assert!(setup.complete(&run, "SELECT 1").await);
        }
        if id == "committed" {
            setup.sql("COMMIT").await;
        }
        let next = Session::open(&setup.rig.db).await.unwrap();
        sessions.push((id, std::mem::replace(&mut setup.session, next)));
    }

    // The worker sends no heartbeat.
    let outcomes = "SELECT taskId, outcome FROM TaskHistory ORDER BY taskId";
    setup.rig.until(outcomes, &["begun|lost", "committed|succeeded", "marked|lost"]).await;
    for (id, mut session) in sessions {
        assert_eq!(session.run("COMMIT").await.is_ok(), id == "committed", "{id}");
    }
}

async fn an_expired_lease_ends_each_open_transaction_of_its_attempt(engine: Engine) {
    let mut setup = Setup::new(engine, "4s", json!({})).await;
    let run = setup.start("t", json!({})).await;
    let begin = with_values(&setup.statements["begin"], &run, "");
    let mut sessions = Vec::new();
    for _ in 0..4 {
        sessions.push(setup.rig.open_transaction(&begin).await);
    }
    sessions[1].run("COMMIT").await.unwrap();
    if let end @ Value::Object(_) = &setup.statements["end"] {
        sessions[1].run(&with_values(end, &run, "")).await.unwrap();
    }

    // The worker sends no heartbeat.
    setup.rig.until("SELECT outcome FROM TaskHistory", &["lost"]).await;
    for (index, session) in sessions.iter_mut().enumerate() {
        assert_eq!(session.run("COMMIT").await.is_ok(), index == 1, "{index}");
    }
}

async fn checkpoints_keep_a_lease_although_their_locks_stop_its_renewals(engine: Engine) {
    let mut setup = Setup::new(engine, "4s", json!({})).await;
    let run = setup.start("t", json!({})).await;
    let checkpoint = with_values(&setup.statements["checkpoint"], &run, "'1'");
    // Two leases, in which the row is locked for all but an instant.
    for _ in 0..40 {
        setup.sql(&format!("COMMIT; BEGIN; {checkpoint}; SELECT {}", sleep(engine, 0.2))).await;
        let reply = setup.peer.ok("heartbeat", json!({})).await;
        assert!(reply["runs"][run["run_id"].as_str().unwrap()].as_u64() > Some(0), "{reply}");
    }
    assert!(setup.complete(&run, "COMMIT").await);
    setup.succeed(&run, json!({"transaction": "committed"})).await;
    assert_eq!(setup.rig.history("t", "outcome").await, ["succeeded"]);
}

async fn a_shard_is_retried_although_the_others_always_hold_the_task_for_their_marks(
    engine: Engine,
) {
    let mut setup = Setup::new(engine, "10m", json!({})).await;
    let failing = setup.start("t", json!({"options": {"shards": 3}})).await;
    let mut loops = JoinSet::<()>::new();
    for delay in [0.0, 0.05] {
        let run = setup.peer.next("run").await;
        let checkpoint = with_values(&setup.statements["checkpoint"], &run, "'1'");
        let mut session = Session::open(&setup.rig.db).await.unwrap();
        // One statement list, so that nothing delays the next mark after a commit.
        let marks =
            format!("COMMIT; BEGIN; {checkpoint}; SELECT {}; ", sleep(engine, 0.1)).repeat(50);
        loops.spawn(async move {
            session.run(&format!("SELECT {}", sleep(engine, delay))).await.unwrap();
            loop {
                session.run(&marks).await.unwrap();
            }
        });
    }
    setup.rig.until("SELECT COUNT(*) FROM TaskRun WHERE marks > 0", &["2"]).await;
    setup.peer.end(&failing, "failed").await;
    let retry = setup.peer.next("run").await;
    assert_eq!((&retry["shard"], &retry["attempt"]), (&failing["shard"], &json!(2)));
    assert!(loops.try_join_next().is_none());
}

async fn a_connection_whose_mark_has_committed_is_not_killed_for_another_ones_lock(engine: Engine) {
    let mut setup = Setup::new(engine, "4s", json!({})).await;
    setup.rig.add_many(["saved", "later"].map(String::from), json!({}), json!({})).await;
    let runs = [setup.peer.next("run").await, setup.peer.next("run").await];
    let saved = runs.iter().find(|run| run["task_id"] == "saved").unwrap();
    assert!(setup.write("checkpoint", saved, "'1'").await);
    let locking = "SELECT shard FROM TaskRun WHERE taskId = 'saved' AND shard = 0 FOR UPDATE";
    let _lock = setup.rig.open_transaction(locking).await;

    // The other lease is renewed until the worker times out, so it expires later.
    setup.rig.until("SELECT taskId, outcome FROM TaskHistory", &["later|lost"]).await;
    assert_eq!(setup.sql("SELECT 1").await, ["1"]);
}
