//! An operator's action does its work once, however often it is sent.

use futures_util::future::join_all;
use serde_json::json;
use taskbell::{Calendar, Error, Rollout, Scope};

use super::{FAR, refusal};
use crate::on_each_engine;
use crate::services::Engine;
use crate::sql::replace_task;
use crate::support::rig::{Rig, ids, in_seconds};
use crate::support::shell::Shell;

on_each_engine!(
    running_now_brings_the_awaited_run_forward,
    an_action_sent_several_times_at_once_is_applied_and_audited_once,
    a_shard_is_rerun_with_the_data_that_its_round_was_given,
    a_task_that_reuses_an_id_does_not_inherit_its_history,
);

/// Sends an action three times concurrently, and returns how many calls succeeded.
async fn three_times(action: impl AsyncFn() -> Result<(), Error>) -> usize {
    join_all([action(), action(), action()]).await.iter().flatten().count()
}

async fn running_now_brings_the_awaited_run_forward(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_processes, operator) = (rig.server_and_worker().await, rig.operator().await);
    let (gated, fails) = (json!({"do": [{"gate": "go"}]}), json!({"do": [{"fail": "no"}]}));
    rig.add("delayed", gated.clone(), json!({"nextTriggerTime": FAR})).await;
    rig.add("bounded", gated.clone(), json!({"firstTriggerTime": FAR})).await;
    rig.add("paused", gated.clone(), json!({"nextTriggerTime": FAR, "status": 2})).await;
    let slow = json!({"backoff": "1h"});
    rig.add("retrying", fails.clone(), json!({"options": slow})).await;
    let now = in_seconds(0);
    let row = json!({"cronString": "0 0 0 1 1 ? 2098", "nextTriggerTime": now, "options": slow});
    rig.add("recurring", fails.clone(), row).await;
    rig.add_many(ids("failed", 5), fails, json!({"options": {"max_attempts": 1}})).await;
    rig.until("SELECT state FROM TaskRun", &["delayed"; 2]).await;
    rig.until("SELECT COUNT(*) FROM Task WHERE status = 4", &["5"]).await;
    rig.sql(&format!("UPDATE Task SET dataMap = '{gated}'")).await;

    let all = rig.sql("SELECT id FROM Task").await;
    for id in &all {
        assert_eq!(three_times(async || operator.run_now(id).await).await, 3);
    }
    rig.until("SELECT COUNT(*) FROM TaskRun WHERE state = 'leased'", &["10"]).await;
    for id in &all {
        operator.run_now(id).await.unwrap();
        assert!(operator.rerun(id, 0).await.is_err(), "{id}");
    }
    rig.open_gate("go");
    rig.until("SELECT id, status FROM Task WHERE status <> 3", &["recurring|0"]).await;
    rig.until("SELECT COUNT(*) FROM TaskRequest", &["0"]).await;
    for table in ["TaskHistory WHERE outcome = 'succeeded'", "TaskAudit"] {
        let counts = rig.sql(&format!("SELECT COUNT(*) FROM {table} GROUP BY taskId")).await;
        assert_eq!(counts, ["1"; 10], "{table}");
    }
    assert_eq!(rig.history("retrying", "round, attempt").await, ["0|1", "0|2"]);
    let failed = ids("failed", 1).next().unwrap();
    assert!(refusal(operator.rerun(&failed, 0).await).contains("has been rerun since"));
}

async fn an_action_sent_several_times_at_once_is_applied_and_audited_once(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_processes, op) = (rig.server_and_worker().await, rig.operator().await);
    let row = json!({"cronString": "@daily", "nextTriggerTime": FAR, "options": {"shards": 2}});
    rig.add("a", json!({"do": [{"gate": "go"}]}), row).await;
    let day = |day: u8| format!("2024-03-{day:02}T00:00:00Z").parse().unwrap();
    let worker = op.workers().await.unwrap().remove(0);

    let accepted = [
        three_times(async || op.set_shard_enabled("a", 1, false).await).await,
        three_times(async || op.backfill("a", day(1), day(3)).await).await,
        three_times(async || op.backfill("a", day(2), day(4)).await).await,
    ];
    assert_eq!(accepted, [3; 3]);
    assert_eq!(op.plan_backfill("a", day(1), day(5)).await.unwrap().rounds, 1);
    rig.open_gate("go");
    rig.until_task("a", "0|4").await;
    rig.until("SELECT COUNT(*) FROM TaskRequest", &["0"]).await;
    let mut planned: Vec<_> = rig.starts("a").iter().map(|start| start.scheduled_at).collect();
    planned.sort();
    assert_eq!(planned, [1, 2, 3, 4].map(day));

    rig.add("b", json!({"do": [{"gate": "never"}]}), json!({})).await;
    rig.until_started("b").await;
    three_times(async || op.cancel("b").await).await;
    rig.until_task("b", "4|1").await;
    assert_eq!(three_times(async || op.rerun("b", 0).await).await, 1);
    let accepted = [
        three_times(async || op.hold(Scope::App).await).await,
        three_times(async || op.release(Scope::App).await).await,
        three_times(async || op.set_limit("job", Some(2)).await).await,
        three_times(async || op.set_limit("job", None).await).await,
        three_times(async || op.set_calendar("office", Some(Calendar::new())).await).await,
        three_times(async || op.set_calendar("office", None).await).await,
        three_times(async || op.drain_worker(&worker.id).await).await,
        three_times(async || op.drain_host(&worker.host).await).await,
        three_times(async || op.roll_out(Rollout::new("v2", 10)).await).await,
        three_times(async || op.end_rollout(Scope::Type("job")).await).await,
    ];
    assert_eq!(accepted, [3; 10]);
    three_times(async || op.abort("v2").await).await;
    op.abort("v2").await.unwrap();
    let actions = "set_shard backfill backfill cancel rerun hold release set_limit set_limit \
                   set_calendar set_calendar set_worker set_host roll_out set_verdict";
    assert_eq!(rig.sql("SELECT action FROM TaskAudit ORDER BY id").await.join(" "), actions);
}

async fn a_shard_is_rerun_with_the_data_that_its_round_was_given(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_processes, operator) = (rig.server_and_worker().await, rig.operator().await);
    let script = json!({"shards": [{}, {"do": [{"give_up": "no"}]}]});
    let row = json!({"cronString": "@daily", "nextTriggerTime": FAR, "options": {"shards": 3}});
    rig.add("a", script.clone(), row).await;
    // The data is longer than the excerpt that the history keeps for every attempt.
    let given = json!({"padding": "x".repeat(5000), "shards": script["shards"]});
    operator.run_now_with("a", &given).await.unwrap();
    for round in 0..2 {
        rig.until_task("a", &format!("0|{}", round + 1)).await;
        operator.rerun("a", round).await.unwrap();
    }
    rig.until_task("a", "0|3").await;
    let starts = rig.starts("a");
    let reruns: Vec<_> = starts[3..].iter().map(|start| (start.shard, &start.data)).collect();
    assert_eq!(reruns, [(1, &starts[0].data); 2]);
    assert!(starts[0].data.contains("padding"));

    // If a round was given no data, its rerun uses the row's current data, which has been fixed.
    operator.run_now("a").await.unwrap();
    rig.until_task("a", "0|4").await;
    rig.sql("UPDATE Task SET dataMap = NULL").await;
    operator.rerun("a", 3).await.unwrap();
    rig.until_task("a", "0|5").await;
    assert_eq!(rig.history("a", "round, shard, outcome").await.pop().unwrap(), "4|1|succeeded");

    // A second, identical run-now has done the work of the one that failed.
    rig.add(
        "b",
        script,
        json!({"cronString": "@daily", "nextTriggerTime": FAR, "options": {"shards": 2}}),
    )
    .await;
    operator.run_now("b").await.unwrap();
    rig.until_task("b", "0|1").await;
    rig.sql("UPDATE Task SET dataMap = NULL").await;
    operator.run_now("b").await.unwrap();
    rig.until_task("b", "0|2").await;
    assert!(refusal(operator.rerun("b", 0).await).contains("rerun since, as round 1"));
}

async fn a_task_that_reuses_an_id_does_not_inherit_its_history(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_processes, operator) = (rig.server_and_worker().await, rig.operator().await);
    let (shell, then) = (Shell::beside(&rig), "2020-01-01 00:00:00.000");
    let script = json!({"shards": [{}, {"do": [{"give_up": "the old fault"}]}]});
    rig.add("a", script, json!({"nextTriggerTime": then, "options": {"shards": 2}})).await;
    rig.until_task("a", "4|1").await;

    let row = format!("(id, type, nextTriggerTime) VALUES ('a', 'job', '{FAR}')");
    rig.sql(&replace_task(engine, "a", &row)).await;
    let shown = shell.ok("task show a").await;
    assert!(!shown.contains("old fault") && shown.contains("a deleted task"), "{shown}");
    assert_eq!(shell.json("task why a").await["last_round_failed"], false);
    assert!(refusal(operator.rerun("a", 0).await).contains("not in the history"));

    // With the same scheduled time, the old task's second shard could be mistaken for the new
    // task's.
    rig.sql("DELETE FROM Task").await;
    rig.add("a", json!({}), json!({"nextTriggerTime": then})).await;
    rig.until_task("a", "3|1").await;
    assert!(refusal(operator.rerun("a", 0).await).contains("did not fail"));
}
