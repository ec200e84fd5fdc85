//! What makes a server poll early.

use reqwest::StatusCode;
use serde_json::json;

use super::rig;
use crate::on_each_server_engine;
use crate::services::{DEADLINE, Engine};
use crate::sql::replace_task;
use crate::support::api::Api;
use crate::support::gateway_client::{GatewayClient, TOKEN, sign};

on_each_server_engine!(a_replaced_task_starts_as_soon_as_the_old_run_has_ended);

#[tokio::test]
async fn a_wake_up_with_the_right_proof_makes_a_server_poll() {
    let (mut rig, _) = rig(Engine::MySql).await;
    rig.top_settings = "poll_interval = '60s'".into();
    rig.add("first", json!({}), json!({})).await;
    let server = rig.server().await;
    rig.until_task("first", "1|0").await;
    let url = format!("{}/gateway/v1/wake", Api::of(&server).await.origin);
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let wake = async |app: &str, token: &str| {
        let body = json!({"app": app, "proof": sign(token, &format!("wake\n{app}"))});
        http.post(&url).body(body.to_string()).send().await.unwrap().status()
    };
    assert_eq!(wake("Shop", "another token").await, StatusCode::UNAUTHORIZED);
    assert_eq!(wake("bank", TOKEN).await, StatusCode::UNAUTHORIZED);

    // Polls alone would need longer for these than the test waits.
    let waking = async {
        for id in ["second", "third", "fourth"] {
            rig.add(id, json!({}), json!({})).await;
            assert_eq!(wake("Shop", TOKEN).await, StatusCode::NO_CONTENT);
            rig.until_task(id, "1|0").await;
        }
    };
    tokio::time::timeout(DEADLINE, waking).await.unwrap();
}

async fn a_replaced_task_starts_as_soon_as_the_old_run_has_ended(engine: Engine) {
    let (mut rig, transport) = rig(engine).await;
    rig.top_settings = "poll_interval = '60s'".into();
    rig.add("t", json!(0), json!({})).await;
    let server = rig.server().await;
    let (mut peer, _) = GatewayClient::working(&server, transport, json!({})).await;
    let mut run = peer.next("run").await;

    // Polls alone would need longer for these than the test waits.
    let replacing = async {
        for data in 1..=3 {
            let row = format!("(id, type, dataMap) VALUES ('t', 'job', '{data}')");
            rig.sql(&replace_task(engine, "t", &row)).await;
            peer.end(&run, "succeeded").await;
            run = peer.next("run").await;
            assert_eq!(run["data"], data);
        }
    };
    tokio::time::timeout(DEADLINE, replacing).await.unwrap();
}
