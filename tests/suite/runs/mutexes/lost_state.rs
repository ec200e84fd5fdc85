//! The lock service loses a lock while its holder is still running.

use serde_json::{Value, json};
use taskbell_tests::event_log::Event;

use super::rig_with;
use crate::proxy::Proxy;
use crate::services::Engine;
use crate::sql::now;
use crate::support::own_redis::OwnRedis;
use crate::support::own_stack::OwnStack;
use crate::support::rig::{Rig, max_concurrent};
use crate::{on_each_engine, on_each_server_engine};

/// A script whose first attempt ignores cancellation and runs until it is dropped.
fn ignores_cancel() -> Value {
    json!({"attempts": [[{"deaf_gate": "never"}]]})
}

#[derive(PartialEq)]
enum Rival {
    /// The other app's run is already waiting when the lock is lost.
    Waiting,
    /// The other app's first worker starts only after the lock is lost.
    New,
}

/// One app holds a mutex and is cut off, so it cannot learn that the lock is lost. Another app,
/// with a shorter lease, wants the mutex. `prepare` runs before the lock is taken.
async fn two_apps_never_overlap<S>(
    (mut service, url): (S, String),
    rival: Rival,
    prepare: impl AsyncFnOnce(&mut S),
    lose: impl AsyncFnOnce(&mut S, &Rig, &Proxy),
) {
    let (holders_proxy, rivals_proxy) = (Proxy::to(&url).await, Proxy::to(&url).await);
    let app_behind = async |proxy: &Proxy| Rig {
        broker_url: None,
        ..rig_with(Engine::MySql, Some(proxy.url.clone())).await
    };
    let shop = app_behind(&holders_proxy).await;
    let billing = Rig {
        app: "billing".into(),
        namespace: shop.namespace.clone(),
        folder: shop.folder.clone(),
        lease: "4s",
        ..app_behind(&rivals_proxy).await
    };
    let section = billing.app_section();
    let _processes = tokio::join!(shop.server_with(&section), shop.worker());
    let early = if rival == Rival::Waiting { Some(billing.worker().await) } else { None };
    shop.add("first", json!({}), json!({"mutexId": "m"})).await;
    shop.until_all_done().await;
    prepare(&mut service).await;
    shop.add("holder", ignores_cancel(), json!({"mutexId": "m"})).await;
    shop.until_started("holder").await;
    billing.add("rival", json!({}), json!({"mutexId": "m"})).await;
    if early.is_some() {
        billing.until("SELECT state FROM TaskRun", &["parked"]).await;
    }

    holders_proxy.cut();
    lose(&mut service, &shop, &rivals_proxy).await;
    let _late = if early.is_none() { Some(billing.worker().await) } else { None };
    billing.until_all_done().await;
    assert_eq!(max_concurrent(&shop.event_log(), |_| true), 1);
}

async fn redis() -> (OwnRedis, String) {
    let redis = OwnRedis::start().await;
    let url = redis.url();
    (redis, url)
}

async fn after_a_restart(rival: Rival, is_saved: bool) {
    let save = async |redis: &mut OwnRedis| {
        if is_saved {
            redis.until("SAVE", "OK").await;
        }
    };
    two_apps_never_overlap(redis().await, rival, save, async |redis, _, _| redis.restart().await)
        .await;
}

async fn after_commands(rival: Rival, commands: &[&str]) {
    two_apps_never_overlap(
        redis().await,
        rival,
        async |_| {},
        async |redis, shop, _| {
            for command in commands {
                let answer = redis.run(&command.replace("NAMESPACE", &shop.namespace)).await;
                assert!(["OK", "1"].contains(&answer.trim()), "{command}: {answer}");
            }
        },
    )
    .await;
}

async fn after_a_failover_to_a_replica_that_lags() {
    let replica = OwnRedis::start().await;
    let lag = async |primary: &mut OwnRedis| {
        primary.run("CONFIG SET repl-diskless-sync-delay 0").await;
        replica.run(&format!("REPLICAOF 127.0.0.1 {}", primary.port)).await;
        replica.until("INFO replication", "master_link_status:up").await;
        replica.run("REPLICAOF NO ONE").await;
    };
    two_apps_never_overlap(redis().await, Rival::Waiting, lag, async |_, _, proxy| {
        proxy.redirect(&replica.url());
        proxy.cut();
        proxy.restore();
    })
    .await;
}

/// The cases run concurrently, as they mostly wait.
#[tokio::test]
async fn a_redis_that_is_restarted_or_replaced_grants_nothing_that_is_held() {
    tokio::join!(
        after_a_restart(Rival::Waiting, false),
        after_a_restart(Rival::New, false),
        after_a_restart(Rival::New, true),
        after_a_failover_to_a_replica_that_lags(),
    );
}

#[tokio::test]
async fn a_redis_that_loses_keys_grants_nothing_that_is_held() {
    let evict = [
        "CONFIG SET maxmemory-policy allkeys-lru",
        "CONFIG SET maxmemory 1",
        "CONFIG SET maxmemory 0",
    ];
    tokio::join!(
        after_commands(Rival::Waiting, &["FLUSHALL"]),
        after_commands(Rival::New, &["FLUSHALL"]),
        after_commands(Rival::Waiting, &evict),
        after_commands(Rival::New, &["PEXPIRE NAMESPACE:lock:m 0"]),
    );
}

#[tokio::test]
async fn a_zookeeper_that_was_wiped_grants_nothing_that_is_held() {
    let (stack, [url]) = OwnStack::start(&[], ["zookeeper"]);
    two_apps_never_overlap(
        (stack, url),
        Rival::New,
        async |_| {},
        async |stack, _, _| {
            stack.run(&["kill", "zookeeper"]).await;
            std::fs::remove_dir_all(stack.folder.path().join("zookeeper/data")).unwrap();
            stack.run(&["start", "zookeeper"]).await;
        },
    )
    .await;
}

on_each_engine!(an_app_knows_its_holder_without_the_lock);

on_each_server_engine!(table_locks_that_were_restored_grant_nothing_that_is_held);

async fn an_app_knows_its_holder_without_the_lock(engine: Engine) {
    let rig = rig_with(engine, None).await;
    let _processes = tokio::join!(rig.server(), rig.worker());
    rig.add("holder", ignores_cancel(), json!({"mutexId": "m"})).await;
    rig.until_started("holder").await;
    let _other = rig.worker_with(&[("TEST_TYPES", "other")]).await;
    rig.sql("DELETE FROM TaskLock").await;
    rig.add("rival", json!({}), json!({"mutexId": "m", "type": "other"})).await;
    rig.until_all_done().await;
    assert_eq!(max_concurrent(&rig.event_log(), |_| true), 1);
}

/// Simulates restoring a dump from before the holder's task was added, which has neither its run
/// nor its lock.
async fn table_locks_that_were_restored_grant_nothing_that_is_held(engine: Engine) {
    let rig = rig_with(engine, None).await;
    let _processes = tokio::join!(rig.server(), rig.worker());
    rig.add("holder", ignores_cancel(), json!({"mutexId": "m"})).await;
    rig.until_started("holder").await;
    let _other = rig.worker_with(&[("TEST_TYPES", "other")]).await;
    // A table's creation time has a resolution of one second.
    let age =
        format!("SELECT MIN(startedAt) < {} - INTERVAL '3' SECOND FROM TaskWorker", now(engine));
    rig.until(&age, &["1"]).await;
    let restore = engine.pick(
        "CREATE TABLE Restored LIKE TaskLock; RENAME TABLE TaskLock TO Old, Restored TO TaskLock",
        "ALTER TABLE TaskLock RENAME TO Replaced; CREATE TABLE TaskLock (LIKE Replaced INCLUDING ALL); \
         DROP TABLE Replaced; ALTER INDEX TaskLock_pkey RENAME TO Taskbell_TaskLock; \
         DO $$ DECLARE name text; BEGIN FOR name IN SELECT matviewname FROM pg_matviews \
         LOOP EXECUTE format('REFRESH MATERIALIZED VIEW %I', name); END LOOP; END $$",
    );
    rig.sql(&format!("{restore}; DELETE FROM Task; DELETE FROM TaskRun")).await;
    rig.add("rival", json!({}), json!({"mutexId": "m", "type": "other"})).await;
    rig.add("newcomer", json!({}), json!({"mutexId": "m", "type": "new"})).await;
    let _new = rig.worker_with(&[("TEST_TYPES", "new")]).await;
    rig.until_all_done().await;
    rig.until_event(Event::Stopped, "holder", 1).await;
    assert_eq!(max_concurrent(&rig.event_log(), |_| true), 1);
}
