//! Several apps that share one lock service, and take turns at a lock.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use taskbell_backends::lock::Locks;

use super::{LONG, Service, is_refused, mutex_name, take, wait_for};
use crate::services::eventually;
use crate::support::own_redis::OwnRedis;

/// Longer than an app must wait before the next turn is reserved for it.
const TURN_DELAY: Duration = Duration::from_secs(1);

async fn for_a_while(mut step: impl AsyncFnMut()) {
    step().await;
    let start = Instant::now();
    eventually("a while has passed", async || {
        let passed = start.elapsed() >= TURN_DELAY;
        step().await;
        passed.then_some(())
    })
    .await;
}

/// An app on release 0.1 sets and reads only the lock's own key.
#[tokio::test]
async fn a_lock_in_redis_is_shared_with_an_app_that_knows_only_its_key() {
    let redis = OwnRedis::start().await;
    let service = Service::at(redis.url());
    let locks = service.open(&service.url, "shop", LONG);
    let key = format!("{}:lock:ledger", service.namespace);
    let set = async || redis.run(&format!("SET {key} bank.1 NX PX 60000")).await.contains("OK");
    let held = take(&*locks, &mutex_name()).await;
    assert!(!set().await);
    locks.release(&held).await.unwrap();
    assert!(set().await && is_refused(&*locks, &mutex_name()).await);
}

pub async fn apps_share_a_lock_and_namespaces_do_not(service: Service) {
    take(&*service.open(&service.url, "shop", LONG), &mutex_name()).await;
    assert!(is_refused(&*service.open(&service.url, "bank", LONG), &mutex_name()).await);
    take(&*Service::at(service.url.clone()).open(&service.url, "shop", LONG), &mutex_name()).await;
}

pub async fn an_app_that_keeps_asking_gets_the_next_turn(service: Service) {
    let [shop, bank, bank_too] =
        ["shop", "bank", "bank"].map(|app| service.open(&service.url, app, LONG));
    let held = take(&*shop, &mutex_name()).await;
    for_a_while(async || {
        assert!(is_refused(&*shop, &mutex_name()).await && is_refused(&*bank, &mutex_name()).await);
    })
    .await;
    shop.release(&held).await.unwrap();
    assert!(!shop.is_free(&mutex_name()).await.unwrap());
    assert!(is_refused(&*shop, &mutex_name()).await);
    assert!(bank_too.is_free(&mutex_name()).await.unwrap());

    bank_too.release(&take(&*bank_too, &mutex_name()).await).await.unwrap();
    take(&*shop, &mutex_name()).await;
}

pub async fn an_unused_turn_expires(service: Service) {
    let [shop, bank] = ["shop", "bank"].map(|app| service.open(&service.url, app, LONG));
    let held = take(&*shop, &mutex_name()).await;
    for_a_while(async || assert!(is_refused(&*bank, &mutex_name()).await)).await;
    shop.release(&held).await.unwrap();
    assert!(is_refused(&*shop, &mutex_name()).await);
    wait_for(&*shop, &mutex_name()).await;
}

pub async fn checking_whether_a_lock_is_free_reserves_no_turn(service: Service) {
    let [shop, bank] = ["shop", "bank"].map(|app| service.open(&service.url, app, LONG));
    let held = take(&*shop, &mutex_name()).await;
    for_a_while(async || assert!(!bank.is_free(&mutex_name()).await.unwrap())).await;
    shop.release(&held).await.unwrap();
    take(&*shop, &mutex_name()).await;
}

/// Each app retakes the lock immediately after a run, but waits a second before retrying after a
/// refusal.
pub async fn busy_apps_starve_nobody(service: Service) {
    let apps = ["a", "b", "c"].map(|app| (service.open(&service.url, app, LONG), Cell::new(0)));
    let work = async |locks: &dyn Locks, turns: &Cell<u32>| {
        let mut was_refused = true;
        loop {
            let held = locks.try_lock(&mutex_name()).await.unwrap();
            turns.set(turns.get() + u32::from(was_refused && held.is_some()));
            was_refused = held.is_none();
            let Some(held) = held else {
                tokio::time::sleep(TURN_DELAY).await;
                continue;
            };
            tokio::time::sleep(Duration::from_millis(330)).await;
            locks.release(&held).await.unwrap();
        }
    };
    let all_served = async || apps.iter().all(|(_, turns)| turns.get() >= 2).then_some(());
    tokio::select! {
        _ = join_all(apps.iter().map(|(locks, turns)| work(&**locks, turns))) => {}
        () = eventually("each app has had two turns", all_served) => {}
    }
}
