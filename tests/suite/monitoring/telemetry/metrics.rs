//! What Prometheus reads from a server and from a worker.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::on_each_server_engine;
use crate::process::Process;
use crate::proxy::Proxy;
use crate::services::{Engine, eventually};
use crate::sql::Session;
use crate::support::api::Api;
use crate::support::command_worker;
use crate::support::metrics::{scrape, until};
use crate::support::rig::{Rig, in_seconds};

on_each_server_engine!(
    a_server_and_a_worker_count_what_happens,
    a_due_task_that_cannot_be_opened_is_overdue,
);

async fn a_server_and_a_worker_count_what_happens(engine: Engine) {
    let mut rig = Rig::new(engine).await;
    rig.lease = "4s";
    let handlers = "[handlers.job]\ncommand = ['sh', '-c', 'until [ -e go ]; do sleep 0.1; done']
        [handlers.bad]\ncommand = ['false']\nmax_attempts = 2\nbackoff = '10ms'";
    let server = rig.server().await;
    let flags = ["--metrics-listen", "localhost:0", "--slots", "5"];
    let worker = command_worker::worker_with(&rig, handlers, &flags, &[]).await;
    assert_eq!(Api::of(&worker).await.get("/healthz").await.text, "ok\n");
    until(&worker, &[(r#"worker_failed_runs_total{app="shop",type="bad"}"#, 0.0)]).await;

    rig.add("secret-1", Value::Null, json!({"options": {"shards": 2}})).await;
    rig.add("secret-2", Value::Null, json!({"type": "bad"})).await;
    rig.add("secret-3", Value::Null, json!({"type": "No \"such\" 类型"})).await;
    rig.add("secret-4", json!("{"), json!({})).await;
    let of_worker = [
        (r#"worker_slots{app="shop"}"#, 5.0),
        (r#"worker_busy_slots{app="shop"}"#, 2.0),
        (r#"worker_attempts_total{app="shop",type="bad",outcome="failed"}"#, 2.0),
        (r#"worker_attempt_duration_seconds_count{app="shop",type="bad"}"#, 2.0),
        (r#"worker_failed_runs_total{app="shop",type="bad"}"#, 1.0),
        (r#"worker_lateness_seconds_count{app="shop",type="bad"}"#, 1.0),
        (r#"worker_lateness_seconds_count{app="shop",type="job"}"#, 2.0),
        (r#"worker_database_up{app="shop"}"#, 1.0),
        (r#"worker_broker_up{app="shop"}"#, 1.0),
    ];
    let of_worker = until(&worker, &of_worker).await;
    for via in ["queue", "sweep"] {
        let series = format!(r#"worker_claims_total{{app="shop",type="bad",via="{via}"}}"#);
        let count =
            format!("SELECT COUNT(*) FROM TaskHistory WHERE type = 'bad' AND via = '{via}'");
        assert_eq!(rig.sql(&count).await, [of_worker[&series].to_string()]);
    }
    let of_server = [
        (r#"database_up{app="shop"}"#, 1.0),
        (r#"rounds_opened_total{app="shop",type="job"}"#, 1.0),
        (r#"round_lateness_seconds_count{app="shop"}"#, 3.0),
        (r#"invalid_tasks_total{app="shop"}"#, 1.0),
        (r#"live_workers{app="shop"}"#, 1.0),
        (r#"live_slots{app="shop"}"#, 5.0),
        (r#"runs{app="shop",state="leased"}"#, 2.0),
        (r#"queued_runs{app="shop",type="no \"such\" 类型"}"#, 1.0),
        (r#"unserved_runs{app="shop",type="no \"such\" 类型"}"#, 1.0),
    ];
    let of_server = until(&server, &of_server).await;
    assert!(of_server[r#"oldest_queued_seconds{app="shop",type="no \"such\" 类型"}"#] > 0.0);
    assert!(of_server.keys().chain(of_worker.keys()).all(|series| !series.contains("secret")));

    worker.signal(Signal::SIGKILL);
    until(&server, &[(r#"expired_leases_total{app="shop"}"#, 2.0)]).await;
}

#[tokio::test]
async fn types_are_capped_and_a_removed_apps_series_go() {
    let (rig, mut billing) = (Rig::new(Engine::Sqlite).await, Rig::new(Engine::Sqlite).await);
    billing.app = "billing".into();
    let rows: Vec<_> = (0..130).map(|index| format!("('{index}', 'order-{index}')")).collect();
    billing.sql(&format!("INSERT INTO Task (id, type) VALUES {}", rows.join(", "))).await;
    let server = rig.server_with(&billing.app_section()).await;
    let scraped =
        until(&server, &[(r#"rounds_opened_total{app="billing",type="other"}"#, 30.0)]).await;
    assert_eq!(
        scraped.keys().filter(|series| series.starts_with("rounds_opened_total")).count(),
        101
    );
    assert!(!scraped.contains_key("broker_up"));
    let unserved = r#"unserved_runs{app="billing",type="order-"#;
    eventually("each type that has no worker is named", async || {
        let is_unserved =
            |(series, runs): &(String, f64)| series.starts_with(unserved) && *runs > 0.0;
        (scrape(&server).await.into_iter().filter(is_unserved).count() == 130).then_some(())
    })
    .await;

    rig.configure("");
    server.wait_for_log("app was removed").await;
    let scraped = until(&server, &[(r#"database_up{app="shop"}"#, 1.0)]).await;
    assert!(scraped.keys().all(|series| !series.contains("billing")), "{scraped:?}");
}

#[tokio::test]
async fn outages_show_and_a_database_that_hangs_holds_up_no_scrape() {
    let mut rig = Rig::mysql().await;
    let database = Proxy::to(&rig.db.url).await;
    let broker = Proxy::to(rig.broker_url.as_ref().unwrap()).await;
    rig.broker_url = Some(broker.url.clone());
    let variables = [("TASKBELL_APPS__SHOP__DATABASE_URL", database.url.as_str())];
    let server = Process::start("taskbell", &["server", "-c", &rig.configure("")], &variables);
    server.wait_for_log("serving app").await;
    let (up, workers) = (r#"database_up{app="shop"}"#, r#"live_workers{app="shop"}"#);
    let healthy = [(up, 1.0), (workers, 0.0), ("broker_up", 1.0)];
    until(&server, &healthy).await;

    database.stall();
    // This value must be cached: a scrape that queried the stalled database would report it as
    // down.
    assert_eq!(scrape(&server).await[up], 1.0);
    database.cut();
    broker.cut();
    until(&server, &[(up, 0.0), ("broker_up", 0.0)]).await;
    let is_dropped = async || (!scrape(&server).await.contains_key(workers)).then_some(());
    eventually("the last sample is dropped", is_dropped).await;
    database.restore();
    broker.restore();
    until(&server, &healthy).await;
}

async fn a_due_task_that_cannot_be_opened_is_overdue(engine: Engine) {
    let rig = Rig::new(engine).await;
    rig.add("late", Value::Null, json!({"nextTriggerTime": in_seconds(-600)})).await;
    let mut user = Session::open(&rig.db).await.unwrap();
    user.run("BEGIN; SELECT id FROM Task FOR UPDATE").await.unwrap();
    let server = rig.server().await;
    let overdue = r#"overdue_seconds{app="shop",type="job"}"#;
    assert!(until(&server, &[(r#"live_workers{app="shop"}"#, 0.0)]).await[overdue] >= 600.0);
    user.run("COMMIT").await.unwrap();
    until(&server, &[(overdue, 0.0)]).await;
}
