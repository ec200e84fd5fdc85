//! Handlers of one type that hang must not block their worker's other types.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::process::{Process, taskbell};
use crate::services::Engine;
use crate::support::api::Api;
use crate::support::command_worker;
use crate::support::rig::{Rig, ids, max_concurrent};

/// Much longer than the other tasks need, and much shorter than the handlers hang.
const SOON: Duration = Duration::from_secs(10);

impl Rig {
    /// Adds 20 tasks that never end, and waits until this many of them run.
    async fn hang(&self, task_type: &str, running: usize) {
        let columns = json!({"type": task_type, "priority": 3});
        self.add_many(ids(task_type, 20), json!({"do": [{"gate": "go"}]}), columns).await;
        let count =
            format!("SELECT COUNT(*) FROM TaskRun WHERE type = '{task_type}' AND state = 'leased'");
        self.until(&count, &[&running.to_string()]).await;
    }

    async fn other_tasks_run(&self, prefix: &str) {
        let began = Instant::now();
        self.add_many(ids(prefix, 30), json!({}), json!({})).await;
        let left = "SELECT COUNT(*) FROM Task WHERE type = 'job' AND status <> 3";
        while self.sql(left).await != ["0"] {
            assert!(began.elapsed() < SOON, "{:?} tasks are left", self.sql(left).await);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

async fn several_types_hang_at_default_settings(rig: Rig) {
    let types = [("TEST_TYPES", "job,fax,mail,post")];
    let (_server, worker) = tokio::join!(rig.server(), rig.worker_with(&types));
    rig.hang("fax", 16).await;
    rig.other_tasks_run("first").await;
    worker.wait_for_log("slow runs of type `fax` hold 16 of this worker's 16 slots").await;
    rig.hang("mail", 3).await;
    rig.hang("post", 2).await;
    rig.other_tasks_run("second").await;
    rig.open_gate("go");
    rig.until_all_done().await;
    assert_eq!(max_concurrent(&rig.event_log(), |entry| entry.task_type == "fax"), 16);
}

#[tokio::test]
async fn hung_types_block_no_other_with_a_broker() {
    several_types_hang_at_default_settings(Rig::mysql().await).await;
}

#[tokio::test]
async fn hung_types_block_no_other_without_a_broker() {
    several_types_hang_at_default_settings(Rig::new(Engine::Sqlite).await).await;
}

#[tokio::test]
async fn a_fixed_number_of_slots_is_never_exceeded_and_reserves_one_for_an_idle_type() {
    let rig = Rig::mysql().await;
    let settings = [("TEST_TYPES", "job,fax"), ("TEST_SLOTS", "8")];
    let _processes = tokio::join!(rig.server(), rig.worker_with(&settings));
    rig.hang("fax", 7).await;
    rig.other_tasks_run("job").await;
    rig.open_gate("go");
    rig.until_all_done().await;
    assert_eq!(max_concurrent(&rig.event_log(), |_| true), 8);
}

#[tokio::test]
async fn hung_commands_block_no_other_type() {
    let rig = Rig::new(Engine::Sqlite).await;
    let handlers = "
        [handlers.job]
        command = 'true'
        [handlers.fax]
        command = ['sh', '-c', 'exec sleep 100']";
    let _processes = (rig.server().await, command_worker::worker(&rig, handlers, &[]).await);
    rig.hang("fax", 16).await;
    rig.other_tasks_run("job").await;
}

#[tokio::test]
async fn hung_handlers_of_a_gateway_worker_block_no_other_type() {
    const TOKEN: &str = "the-token-of-the-shop";
    const PROGRAM: &str = "
import time, taskbell
worker = taskbell.Worker()
worker.handler('job')(lambda run: None)
for name in ['fax', 'mail']:
    worker.handler(name)(lambda run: time.sleep(100))
worker.run()";
    let rig = Rig { app_settings: format!("gateway_token = '{TOKEN}'"), ..Rig::mysql().await };
    let server = rig.server().await;
    let mut python = Command::new(std::env::var("TASKBELL_TEST_PYTHON").unwrap());
    python.args(["-c", PROGRAM]).env("TASKBELL_GATEWAY_URL", Api::of(&server).await.origin);
    python.env("TASKBELL_APP", &rig.app).env("TASKBELL_GATEWAY_TOKEN", TOKEN);
    let _worker = Process::spawn("Python worker", python);
    rig.hang("fax", 14).await;
    rig.hang("mail", 1).await;
    rig.other_tasks_run("job").await;
}

#[tokio::test]
async fn why_and_the_log_name_the_type_that_holds_the_slots() {
    let rig = Rig::new(Engine::Sqlite).await;
    let settings = [("TEST_TYPES", "job,fax"), ("TEST_SLOTS", "2")];
    let (server, _worker) = tokio::join!(rig.server(), rig.worker_with(&settings));
    rig.hang("fax", 2).await;
    rig.add("victim", Value::Null, json!({})).await;
    rig.until("SELECT state FROM TaskRun WHERE taskId = 'victim'", &["queued"]).await;
    rig.sql(
        "UPDATE TaskRun SET startedAt = '2020-01-01 00:00:00.000' WHERE state = 'leased'; \
         UPDATE TaskRun SET wakeAt = '2020-01-01 00:00:00.000' WHERE state = 'queued'",
    )
    .await;

    let config = rig.configure("");
    let why = taskbell(&["task", "why", "victim", "--config", &config, "--app", &rig.app]).await;
    assert!(why.stdout.contains("behind runs of type fax, which may hang"), "{why:?}");
    assert!(!why.status.success());
    let warning = "runs of type `fax` hold the most slots, and runs of type `job` have waited";
    server.wait_for_log(warning).await;
}
