//! XXL-JOB executors: pyxxl as a real process, and a mock where a test must choose each message.

pub mod mock;
mod refusals;
mod stops;
mod takeover;

use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::process::Process;
use crate::services::{Engine, eventually};
use crate::support::api::Api;
use crate::support::rig::{Rig, in_seconds};

const TOKEN: &str = "the-shop's access token";
const LIVE_WORKERS: &str =
    "SELECT COUNT(*) FROM TaskWorker WHERE aliveUntil > heartbeatAt AND stopping = 0";

fn settings(executors: &str) -> String {
    format!("[apps.shop.xxl_job]\naccess_token = \"{TOKEN}\"\nexecutors = '{executors}'\n")
}

pub async fn rig(engine: Engine, lease: &'static str) -> Rig {
    Rig { app_settings: settings("127.0.0.1"), lease, ..Rig::new(engine).await }
}

async fn pyxxl(rig: &Rig, server: &Process) -> Process {
    let python = std::env::var("TASKBELL_TEST_PYTHON");
    let mut command = Command::new(python.expect("run the tests with scripts/test"));
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/suite/remote/xxl_job/executor.py"));
    command.arg(format!("{}/xxl-job/shop", Api::of(server).await.origin)).arg(TOKEN);
    command.current_dir(&rig.folder).env("no_proxy", "*");
    Process::spawn("pyxxl", command)
}

fn waits_for(gate: &str) -> Value {
    json!({"handler": "wait", "param": gate})
}

async fn until_history(rig: &Rig, id: &str, columns: &str, expected: &[&str]) {
    let query = format!("SELECT {columns} FROM TaskHistory WHERE taskId = '{id}' ORDER BY id");
    rig.until(&query, expected).await;
}

#[tokio::test]
async fn a_sharded_round_completes_once_though_an_executor_is_killed() {
    let mut rig = rig(Engine::MySql, "4s").await;
    rig.app_settings += "slots = 2";
    let server = rig.server().await;
    let (victim, survivor) = (pyxxl(&rig, &server).await, pyxxl(&rig, &server).await);
    let columns = json!({"cronString": "0 0 3 1 1 ?", "nextTriggerTime": in_seconds(0),
        "options": {"shards": 4}});
    rig.add("nightly", waits_for("gate"), columns).await;
    let started = |executor: &Process| executor.log().matches("> started gate").count();
    let both_full = async || (started(&victim) >= 2 && started(&survivor) >= 2).then_some(());
    eventually("each executor runs two shards", both_full).await;

    victim.signal(Signal::SIGKILL);
    rig.until(LIVE_WORKERS, &["1"]).await;
    rig.open_gate("gate");
    rig.until_task("nightly", "0|1").await;
    let successes = "SELECT round, shard FROM TaskHistory WHERE outcome = 'succeeded' ORDER BY 2";
    assert_eq!(rig.sql(successes).await, ["0|0", "0|1", "0|2", "0|3"]);
    let others = "SELECT outcome, LEFT(error, 34) FROM TaskHistory WHERE outcome <> 'succeeded'";
    assert_eq!(rig.sql(others).await, ["lost|the executor has stopped answering"; 2]);
    for shard in 0..4 {
        assert_eq!(survivor.log().matches(&format!("> ended gate {shard}/4")).count(), 1);
    }
    assert_eq!(rig.sql("SELECT COUNT(*) FROM TaskRun").await, ["0"]);
}

#[tokio::test]
async fn each_ending_on_an_executor_is_recorded_with_its_log() {
    let rig = rig(Engine::Sqlite, "10s").await;
    let server = rig.server().await;
    let mut executor = pyxxl(&rig, &server).await;
    let once = json!({"options": {"max_attempts": 1}});
    rig.add("done", waits_for("北京 'gate'"), json!({"options": {"shards": "broadcast"}})).await;
    rig.add("failed", json!({"handler": "fail"}), once.clone()).await;
    rig.add("unknown", json!({"handler": "nothing"}), once).await;
    rig.add("misfit", json!({}), json!({})).await;
    rig.add("deleted", waits_for("deleted"), json!({})).await;
    let options = json!({"options": {"timeout": "500ms", "max_attempts": 1}});
    rig.add("slow", waits_for("slow"), options).await;

    let shown = "SELECT taskId FROM TaskRun WHERE output LIKE '%started 北京 ''gate'' 0/1%'";
    rig.until(shown, &["done"]).await;
    rig.open_gate("北京 'gate'");
    executor.wait_for_log("> started deleted").await;
    rig.sql("DELETE FROM Task WHERE id = 'deleted'").await;
    for (id, outcome, column, parts) in [
        ("done", "succeeded", "output", &["started 北京", "ended 北京", "\n{\"rows\":3}\n"][..]),
        ("failed", "failed", "error", &["银行 is closed"]),
        ("failed", "failed", "output", &["line 1099\n", "Traceback"]),
        (
            "unknown",
            "failed",
            "error",
            &["the executor refused the job: handler nothing not found"],
        ),
        ("misfit", "gave_up", "error", &["missing field `handler`"]),
        ("deleted", "cancelled", "output", &["killed deleted"]),
        ("slow", "timed_out", "output", &["killed slow"]),
    ] {
        until_history(&rig, id, "outcome", &[outcome]).await;
        let text = rig.history(id, column).await.concat();
        parts.iter().for_each(|part| assert_eq!(text.matches(part).count(), 1, "{part}: {text}"));
    }

    executor.signal(Signal::SIGTERM);
    executor.exit().await;
    rig.until("SELECT COUNT(*) FROM TaskExecutor", &["0"]).await;
    assert_eq!(rig.sql(LIVE_WORKERS).await, ["0"]);
    assert!(!server.log().contains(TOKEN));
}
