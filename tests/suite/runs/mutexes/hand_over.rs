//! A busy mutex passes to its next waiter without being released.

use std::time::Duration;

use serde_json::{Value, json};
use taskbell_backends::lock::LockGrant;
use taskbell_backends::store::{Claimant, HandedOver, Offer};
use taskbell_core::name::Name;
use taskbell_core::rules::{Ending, Report};
use taskbell_core::worker::Registration;

use crate::services::Engine;
use crate::sql::{sleep, trigger};
use crate::support::rig::{Rig, ids, max_concurrent};
use crate::{on_each_engine, on_each_server_engine};

const NOTE_OWNER: &str =
    "INSERT INTO Effect (task) SELECT lockOwner FROM TaskRun WHERE lockOwner > ''";

on_each_engine!(only_a_holder_that_is_recorded_passes_it_to_a_waiter_that_may_start);

on_each_server_engine!(a_handover_that_commits_late_loses_no_run);

pub async fn waiters_share_one_acquisition(rig: Rig) {
    let _processes = rig.server_and_worker().await;
    rig.add("holder", json!({"do": [{"gate": "go"}]}), json!({"mutexId": "m"})).await;
    rig.until_started("holder").await;
    let script = json!({"do": [{"sql": NOTE_OWNER}]});
    rig.add_many(ids("waiter", 30), script, json!({"mutexId": "m"})).await;
    rig.until("SELECT COUNT(*) FROM TaskRun WHERE state = 'parked'", &["30"]).await;
    rig.open_gate("go");
    rig.until_all_done().await;

    assert_eq!(max_concurrent(&rig.event_log(), |_| true), 1);
    let owners = "SELECT COUNT(*), COUNT(DISTINCT task) < COUNT(*) FROM Effect";
    assert_eq!(rig.sql(owners).await, ["30|1"]);
}

#[tokio::test]
async fn a_lock_that_was_held_for_long_is_released_for_other_apps() {
    let rig = Rig::mysql().await;
    let _processes = rig.server_and_worker().await;
    rig.add("holder", json!({"do": [{"gate": "go"}]}), json!({"mutexId": "m"})).await;
    rig.until_started("holder").await;
    let script = json!({"do": [{"sql": NOTE_OWNER}, {"sleep": 300}]});
    rig.add_many(ids("waiter", 3), script, json!({"mutexId": "m"})).await;
    rig.until("SELECT COUNT(*) FROM TaskRun WHERE state = 'parked'", &["3"]).await;
    rig.open_gate("go");
    rig.until_all_done().await;
    assert_eq!(rig.sql("SELECT COUNT(*), COUNT(DISTINCT task) FROM Effect").await, ["3|3"]);
}

async fn a_handover_that_commits_late_loses_no_run(engine: Engine) {
    let rig = Rig::new(engine).await;
    // Only a handover takes a parked run straight to a lease. The first one is slow.
    let is_first =
        "OLD.state = 'parked' AND NEW.state = 'leased' AND NOT EXISTS (SELECT 1 FROM Effect)";
    let slow = format!("INSERT INTO Effect (task) VALUES ({})", sleep(engine, 1.5));
    rig.sql(&trigger(engine, "AFTER UPDATE ON TaskRun", is_first, &slow)).await;
    let _processes = rig.server_and_worker().await;
    rig.add("holder", json!({"do": [{"gate": "go"}]}), json!({"mutexId": "m"})).await;
    rig.until_started("holder").await;
    let columns = json!({"mutexId": "m", "options": {"failover": false}});
    rig.add_many(ids("waiter", 20), json!({}), columns).await;
    rig.until("SELECT COUNT(*) FROM TaskRun WHERE state = 'parked'", &["20"]).await;
    rig.open_gate("go");
    rig.until("SELECT COUNT(*) FROM Task WHERE status < 3", &["0"]).await;

    assert_eq!(rig.sql("SELECT COUNT(*) FROM Effect").await, ["1"]);
    assert_eq!(rig.sql("SELECT outcome FROM TaskHistory").await, ["succeeded"; 21]);
    assert_eq!(max_concurrent(&rig.event_log(), |_| true), 1);
}

async fn only_a_holder_that_is_recorded_passes_it_to_a_waiter_that_may_start(engine: Engine) {
    for (edit, is_recorded, waiter) in [
        ("SELECT 1", true, "leased|m|owner"),
        ("UPDATE TaskRun SET token = token + 1 WHERE taskId = 't0'", false, "parked|m|"),
        ("UPDATE Task SET status = 2 WHERE id = 't1'", true, "held|m|"),
        ("UPDATE Task SET mutexId = 'other' WHERE id = 't1'", true, "leased|other|"),
        ("UPDATE TaskRun SET canaryVersion = 'v2' WHERE taskId = 't1'", true, "parked|m|"),
    ] {
        let rig = Rig::new(engine).await;
        let HandedOver { committed, next } = hand_over_after(&rig, edit).await;
        assert_eq!(committed.history.len(), usize::from(is_recorded), "{edit}");
        assert_eq!(next.is_some(), waiter.starts_with("leased"), "{edit}");
        let row = "SELECT state, mutexId, COALESCE(lockOwner, '') FROM TaskRun WHERE taskId = 't1'";
        assert_eq!(rig.sql(row).await, [waiter], "{edit}");
    }
}

/// `t0` holds the mutex, and `t1` and `t2` wait for it in that order.
async fn hand_over_after(rig: &Rig, edit: &str) -> HandedOver {
    let store = rig.store().await;
    let runs = store.runs();
    rig.add_many(ids("t", 3), Value::Null, json!({"mutexId": "m"})).await;
    let group = runs.due_work().await.unwrap().due.remove(0);
    let queued = runs.open_rounds(&[(group, 3)]).await.unwrap().committed.messages;
    let mut offers = Vec::from_iter(queued.into_iter().map(|it| Offer::queued(it.run)));
    offers.sort_by(|a, b| a.run.cmp(&b.run));
    let types = vec![Name::fold("job")];
    let worker = Registration { id: "worker".into(), types, ..Registration::default() };
    let lease = Duration::from_secs(60);
    let claimant = Claimant { worker, with_round_handlers: Default::default(), lease };
    let claims = runs.claim(&claimant, &offers).await.unwrap().claims;
    let holder = runs.record_lock(&claims[0].lease, "owner", lease).await.unwrap().unwrap();
    let blocked = claims[1..].iter().map(|claim| Report::new(claim.lease.clone(), Ending::Blocked));
    drop(runs.finish(&Vec::from_iter(blocked)).await.unwrap());
    rig.sql("UPDATE TaskRun SET wakeAt = '2001-01-01 00:00:00.000' WHERE taskId = 't1'").await;
    rig.sql(edit).await;
    let held = LockGrant { mutex: Name::fold("m"), owner: "owner".into() };
    let report = Report::new(holder, Ending::Succeeded);
    runs.hand_over(&report, &held, &claimant, |_| true).await.unwrap()
}
