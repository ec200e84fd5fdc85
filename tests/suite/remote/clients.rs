//! The gateway's Python and Java clients, as real workers of real servers.

mod callbacks;
mod examples;
mod fake_server;
mod lifecycle;
mod prefix;
mod programs;
mod table;
mod tls;
mod tokens;
mod transactions;

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use serde_json::json;

use self::fake_server::FakeServer;
use self::programs::Language::{Java, Python};
use self::programs::{rig_with_token, url_of};
use crate::process::Process;
use crate::proxy::Proxy;
use crate::services::{Engine, eventually};
use crate::support::rig::in_seconds;

#[tokio::test]
async fn a_sharded_round_completes_once_though_a_python_worker_is_killed() {
    let mut rig = rig_with_token(Engine::MySql).await;
    rig.lease = "4s";
    let server = rig.server().await;
    let variables = [("TEST_CRON", "0 0 3 1 1 ?"), ("TEST_DO", "wait"), ("TEST_SLOTS", "2")];
    let victim = Python.scripted(&rig, &url_of(&server, "ws").await, &variables);
    let survivor = Python.scripted(&rig, &url_of(&server, "http").await, &variables);
    tokio::join!(victim.wait_for_log("connected to"), survivor.wait_for_log("connected to"));
    rig.sql("UPDATE Task SET nextTriggerTime = UTC_TIMESTAMP()").await;
    let started = |worker: &Process| worker.log().matches("started nightly/").count();
    let both_full = async || (started(&victim) >= 2 && started(&survivor) >= 2).then_some(());
    eventually("each worker runs two shards", both_full).await;

    victim.signal(Signal::SIGKILL);
    rig.open_gate("nightly");
    rig.until_task("nightly", "0|1").await;
    let successes = "SELECT round, shard FROM TaskHistory WHERE outcome = 'succeeded' ORDER BY 2";
    assert_eq!(rig.sql(successes).await, ["0|0", "0|1", "0|2", "0|3"]);
    let others = "SELECT DISTINCT outcome FROM TaskHistory WHERE outcome <> 'succeeded'";
    assert_eq!(rig.sql(others).await, ["lost"]);
    assert!(started(&survivor) >= 4);
    assert_eq!(rig.sql("SELECT COUNT(*) FROM TaskRun").await, ["0"]);
}

#[tokio::test]
async fn a_worker_that_is_cut_off_or_frozen_gives_up_its_runs_and_comes_back() {
    let mut rig = rig_with_token(Engine::Sqlite).await;
    rig.lease = "3s";
    let (rig, server) = (&rig, &rig.server().await);
    let cases = [(Python, "ws"), (Python, "http"), (Java, "ws"), (Java, "http")];
    join_all(cases.map(|(language, scheme)| async move {
        let id = format!("{language:?}-{scheme}");
        let proxy = Proxy::to(&url_of(server, scheme).await).await;
        let worker = language.scripted(rig, &proxy.url, &[("TEST_TYPE", &id)]);
        worker.wait_for_log("connected to").await;
        rig.add(&id, json!({"do": ["wait"]}), json!({"type": id})).await;
        worker.wait_for_log(&format!("started {id}/0")).await;

        // The connection stays open, so the worker can detect the loss only by its own clock.
        proxy.stall();
        worker.wait_for_log(&format!("lost {id}/0 attempt 1")).await;
        worker.wait_for_log("no reply to heartbeat").await;
        rig.open_gate(&id);
        proxy.restore();
        rig.until_task(&id, "3|1").await;
        let mut outcomes = rig.history(&id, "outcome").await;
        assert_eq!(outcomes.pop().unwrap(), "succeeded");
        outcomes.dedup();
        assert_eq!(outcomes, ["lost"]);

        // The frozen worker does not read this run until its lease has expired.
        let late = format!("{id}-late");
        worker.signal(Signal::SIGSTOP);
        rig.add(&late, json!({"do": [{"give_up": "late"}]}), json!({"type": id})).await;
        let alive = format!(
            "SELECT id FROM TaskWorker WHERE types LIKE '%{id}%' AND aliveUntil > datetime('now') \
             UNION SELECT taskId FROM TaskRun WHERE taskId = '{late}' AND state = 'leased'"
        );
        rig.until(&alive, &[]).await;
        let missed = rig.history(&late, "attempt").await.len();
        worker.signal(Signal::SIGCONT);
        rig.until_task(&late, "4|1").await;
        assert!(!worker.log().contains(&format!("started {late}/0 attempt {missed}")));
    }))
    .await;
}

#[tokio::test]
async fn a_worker_that_is_refused_stops_and_says_why() {
    let rig = &rig_with_token(Engine::Sqlite).await;
    let (server, fake_server) = tokio::join!(rig.server(), FakeServer::start());
    let (socket, polling) = (&url_of(&server, "ws").await, &url_of(&server, "http").await);
    let all = &format!("ws://{0},{socket},http://{0},{polling}", fake_server.address);
    let wrong_token =
        [("TASKBELL_GATEWAY_TOKEN", "another-gateway-token"), ("TASKBELL_GATEWAY_TOKEN_FILE", "")];
    join_all([(Python, socket), (Java, polling)].map(|(language, url)| async move {
        let mut stranger = language.scripted(rig, all, &wrong_token);
        let mut misconfigured = language.scripted(rig, url, &[("TEST_CRON", "at dawn")]);
        assert_eq!(stranger.exit().await.code(), Some(1));
        let log = stranger.log();
        for endpoint in
            [format!("{socket}/gateway/v1/socket"), format!("{polling}/gateway/v1/messages")]
        {
            assert!(log.contains(&format!("{endpoint}: unauthenticated: ")), "{endpoint}");
        }
        assert_eq!(log.matches("the server cannot prove that it has the token").count(), 2);
        assert!(!log.contains("started bait") && !log.contains("gateway-token"));

        assert_eq!(misconfigured.exit().await.code(), Some(1));
        assert!(
            misconfigured
                .log()
                .lines()
                .any(|line| line.contains(": invalid: ") && line.contains("cron"))
        );
    }))
    .await;
    fake_server.assert_workers_rejected_it();
    assert_eq!(rig.sql("SELECT COUNT(*) FROM Task").await, ["0"]);
}

#[tokio::test]
async fn the_worker_in_each_readme_runs() {
    let readmes = [
        (Python, "```python", "reports.py", include_str!("../../../clients/python/README.md")),
        (Java, "```java", "Reports.java", include_str!("../../../clients/java/README.md")),
    ];
    join_all(readmes.map(|(language, fence, name, readme)| async move {
        let rig = rig_with_token(Engine::Sqlite).await;
        let server = rig.server().await;
        let source = readme.split(fence).nth(1).unwrap().split("```").next().unwrap();
        let path = rig.folder.join(name);
        std::fs::write(&path, source).unwrap();
        let url = url_of(&server, "ws").await;
        let worker = language.start(path.to_str().unwrap(), &rig, &url, &[]);
        worker.wait_for_log("connected to").await;
        rig.sql(&format!("UPDATE Task SET nextTriggerTime = '{}'", in_seconds(0))).await;
        rig.until_task("report", "0|1").await;
        let history = rig.history("report", "outcome, output").await.concat();
        assert!(history.starts_with("succeeded|") && history.contains("reporting on US"));
    }))
    .await;
}

#[tokio::test]
async fn python_names_a_bad_setting() {
    let mut python = Python.interpreter();
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/suite/remote/clients/settings.py"));
    assert!(Process::spawn("settings.py", python).exit().await.success());
}
