//! The app's gateway token changes while its workers have runs.

use serde_json::json;

use super::programs::Language::{self, Java, Python};
use super::programs::{rig_with_token, url_of};
use crate::proxy::Proxy;
use crate::services::{Engine, eventually};

#[tokio::test]
async fn python_keeps_its_run() {
    the_token_changes(Python, "http").await;
}

#[tokio::test]
async fn java_keeps_its_run() {
    the_token_changes(Java, "ws").await;
}

async fn the_token_changes(language: Language, scheme: &str) {
    let mut rig = rig_with_token(Engine::Sqlite).await;
    rig.lease = "1m";
    let server = rig.server().await;
    let proxy = Proxy::to(&url_of(&server, scheme).await).await;
    let worker = language.scripted(&rig, &proxy.url, &[]);
    rig.add("t", json!({"do": ["wait"]}), json!({})).await;
    worker.wait_for_log("started t/0").await;
    let until_sessions = async |count| {
        let has_them =
            async || (worker.log().matches("connected to").count() >= count).then_some(());
        eventually(&format!("the worker has had {count} sessions"), has_them).await;
    };

    // First the server gets the new gateway token before the worker does.
    rig.app_settings = "gateway_token = 'the-second-gateway-token'".into();
    rig.configure("");
    worker.wait_for_log("unauthenticated").await;
    rig.file("token", "");
    worker.wait_for_log("cannot read a token").await;
    rig.file("token", "the-second-gateway-token\n");
    until_sessions(2).await;

    // Then the worker's file changes before the server's setting, and the connection breaks in
    // between.
    rig.file("token", "the-third-gateway-token\n");
    proxy.cut();
    proxy.restore();
    until_sessions(3).await;
    rig.app_settings = "gateway_token = 'the-third-gateway-token'".into();
    rig.configure("");
    until_sessions(4).await;

    rig.open_gate("t");
    rig.until_task("t", "3|1").await;
    assert_eq!(rig.history("t", "attempt, outcome").await, ["1|succeeded"]);
    assert!(!worker.log().contains("gateway-token"));
}
