//! Single sign-on in a browser, against a real OpenID Connect provider, behind nginx under a path.

mod nginx;
mod outages;
mod prefix;
mod refusals;
mod site;

use serde_json::json;

use self::site::{OPS, Site};
use crate::admin::console::locators::*;
use crate::services::eventually;
use crate::support::api::user_section;
use crate::support::console_client::SESSION;

#[tokio::test]
async fn groups_give_roles_by_app_and_the_audit_trail_has_the_name() {
    let site = Site::start().await;
    site.rig.add("report", json!({}), json!({"status": 2})).await;
    let b = site.browser().await;

    // Only one server has seen this sign-in begin, and nginx sends the callback to the other.
    b.open("/apps/shop/tasks?state=paused").await;
    b.sees_no(&field("Password")).await;
    site.sign_in(&b, "ann").await;
    let asked_for = format!("{}/apps/shop/tasks?state=paused", site.url);
    assert_eq!(b.run("return location.href", "").await, asked_for);
    assert_eq!(site.roles(&b).await, json!({"billing": "viewer", "shop": "admin"}));
    b.press(&link("report")).await;
    b.press(&button("Resume")).await;
    assert_eq!(site.rig.audit().await, ["sso:ann@example.com|resume|report"]);
    b.press(&tab("Audit")).await;
    b.sees(&row("report"), "sso:ann@example.com").await;

    // Signing out also ends a copy of the cookie.
    let copy = site.copy_session(&b).await;
    assert_eq!(copy.get("tasks").await.status, 200);
    b.click(&summary("sso:ann@example.com")).await;
    b.press(&button("Sign out")).await;
    b.sees(HEADING, "Sign in").await;
    assert_eq!(copy.get("tasks").await.status, 401);

    site.sign_in_afresh(&b, "li").await;
    assert_eq!(site.roles(&b).await, json!({"shop": "operator"}));
    b.sees("//header", "sso:李雷").await;

    for (name, groups) in [("eve", "Your groups: /OPS/Admins; team"), ("new", "sent no groups")] {
        site.sign_in_afresh(&b, name).await;
        b.sees(ALERT, "have no role in Taskbell").await;
        b.sees(ALERT, groups).await;
        assert_eq!(site.cookie(&b, SESSION).await, None);
    }
}

#[tokio::test]
async fn a_session_follows_the_groups_roles_and_ends_with_other_changes() {
    let mut site = Site::start().await;
    let b = site.browser().await;
    // Both a long address and the cookie for 300 groups must fit nginx's buffer for headers.
    let asked_for = format!(
        "/apps/shop/tasks?search={}&type={}&group={}",
        "a".repeat(210),
        "b".repeat(210),
        "c".repeat(210)
    );
    b.open(&asked_for).await;
    site.sign_in(&b, "many").await;
    assert_eq!(b.run("return location.href", "").await, format!("{}{asked_for}", site.url));
    let until_roles = async |site: &Site, roles| {
        let has_them = async || (site.roles(&b).await == roles).then_some(());
        eventually(&format!("the roles are {roles}"), has_them).await;
    };
    until_roles(&site, json!({"billing": "viewer", "shop": "viewer"})).await;

    // This group had no role when the session began.
    let last = "[sso.groups.'CN=Team 299,OU=Groups,DC=example,DC=com']\nroles.shop = 'operator'";
    site.edit(OPS, last);
    until_roles(&site, json!({"shop": "operator"})).await;
    site.edit(last, "");
    until_roles(&site, json!(401)).await;

    site.edit("[sso.groups.'运维']", &format!("{OPS}\n[sso.groups.'运维']"));
    until_roles(&site, json!({"billing": "viewer", "shop": "viewer"})).await;
    site.edit("scopes", "name_claim = 'name'\nscopes");
    until_roles(&site, json!(401)).await;
    site.until_reloaded().await;
    site.sign_in_afresh(&b, "ann").await;
    b.sees("//header", "sso:Ann Lee").await;

    site.settings = user_section("root", "role = 'admin'");
    site.edit("", "");
    until_roles(&site, json!(401)).await;
}

#[tokio::test]
async fn two_tabs_sign_in_at_once_and_no_link_leads_elsewhere() {
    let site = Site::start().await;
    let b = site.browser().await;
    let first = b.driver.get("/window").await.unwrap();
    let second = b.driver.post("/window/new", json!({})).await.unwrap()["handle"].take();
    let tabs = [(first, "/apps/shop/workers"), (second, "/apps/shop/history")];
    for (handle, path) in &tabs {
        b.driver.post("/window", json!({"handle": handle})).await.unwrap();
        b.open(path).await;
        site.go_to_provider(&b).await;
    }
    for (handle, path) in &tabs {
        b.driver.post("/window", json!({"handle": handle})).await.unwrap();
        site.answer_provider(&b, "ann").await;
        assert_eq!(b.run("return location.href", "").await, format!("{}{path}", site.url));
    }

    let host = site.issuer.trim_start_matches("http:");
    for elsewhere in [&site.issuer, host, &host.replace("//", "/%5C"), "/taskbell-other/"] {
        b.open(&format!("/login/sso?back={elsewhere}")).await;
        assert_eq!(b.run("return location.href", "").await, format!("{}/", site.url));
    }
}

#[tokio::test]
async fn claims_come_from_userinfo_or_a_nested_path_and_keys_may_rotate() {
    let mut site = Site::start().await;
    let b = site.browser().await;
    let ann = json!({"billing": "viewer", "shop": "admin"});
    site.sign_in_afresh(&b, "ann").await;
    let key_fetches = site.requests("GET /jwks");
    site.sign_in_afresh(&b, "ann").await;
    assert_eq!((site.requests("GET /jwks"), site.requests("GET /me")), (key_fetches, 0));

    for provider in [
        json!({"keyId": "second"}),
        json!({"keyId": "second", "claimsInIdToken": false}),
        json!({"keyId": "second", "algorithm": "HS256"}),
    ] {
        site.set_provider(provider);
        site.sign_in_afresh(&b, "ann").await;
        assert_eq!(site.roles(&b).await, ann);
        b.sees("//header", "sso:ann@example.com").await;
    }
    assert_eq!((site.requests("GET /jwks"), site.requests("GET /me")), (key_fetches + 1, 1));

    site.edit("scopes", "groups_claim = 'realm_access.roles'\nclient_auth = 'post'\nscopes");
    site.until_reloaded().await;
    site.sign_in_afresh(&b, "ann").await;
    assert_eq!(site.roles(&b).await, json!({"shop": "operator"}));
}
