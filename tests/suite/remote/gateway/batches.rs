//! Several messages in one WebSocket frame.

use serde_json::{Value, json};

use super::rig;
use crate::services::Engine;
use crate::support::gateway_client::{GatewayClient, refusal};
use crate::support::rig::ids;

#[tokio::test]
async fn only_a_worker_that_has_sent_a_batch_gets_batches() {
    let (rig, transport) = rig(Engine::MySql).await;
    let server = rig.server().await;
    let (mut peer, _) = GatewayClient::working(&server, transport, json!({})).await;
    rig.add_many(ids("t", 3), Value::Null, json!({})).await;
    let mut batch = vec![json!({"msg_id": "bad", "msg_type": "nonsense"})];
    for number in 0..3 {
        let run = peer.receive_frame().await.unwrap();
        let body =
            json!({"run_id": run["msg_body"]["run_id"].as_str().unwrap(), "outcome": "succeeded"});
        batch.push(json!({"msg_id": number.to_string(), "msg_type": "result", "msg_body": body}));
    }

    let too_many = vec![json!({"msg_id": 1, "msg_type": "heartbeat"}); 257];
    let reply = peer.send(json!(too_many).to_string().into()).await;
    assert_eq!(refusal(&reply), "too_large: a batch may have at most 256 messages");

    peer.send_frame(json!(batch).to_string().into()).await;
    let mut replies = Vec::new();
    while replies.len() < batch.len() {
        let frame = peer.receive_frame().await.unwrap();
        let show = |reply: &Value| format!("{} {}", reply["reply_to"], reply["msg_type"]);
        replies.extend(frame.as_array().unwrap().iter().map(show));
    }
    replies.sort();
    assert_eq!(replies, [r#""0" "ok""#, r#""1" "ok""#, r#""2" "ok""#, r#""bad" "error""#]);
    assert_eq!(rig.sql("SELECT COUNT(*) FROM Task WHERE status = 3").await, ["3"]);
}
