//! Short outages, which must not count against the runs that they interrupt.

use nix::sys::signal::Signal;
use serde_json::json;
use taskbell_tests::event_log::Event;

use crate::on_each_server_engine;
use crate::proxy::{Commit, Proxy};
use crate::services::{Engine, redis_url};
use crate::sql::now;
use crate::support::rig::Rig;

on_each_server_engine!(
    five_outages_of_the_database_do_not_fail_a_long_run_although_its_leases_expire,
    a_handler_that_ends_in_an_outage_longer_than_its_lease_does_not_run_again,
    a_run_starts_although_the_reply_with_its_fencing_token_is_lost,
);

/// Cuts `service` off during each of five attempts, until the worker has stopped the handler and
/// `meanwhile` has returned. The sixth attempt must still start.
async fn outlast_five_outages(rig: &Rig, service: &Proxy, meanwhile: impl AsyncFn()) {
    rig.add("long", json!({"do": [{"gate": "go"}]}), json!({"mutexId": "m"})).await;
    for attempt in 1..=5 {
        rig.until_event(Event::Started, "long", attempt).await;
        service.cut();
        rig.until_event(Event::Stopped, "long", attempt).await;
        meanwhile().await;
        service.restore();
    }
    rig.open_gate("go");
    rig.until("SELECT status IN (3, 4) FROM Task", &["1"]).await;
    assert_eq!(rig.sql("SELECT status FROM Task").await, ["3"]);
}

#[tokio::test]
async fn five_outages_of_redis_do_not_fail_a_long_run() {
    let redis = Proxy::to(&redis_url()).await;
    let rig = Rig { lease: "2s", lock_url: Some(redis.url.clone()), ..Rig::mysql().await };
    let _processes = rig.server_and_worker().await;
    outlast_five_outages(&rig, &redis, async || ()).await;
}

async fn five_outages_of_the_database_do_not_fail_a_long_run_although_its_leases_expire(
    engine: Engine,
) {
    let rig = Rig { lease: "2s", ..Rig::new(engine).await };
    let database = rig.database_proxy().await;
    let _processes = tokio::join!(rig.server(), rig.worker_behind(&database));
    let leased = "SELECT COUNT(*) FROM TaskRun WHERE state = 'leased'";
    outlast_five_outages(&rig, &database, async || rig.until(leased, &["0"]).await).await;
}

async fn a_handler_that_ends_in_an_outage_longer_than_its_lease_does_not_run_again(engine: Engine) {
    let mut rig = Rig { lease: "4s", ..Rig::new(engine).await };
    let (of_server, of_worker) = (rig.database_proxy().await, rig.database_proxy().await);
    let (server, _worker) =
        (rig.server_behind(&of_server).await, rig.worker_behind(&of_worker).await);
    rig.add("a", json!({"do": [{"gate": "go"}]}), json!({})).await;
    rig.until_started("a").await;
    of_server.cut();
    of_worker.cut();
    rig.open_gate("go");
    rig.until(&format!("SELECT wakeAt < {} FROM TaskRun", now(engine)), &["1"]).await;
    // The server reconnects before the worker.
    of_server.restore();
    server.wait_for_log("can expire leases again").await;
    of_worker.restore();
    rig.until_task("a", "3|1").await;
    assert_eq!(rig.history("a", "outcome").await, ["succeeded"]);
}

async fn a_run_starts_although_the_reply_with_its_fencing_token_is_lost(engine: Engine) {
    for half in [Commit::Request, Commit::Reply] {
        let rig = Rig::new(engine).await;
        let database = rig.database_proxy().await;
        let _processes = tokio::join!(rig.server(), rig.worker_behind(&database));
        let stalled = database.stall_at(half, "SET token = ");
        rig.add("a", json!({}), json!({"mutexId": "m", "options": {"failover": false}})).await;
        stalled.await;
        database.cut();
        database.restore();
        rig.until("SELECT attempt, outcome FROM TaskHistory", &["1|succeeded"]).await;
    }
}

#[tokio::test]
async fn with_failover_off_a_handler_that_was_stopped_does_not_start_again() {
    let rig = Rig::mysql().await;
    let (_server, mut worker) =
        tokio::join!(rig.server(), rig.worker_with(&[("TEST_GRACE_MS", "0")]));
    let calls_the_bank = json!({"attempts": [[{"deaf_gate": "never"}]]});
    let once = json!({"options": {"failover": false, "max_attempts": 1}});
    rig.add("shut_down", calls_the_bank.clone(), once).await;
    let timed = json!({"options": {"failover": false, "timeout": "100ms", "backoff": "10ms"}});
    rig.add("timed_out", calls_the_bank, timed).await;
    let retried = json!({"options": {"failover": false, "backoff": "10ms"}});
    rig.add("failed", json!({"attempts": [[{"fail": "busy"}]]}), retried).await;
    rig.until_started("shut_down").await;
    rig.until("SELECT taskId FROM TaskRun", &["shut_down"]).await;
    let _successor = rig.worker().await;
    worker.signal(Signal::SIGTERM);
    worker.exit().await;

    rig.until("SELECT taskId FROM TaskRun", &[]).await;
    let ended = rig.sql("SELECT id, status FROM Task ORDER BY id").await;
    assert_eq!(ended, ["failed|3", "shut_down|4", "timed_out|4"]);
    assert_eq!((rig.starts("shut_down").len(), rig.starts("timed_out").len()), (1, 1));
    assert!(rig.history("shut_down", "error").await[0].ends_with("and failover is off"));
}
