//! Steps and signals on a task's page.

use serde_json::json;

use super::{until_suspended, with_refunds};
use crate::services::Engine;
use crate::support::console_client::{ConsoleClient, hidden_field};

const PAGE: &str = "/apps/shop/tasks/t";

#[tokio::test]
async fn the_page_shows_steps_sends_a_signal_and_warns_before_running_without_them() {
    with_refunds(Engine::Sqlite, async |rig, api, _| {
        rig.add("t", json!({}), json!({})).await;
        until_suspended(rig, 1).await;
        rig.sql("INSERT INTO TaskSignal (taskId, name, data) VALUES ('t', '<u>', '<s>')").await;
        let console = ConsoleClient::signed_in(api, "operator").await;
        let page = console.get(PAGE).await;
        let shown = ["&lt;b&gt;", "&lt;i&gt;", "&lt;u&gt;", "&lt;s&gt;", "Started, no value"];
        for part in shown.into_iter().chain(["Timed out", "Whole value", "Unread signals"]) {
            assert!(page.text.contains(part), "{part}: {}", page.text);
        }
        assert!(!["<b>", "<i>", "<u>", "<s>"].iter().any(|tag| page.text.contains(tag)));
        assert!(!page.text.contains(&"长".repeat(200)));
        let whole = console.get(&format!("{PAGE}/steps?round=&shard=0&name=long")).await;
        assert!(whole.text.contains(&"长".repeat(20_000)), "{whole:?}");
        assert_eq!(hidden_field(&page, "signal").as_deref(), Some("bank"));
        let viewer = ConsoleClient::signed_in(api, "viewer").await;
        assert_eq!(hidden_field(&viewer.get(PAGE).await, "signal"), None);

        let signals = format!("{PAGE}/signals");
        assert_eq!(console.post(&signals, "back=/&signal=bank&signal_data=%7B").await.status, 422);
        assert_eq!(console.post(&signals, "back=/&signal=bank&signal_data=").await.status, 303);
        rig.until_task("t", "4|1").await;

        let run = "back=/&action=run&id=t&confirmed=";
        let prompt = console.post("/apps/shop/tasks", run).await;
        assert!(prompt.text.contains("even its step_once calls"), "{prompt:?}");
        assert_eq!(rig.audit().await, ["operator|signal|t"]);
        let confirmed = format!("{run}{}", hidden_field(&prompt, "confirmed").unwrap());
        assert_eq!(console.post("/apps/shop/tasks", &confirmed).await.status, 303);
        until_suspended(rig, 1).await;
    })
    .await;
}
