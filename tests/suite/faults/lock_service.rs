//! Redis or ZooKeeper is down, hangs, or expires a worker's session.

use serde_json::json;
use taskbell_backends::lock::{self, LockScope};
use taskbell_core::name::Name;

use super::{LEASE, Outage, short_leases};
use crate::proxy::Proxy;
use crate::services::{Engine, eventually, redis_url, zookeeper_url};
use crate::support::rig::{Rig, ids, max_concurrent};

async fn only_mutex_tasks_wait(url: String, outage: Outage) {
    let service = Proxy::to(&url).await;
    let rig = Rig { lock_url: Some(service.url.clone()), ..short_leases(Engine::MySql).await };
    let (_server, worker) = tokio::join!(rig.server(), rig.worker_with(&[("TEST_SLOTS", "1")]));
    rig.add("holder", json!({"attempts": [[{"gate": "never"}]]}), json!({"mutexId": "m"})).await;
    rig.until_started("holder").await;

    outage(&service);
    // These have the highest priority, so some of them always compete for the only slot.
    for id in ids("waiter", 4) {
        let row = json!({"mutexId": id, "priority": 4, "options": {"max_attempts": 1}});
        rig.add(&id, json!({}), row).await;
    }
    worker.wait_for_log("cannot take locks, so tasks with a mutexId wait").await;
    rig.run_barrier_task().await;
    assert_eq!(rig.history("holder", "outcome").await, ["lost"]);
    assert!(rig.event_log().iter().all(|entry| !entry.task.starts_with("waiter")));

    service.restore();
    rig.until_all_done().await;
    let waiters = "SELECT attempt, outcome FROM TaskHistory WHERE taskId LIKE 'waiter%'";
    assert_eq!(rig.sql(waiters).await, ["1|succeeded"; 4]);
}

#[tokio::test]
async fn only_mutex_tasks_wait_while_redis_is_down_or_hangs() {
    let during = |outage| only_mutex_tasks_wait(redis_url(), outage);
    tokio::join!(during(Proxy::cut), during(Proxy::stall));
}

#[tokio::test]
async fn only_mutex_tasks_wait_while_zookeeper_is_down_or_hangs() {
    let during = |outage| only_mutex_tasks_wait(zookeeper_url(), outage);
    tokio::join!(during(Proxy::cut), during(Proxy::stall));
}

#[tokio::test]
async fn mutex_tasks_resume_after_each_of_ten_expired_zookeeper_sessions() {
    let service = Proxy::to(&zookeeper_url()).await;
    let rig = Rig { lock_url: Some(service.url.clone()), lease: "2s", ..Rig::mysql().await };
    let scope = LockScope { namespace: rig.namespace.clone(), app: rig.app.clone(), ttl: LEASE };
    let (observer, mutex) = (lock::open(&zookeeper_url().into(), scope).unwrap(), Name::fold("m"));
    let _processes = rig.server_and_worker().await;
    // Each holder starts only after the session of the one before it has expired.
    for id in ids("holder", 10) {
        rig.add(&id, json!({"do": [{"gate": id}]}), json!({"mutexId": "m"})).await;
        rig.until_started(&id).await;
        service.cut();
        // The worker cannot delete its ZooKeeper node, so the node disappears only when the session
        // expires.
        let is_free = async || observer.is_free(&mutex).await.ok()?.then_some(());
        eventually("the session expires", is_free).await;
        rig.open_gate(&id);
        service.restore();
    }
    rig.until_all_done().await;
    let lost = "SELECT COUNT(DISTINCT taskId) FROM TaskHistory WHERE outcome = 'lost'";
    assert_eq!(rig.sql(lost).await, ["10"]);
    assert_eq!(max_concurrent(&rig.event_log(), |_| true), 1);
}
