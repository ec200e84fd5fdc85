//! Executors whose admin address starts with the path of `public_url`.

use super::executor::Library;
use super::{rig, until_history, waits_for};
use crate::services::Engine;
use crate::support::api::Api;

on_each_executor!(an_executor_registers_and_calls_back_under_a_prefix + pyxxl);

async fn an_executor_registers_and_calls_back_under_a_prefix(library: Library) {
    let mut rig = rig(Engine::Sqlite, "10s").await;
    rig.top_settings = "public_url = 'https://ops.example.com/taskbell'".into();
    let server = rig.server().await;
    let admin = format!("{}/taskbell/xxl-job/shop", Api::of(&server).await.origin);
    let _executor = library.start_with(&rig, &admin);
    rig.open_gate("open");
    rig.add("t", waits_for("open"), serde_json::json!({})).await;
    until_history(&rig, "t", "outcome", &["succeeded"]).await;
}
