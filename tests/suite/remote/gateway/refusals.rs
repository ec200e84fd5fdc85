//! Messages that the gateway refuses, without affecting other connections.

use serde_json::{Value, json};

use super::rig;
use crate::on_each_engine;
use crate::services::Engine;
use crate::support::gateway_client::{GatewayClient, TOKEN, Transport, refusal, reg};

on_each_engine!(bad_messages_get_an_error_and_affect_no_other_worker);

async fn bad_messages_get_an_error_and_affect_no_other_worker(engine: Engine) {
    let (rig, transport) = rig(engine).await;
    let server = rig.server_with(&format!("[apps.closed]\ndatabase_url = '{}'", rig.db.url)).await;
    let (mut unrelated, _) = GatewayClient::working(&server, transport, json!({})).await;
    rig.add("t", json!({}), json!({})).await;
    let run = unrelated.next("run").await;
    let result = json!({"run_id": run["run_id"], "outcome": "gave_up"});
    let starts = |said: String, expected: &str| assert!(said.starts_with(expected), "{said}");

    for (app, token) in [("shop", "a-wrong-token-for-shop"), ("closed", TOKEN), (TOKEN, TOKEN)] {
        let mut peer = GatewayClient::to(&server, transport).await;
        starts(peer.refused("result", result.clone()).await, "no_session");
        let conn = peer.conn(app, token).await;
        starts(peer.refused("conn", conn).await, "unauthenticated");
        assert!(transport == Transport::Polling || peer.receive().await.is_none());
    }
    let mut first = GatewayClient::to(&server, transport).await;
    let conn = first.conn("shop", TOKEN).await;
    first.ok("conn", conn.clone()).await;
    starts(
        GatewayClient::to(&server, transport).await.refused("conn", conn).await,
        "no_session: the challenge",
    );

    let mut peer = GatewayClient::connected(&server, transport).await;
    let deep = format!(r#"{{"msg_id": {}"#, "[".repeat(100_000));
    let large = json!({"msg_id": 1, "msg_type": "log", "msg_body": "x".repeat(1 << 20)});
    for (bytes, expected) in [
        (&b""[..], "malformed: EOF"),
        (b"\xff", "malformed"),
        (b"7", "malformed: invalid type: integer `7`, expected a JSON object"),
        (deep.as_bytes(), "malformed"),
        (br#"{"msg_id": {}, "msg_type": "hello"}"#, "malformed: msg_id"),
        (br#"{"msg_id": "1", "msg_type": "run"}"#, "malformed: msg_type: expected hello"),
        (br#"{"msg_id": "1", "msg_type": "heartbeat"}"#, "malformed: reg must come first"),
        (large.to_string().as_bytes(), "too_large"),
    ] {
        starts(refusal(&peer.send(bytes.to_vec()).await), expected);
    }
    let recurring = |second: Value| json!({"recurring": [{"type": "a", "cron": "@daily"}, second]});
    for (more, expected) in [
        (json!({"slot": 1}), "malformed: msg_body: slot: unknown field"),
        (json!({"slots": 1001}), "invalid: slots"),
        (json!({"types": []}), "invalid: types"),
        (json!({"host": " "}), "invalid: host"),
        (json!({"types": [{"type": "a"}, {"type": "A"}]}), "invalid: the handler of \"A\""),
        (
            json!({"types": [{"type": "a", "timeout": "soon"}]}),
            "malformed: msg_body: types[0].timeout",
        ),
        (recurring(json!({"type": "b"})), "invalid: recurring: \"b\": cron: is missing"),
        (recurring(json!({"type": "b", "cron": "61 * * * *"})), "invalid: recurring: \"b\": cron"),
        (
            recurring(json!({"type": "a", "cron": "@daily"})),
            "invalid: recurring: \"a\": is given twice",
        ),
    ] {
        starts(peer.refused("reg", reg(more)).await, expected);
    }
    peer.ok("reg", reg(json!({"instance": "another one"}))).await;
    starts(peer.refused("reg", reg(json!({}))).await, "malformed: this session has already sent");
    starts(peer.refused("result", result).await, "unknown_run");

    unrelated.end(&run, "succeeded").await;
    assert_eq!(rig.sql("SELECT id, status FROM Task").await, ["t|3"]);
    let log = server.log();
    assert!(log.contains("a worker was refused") && !log.contains(TOKEN), "{log}");
    assert!(!log.contains(&unrelated.session));
}
