//! Workers of one app that are configured with different lock services.

use nix::sys::signal::Signal;
use serde_json::json;
use taskbell::remote::{Identity, Profile, RemoteWorkers, WorkerProxy};
use taskbell::{HandlerOptions, Settings};

use super::rig_with;
use crate::process::taskbell_with;
use crate::proxy::Proxy;
use crate::services::{Engine, eventually, redis_url, zookeeper_url};
use crate::support::own_redis::OwnRedis;
use crate::support::rig::Rig;

async fn is_refused(rig: &Rig, url: &str) {
    let mut worker = rig.start("test-worker", &[("TASKBELL_LOCK_URL", url)]);
    eventually("the worker exits or starts", async || {
        (worker.has_exited() || worker.log().contains("has started")).then_some(())
    })
    .await;
    let log = worker.log();
    assert!(log.contains("lock_url: ") && log.contains("the live worker"), "{url}: {log}");
    assert!(!worker.exit().await.success());
}

/// Joins the way a server does on behalf of a gateway worker or XXL-JOB executor, and expects a
/// refusal.
async fn remote_worker_is_refused(rig: &Rig, url: &str) {
    let settings = Settings::new(&rig.db.url).app(&rig.app).namespace(&rig.namespace).lock_url(url);
    let remote_workers = RemoteWorkers::connect(settings).await.unwrap();
    let types = vec![("job".into(), HandlerOptions::new())];
    let profile = Profile {
        identity: Identity::new("remote", 1, "a"),
        types,
        before_round: vec![],
        after_round: vec![],
        canary: None,
        slots: 1,
    };
    let refusal =
        WorkerProxy::join(remote_workers.into(), profile).await.map(drop).unwrap_err().to_string();
    assert!(refusal.starts_with("lock_url: "), "{refusal}");
}

async fn doctor_on_workers(rig: &Rig, url: &str) -> String {
    let arguments = ["doctor", "-c", &rig.configure(""), "--timeout", "4s"];
    let output = taskbell_with(&arguments, &[("TASKBELL_LOCK_URL", url)]).await;
    output.stdout.lines().find(|line| line.contains("shop: workers")).expect(&output.stdout).into()
}

#[tokio::test]
async fn another_redis_is_refused_but_an_alias_is_not_even_after_a_restart() {
    let (mut redis, other) = (OwnRedis::start().await, redis_url());
    let rig = rig_with(Engine::Sqlite, Some(redis.url())).await;
    let (first, alias) = (rig.worker().await, Proxy::to(&redis.url()).await);
    is_refused(&rig, &other).await;

    redis.restart().await;
    let second = rig.worker_with(&[("TASKBELL_LOCK_URL", &alias.url)]).await;
    let database = format!("{}/1", redis.url());
    let ((), (), (), same, different) = tokio::join!(
        is_refused(&rig, &other),
        is_refused(&rig, &database),
        remote_worker_is_refused(&rig, &other),
        doctor_on_workers(&rig, &alias.url),
        doctor_on_workers(&rig, &other),
    );
    assert!(same.starts_with("ok"), "{same}");
    assert!(different.contains("another lock service"), "{different}");

    for mut worker in [first, second] {
        worker.signal(Signal::SIGTERM);
        worker.exit().await;
    }
    rig.worker_with(&[("TASKBELL_LOCK_URL", &other)]).await;
}

#[tokio::test]
async fn a_doctor_passes_on_a_redis_that_has_just_started() {
    let redis = OwnRedis::start().await;
    let rig = rig_with(Engine::Sqlite, Some(redis.url())).await;
    let _server = rig.server().await;
    let output = taskbell_with(&["doctor", "-c", &rig.configure("")], &[]).await;
    assert!(output.status.success(), "{}", output.stdout);
}

#[tokio::test]
async fn another_root_in_zookeeper_is_refused_however_long_its_name() {
    let root = format!("{}/a-name-that-is-long-enough", zookeeper_url());
    let rig = rig_with(Engine::Sqlite, Some(format!("{root}/1"))).await;
    let _first = rig.worker().await;
    is_refused(&rig, &format!("{root}/2")).await;
}

#[tokio::test]
async fn a_worker_that_reaches_another_service_only_later_takes_no_lock() {
    let rig = rig_with(Engine::Sqlite, Some(redis_url())).await;
    let redis = OwnRedis::start().await;
    let other = Proxy::to(&redis.url()).await;
    let _first = rig.worker().await;
    other.cut();
    let second = rig.worker_with(&[("TASKBELL_LOCK_URL", &other.url)]).await;
    other.restore();
    second.wait_for_log("would not see each other's locks").await;
    rig.until("SELECT COUNT(*) FROM TaskWorker WHERE lockKind LIKE '%!'", &["1"]).await;
    let _server = rig.server().await;
    rig.add("holder", json!({}), json!({"mutexId": "m"})).await;
    assert_ne!(rig.until_started("holder").await.pid, second.pid());
    let finding = doctor_on_workers(&rig, &redis_url()).await;
    assert!(finding.starts_with("failed") && finding.contains("takes no locks"), "{finding}");
}
