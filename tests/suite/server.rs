//! One server for many apps: reloading its configuration, and reporting errors.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::on_each_server_engine;
use crate::process::{Process, taskbell};
use crate::proxy::Proxy;
use crate::services::{Database, Engine, broker_url, eventually, redis_url};
use crate::support::api::get;
use crate::support::rig::{Rig, ids, in_seconds};

on_each_server_engine!(
    apps_with_the_same_type_and_ids_stay_apart,
    a_service_that_refuses_is_named_by_its_setting_and_never_by_its_password,
);

fn with_password(url: &str) -> String {
    let mut url = url::Url::parse(url).unwrap();
    url.set_username("nobody").unwrap();
    url.set_password(Some("hunter2")).unwrap();
    url.into()
}

async fn apps_with_the_same_type_and_ids_stay_apart(engine: Engine) {
    let shop = Rig::mysql().await;
    let billing = shop.neighbour_on(engine, "billing").await;
    let mut server = shop.server_with(&billing.app_section()).await;
    let _workers = tokio::join!(shop.worker(), billing.worker());
    for rig in [&shop, &billing] {
        rig.add_many(ids("t", 50), json!({"of": rig.app}), json!({})).await;
    }
    tokio::join!(shop.until_all_done(), billing.until_all_done());
    let event_log = shop.event_log();
    assert_eq!(event_log.len(), 200);
    assert!(event_log.iter().all(|entry| entry.data.contains(&entry.app)));
    assert_eq!(get(&server, "/readyz").await, "200 2 of 2 apps are served");
    server.signal(Signal::SIGTERM);
    assert!(server.exit().await.success());
}

#[tokio::test]
async fn apps_are_added_and_removed_on_reload_and_an_invalid_file_changes_nothing() {
    let shop = Rig::mysql().await;
    let billing = shop.neighbour("billing").await;
    let ((server, _shop), _billing) = tokio::join!(shop.server_and_worker(), billing.worker());
    shop.configure(&billing.app_section());
    billing.run_barrier_task().await;

    shop.configure("[apps.billing]\ndatabase_ulr = 'mysql://u:hunter2@127.0.0.1/billing'");
    server.wait_for_log("keeping the last good one").await;
    assert!(server.log().contains("database_ulr") && !server.log().contains("hunter2"));
    billing.run_barrier_task().await;

    shop.configure("");
    server.wait_for_log("app was removed app=\"billing\"").await;
    billing.add("ignored", json!({}), json!({})).await;
    shop.add("later", json!({}), json!({"nextTriggerTime": in_seconds(2)})).await;
    shop.until_task("later", "3|1").await;
    billing.until_task("ignored", "0|0").await;
    assert_eq!(server.log().matches("serving app app=\"shop\"").count(), 1);
}

#[tokio::test]
async fn a_schema_that_is_behind_says_to_migrate_and_is_served_once_it_has_been() {
    for engine in [Engine::MySql, Engine::Postgres, Engine::Sqlite] {
        let mut rig = Rig::new(engine).await;
        rig.db = Database::empty(engine).await;
        let mut worker = rig.start("test-worker", &[]);
        assert!(!worker.exit().await.success());
        assert!(worker.log().contains("`taskbell migrate`"), "{}", worker.log());

        rig.app_settings = "column_time_zone = 'UTC'".into();
        let config = rig.configure("");
        let server = Process::start("taskbell", &["server", "--config", &config], &[]);
        server.wait_for_log("`taskbell migrate`").await;
        assert_eq!(get(&server, "/healthz").await, "200 ok");
        assert_eq!(get(&server, "/readyz").await, "503 0 of 1 apps are served");
        assert!(taskbell(&["migrate", "--config", &config]).await.status.success());
        let is_ready = async || get(&server, "/readyz").await.starts_with("200").then_some(());
        eventually("the server is ready", is_ready).await;
    }
}

async fn a_service_that_refuses_is_named_by_its_setting_and_never_by_its_password(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    let closed = Proxy::to(&redis_url()).await;
    closed.cut();
    rig.broker_url = Some(with_password(&broker_url()));
    rig.lock_url = Some(with_password(&closed.url));
    let wrong_database = with_password(&rig.db.url);
    let server = rig.server_with(&format!("[apps.other]\ndatabase_url = '{wrong_database}'")).await;
    let worker = rig.worker().await;
    let mut refused = rig.start("test-worker", &[("TASKBELL_DATABASE_URL", &wrong_database)]);
    assert!(!refused.exit().await.success());

    rig.add("locked", json!({}), json!({"mutexId": "m"})).await;
    rig.run_barrier_task().await;
    for (process, setting) in [
        (&server, "database_url"),
        (&server, "broker_url"),
        (&worker, "broker_url"),
        (&worker, "lock_url"),
        (&refused, "database_url"),
    ] {
        process.wait_for_log(setting).await;
        assert!(!process.log().contains("hunter2"), "{}", process.log());
    }
    assert!(rig.starts("locked").is_empty());
}

#[tokio::test]
async fn a_zone_that_differs_from_the_recorded_one_is_refused() {
    let mut rig = Rig::new(Engine::Sqlite).await;
    rig.app_settings = "column_time_zone = '+08:00'".into();
    let server = Process::start("taskbell", &["server", "--config", &rig.configure("")], &[]);
    server.wait_for_log("column_time_zone").await;
    assert!(!server.log().contains("serving app"));
}

#[tokio::test]
async fn dev_runs_demo_tasks_and_lets_a_users_worker_join() {
    let rig = Rig::new(Engine::Sqlite).await;
    let file = rig.folder.join("my 100% dev.db");
    let arguments = ["dev", "--database", file.to_str().unwrap(), "--listen", "127.0.0.1:0"];
    let mut dev = Process::start("taskbell", &arguments, &[]);
    for shown in ["Hello, world", "the retry succeeded", "tick, planned for"] {
        dev.wait_for_log(shown).await;
    }
    let log = dev.log();
    let url = log.split("TASKBELL_DATABASE_URL=").nth(1).unwrap().split('\'').nth(1).unwrap();
    let _worker =
        rig.worker_with(&[("TASKBELL_DATABASE_URL", url), ("TASKBELL_NAMESPACE", "")]).await;
    let client = taskbell::Client::connect(taskbell::Settings::new(url)).await.unwrap();
    client.schedule_raw("job", (), taskbell::Schedule::now()).id("mine").save().await.unwrap();
    rig.until_started("mine").await;
    dev.signal(Signal::SIGINT);
    assert!(dev.exit().await.success());
}
