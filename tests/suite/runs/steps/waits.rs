//! What a suspended run holds, what operators can do to it, and when its rows are purged.

use std::time::Duration;

use serde_json::json;

use super::{add, effects, with_worker};
use crate::on_each_engine;
use crate::services::Engine;
use crate::support::rig::Rig;

on_each_engine!(
    a_suspended_run_holds_no_slot_or_mutex_and_keeps_its_time,
    a_suspended_run_can_be_paused_cancelled_and_deleted,
    the_purge_keeps_what_a_run_or_a_rerun_can_need,
);

pub const HOUR: u64 = 3_600_000;

pub async fn until_suspended(rig: &Rig, id: &str) {
    rig.until(&format!("SELECT state FROM TaskRun WHERE taskId = '{id}'"), &["suspended"]).await;
}

async fn a_suspended_run_holds_no_slot_or_mutex_and_keeps_its_time(engine: Engine) {
    let rig = Rig::new(engine).await;
    with_worker(&rig, engine, async |_| {
        let operator = rig.operator().await;
        operator.set_limit("job", Some(1)).await.unwrap();
        // The handler ignores that it was suspended.
        let calls = json!([{"try": {"delay": ["nap", HOUR]}}, {"try": {"step": ["a", []]}}, {"write": "a"}]);
        rig.add("t", json!({"calls": calls}), json!({"mutexId": "m"})).await;
        until_suspended(&rig, "t").await;
        rig.add("other", json!({"calls": [{"delay": ["short", 200]}]}), json!({"mutexId": "m"})).await;
        rig.until_task("other", "3|1").await;

        // Neither "run now" nor an attempt that starts too early moves the time.
        let wake_at = rig.sql("SELECT wakeAt FROM TaskRun").await;
        let _ = operator.run_now("t").await;
        assert_eq!(rig.sql("SELECT wakeAt FROM TaskRun").await, wake_at);
        rig.sql("UPDATE TaskRun SET wakeAt = '2020-01-01 00:00:00'").await;
        rig.until("SELECT state, attempt FROM TaskRun", &["suspended|2"]).await;
        assert_eq!(rig.sql("SELECT wakeAt FROM TaskRun").await, wake_at);
        assert_eq!(rig.history("t", "outcome, note").await, ["suspended|waits for the delay `nap`"; 2]);
        assert_eq!(rig.sql("SELECT name FROM TaskStep WHERE taskId = 't'").await, ["nap"]);
        assert_eq!(effects(&rig).await, [""; 0]);

        // Servers treat the app as idle.
        let store = rig.store().await;
        assert!(!store.runs().due_work().await.unwrap().has_runs);
        assert!(!store.runs().find_edits(&mut Default::default()).await.unwrap().has_runs);
    })
    .await;
}

async fn a_suspended_run_can_be_paused_cancelled_and_deleted(engine: Engine) {
    let rig = Rig::new(engine).await;
    with_worker(&rig, engine, async |app| {
        let (operator, client) = (rig.operator().await, rig.client().await);
        for id in ["paused", "cancelled", "deleted"] {
            add(&rig, id, json!([{"once": ["a", []]}, {"signal": ["go", HOUR]}])).await;
            until_suspended(&rig, id).await;
        }
        operator.cancel("cancelled").await.unwrap();
        rig.until_task("cancelled", "4|1").await;
        client.delete("deleted").await.unwrap();
        client.pause("paused").await.unwrap();
        for id in ["paused", "cancelled"] {
            client.signal(id, "go", 1).await.unwrap();
        }
        rig.until("SELECT taskId, state FROM TaskRun", &["paused|held"]).await;

        client.resume("paused").await.unwrap();
        operator.rerun("cancelled", 0).await.unwrap();
        rig.until_all_done().await;
        for id in ["paused", "cancelled"] {
            assert_eq!(app.events(id), ["a runs", "a = 1", "a = 1", "go = 1"], "{id}");
        }
    })
    .await;
}

async fn the_purge_keeps_what_a_run_or_a_rerun_can_need(engine: Engine) {
    let rig = Rig::new(engine).await;
    with_worker(&rig, engine, async |_| {
        let step = json!({"step": ["a", []]});
        add(&rig, "done", json!([step])).await;
        add(&rig, "failed lately", json!([step, {"give_up_in_round": 0}])).await;
        rig.add("later", json!({}), json!({"nextTriggerTime": "2100-01-01 00:00:00"})).await;
        add(&rig, "suspended", json!([step, {"delay": ["nap", HOUR]}])).await;
        rig.until_task("done", "3|1").await;
        rig.until_task("failed lately", "4|1").await;
        until_suspended(&rig, "suspended").await;
    })
    .await;
    for id in ["done", "later", "missing", "suspended"] {
        rig.client().await.signal(id, "unread", ()).await.unwrap();
    }
    let old = "'2020-01-01 00:00:00.000'";
    rig.sql(&format!(
        "UPDATE TaskStep SET storedAt = {old} WHERE taskId <> 'failed lately' OR name = 'a'"
    ))
    .await;
    rig.sql(&format!("UPDATE TaskSignal SET sentAt = {old}")).await;
    rig.client().await.signal("done", "recent", ()).await.unwrap();

    let (store, day) = (rig.store().await, Duration::from_secs(86_400));
    let done = "WHERE taskId = 'done'";
    rig.sql(&format!("UPDATE TaskHistory SET id = 0, endedAt = {old} {done}")).await;
    assert_eq!(store.admin().purge_steps(day, None).await.unwrap().deleted, 0);
    store.admin().purge_history(day, None).await.unwrap();
    store.admin().purge_steps(day, None).await.unwrap();
    store.admin().purge_signals(day, None).await.unwrap();
    let steps =
        rig.sql("SELECT taskId, COUNT(*) FROM TaskStep GROUP BY taskId ORDER BY taskId").await;
    assert_eq!(steps, ["failed lately|2", "suspended|2"]);
    let signals = rig.sql("SELECT taskId, name FROM TaskSignal ORDER BY id").await;
    assert_eq!(signals, ["later|unread", "suspended|unread", "done|recent"]);
}
