//! Messages that the server refuses, and addresses that it does not call.

use serde_json::json;

use super::executor::Library;
use super::recorder::Recorder;
use super::{TOKEN, admin_url, post, registration, rig, settings, until_history, waits_for};
use crate::proxy::Proxy;
use crate::services::Engine;

on_each_executor!(a_bad_message_is_refused_and_only_allowed_addresses_are_called);

async fn a_bad_message_is_refused_and_only_allowed_addresses_are_called(library: Library) {
    let recorder = Recorder::start().await;
    // The same executor, at an address that is not allowed.
    let stranger = Proxy::to(&recorder.address).await;
    let (mut rig, plain) = (rig(Engine::Sqlite, "10s").await, rig(Engine::Sqlite, "10s").await);
    rig.app_settings = settings(&recorder.address);
    let server = rig.server_with(&format!("[apps.plain]\ndatabase_url = '{}'", plain.db.url)).await;
    let _executor = recorder.spawn(library, &rig, &admin_url(&server).await);
    rig.add("calm", waits_for("a"), json!({})).await;
    let job = recorder.job(1).await;

    let failure = json!([{"logId": job["logId"], "handleCode": 500}]).to_string();
    let (good, token) = (registration(&recorder.address), TOKEN.as_str());
    let (registry, callback) = ("shop/api/registry", "shop/api/callback");
    for (path, token, body, expected) in [
        (callback, "another access token", failure.clone(), "401 the access token is wrong"),
        (callback, "", failure.clone(), "401 "),
        ("plain/api/registry", token, good.clone(), "401 "),
        ("nowhere/api/registry", token, good.clone(), "401 "),
        ("shop/registry", token, good.clone(), "404 expected a POST to api/registry"),
        (registry, token, "{".into(), "400 the body is not JSON"),
        (registry, token, "{}".into(), "400 missing field `registryGroup`"),
        (registry, token, good.replace("Job", " "), "400 registryKey: "),
        (registry, token, registration(&stranger.url), "403 registryValue: http://127."),
        (callback, token, failure.replace(']', r#",{"logId":"x"}]"#), "400 [1].logId: "),
        (callback, token, "[".repeat(100_000), "400 the body is not JSON"),
        (callback, token, " ".repeat((8 << 20) + 1), "413 the body is over 8 MiB"),
    ] {
        let reply = post(&server, path, token, body).await;
        assert!(reply.starts_with(expected), "{path}: {reply}");
    }
    rig.open_gate("a");
    until_history(&rig, "calm", "outcome", &["succeeded"]).await;

    recorder.faults().redirects_jobs_to = Some(format!("{}run", stranger.url));
    rig.add("sent on", waits_for("b"), json!({"options": {"max_attempts": 1}})).await;
    let refusal =
        "the executor refused the job: it answered 307 Temporary Redirect, which is not followed";
    until_history(&rig, "sent on", "error", &[refusal]).await;

    // Simulate an executor that registered under an earlier list of allowed addresses.
    rig.sql(&format!("UPDATE TaskExecutor SET address = '{}'", stranger.url)).await;
    server.wait_for_log("cannot call an XXL-JOB executor").await;
    assert_eq!(stranger.attempts(), 0);
    assert!(!server.log().contains(token) && !server.log().contains("another access token"));
}
