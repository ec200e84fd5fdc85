//! An HTTP handler with `await_signal`.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::post;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::services::Engine;
use crate::support::command_worker::worker;
use crate::support::rig::Rig;

#[tokio::test]
async fn an_accepted_request_is_sent_once_a_round_and_a_signal_ends_its_run() {
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    let answer = async move |body: String| {
        let run: Value = serde_json::from_str(&body).unwrap();
        seen.lock().unwrap().push(run["taskId"].as_str().unwrap().to_owned());
        StatusCode::from_u16(run["data"].as_u64().unwrap() as u16).unwrap()
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("url = 'http://{}/'", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(answer))).into_future());
    let handlers = format!(
        "[handlers.job]\n{url}\nawait_signal = '1h'\nmax_attempts = 2\nbackoff = '1ms'\n\
         [handlers.brief]\n{url}\nawait_signal = '300ms'\n[handlers.plain]\n{url}"
    );
    let rig = Rig::new(Engine::Sqlite).await;
    let _processes = [rig.server().await, worker(&rig, &handlers, &[]).await];
    let client = rig.client().await;
    for (id, task_type, status) in [
        ("done", "job", 202),
        ("large", "job", 202),
        ("failed", "job", 202),
        ("silent", "brief", 202),
        ("plain", "plain", 202),
        ("quick", "job", 200),
        ("broken", "job", 500),
    ] {
        rig.add(id, json!(status), json!({"type": task_type})).await;
    }
    let suspended = "SELECT taskId FROM TaskRun WHERE state = 'suspended' ORDER BY taskId";
    rig.until_task("silent", "4|1").await;
    rig.until(suspended, &["done", "failed", "large"]).await;
    client.signal("done", "done", json!({"rows": 7})).await.unwrap();
    client.signal("large", "done", "x".repeat(20_000)).await.unwrap();
    client.signal("failed", "failed", "no stock").await.unwrap();
    rig.until("SELECT COUNT(*) FROM Task WHERE status < 3", &["0"]).await;

    let ending = "outcome, COALESCE(result, error, '-')";
    assert_eq!(rig.history("done", ending).await, ["suspended|-", r#"succeeded|{"rows":7}"#]);
    assert_eq!(rig.history("large", ending).await, ["suspended|-", "succeeded|-"]);
    let failure = r#"gave_up|the signal `failed` came: "no stock""#;
    assert_eq!(rig.history("failed", ending).await, ["suspended|-", failure]);
    assert!(rig.history("silent", ending).await.concat().ends_with("came in time"));
    for id in ["plain", "quick"] {
        assert_eq!(rig.history(id, "outcome").await, ["succeeded"]);
    }
    assert_eq!(rig.history("broken", "outcome").await, ["failed"; 2]);

    // A repeated answer to the first request does not end the rerun.
    client.signal("failed", "failed", "no stock").await.unwrap();
    rig.operator().await.rerun("failed", 0).await.unwrap();
    rig.until(suspended, &["failed"]).await;
    client.signal("failed", "done", ()).await.unwrap();
    rig.until_task("failed", "3|2").await;
    let mut requests = requests.lock().unwrap();
    requests.sort();
    assert_eq!(requests.join(" "), "broken broken done failed failed large plain quick silent");
}
