//! A handler's transaction waits for its task's row while its mutex passes to another run.

use serde_json::{Value, json};
use taskbell_tests::event_log::Event;

use crate::on_each_server_engine;
use crate::process::Process;
use crate::proxy::{Commit, Proxy};
use crate::services::Engine;
use crate::sql::Session;
use crate::support::rig::Rig;

on_each_server_engine!(
    a_finish_that_waits_while_its_lock_expires_is_refused,
    a_checkpoint_that_waits_until_its_handler_is_dropped_is_refused,
    a_commit_that_is_held_up_until_its_lock_has_expired_is_refused,
);

/// Makes the first attempt of `holder` run `steps` while a user's transaction locks its row.
/// Returns that user's session.
async fn hold_up(rig: &Rig, steps: Value, options: Value) -> Session {
    let script = json!({"attempts": [[{"gate": "go"}, steps]]});
    rig.add("holder", script, json!({"mutexId": "m", "options": options})).await;
    rig.until_started("holder").await;
    let mut user = Session::open(&rig.db).await.unwrap();
    user.run("BEGIN; SELECT id FROM Task WHERE id = 'holder' FOR UPDATE").await.unwrap();
    rig.open_gate("go");
    user
}

async fn nothing_commits_once_the_next_holder_has_run(
    rig: &Rig,
    next: &Rig,
    unblock: impl AsyncFnOnce(),
) {
    next.add("next", json!({}), json!({"mutexId": "m"})).await;
    next.until_started("next").await;
    unblock().await;
    rig.until("SELECT COUNT(*) FROM TaskHistory WHERE taskId = 'holder' AND attempt = 1", &["1"])
        .await;
    assert_eq!(rig.sql("SELECT COUNT(*) FROM Effect").await, ["0"]);
}

/// Starts two apps. The shop's worker reaches its database and Redis through the two proxies.
async fn two_apps(engine: Engine, lease: &'static str) -> ([Rig; 2], [Proxy; 2], [Process; 3]) {
    let shop = Rig { lease, ..Rig::new(engine).await };
    let billing = shop.neighbour("billing").await;
    let database = shop.database_proxy().await;
    let redis = Proxy::to(shop.lock_url.as_ref().unwrap()).await;
    let behind = [("TASKBELL_DATABASE_URL", &*database.url), ("TASKBELL_LOCK_URL", &*redis.url)];
    let section = billing.app_section();
    let processes =
        tokio::join!(shop.server_with(&section), shop.worker_with(&behind), billing.worker());
    ([shop, billing], [database, redis], processes.into())
}

async fn a_finish_that_waits_while_its_lock_expires_is_refused(engine: Engine) {
    let ([shop, billing], [_database, redis], _processes) = two_apps(engine, "4s").await;
    let mut user = hold_up(&shop, json!("effect"), json!({})).await;
    shop.until_event(Event::Stopped, "holder", 1).await;
    redis.cut();
    let unblock = async || drop(user.run("COMMIT").await.unwrap());
    nothing_commits_once_the_next_holder_has_run(&shop, &billing, unblock).await;
}

async fn a_checkpoint_that_waits_until_its_handler_is_dropped_is_refused(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let mut user = hold_up(&rig, json!({"count_to": 1}), json!({"timeout": "2s"})).await;
    let unblock = async || drop(user.run("COMMIT").await.unwrap());
    nothing_commits_once_the_next_holder_has_run(&rig, &rig, unblock).await;
}

async fn a_commit_that_is_held_up_until_its_lock_has_expired_is_refused(engine: Engine) {
    let ([shop, billing], [database, redis], _processes) = two_apps(engine, "10s").await;
    // During the sleep, the lock gets closer to expiry while the lease is still renewed.
    let script = json!({"attempts": [[{"sleep": 3000}, "effect"]]});
    shop.add("holder", script, json!({"mutexId": "m"})).await;
    shop.until_started("holder").await;
    redis.cut();
    database.stall_at(Commit::Request, "Effect").await;
    nothing_commits_once_the_next_holder_has_run(&shop, &billing, async || database.restore())
        .await;
}
