//! Three installations on one host behind nginx: two under nested paths that nginx passes on, and one
//! under a path that it strips.

use serde_json::json;

use super::nginx::{self, Nginx};
use crate::admin::console::browser::Browser;
use crate::admin::console::driver::Driver;
use crate::admin::console::locators::*;
use crate::process::taskbell;
use crate::remote::xxl_job::executor::Port;
use crate::services::Engine;
use crate::support::api::token;
use crate::support::own_stack::OwnStack;
use crate::support::rig::Rig;

#[tokio::test]
async fn installations_on_one_host_keep_their_own_pages_and_sessions() {
    // This installs nginx.
    drop(OwnStack::start(&[], ["oidc"]));
    let port = Port::reserve();
    let origin = nginx::origin(&port);
    let (mut sites, mut routes) = (Vec::new(), Vec::new());
    for (location, strip, user) in [
        ("/outer/", "", "root"),
        ("/outer/kept/", "", "admin"),
        ("/apps/stripped/", "/", "operator"),
    ] {
        let url = format!("{origin}{}", location.trim_end_matches('/'));
        let mut rig = Rig::new(Engine::Sqlite).await;
        rig.top_settings = format!("public_url = '{url}/'");
        let rig = rig.with_accounts();
        let (server, api) = rig.api().await;
        routes.push((location, format!("{}{strip}", api.origin)));
        sites.push((url, user, rig, server));
    }
    let _nginx = Nginx::start(port, &routes).await;

    let mut b = Browser::new(Driver::start().await, &origin);
    for (url, user, rig, _) in &sites {
        b = Browser::new(b.driver, url);
        b.open("/apps/shop/new-task").await;
        b.sign_in(user).await;
        b.fill(&field("Task id"), "订单 1").await;
        b.fill(&field("Type"), "job").await;
        b.fill(&field("Data"), &json!({"do": [{"log": "hello"}, {"gate": "go"}]}).to_string())
            .await;
        b.fill(&field("Time zone"), "Mars/Olympus").await;
        b.sees("//*[@id='fire-times']", "Mars/Olympus").await;
        b.fill(&field("Time zone"), "UTC").await;
        b.press(&button("Save")).await;
        b.sees("//footer", "Asia/Shanghai").await;

        // The script refreshes the task's page, and then follows its log.
        let _worker = rig.worker().await;
        b.press(&link("Whole log")).await;
        b.sees(MAIN, "hello").await;
        b.leaving(async { rig.open_gate("go") }).await;
        b.sees(HEADING, "Succeeded").await;

        let listed = taskbell(&["task", "list", "--url", url, "--token", &token("viewer")]).await;
        assert!(listed.stdout.contains("订单 1"), "{listed:?}");
        let gateway = format!("{}/gateway/v1/socket", url.replacen("http", "ws", 1));
        tokio_tungstenite::connect_async(gateway).await.unwrap();
    }
    // The inner installation gets the outer one's cookies too, and they have the same secret.
    for (url, user, ..) in sites.iter().rev() {
        b = Browser::new(b.driver, url);
        b.open("/apps/shop/new-task").await;
        b.click(&summary(user)).await;
        b.press(&button("Sign out")).await;
        b.sees(HEADING, "Sign in").await;
    }
}
