//! Workers whose server's URL has a path.

use serde_json::json;

use super::programs::Language::{self, Java, Python};
use super::programs::{rig_with_token, url_of};
use crate::services::Engine;

#[tokio::test]
async fn python_works_under_a_prefix() {
    works_under_a_prefix(Python, "ws").await;
}

#[tokio::test]
async fn java_works_under_a_prefix() {
    works_under_a_prefix(Java, "http").await;
}

async fn works_under_a_prefix(language: Language, scheme: &str) {
    let mut rig = rig_with_token(Engine::Sqlite).await;
    rig.top_settings = "public_url = 'https://ops.example.com/taskbell'".into();
    let server = rig.server().await;
    let url = format!("{}/taskbell/", url_of(&server, scheme).await);
    let worker = language.scripted(&rig, &url, &[]);
    // The server would also answer a client that dropped the path.
    worker.wait_for_log(&format!("connected to {url}gateway/v1/")).await;
    rig.add("t", json!({"do": []}), json!({})).await;
    rig.until_task("t", "3|1").await;
}
