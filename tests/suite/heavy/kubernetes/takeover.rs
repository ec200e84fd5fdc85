//! Workers that are killed, stopped or frozen while their Jobs go on.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::site::{HANDLER, Site};
use crate::on_each_engine;
use crate::process::Process;
use crate::proxy::Proxy;
use crate::services::{Engine, eventually, redis_url, zookeeper_url};
use crate::support::rig::{Rig, in_seconds};

const NO_WORKER: &str = "goes on, and waits to be taken over";

on_each_engine!(the_next_worker_takes_over_the_same_attempts);

async fn the_next_worker_takes_over_the_same_attempts(engine: Engine) {
    let site = Site::on(Cluster::shared(), engine).await;
    let (_server, worker) = (site.rig.server().await, site.worker(HANDLER).await);
    let running =
        site.start("running", json!({"mutexId": "m", "options": {"failover": false}})).await;
    let finished = site.start("finished", json!({})).await;
    let mut log = String::from_iter((0..2000).map(|line| format!("line {line}\n")));
    site.logs.write(&running, &log);
    site.logs.write(&finished, "before\n");
    site.until_shown("log", "running", "line 1999\n").await;
    site.until_shown("log", "finished", "before\n").await;
    let config = site.rig.configure("");
    let mut follower =
        Process::start("taskbell", &["task", "log", "running", "-f", "--config", &config], &[]);
    follower.wait_for_log("line 1999\n").await;

    drop(worker);
    site.logs.write(&finished, "after\n");
    site.exit(&finished, 0).await;
    site.until_shown("why", "running", NO_WORKER).await;

    // A worker that cannot take them over is not given the mutex either.
    let other = site.worker("[handlers.local]\ncommand = 'true'").await;
    site.rig.add("waiter", Value::Null, json!({"type": "local", "mutexId": "m"})).await;
    site.until_shown("why", "waiter", "which running (round 0, shard 0) has held").await;

    for _ in 0..2 {
        let worker = site.worker(HANDLER).await;
        let line = format!("seen by {}\n", worker.pid());
        site.logs.write(&running, &line);
        log += &line;
        site.until_shown("log", "running", &line).await;
        site.rig.until_task("finished", "3|1").await;
    }
    assert!(site.rig.history("waiter", "outcome").await.is_empty());
    let _worker = site.worker(HANDLER).await;
    site.exit(&running, 0).await;
    site.rig.until_all_done().await;
    drop(other);

    assert_eq!(site.rig.history("running", "outcome, attempt").await, ["succeeded|1"]);
    assert_eq!(
        site.rig.history("finished", "outcome, output").await,
        ["succeeded|before\nafter\n"]
    );
    assert!(site.task("log", "running").await == log);
    follower.exit().await;
    assert!(follower.log().contains(&log) && follower.log().matches("line ").count() == 2000);
    assert_eq!(site.count("create jobs"), 2);
    site.until_clean().await;
}

#[tokio::test]
async fn a_stopping_worker_hands_over_at_once_even_to_another_namespace_setting() {
    let mut site = Site::new().await;
    // Neither may be waited for.
    (site.rig.lease, site.rig.top_settings) = ("10m", "shutdown_grace = '10m'".into());
    let (_server, mut old) = (site.rig.server().await, site.worker(HANDLER).await);
    let pod = site.start("t", json!({"mutexId": "m", "options": {"failover": false}})).await;
    let new = site.worker(&format!("{HANDLER}namespace = 'elsewhere'")).await;
    old.signal(Signal::SIGTERM);
    assert!(old.exit().await.success());
    new.wait_for_log("took over a run").await;
    assert!(!site.is_deleting(&pod).await);
    site.exit(&pod, 0).await;
    site.rig.until_task("t", "3|1").await;
    assert_eq!(site.rig.history("t", "outcome, attempt").await, ["succeeded|1"]);
    site.until_clean().await;
}

#[tokio::test]
async fn a_stopping_worker_gives_back_a_run_that_has_no_job_yet() {
    let mut site = Site::new().await;
    site.rig.top_settings = "shutdown_grace = '10m'".into();
    let quota = json!({"metadata": {"name": "q"}, "spec": {"hard": {"count/jobs.batch": 0}}});
    site.create("resourcequotas", quota).await;
    let is_counted = async || site.list("resourcequotas").await[0]["status"].get("used").map(drop);
    eventually("the quota is in force", is_counted).await;
    let (_server, mut worker) = (site.rig.server().await, site.worker(HANDLER).await);
    site.rig.add("t", Value::Null, json!({"options": {"failover": false}})).await;
    site.until_shown("why", "t", "exceeded quota").await;
    worker.signal(Signal::SIGTERM);
    assert!(worker.exit().await.success());
    assert_eq!(site.rig.sql("SELECT state, attempt FROM TaskRun").await, ["queued|0"]);
}

#[tokio::test]
async fn servers_take_a_lock_again_whose_owner_they_have_lost() {
    let site = Site::new().await;
    let (_server, worker) = (site.rig.server().await, site.worker(HANDLER).await);
    site.start("t", json!({"mutexId": "m"})).await;
    drop(worker);
    site.rig.sql("UPDATE TaskRun SET lockOwner = 'stale'").await;
    site.rig.until("SELECT COUNT(*) FROM TaskRun WHERE lockOwner <> 'stale'", &["1"]).await;
}

#[tokio::test]
async fn a_frozen_worker_that_wakes_leaves_the_job_to_its_successor() {
    let site = Site::new().await;
    let (_server, frozen) = (site.rig.server().await, site.worker(HANDLER).await);
    let pod = site.start("t", json!({"mutexId": "m"})).await;
    site.logs.write(&pod, "one\n");
    site.until_shown("log", "t", "one\n").await;
    let successor = site.worker(HANDLER).await;
    frozen.signal(Signal::SIGSTOP);
    successor.wait_for_log("took over a run").await;
    frozen.signal(Signal::SIGCONT);

    // By the time that this Job is swept, both workers have looked at the other.
    site.exit(&site.start("other", json!({})).await, 0).await;
    eventually("it is swept", async || (site.list("jobs").await.len() == 1).then_some(())).await;
    assert!(!site.is_deleting(&pod).await);
    site.logs.write(&pod, "two\n");
    site.exit(&pod, 0).await;
    site.rig.until_task("t", "3|1").await;
    assert_eq!(site.rig.history("t", "outcome, attempt, output").await, ["succeeded|1|one\ntwo\n"]);
    assert!(site.rig.history("t", "worker").await[0].contains(&format!("-{}-", successor.pid())));
}

#[tokio::test]
async fn the_log_stays_redacted_after_a_takeover_though_the_row_has_changed() {
    let mut site = Site::new().await;
    site.rig.app_settings = "redact = ['card']".into();
    let _server = site.rig.server().await;
    let has_keys = async || site.rig.sql("SELECT 1 FROM TaskControl").await.pop();
    eventually("the server has stored the keys", has_keys).await;
    let worker = site.worker(HANDLER).await;
    let columns = json!({"dataMap": {"card": "6222$0210"}, "options": {"max_attempts": 1}});
    let pod = site.start("t", columns).await;
    drop(worker);
    site.rig.sql("UPDATE Task SET dataMap = '{}'").await;
    site.logs.write(&pod, "6222$0210 was declined\n");
    site.exit(&pod, 1).await;

    let _worker = site.worker(HANDLER).await;
    site.rig.until_task("t", "4|1").await;
    let expected = "its container exited with status 1: *** was declined|*** was declined\n";
    assert_eq!(site.rig.history("t", "error, output").await, [expected]);
}

#[tokio::test]
async fn a_drained_worker_takes_nothing_over() {
    let site = Site::new().await;
    let (_server, first) = (site.rig.server().await, site.worker(HANDLER).await);
    let pod = site.start("t", json!({})).await;
    let drained = site.worker(HANDLER).await;
    let id = format!("SELECT id FROM TaskWorker WHERE id LIKE '%-{}-%'", drained.pid());
    let (operator, id) = (site.rig.operator().await, site.rig.sql(&id).await.concat());
    operator.drain_worker(&id).await.unwrap();
    drained.wait_for_log("worker is drained").await;
    drop(first);
    site.exit(&pod, 0).await;
    site.until_shown("why", "t", NO_WORKER).await;
    operator.enable_worker(&id).await.unwrap();
    site.rig.until_task("t", "3|1").await;
}

#[tokio::test]
async fn a_finished_job_stays_until_its_result_is_recorded() {
    let mut site = Site::new().await;
    let _server = site.rig.server().await;
    let database = Proxy::to(&site.rig.db.url).await;
    let direct = std::mem::replace(&mut site.rig.db.url, database.url.clone());
    let cut_off = site.worker(HANDLER).await;
    site.rig.db.url = direct;
    let pod = site.start("t", json!({})).await;
    database.cut();
    site.exit(&pod, 0).await;
    cut_off.wait_for_log("cannot record how runs ended").await;
    cut_off.wait_for_log("cannot delete Kubernetes Jobs").await;
    drop(cut_off);
    assert_eq!(site.count("delete"), 0);

    let _worker = site.worker(HANDLER).await;
    site.rig.until_task("t", "3|1").await;
    assert_eq!(site.rig.history("t", "outcome, attempt").await, ["succeeded|1"]);
    site.until_clean().await;
}

/// Also returns another app that shares its mutexes.
async fn with_rival(lock_url: String) -> (Site, Rig) {
    let mut site = Site::new().await;
    site.rig.lock_url = Some(lock_url);
    let (namespace, lock_url) = (site.rig.namespace.clone(), site.rig.lock_url.clone());
    let rival = Rig { app: "books".into(), namespace, lock_url, lease: "4s", ..Rig::mysql().await };
    (site, rival)
}

#[tokio::test]
async fn servers_keep_the_mutex_from_other_apps_while_no_worker_is_there() {
    let check = async |lock_url, signal| {
        let (site, rival) = with_rival(lock_url).await;
        let _rivals = rival.server_and_worker().await;
        let (_server, mut worker) = (site.rig.server().await, site.worker(HANDLER).await);
        let pod = site.start("t", json!({"mutexId": "m"})).await;
        rival.add("rival", Value::Null, json!({"mutexId": "m"})).await;
        worker.signal(signal);
        worker.exit().await;
        // Three leases, in which the lock would have expired.
        rival.add("clock", Value::Null, json!({"nextTriggerTime": in_seconds(12)})).await;
        rival.until_task("clock", "3|1").await;

        let worker = site.worker(HANDLER).await;
        worker.wait_for_log("took over a run").await;
        assert!(rival.starts("rival").is_empty());
        site.exit(&pod, 0).await;
        rival.until_task("rival", "3|1").await;
        assert_eq!(site.rig.history("t", "outcome").await, ["succeeded"]);
    };
    tokio::join!(
        check(redis_url(), Signal::SIGKILL),
        check(zookeeper_url(), Signal::SIGKILL),
        check(zookeeper_url(), Signal::SIGTERM),
    );
}

#[tokio::test]
async fn a_job_whose_mutex_went_to_another_app_is_stopped() {
    let (site, rival) = with_rival(redis_url()).await;
    let _rivals = rival.server_and_worker().await;
    let processes = (site.rig.server().await, site.worker(HANDLER).await);
    let pod = site.start("t", json!({"mutexId": "m"})).await;
    drop(processes);
    rival.add("rival", json!({"do": [{"gate": "g"}]}), json!({"mutexId": "m"})).await;
    rival.until_started("rival").await;

    let _processes = (site.rig.server().await, site.worker(HANDLER).await);
    site.obey_deletion(&pod).await;
    let lost = "lost|its mutex went to another holder while it had no worker";
    site.rig.until("SELECT outcome, error FROM TaskHistory", &[lost]).await;
    rival.open_gate("g");
    site.exit(&site.running_pod("t").await, 0).await;
    site.rig.until_task("t", "3|1").await;
}
