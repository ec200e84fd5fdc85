//! Under the path of `public_url`, every address that the server hands out starts with that path.

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::json;

use super::{add_tasks, all_steps};
use crate::process::taskbell;
use crate::services::Engine;
use crate::support::api::{Api, Reply, token};
use crate::support::console_client::ConsoleClient;
use crate::support::rig::Rig;

const PREFIX: &str = "/ops/bell";

async fn rig() -> Rig {
    let mut rig = Rig::new(Engine::Sqlite).await;
    rig.top_settings = format!("public_url = 'https://ops.example.com{PREFIX}/'");
    rig.with_accounts()
}

fn under_prefix(api: &Api) -> Api {
    let mut api = api.clone();
    api.origin += PREFIX;
    api
}

/// Checks the redirect, the cookies and every attribute that holds a path. Returns the links, without
/// the prefix.
fn check(page: &str, answer: &Reply) -> Vec<String> {
    let strip = |address: &str| {
        let rest = address.strip_prefix(PREFIX).filter(|rest| !rest.contains(PREFIX));
        rest.unwrap_or_else(|| panic!("{page} has the address {address}")).replace("&amp;", "&")
    };
    for cookie in answer.headers.get_all("set-cookie") {
        let mut attributes = cookie.to_str().unwrap().split("; ");
        assert_eq!(strip(attributes.find_map(|it| it.strip_prefix("Path=")).unwrap()), "");
    }
    let mut links =
        Vec::from_iter(answer.headers.get("location").map(|it| strip(it.to_str().unwrap())));
    for (start, _) in answer.text.match_indices("=\"/") {
        let attribute = answer.text[..start].rsplit(' ').next().unwrap();
        let value = answer.text[start + 2..].split('"').next().unwrap();
        match attribute {
            "aria-keyshortcuts" => {}
            "href" | "src" => links.push(strip(value)),
            _ => drop(strip(value)),
        }
    }
    links
}

#[tokio::test]
async fn every_page_form_and_link_of_the_console_keeps_the_prefix() {
    let rig = rig().await;
    let ((_server, api), _worker) = tokio::join!(rig.api(), rig.worker());
    let data = add_tasks(&rig).await;
    rig.add("running", data.clone(), json!({})).await;
    rig.add("child", json!({}), json!({"options": {"after": ["running"]}})).await;
    rig.until_started("running").await;
    let api = under_prefix(&api);
    let admin = ConsoleClient::signed_in(&api, "admin").await;
    let nobody = ConsoleClient::signed_out(&api).await;
    let steps = all_steps(&rig, &admin, &data).await;

    let mut pending = Vec::new();
    for step in steps.iter().filter(|step| step.form.is_none()) {
        check(&step.path, &nobody.get(&step.path).await);
        pending.extend(check(&step.path, &admin.get(&step.path).await));
    }
    // One link of each kind is followed: by its path and the names in its query.
    let mut kinds = BTreeSet::new();
    while let Some(link) = pending.pop() {
        let link = link.split('#').next().unwrap();
        let kind = String::from_iter(link.split('&').map(|it| it.split('=').next().unwrap()));
        if kinds.insert(kind) {
            let answer = admin.get(link).await;
            assert!([200, 303].contains(&answer.status), "{link}: {answer:?}");
            pending.extend(check(link, &answer));
        }
    }
    assert!(kinds.contains("/apps/shop/tasks/running/log?token"), "{kinds:#?}");

    for step in steps.iter().filter(|step| step.form.is_some()) {
        let user = match step.path.as_str() {
            "/login" | "/logout" => &ConsoleClient::signed_in(&api, "viewer").await,
            _ => &admin,
        };
        for next in check(&step.path, &step.expect(user, "admin", 303).await) {
            check(&next, &admin.get(&next).await);
        }
    }

    let script = admin.get("/assets/console.js").await.text.replace(r#"key === "/""#, "");
    let script = script.replace(r#"prefix || "/""#, "");
    assert!(!script.contains("\"/") && !script.contains("`/"), "the script has a bare path");
}

#[tokio::test]
async fn the_api_and_the_probes_answer_with_and_without_the_prefix() {
    let rig = rig().await;
    let (_server, bare) = rig.api().await;
    for (api, id) in [(under_prefix(&bare), "a%2Fb"), (bare, "c")] {
        assert_eq!(api.get("/healthz").await.status, 200);
        let created = api.put(&format!("tasks/{id}"), json!({"type": "job"})).await;
        assert_eq!(created.header("location"), format!("{PREFIX}/api/v1/apps/shop/tasks/{id}"));
        let document = api.read("/api/v1/openapi.json").await;
        assert_eq!(document["servers"], json!([{"url": format!("{PREFIX}/api/v1")}]));
        let page = Reply::to(api.request(Method::GET, "/?span=day")).await;
        let back = "%2Fops%2Fbell%2F%3Fspan%3Dday";
        assert_eq!(page.header("location"), format!("{PREFIX}/login?back={back}"));
        let url = format!("{}/", api.origin);
        let listed = taskbell(&["task", "list", "--url", &url, "--token", &token("viewer")]).await;
        assert!(listed.stdout.contains("a/b"), "{listed:?}");
    }
}

#[tokio::test]
async fn cookies_are_secure_at_the_public_host_though_the_proxy_names_no_scheme() {
    let rig = rig().await;
    let (_server, api) = rig.api().await;
    for (host, is_secure) in [("ops.example.com", true), ("10.0.0.7:8420", false)] {
        let request = api.request(reqwest::Method::GET, "/login").header("host", host);
        let cookie = Reply::to(request).await.header("set-cookie").to_owned();
        assert!(!cookie.is_empty() && cookie.contains("; Secure") == is_secure, "{host}: {cookie}");
    }
}
