//! A rerun resumes from the checkpoints of the round that failed.

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use taskbell::{Context, Outcome, ShardResult, Stop, Task, Worker};

use crate::services::Engine;
use crate::support::rig::Rig;
use crate::support::shell::Shell;
use crate::{on_each_engine, on_each_server_engine};

on_each_engine!(each_shard_resumes_from_its_checkpoint, status_0_resumes_a_failed_task);

on_each_server_engine!(a_round_handler_resumes_from_its_own_checkpoint_and_no_other);

/// Commits a row of `Effect` with each checkpoint up to `count`, and then fails.
fn fails_at(count: u32) -> Value {
    json!({"do": [{"count_to": count}, {"give_up": "no"}]})
}

fn ends_at(count: u32) -> Value {
    json!({"do": [{"count_to": count}, "effect"]})
}

async fn set_script(rig: &Rig, id: &str, script: Value) {
    rig.sql(&format!("UPDATE Task SET dataMap = '{script}' WHERE id = '{id}'")).await;
}

/// Returns the task's effects as `round|shard|count`.
async fn effects(rig: &Rig, id: &str) -> Vec<String> {
    rig.sql(&format!(
        "SELECT round, shard, COUNT(*) FROM Effect WHERE task = '{id}' \
         GROUP BY round, shard ORDER BY round, shard"
    ))
    .await
}

async fn each_shard_resumes_from_its_checkpoint(engine: Engine) {
    let rig = Rig::new(engine).await;
    let (_processes, operator) = tokio::join!(rig.server_and_worker(), rig.operator());
    let script = json!({"shards": [ends_at(1), fails_at(2), fails_at(3)]});
    rig.add("a", script, json!({"options": {"shards": 3}})).await;
    rig.until_task("a", "4|1").await;
    // The checkpoints survive a rerun that saves none, and a rerun that never starts.
    operator.rerun("a", 0).await.unwrap();
    rig.until_task("a", "4|2").await;
    set_script(&rig, "a", json!({"do": [{"gate": "never"}]})).await;
    operator.rerun("a", 0).await.unwrap();
    rig.until("SELECT COUNT(*) FROM TaskRun WHERE step = 'shard'", &["2"]).await;
    operator.cancel("a").await.unwrap();
    rig.until_task("a", "4|3").await;

    set_script(&rig, "a", ends_at(4)).await;
    operator.rerun("a", 0).await.unwrap();
    rig.until_task("a", "3|4").await;
    assert_eq!(effects(&rig, "a").await, ["0|0|2", "0|1|2", "0|2|3", "3|1|3", "3|2|2"]);
}

async fn status_0_resumes_a_failed_task(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _processes = rig.server_and_worker().await;
    let two = json!({"options": {"shards": 2}});
    rig.add("whole", fails_at(2), json!({"nextTriggerTime": null})).await;
    rig.add("split", json!({"shards": [ends_at(1), fails_at(2)]}), two).await;
    rig.add("moved", fails_at(2), json!({})).await;
    let all = "SELECT DISTINCT status, round FROM Task";
    rig.until(all, &["4|1"]).await;

    rig.sql("UPDATE Task SET nextTriggerTime = '2020-01-01 00:00:00' WHERE id = 'moved'").await;
    let again = format!("UPDATE Task SET status = 0, dataMap = '{}'", ends_at(3));
    rig.sql(&again).await;
    rig.until(all, &["3|2"]).await;
    // A task that is done has nothing to resume.
    rig.sql(&again).await;
    rig.until(all, &["3|3"]).await;
    assert_eq!(effects(&rig, "whole").await, ["0|0|2", "1|0|2", "2|0|4"]);
    assert_eq!(effects(&rig, "split").await, ["0|0|2", "0|1|2", "1|1|2", "2|0|4", "2|1|4"]);
    assert_eq!(effects(&rig, "moved").await, ["0|0|2", "1|0|4", "2|0|4"]);
}

#[tokio::test]
async fn the_api_and_the_command_line_resume_unless_asked_to_start_over() {
    let rig = Rig::new(Engine::Sqlite).await.with_accounts();
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    let shell = Shell::at(&api.origin, "admin");
    let ids = ["api", "bulk", "cli", "api-over", "cli-over", "run"];
    rig.add_many(ids.map(String::from), fails_at(2), json!({})).await;
    let all = "SELECT DISTINCT status, round FROM Task";
    rig.until(all, &["4|1"]).await;

    rig.sql(&format!("UPDATE Task SET dataMap = '{}'", ends_at(3))).await;
    api.post("tasks/api/rerun", json!({})).await.expect(204);
    api.post("bulk", json!({"action": "rerun", "ids": ["bulk"]})).await.expect(200);
    shell.ok("task rerun cli").await;
    api.post("tasks/api-over/rerun", json!({"from_start": true})).await.expect(204);
    shell.ok("task rerun cli-over --from-start").await;
    shell.ok("task run run").await;
    rig.until(all, &["3|2"]).await;
    for (id, last) in ids.into_iter().zip(["1|0|2", "1|0|2", "1|0|2", "1|0|4", "1|0|4", "1|0|4"]) {
        assert_eq!(effects(&rig, id).await, ["0|0|2", last], "{id}");
    }
}

#[derive(Serialize, Deserialize)]
struct Job {}

impl Task for Job {
    const TYPE: &'static str = "job";
}

type Log = Mutex<Vec<String>>;

/// Logs the checkpoint that it starts with, saves its own, and fails if this is the round in which
/// `name` should fail.
async fn part(log: &Log, cx: &Context, name: &str) -> Outcome {
    let from = cx.last_checkpoint::<String>()?.map(|name| format!(" from {name}"));
    log.lock().unwrap().push(format!("{} {name}{}", cx.round(), from.unwrap_or_default()));
    cx.checkpoint(name).await?;
    match ["before", "shard 1", "after 2"].get(cx.round() as usize) == Some(&name) {
        true => Err(Stop::give_up("no")),
        false => Ok(()),
    }
}

async fn before(log: Arc<Log>, cx: Context, _: Job) -> Outcome {
    part(&log, &cx, "before").await
}

async fn shard(log: Arc<Log>, cx: Context, _: Job) -> Outcome {
    part(&log, &cx, &format!("shard {}", cx.shard().index)).await
}

async fn after(log: Arc<Log>, cx: Context, _: Job, results: Vec<ShardResult>) -> Outcome {
    part(&log, &cx, &format!("after {}", results.len())).await
}

async fn a_round_handler_resumes_from_its_own_checkpoint_and_no_other(engine: Engine) {
    let (rig, log) = (Rig::new(engine).await, Arc::<Log>::default());
    let (_server, client) = (rig.server().await, rig.client().await);
    let worker = Worker::builder(client.clone(), log.clone()).handle(shard);
    let worker = worker.before_round(before).after_round(after).build().unwrap();
    let rounds = async {
        rig.add("a", json!({}), json!({"options": {"shards": 2}})).await;
        rig.until_task("a", "4|1").await;
        client.operator("tester").rerun("a", 0).await.unwrap();
        for ended in ["4|2", "4|3"] {
            rig.until_task("a", ended).await;
            rig.sql("UPDATE Task SET status = 0").await;
        }
        rig.until_task("a", "3|4").await;
    };
    worker.run_until(rounds).await.unwrap();
    let mut lines = log.lock().unwrap().clone();
    lines.sort();
    assert_eq!(
        lines.join(", "),
        "0 before, 1 after 2, 1 before from before, 1 shard 0, 1 shard 1, \
         2 after 2, 2 before, 2 shard 1 from shard 1, 3 after 2 from after 2, 3 before"
    );
}
