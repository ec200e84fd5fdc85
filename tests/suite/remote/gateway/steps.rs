//! The messages for steps and waits, with no client library to add checks of its own.

use serde_json::{Value, json};

use super::rig;
use crate::on_each_engine;
use crate::services::Engine;
use crate::support::gateway_client::GatewayClient;

on_each_engine!(
    steps_are_safe_to_resend_and_come_back_in_pages,
    a_signal_that_a_late_wait_takes_still_wakes_the_run,
);

fn about(run: &Value, mut fields: Value) -> Value {
    fields["run_id"] = run["run_id"].clone();
    fields
}

async fn steps_are_safe_to_resend_and_come_back_in_pages(engine: Engine) {
    let (rig, transport) = rig(engine).await;
    let server = rig.server().await;
    let (mut peer, _) = GatewayClient::working(&server, transport, json!({})).await;
    rig.add("t", json!({}), json!({})).await;
    let run = peer.next("run").await;
    assert_eq!(run["has_steps"], false);
    let step = |run: &Value, name: &str, length: usize| {
        about(
            run,
            json!({"name": name, "kind": "step", "state": "done", "value": "x".repeat(length)}),
        )
    };
    let names = Vec::from_iter((0..20).rev().map(|n| n.to_string()));
    for name in names.iter().chain(&names[..1]) {
        peer.ok("step", step(&run, name, 65_533)).await;
    }
    let started_step = about(&run, json!({"name": "a", "kind": "step", "state": "started"}));
    for refused in [step(&run, "big", 65_534), step(&run, "", 1), started_step] {
        assert!(peer.refused("step", refused).await.starts_with("invalid"));
    }
    peer.end(&run, "interrupted").await;

    let run = peer.next("run").await;
    assert_eq!(run["has_steps"], true);
    assert!(
        peer.refused("step", step(&run, "0", 1)).await.contains("stored by an earlier attempt")
    );
    let (mut from, mut pages, mut stored) = (json!(0), 0, Vec::new());
    while !from.is_null() {
        let page = peer.ok("steps", about(&run, json!({"from": from}))).await;
        stored.extend(page["steps"].as_array().unwrap().clone());
        (from, pages) = (page["next"].clone(), pages + 1);
    }
    assert_eq!(Vec::from_iter(stored.iter().map(|step| step["name"].as_str().unwrap())), names);
    assert!(pages > 1 && stored.iter().all(|step| step["value"] == "x".repeat(65_533)));
}

async fn a_signal_that_a_late_wait_takes_still_wakes_the_run(engine: Engine) {
    let (rig, transport) = rig(engine).await;
    let server = rig.server().await;
    let (mut peer, _) = GatewayClient::working(&server, transport, json!({})).await;
    rig.add("t", json!({}), json!({})).await;
    let run = peer.next("run").await;
    let wait = about(&run, json!({"name": "bank", "kind": "signal", "wait_ms": u64::MAX}));
    let suspend = peer.ok("wait", wait.clone()).await["suspend"].clone();
    rig.sql("INSERT INTO TaskSignal (taskId, name, data) VALUES ('t', 'bank', '7')").await;
    for _ in 0..2 {
        assert_eq!(peer.ok("wait", wait.clone()).await, json!({"value": 7, "suspend": null}));
    }
    let without_suspend = about(&run, json!({"outcome": "suspended"}));
    assert!(peer.refused("result", without_suspend).await.contains("suspend: is missing"));
    peer.ok("result", about(&run, json!({"outcome": "suspended", "suspend": suspend}))).await;
    assert_eq!(peer.next("run").await["attempt"], 2);
}
