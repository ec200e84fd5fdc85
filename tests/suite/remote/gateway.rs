//! The gateway's protocol, message by message. Tests on MySQL use a WebSocket, and those on SQLite
//! use polling.

mod batches;
mod ladders;
mod marks;
mod reconnects;
mod refusals;
mod steps;
mod tokens;
mod wake_ups;

use serde_json::json;

use crate::on_each_engine;
use crate::services::Engine;
use crate::support::gateway_client::{GatewayClient, TOKEN, Transport};
use crate::support::rig::{Rig, in_seconds};

on_each_engine!(
    each_outcome_is_recorded_as_the_sdks_would_be,
    a_cancelled_run_keeps_its_mutex_until_its_result,
);

/// Returns a rig whose lease is so long that a worker needs no heartbeats.
async fn rig(engine: Engine) -> (Rig, Transport) {
    let app_settings = format!("gateway_token = '{TOKEN}'");
    let transport = if engine == Engine::Sqlite { Transport::Polling } else { Transport::Socket };
    (Rig { app_settings, lease: "10m", ..Rig::new(engine).await }, transport)
}

async fn each_outcome_is_recorded_as_the_sdks_would_be(engine: Engine) {
    let (rig, transport) = rig(engine).await;
    let server = rig.server().await;
    let recurring = json!([{"type": "job", "cron": "0 0 3 1 1 ? 2090", "options": {"shards": 2}}]);
    let (mut peer, reply) = GatewayClient::working(
        &server,
        transport,
        json!({"recurring": recurring, "clock_ms": -900_000}),
    )
    .await;
    assert_eq!(rig.sql("SELECT id, options FROM Task").await, [r#"job|{"shards":2}"#]);
    rig.add("canary", json!({}), json!({"canaryVersion": "v2"})).await;
    let columns = json!({"contextMap": {"tenant": 3}, "options": {"shard_params": "0=北京"}});
    rig.add("t", json!([1, "二"]), columns).await;

    let run = peer.next("run").await;
    let id = &run["run_id"];
    let expected = json!({"type": "job", "task_id": "t", "round": 0, "attempt": 1, "data": [1, "二"],
        "context": {"tenant": 3}, "shard": {"index": 0, "count": 1, "parameter": "北京"},
        "origin": "schedule", "checkpoint": null});
    expected.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(run[field], *value));
    assert!((-899_999..-800_000).contains(&run["sent_ms"].as_i64().unwrap()), "{run}");
    let terms = peer.ok("heartbeat", json!({"runs": [id], "clock_ms": i64::MAX})).await;
    for term in [&run["lease_ms"], &terms["runs"][id.as_str().unwrap()]] {
        assert!((300_000..=450_000).contains(&term.as_u64().unwrap()), "{term}");
    }
    peer.ok("log", json!({"run_id": id, "lines": ["a'b"], "progress": {"done": 3, "total": 8}}))
        .await;
    rig.until("SELECT progressDone, progressTotal FROM TaskRun WHERE taskId = 't'", &["3|8"]).await;
    peer.ok("checkpoint", json!({"run_id": id, "checkpoint": {"after": 5}})).await;
    let large = json!({"run_id": id, "checkpoint": "x".repeat(70_000)});
    assert!(
        peer.refused("checkpoint", large).await.starts_with("invalid: the checkpoint is larger")
    );
    let result = json!({"run_id": id, "outcome": "failed", "error": "closed"});
    peer.ok("result", result.clone()).await;
    let first = rig.history("t", "error, worker, fencingToken, SUBSTR(output, 26)").await;
    let worker = reply["worker"].as_str().unwrap();
    assert_eq!(first, [format!("closed|{worker}|{}|a'b\n", run["fencing_token"])]);
    assert!(peer.refused("result", result).await.starts_with("unknown_run"));

    let outcomes = ["failed", "snoozed", "interrupted", "lost", "gave_up"];
    for outcome in &outcomes[1..] {
        let run = peer.next("run").await;
        assert_eq!(run["checkpoint"], json!({"after": 5}));
        assert_eq!(run["sent_ms"], i64::MAX);
        peer.ok("result", json!({"run_id": run["run_id"], "outcome": outcome, "snooze_ms": 1}))
            .await;
    }
    assert_eq!(rig.history("t", "outcome").await, outcomes);

    let (mut canary, _) = GatewayClient::working(&server, transport, json!({"canary": "V2"})).await;
    let run = canary.next("run").await;
    canary.end(&run, "succeeded").await;
    rig.until("SELECT id, status FROM Task ORDER BY id", &["canary|3", "job|0", "t|4"]).await;
    canary.ok("heartbeat", json!({"stopping": true})).await;
    rig.until("SELECT canaryVersion FROM TaskWorker WHERE stopping", &["v2"]).await;

    rig.add("unfinished", json!({}), json!({})).await;
    let unfinished = peer.next("run").await;
    rig.add("unseen", json!({}), json!({"mutexId": "m"})).await;
    peer.next("run").await;
    peer.ok("bye", json!({"runs": [unfinished["run_id"]]})).await;
    let states = "SELECT taskId, state FROM TaskRun ORDER BY taskId";
    rig.until(states, &["unfinished|leased", "unseen|queued"]).await;
    assert_eq!(rig.sql("SELECT id FROM TaskWorker WHERE aliveUntil = heartbeatAt").await, [worker]);
}

async fn a_cancelled_run_keeps_its_mutex_until_its_result(engine: Engine) {
    let (rig, transport) = rig(engine).await;
    let server = rig.server().await;
    let types = json!([{"type": "job", "timeout": "100ms", "max_attempts": 1}]);
    let (mut peer, _) = GatewayClient::working(&server, transport, json!({"types": types})).await;
    rig.add("slow", json!({}), json!({"mutexId": "m"})).await;
    let slow = peer.next("run").await;
    assert_eq!(peer.next("cancel").await, json!({"run_id": slow["run_id"], "reason": "timed_out"}));

    rig.add("next", json!({}), json!({"mutexId": "m", "options": {"timeout": "1h"}})).await;
    // Wait until the SDK would have dropped a handler of its own.
    let until = in_seconds(603);
    rig.until(&format!("SELECT taskId FROM TaskRun WHERE wakeAt > '{until}'"), &["slow"]).await;
    rig.until("SELECT state FROM TaskRun WHERE taskId = 'next'", &["parked"]).await;
    peer.end(&slow, "succeeded").await;
    assert_eq!(rig.history("slow", "outcome").await, ["timed_out"]);

    let next = peer.next("run").await;
    rig.sql("DELETE FROM Task WHERE id = 'next'").await;
    assert_eq!(peer.next("cancel").await, json!({"run_id": next["run_id"], "reason": "cancelled"}));
}
