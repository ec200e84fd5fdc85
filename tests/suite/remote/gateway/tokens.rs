//! An app with a current and a previous gateway token.

use serde_json::json;

use super::rig;
use crate::services::{Engine, eventually};
use crate::support::gateway_client::{GatewayClient, TOKEN, Transport};

const NEW_TOKEN: &str = "the-next-token-of-the-shop";

#[tokio::test]
async fn a_session_lasts_for_as_long_as_its_token_is_one_of_the_apps() {
    let (mut rig, transport) = rig(Engine::Sqlite).await;
    let server = rig.server().await;
    let (mut old, _) = GatewayClient::working(&server, transport, json!({})).await;
    let session_with = async |token| {
        let mut peer = GatewayClient::to(&server, transport).await;
        let conn = peer.conn("shop", token).await;
        peer.session = peer.ask("conn", conn).await["msg_body"]["session"].as_str()?.into();
        Some(peer)
    };

    rig.app_settings = format!("gateway_token = '{NEW_TOKEN}'\nprevious_gateway_token = '{TOKEN}'");
    rig.configure("");
    let mut new = eventually("the new token works", async || session_with(NEW_TOKEN).await).await;
    new.ok("reg", crate::support::gateway_client::reg(json!({"instance": "another one"}))).await;
    old.ok("heartbeat", json!({})).await;
    GatewayClient::connected(&server, Transport::Socket).await;
    server.wait_for_log("connected with the previous_gateway_token").await;

    rig.app_settings = format!("gateway_token = '{NEW_TOKEN}'");
    rig.configure("");
    assert_eq!(old.receive().await.unwrap()[0]["msg_body"]["code"], "no_session");
    assert!(session_with(TOKEN).await.is_none());
    new.ok("heartbeat", json!({})).await;
}
