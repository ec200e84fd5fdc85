//! A gateway handler's retry ladder, and the group in its runs.

use serde_json::json;

use super::rig;
use crate::services::Engine;
use crate::support::gateway_client::{GatewayClient, reg};

#[tokio::test]
async fn a_handlers_ladder_sets_the_attempts_and_each_names_its_group() {
    let (rig, transport) = rig(Engine::Sqlite).await;
    let server = rig.server().await;
    let with = |waits: &[&str]| json!({"types": [{"type": "job", "backoff": waits}]});
    let mut peer = GatewayClient::connected(&server, transport).await;
    let refusal = peer.refused("reg", reg(with(&[]))).await;
    assert!(refusal.contains("a list needs 1 to 100 waits"), "{refusal}");

    let (mut peer, _) = GatewayClient::working(&server, transport, with(&["10ms"])).await;
    rig.add("t", json!({}), json!({"groupId": "Acme"})).await;
    for _ in 0..2 {
        let run = peer.next("run").await;
        assert_eq!(run["group"], "Acme");
        peer.end(&run, "failed").await;
    }
    rig.until_task("t", "4|1").await;
}
