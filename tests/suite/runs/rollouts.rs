//! Rolling out, rolling back, promoting and aborting a canary version.

use std::collections::BTreeSet;

use serde_json::json;
use taskbell::{Rollout, Scope};

use crate::on_each_engine;
use crate::services::{Engine, eventually};
use crate::support::rig::{Rig, ids};

on_each_engine!(
    a_share_is_stable_by_task_and_can_change_while_running,
    a_rollout_rolls_back_when_its_canary_fails_too_often,
    a_share_goes_to_stable_workers_while_no_canary_is_alive,
    promoting_makes_a_canarys_workers_stable,
    aborting_sends_a_versions_work_to_stable_workers,
);

const V2: &[(&str, &str)] =
    &[("TASKBELL_CANARY", "v2"), ("TEST_TYPES", "job,mail"), ("TEST_SLOTS", "1")];

async fn a_share_is_stable_by_task_and_can_change_while_running(engine: Engine) {
    let rig = Rig::new(engine).await;
    let stable = rig.worker_with(&[("TEST_TYPES", "job,mail")]);
    let (_server, _stable, canary) = tokio::join!(rig.server(), stable, rig.worker_with(V2));
    let operator = rig.operator().await;
    rig.add_many(ids("t", 100), json!({}), json!({"status": 2})).await;
    rig.add_many(ids("m", 20), json!({}), json!({"status": 2, "type": "mail"})).await;
    let mut round = 0;
    let mut share_at = async |percent| {
        operator.roll_out(Rollout::new("V2", percent).of_type("job")).await.unwrap();
        rig.sql("UPDATE Task SET status = 0").await;
        rig.until_all_done().await;
        round += 1;
        let entries = rig.event_log().into_iter().filter(|entry| entry.round == round - 1);
        entries
            .filter(|entry| entry.pid == canary.pid())
            .map(|entry| entry.task)
            .collect::<BTreeSet<_>>()
    };
    let (small, again, large) = (share_at(20).await, share_at(20).await, share_at(60).await);
    assert!(
        (10..=30).contains(&small.len()) && (50..=70).contains(&large.len()),
        "{small:?} {large:?}"
    );
    assert!(
        small == again && small.is_subset(&large) && large.iter().all(|id| id.starts_with('t'))
    );

    let counted = async || {
        operator.rollouts().await.unwrap().pop().filter(|rollout| rollout.canary.attempts > 0)
    };
    assert_eq!(eventually("attempts are counted", counted).await.canary.failures, 0);
    assert!(operator.roll_out(Rollout::new("v2", 101)).await.is_err());
    operator.end_rollout(Scope::Type("job")).await.unwrap();
    assert_eq!(operator.rollouts().await.unwrap(), []);
}

async fn a_rollout_rolls_back_when_its_canary_fails_too_often(engine: Engine) {
    let rig = Rig::new(engine).await;
    let ((server, _stable), _canary) = tokio::join!(rig.server_and_worker(), rig.worker_with(V2));
    let operator = rig.operator().await;
    operator.roll_out(Rollout::new("v2", 100).roll_back_above(0.5, 5)).await.unwrap();
    rig.add("broadcast", json!({}), json!({"options": {"shards": "broadcast"}})).await;
    assert_eq!(rig.until_started("broadcast").await.canary, None);
    // The long backoff keeps each retry waiting until the rollback reroutes it.
    let script = json!({"attempts": [[{"fail": "bug"}]]});
    rig.add_many(ids("t", 8), script, json!({"options": {"backoff": "1h"}})).await;
    server.wait_for_log("a rollout was rolled back").await;
    rig.until("SELECT COUNT(*) FROM TaskRun WHERE detour IS NOT NULL", &["0"]).await;

    let why = operator.rollouts().await.unwrap().remove(0).rolled_back.unwrap();
    assert!(why.contains("attempts on `v2` failed, which is above 50.0%"), "{why}");
    assert!(
        rig.sql("SELECT detail FROM TaskAudit WHERE action = 'roll_back'")
            .await
            .concat()
            .contains(&why)
    );
    rig.add("later", json!({}), json!({})).await;
    assert_eq!(rig.until_started("later").await.canary, None);
}

async fn a_share_goes_to_stable_workers_while_no_canary_is_alive(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    rig.lease = "4s";
    let ((_server, stable), canary) = tokio::join!(rig.server_and_worker(), rig.worker_with(V2));
    rig.operator().await.roll_out(Rollout::new("v2", 100)).await.unwrap();
    rig.add("running", json!({"attempts": [[{"gate": "never"}]]}), json!({})).await;
    assert_eq!(rig.until_started("running").await.pid, canary.pid());
    rig.add("queued", json!({}), json!({})).await;
    rig.until("SELECT detour FROM TaskRun", &["rollout:v2"; 2]).await;
    drop(canary);
    rig.until_all_done().await;
    rig.run_barrier_task().await;
    assert!(rig.event_log()[1..].iter().all(|entry| entry.pid == stable.pid()));
}

async fn promoting_makes_a_canarys_workers_stable(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_server, mut canary) = tokio::join!(rig.server(), rig.worker_with(V2));
    let operator = rig.operator().await;
    rig.add("plain", json!({}), json!({})).await;
    rig.until_task("plain", "1|0").await;
    operator.roll_out(Rollout::new("v2", 0)).await.unwrap();
    operator.promote("v2").await.unwrap();
    rig.add("pinned", json!({"do": [{"child": "child"}]}), json!({"canaryVersion": "v2"})).await;
    rig.until("SELECT status, canaryVersion FROM Task ORDER BY id", &["3|NULL", "3|v2", "3|NULL"])
        .await;
    assert_eq!(operator.rollouts().await.unwrap(), []);
    assert!(operator.roll_out(Rollout::new("v2", 10)).await.is_err());

    // The promoted version's workers restart as plain stable ones, and rows that still name the
    // version keep running.
    canary.signal(nix::sys::signal::Signal::SIGTERM);
    canary.exit().await;
    let _stable = rig.worker().await;
    operator.run_now_with("pinned", json!({})).await.unwrap();
    rig.until_task("pinned", "3|2").await;
}

async fn aborting_sends_a_versions_work_to_stable_workers(engine: Engine) {
    let rig = Rig::new(engine).await;
    let ((_server, stable), canary) = tokio::join!(rig.server_and_worker(), rig.worker_with(V2));
    let operator = rig.operator().await;
    let pinned = json!({"canaryVersion": "v2"});
    rig.add("running", json!({"do": [{"child": "inherited"}, {"gate": "go"}]}), pinned.clone())
        .await;
    rig.until_task("inherited", "1|0").await;
    assert!(operator.abort("v22").await.unwrap_err().to_string().starts_with("version: "));
    rig.add("padded", json!({}), json!({"canaryVersion": "V22\r", "status": 2})).await;
    operator.abort("v22").await.unwrap();
    rig.sql("DELETE FROM Task WHERE id = 'padded'").await;
    operator.abort("v2").await.unwrap();
    rig.add("later", json!({}), pinned.clone()).await;
    rig.open_gate("go");
    rig.until_all_done().await;
    assert!(
        rig.event_log()
            .iter()
            .all(|entry| (entry.pid == stable.pid()) == (entry.task != "running"))
    );
    assert_eq!(
        rig.history("inherited", "note").await,
        ["ran on a stable worker, as `v2` was aborted"]
    );

    operator.reset_version("v2").await.unwrap();
    rig.add("again", json!({}), pinned).await;
    assert_eq!(rig.until_started("again").await.pid, canary.pid());
}
