//! Locked rows must not affect the leases of other runs.

use std::time::Duration;

use serde_json::json;
use taskbell_backends::store::{Claimant, Offer};
use taskbell_core::rules::{Ending, Report};
use taskbell_core::run::{Lease, RunKey};

use crate::on_each_server_engine;
use crate::proxy::Commit;
use crate::services::Engine;
use crate::support::rig::Rig;

on_each_server_engine!(
    a_locked_task_with_many_lost_shards_does_not_keep_other_runs_from_recovering,
    a_worker_that_freezes_in_a_transaction_locks_no_other_workers_run,
);

async fn a_locked_task_with_many_lost_shards_does_not_keep_other_runs_from_recovering(
    engine: Engine,
) {
    let rig = Rig { lease: "4s", ..Rig::new(engine).await };
    let (_server, worker) = tokio::join!(rig.server(), rig.worker_with(&[("TEST_SLOTS", "400")]));
    let hangs_once = json!({"attempts": [[{"sleep": 600_000}]]});
    rig.add("big", hangs_once.clone(), json!({"options": {"shards": 300}, "priority": 4})).await;
    rig.add("other", hangs_once, json!({})).await;
    rig.until("SELECT COUNT(*) FROM TaskRun WHERE state = 'leased'", &["301"]).await;
    let mut user = rig.open_transaction("SELECT id FROM Task WHERE id = 'big' FOR UPDATE").await;
    drop(worker);
    let _successor = rig.worker().await;
    rig.until_task("other", "3|1").await;
    let waited = rig.history("other", "endedAt < startedAt + INTERVAL '20' SECOND").await;
    assert_eq!(waited, ["1", "1"]);

    user.run("COMMIT").await.unwrap();
    rig.until_all_done().await;
}

async fn a_worker_that_freezes_in_a_transaction_locks_no_other_workers_run(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    rig.add("order-1", json!({"do": [{"gate": "go"}]}), json!({})).await;
    rig.until_started("order-1").await;
    let run = RunKey { task_id: "order-1".into(), shard: 0 };
    let (old, length) = (Lease { run: run.clone(), token: 1 }, Duration::from_secs(60));
    let claimant = Claimant {
        worker: Default::default(),
        with_round_handlers: Default::default(),
        lease: length,
    };

    for step in ["claim", "renew", "finish"] {
        let database = rig.database_proxy().await;
        let direct = std::mem::replace(&mut rig.db.url, database.url.clone());
        let frozen = rig.store().await;
        rig.db.url = direct;
        let stalled = database.stall_at(Commit::Request, "order-1");
        let stepping = async {
            match step {
                "claim" => {
                    drop(frozen.runs().claim(&claimant, &[Offer::queued(run.clone())]).await)
                }
                "renew" => drop(frozen.runs().renew(std::slice::from_ref(&old), length, &[]).await),
                _ => {
                    drop(frozen.runs().finish(&[Report::new(old.clone(), Ending::Succeeded)]).await)
                }
            }
        };
        let watching = async {
            stalled.await;
            let before = rig.sql("SELECT wakeAt FROM TaskRun").await.concat();
            rig.until(&format!("SELECT wakeAt > '{before}' FROM TaskRun"), &["1"]).await;
        };
        tokio::select! {
            () = stepping => panic!("the holder could not renew while a {step} stood still"),
            () = watching => {}
        }
    }
    rig.open_gate("go");
    rig.until_task("order-1", "3|1").await;
    assert_eq!(rig.history("order-1", "outcome").await, ["succeeded"]);
}

#[tokio::test]
async fn a_lost_attempts_transaction_is_killed_when_it_has_a_mark_and_no_named_lock() {
    let rig = Rig::mysql().await;
    let _processes = rig.server_and_worker().await;
    rig.add("a", json!({"attempts": [[{"gate": "go"}]]}), json!({})).await;
    rig.until_started("a").await;
    let token = rig.sql("SELECT token FROM TaskRun").await[0].parse().unwrap();
    let mark = "UPDATE TaskRun SET marks = marks + 1, markedBy = CONNECTION_ID()";
    let mut handler = rig.open_transaction(mark).await;

    let lease = Lease { run: RunKey { task_id: "a".into(), shard: 0 }, token };
    let report = Report::new(lease, Ending::Lost("its commit hangs".into()));
    drop(rig.store().await.runs().finish(&[report]).await.unwrap());
    assert!(handler.run("COMMIT").await.is_err());
}
