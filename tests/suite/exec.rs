//! `taskbell worker`, which runs tasks as commands and HTTP calls.

mod accepted;
mod orphans;
mod replies;
mod resources;

use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::on_each_engine;
use crate::process::taskbell;
use crate::services::{Engine, eventually};
use crate::support::command_worker::worker;
use crate::support::rig::{Rig, ids};

/// A command whose first attempt never ends, and starts a child that ignores TERM. Later attempts
/// succeed.
const IGNORES_TERM: &str = r#"
[handlers.job]
command = ["sh", "-c", '''
    [ -e pid ] && exit
    echo working
    sh -c 'trap "" TERM; echo $$ >new; mv new pid; exec sleep 300' &
    wait
''']
"#;

async fn child_pid(rig: &Rig) -> Pid {
    let read = async || std::fs::read_to_string(rig.folder.join("pid")).ok();
    Pid::from_raw(eventually("the command starts its child", read).await.trim().parse().unwrap())
}

fn is_gone(pid: Pid) -> bool {
    let is_zombie = std::fs::read_to_string(format!("/proc/{pid}/stat"))
        .is_ok_and(|stat| stat.contains(") Z "));
    is_zombie || kill(pid, None).is_err()
}

async fn until_gone(pid: Pid) {
    eventually("the command's child ends", async || is_gone(pid).then_some(())).await;
}

on_each_engine!(a_command_gets_its_run_as_json, a_timeout_kills_the_whole_process_group);

async fn a_command_gets_its_run_as_json(engine: Engine) {
    let rig = Rig::new(engine).await;
    let script = rig.folder.join("report.sh");
    std::fs::write(&script, "#!/bin/sh\n[ \"$1\" = --full ] && printf %s \"$2\"").unwrap();
    std::fs::set_permissions(script, PermissionsExt::from_mode(0o755)).unwrap();
    let _server = rig.server().await;
    let _worker =
        worker(&rig, "[handlers.Shop.Report]\ncommand = ['./report.sh', '--full']", &[]).await;

    let data = r#"{"note": "it's $(date) 订单", "id": 123456789012345678901234567890}"#;
    let columns = json!({
        "type": "shop.REPORT",
        "nextTriggerTime": "2020-01-02 03:04:05",
        "contextMap": {"tenant": 7},
        "groupId": "Acme",
        "options": {"shards": 2, "shard_params": "0=Beijing,1=Shanghai"},
    });
    rig.add("Nightly", data.into(), columns).await;
    rig.until_task("Nightly", "3|1").await;

    let rows = rig.sql("SELECT fencingToken, output FROM TaskHistory WHERE shard = 1").await;
    let (token, output) = rows[0].split_once('|').unwrap();
    let expected = json!({
        "jobName": "shop.report", "taskId": "Nightly", "jobParameter": data,
        "shardingTotalCount": 2, "shardingItem": 1, "shardingParameter": "Shanghai", "group": "Acme",
        "round": 0, "attempt": 1, "scheduledAt": "2020-01-02T03:04:05Z", "parents": [],
        "fencingToken": token.parse::<u64>().unwrap(),
        "data": serde_json::from_str::<Value>(data).unwrap(), "context": {"tenant": 7},
    });
    assert_eq!(serde_json::from_str::<Value>(output).unwrap(), expected);
    assert!(output.contains(data), "the long number lost digits: {output}");
}

async fn a_timeout_kills_the_whole_process_group(engine: Engine) {
    let rig = Rig::new(engine).await;
    let _server = rig.server().await;
    let _worker =
        worker(&rig, &format!("{IGNORES_TERM}timeout = '3s'\nmax_attempts = 1"), &[]).await;
    rig.add("slow", Value::Null, json!({})).await;
    rig.until_task("slow", "4|1").await;
    assert_eq!(rig.history("slow", "outcome, output").await, ["timed_out|working\n"]);
    until_gone(child_pid(&rig).await).await;
}

#[tokio::test]
async fn a_failing_command_is_retried_and_the_end_of_its_output_kept() {
    let rig = Rig::mysql().await;
    let handlers = r#"[handlers.job]
        command = ["sh", "-c", 'seq 100000; printf "\0\377\n"; echo disk full >&2; exit 3']
        max_attempts = 2
        backoff = "10ms""#;
    let (_server, _worker) = (rig.server().await, worker(&rig, handlers, &[]).await);
    rig.add("noisy", Value::Null, json!({})).await;
    rig.until_task("noisy", "4|1").await;

    let failure = "failed|sh exited with status 3: disk full";
    assert_eq!(rig.history("noisy", "outcome, error").await, [failure, failure]);
    let output = rig.history("noisy", "output").await.remove(0);
    assert!(output.len() <= 4096 && output.contains("\n100000\n"), "{output}");
}

#[tokio::test]
async fn a_type_at_its_concurrency_leaves_slots_for_others() {
    let rig = Rig::new(Engine::Sqlite).await;
    let handlers = "[handlers.job]
        command = ['sh', '-c', 'until [ -e go ]; do sleep 0.1; done']
        concurrency = 2";
    let (_server, _worker) = (rig.server().await, worker(&rig, handlers, &["--slots", "3"]).await);
    rig.add_many(ids("slow", 4), Value::Null, json!({})).await;
    let running = "SELECT COUNT(*) FROM TaskRun WHERE state = 'leased'";
    rig.until(running, &["2"]).await;
    rig.add("ping", Value::Null, json!({"type": "taskbell.ping", "priority": 0})).await;
    rig.until_task("ping", "3|1").await;
    assert_eq!(rig.sql(running).await, ["2"]);
    rig.open_gate("go");
    rig.until_all_done().await;
}

#[tokio::test]
async fn a_command_has_the_environment_but_not_the_settings() {
    let rig = Rig::new(Engine::Sqlite).await;
    let handlers = "[handlers.job]\ncommand = ['sh', '-c', 'env | grep -e ^TASKBELL_ -e ^REGION= -e ^Key= | sort']\n\
                    env = ['Key=a=b ']";
    let (_server, _worker) = (rig.server().await, worker(&rig, handlers, &[]).await);
    rig.add("env", Value::Null, json!({})).await;
    rig.until_task("env", "3|1").await;
    assert_eq!(rig.history("env", "output").await, ["Key=a=b \nREGION=north\n"]);
}

#[tokio::test]
async fn deleting_a_task_ends_its_command() {
    let rig = Rig::mysql().await;
    let (_server, _worker) = (rig.server().await, worker(&rig, IGNORES_TERM, &[]).await);
    rig.add("doomed", Value::Null, json!({})).await;
    let child = child_pid(&rig).await;
    rig.sql("DELETE FROM Task").await;
    until_gone(child).await;
    rig.until("SELECT outcome FROM TaskHistory", &["cancelled"]).await;
}

#[tokio::test]
async fn a_command_does_not_outlive_its_worker() {
    for (signal, outcome) in [(Signal::SIGTERM, "interrupted"), (Signal::SIGKILL, "lost")] {
        let mut rig = Rig::mysql().await;
        rig.lease = "5s";
        rig.top_settings = "shutdown_grace = '100ms'".into();
        let (_server, mut first) = (rig.server().await, worker(&rig, IGNORES_TERM, &[]).await);
        rig.add("long", Value::Null, json!({"options": {"max_attempts": 1}})).await;
        let child = child_pid(&rig).await;

        first.signal(signal);
        assert_eq!(first.exit().await.success(), signal == Signal::SIGTERM);
        until_gone(child).await;
        let _second = worker(&rig, IGNORES_TERM, &[]).await;
        rig.until_task("long", "3|1").await;
        assert_eq!(rig.history("long", "outcome").await, [outcome, "succeeded"]);
    }
}

/// Starts a service that answers each attempt with the next of the task's `statuses`. Its body
/// echoes the secret header, as an error page might.
async fn service(calls: Arc<Mutex<Vec<Value>>>) -> String {
    let answer = async move |headers: HeaderMap, axum::Json(run): axum::Json<Value>| {
        let status = &run["data"]["statuses"][run["attempt"].as_u64().unwrap() as usize - 1];
        let status = StatusCode::from_u16(status.as_u64().unwrap() as u16).unwrap();
        calls.lock().unwrap().push(run);
        (status, [("retry-after", "1")], format!("got {:?}", headers["authorization"]))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/hooks/hunter2", listener.local_addr().unwrap());
    let routes = Router::new().route("/hooks/hunter2", post(answer));
    tokio::spawn(async { axum::serve(listener, routes).await });
    url
}

#[tokio::test]
async fn an_http_status_completes_snoozes_retries_or_gives_up() {
    let (rig, calls) = (Rig::mysql().await, Arc::default());
    let handlers = format!(
        "[handlers.job]\nurl = '{}'\nheaders = {{ Authorization = 'Bearer hunter2' }}\n\
         max_attempts = 2\nbackoff = '10ms'",
        service(Arc::clone(&calls)).await
    );
    let (_server, worker) = (rig.server().await, worker(&rig, &handlers, &[]).await);
    rig.add("busy", json!({"statuses": [429, 503, 500, 200]}), json!({})).await;
    rig.add("wrong", json!({"statuses": [422]}), json!({})).await;
    rig.until_task("busy", "3|1").await;
    rig.until_task("wrong", "4|1").await;

    assert_eq!(rig.history("busy", "outcome").await, ["snoozed", "snoozed", "failed", "succeeded"]);
    assert_eq!(rig.history("wrong", "outcome, output").await, [r#"gave_up|got "***""#]);
    assert_eq!(calls.lock().unwrap().len(), 5);
    let reported = rig.sql("SELECT error, output FROM TaskHistory").await.concat() + &worker.log();
    assert!(reported.contains("answered 422") && !reported.contains("hunter2"), "{reported}");
}

#[tokio::test]
async fn a_worker_with_no_handlers_serves_the_ping_as_its_flags_say() {
    let rig = Rig::mysql().await;
    let _server = rig.server().await;
    let _stable = worker(&rig, "", &[]).await;
    let canary = worker(&rig, "", &["--canary", "V2", "--slots", "3"]).await;
    rig.add("old", Value::Null, json!({"type": "taskbell.ping"})).await;
    rig.add("new", Value::Null, json!({"type": "taskbell.ping", "canaryVersion": "v2"})).await;
    rig.until_all_done().await;
    let served = "SELECT taskId, COALESCE(canaryVersion, '') FROM TaskHistory ORDER BY taskId";
    assert_eq!(rig.sql(served).await, ["new|v2", "old|"]);
    assert!(canary.log().contains("slots=3"), "{}", canary.log());
}

#[tokio::test]
async fn a_worker_for_an_unknown_app_names_the_known_ones() {
    let rig = Rig::new(Engine::Sqlite).await;
    let output = taskbell(&["worker", "--config", &rig.configure(""), "--app", "shpo"]).await;
    assert_eq!(output.status.code(), Some(1));
    assert!(output.stderr.contains("the configuration has shop"), "{output:?}");
}

#[tokio::test]
async fn with_failover_off_a_command_that_was_killed_does_not_start_again() {
    let rig = Rig::new(Engine::Sqlite).await;
    let killed = "[handlers.job]\ncommand = ['sh', '-c', 'kill -KILL $$']";
    let _processes = (rig.server().await, worker(&rig, killed, &[]).await);
    rig.add("a", json!({}), json!({"options": {"failover": false, "backoff": "10ms"}})).await;
    rig.until_task("a", "4|1").await;
    assert_eq!(rig.history("a", "error").await, ["sh was ended by SIGKILL, and failover is off"]);
}
