//! Workers of a server that ends TLS itself.

use std::process::Command;

use futures_util::future::join_all;
use serde_json::json;

use super::programs::Language::{Java, Python};
use super::programs::{rig_with_token, url_of};
use crate::admin::tls::use_tls;
use crate::services::Engine;

#[tokio::test]
async fn workers_use_the_server_only_if_they_trust_its_certificate() {
    let mut rig = rig_with_token(Engine::Sqlite).await;
    let ca = use_tls(&mut rig);
    let import = "-importcert -noprompt -file ca.pem -keystore trust.p12 -storepass changeit";
    let made = Command::new("keytool").args(import.split(' ')).current_dir(&rig.folder).output();
    assert!(made.unwrap().status.success());
    let java_options = format!(
        "-Djavax.net.ssl.trustStore={} -Djavax.net.ssl.trustStorePassword=changeit",
        rig.folder.join("trust.p12").display()
    );
    let trust = [("SSL_CERT_FILE", ca.to_str().unwrap()), ("JAVA_TOOL_OPTIONS", &java_options)];
    let (rig, server) = (&rig, &rig.server().await);
    let cases = [(Python, "wss"), (Python, "https"), (Java, "wss"), (Java, "https")];
    join_all(cases.map(|(language, scheme)| async move {
        let (id, url) = (format!("{language:?}-{scheme}"), url_of(server, scheme).await);
        let wary = language.scripted(rig, &url, &[("TEST_TYPE", &id)]);
        wary.wait_for_log("certific").await;
        assert!(!wary.log().contains("connected to"));
        drop(wary);

        let _worker = language.scripted(rig, &url, &[trust[0], trust[1], ("TEST_TYPE", &id)]);
        rig.add(&id, json!({}), json!({"type": id})).await;
        rig.until_task(&id, "3|1").await;
    }))
    .await;
}
