//! Messages that the server refuses, and addresses that it does not call.

use serde_json::json;

use super::mock::{Mock, post};
use super::{TOKEN, rig, settings, until_history, waits_for};
use crate::services::Engine;

#[tokio::test]
async fn a_bad_message_is_refused_and_only_allowed_addresses_are_called() {
    let (mock, stranger) = (Mock::start().await, Mock::start().await);
    let (mut rig, plain) = (rig(Engine::Sqlite, "10s").await, rig(Engine::Sqlite, "10s").await);
    rig.app_settings = settings(&mock.address);
    let server = rig.server_with(&format!("[apps.plain]\ndatabase_url = '{}'", plain.db.url)).await;
    mock.register(&server).await;
    rig.add("calm", waits_for("a"), json!({})).await;
    let job = mock.call("/trigger", 1).await;

    let failure = json!([{"logId": job["logId"], "handleCode": 500}]).to_string();
    let good = mock.registration().to_string();
    let (registry, callback) = ("shop/api/registry", "shop/api/callback");
    for (path, token, body, expected) in [
        (callback, "another access token", failure.clone(), "401 the access token is wrong"),
        (callback, "", failure.clone(), "401 "),
        ("plain/api/registry", TOKEN, good.clone(), "401 "),
        ("nowhere/api/registry", TOKEN, good.clone(), "401 "),
        ("shop/registry", TOKEN, good.clone(), "404 expected a POST to api/registry"),
        (registry, TOKEN, "{".into(), "400 the body is not JSON"),
        (registry, TOKEN, "{}".into(), "400 missing field `registryGroup`"),
        (registry, TOKEN, good.replace("Job", " "), "400 registryKey: "),
        (registry, TOKEN, stranger.registration().to_string(), "403 registryValue: http://127."),
        (callback, TOKEN, failure.replace(']', r#",{"logId":"x"}]"#), "400 [1].logId: "),
        (callback, TOKEN, "[".repeat(100_000), "400 the body is not JSON"),
        (callback, TOKEN, " ".repeat((8 << 20) + 1), "413 the body is over 8 MiB"),
    ] {
        let reply = post(&server, path, token, body).await;
        assert!(reply.starts_with(expected), "{path}: {reply}");
    }
    mock.finish(&server, &job).await;
    until_history(&rig, "calm", "outcome", &["succeeded"]).await;

    mock.state().redirects_jobs_to = Some(format!("{}trigger", stranger.address));
    rig.add("sent on", waits_for("b"), json!({"options": {"max_attempts": 1}})).await;
    let refusal =
        "the executor refused the job: it answered 307 Temporary Redirect, which is not followed";
    until_history(&rig, "sent on", "error", &[refusal]).await;

    // Simulate an executor that registered under an earlier list of allowed addresses.
    rig.sql(&format!("UPDATE TaskExecutor SET address = '{}'", stranger.address)).await;
    server.wait_for_log("cannot call an XXL-JOB executor").await;
    assert!(stranger.state().calls.is_empty());
    assert!(!server.log().contains(TOKEN) && !server.log().contains("another access token"));
}
