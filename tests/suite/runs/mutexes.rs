//! `mutexId`, with each kind of lock.

mod commits;
mod hand_over;
mod lost_state;
mod services;

use serde_json::json;
use taskbell_tests::event_log::Event;

use self::hand_over::waiters_share_one_acquisition;
use crate::on_each_server_engine;
use crate::services::{Engine, redis_url, zookeeper_url};
use crate::support::rig::{Rig, ids, max_concurrent};

async fn rig_with(engine: Engine, lock_url: Option<String>) -> Rig {
    let mut rig = Rig::new(engine).await;
    rig.lock_url = lock_url;
    rig
}

macro_rules! with_each_lock {
    ($($case:ident),+) => {$(
        mod $case {
            use super::*;
            with_each_lock!(@test $case, redis, MySql, Some(redis_url()));
            with_each_lock!(@test $case, zookeeper, MySql, Some(zookeeper_url()));
            with_each_lock!(@test $case, mysql_table, MySql, None);
            with_each_lock!(@test $case, postgres_table, Postgres, None);
            with_each_lock!(@test $case, sqlite_table, Sqlite, None);
        }
    )+};
    (@test $case:ident, $name:ident, $engine:ident, $url:expr) => {
        #[tokio::test]
        async fn $name() {
            super::$case(rig_with(Engine::$engine, $url).await).await;
        }
    };
}

with_each_lock!(
    holders_never_overlap_and_their_tokens_rise,
    waiting_takes_no_slot_and_no_attempt,
    waiters_share_one_acquisition
);

async fn holders_never_overlap_and_their_tokens_rise(rig: Rig) {
    let _processes = tokio::join!(rig.server_and_worker(), rig.worker(), rig.worker());
    let script = json!({"do": [{"sleep": 5}]});
    rig.add_many(ids("a", 20), script.clone(), json!({"mutexId": "Ledger"})).await;
    rig.add_many(ids("b", 20), script.clone(), json!({"mutexId": " ledger "})).await;
    rig.add("c", script, json!({"mutexId": "LEDGER", "options": {"shards": 10}})).await;
    rig.until_all_done().await;

    let event_log = rig.event_log();
    assert_eq!(max_concurrent(&event_log, |_| true), 1);
    assert!(event_log.is_sorted_by_key(|entry| entry.token));
    assert_eq!(rig.sql("SELECT COUNT(*), MAX(attempt) FROM TaskHistory").await, ["50|1"]);
}

async fn waiting_takes_no_slot_and_no_attempt(rig: Rig) {
    let _processes = tokio::join!(rig.server(), rig.worker_with(&[("TEST_SLOTS", "4")]));
    rig.add("holder", json!({"do": [{"gate": "go"}]}), json!({"mutexId": "m"})).await;
    rig.until_started("holder").await;
    rig.add_many(
        ids("waiter", 50),
        json!({}),
        json!({"mutexId": "m", "options": {"max_attempts": 1}}),
    )
    .await;
    rig.add("urgent", json!({}), json!({"mutexId": "m", "priority": 4})).await;
    rig.add("elsewhere", json!({}), json!({"mutexId": "another"})).await;
    rig.until_task("elsewhere", "3|1").await;
    rig.until("SELECT COUNT(*) FROM TaskRun WHERE state = 'parked'", &["51"]).await;

    rig.open_gate("go");
    rig.until_all_done().await;
    assert_eq!(rig.sql("SELECT COUNT(*), MAX(attempt) FROM TaskHistory").await, ["53|1"]);
    // A server may wake a second waiter in the instant that the mutex is free.
    let order = rig.sql("SELECT taskId FROM TaskHistory ORDER BY id LIMIT 4").await;
    assert!(order.contains(&"urgent".to_owned()), "{order:?}");
}

async fn apps_share_a_mutex(shop: Rig, other: Engine) {
    let billing = shop.neighbour_on(other, "billing").await;
    let _server = shop.server_with(&billing.app_section()).await;
    let _workers = tokio::join!(shop.worker(), billing.worker());
    shop.add("holder", json!({"do": [{"gate": "go"}]}), json!({"mutexId": "m"})).await;
    shop.until_started("holder").await;
    for rig in [&shop, &billing] {
        rig.add_many(ids("t", 5), json!({"do": [{"sleep": 5}]}), json!({"mutexId": "m"})).await;
        rig.until("SELECT COUNT(*) FROM TaskRun WHERE state = 'parked'", &["5"]).await;
    }
    shop.open_gate("go");
    tokio::join!(shop.until_all_done(), billing.until_all_done());
    let event_log = shop.event_log();
    assert_eq!(event_log.iter().filter(|entry| entry.event == Event::Started).count(), 11);
    assert_eq!(max_concurrent(&event_log, |_| true), 1);
}

on_each_server_engine!(apps_share_a_mutex_in_redis);

async fn apps_share_a_mutex_in_redis(engine: Engine) {
    apps_share_a_mutex(Rig::mysql().await, engine).await;
}

#[tokio::test]
async fn apps_share_a_mutex_in_zookeeper() {
    apps_share_a_mutex(rig_with(Engine::MySql, Some(zookeeper_url())).await, Engine::MySql).await;
}
