//! Answers of the provider that must not begin a session.

use serde_json::json;

use super::site::Site;
use crate::admin::console::browser::Browser;
use crate::admin::console::locators::*;
use crate::process::taskbell;
use crate::support::console_client::SESSION;

async fn assert_refused(site: &Site, b: &Browser, cause: &str) {
    b.sees(ALERT, cause).await;
    assert_eq!(site.cookie(b, SESSION).await, None, "{cause}");
}

#[tokio::test]
async fn a_wrong_id_token_is_refused_with_its_cause() {
    let site = Site::start().await;
    let b = site.browser().await;
    for (provider, cause) in [
        (json!({"unpublishedKey": true}), "Signature verification failed"),
        (json!({"audience": "another-client"}), "must contain `taskbell`"),
        (json!({"audience": ["taskbell", "another-client"]}), "it is for other audiences"),
        (json!({"extraClaims": {"azp": "another-client"}}), "azp is not sso.client_id"),
        (json!({"expiresIn": -60}), "ID token expired"),
        (json!({"extraClaims": {"nonce": "of another sign-in"}}), "nonce mismatch"),
    ] {
        site.set_provider(provider);
        site.sign_in_afresh(&b, "ann").await;
        assert_refused(&site, &b, cause).await;
        site.servers[1].wait_for_log(cause).await;
    }
    site.set_provider(json!({"audience": ["taskbell", "api"], "extraClaims": {"azp": "taskbell"}}));
    site.sign_in_afresh(&b, "ann").await;
    b.sees(HEADING, "All apps").await;
}

#[tokio::test]
async fn a_callback_counts_only_in_the_browser_that_began_it() {
    let site = Site::start().await;
    let b = site.browser().await;
    let not_ours = "did not start in this browser";
    site.open_afresh(&b).await;
    site.go_to_provider(&b).await;
    b.open("/login/sso/callback?state=wrong&error=x&error_description=Call+this+number").await;
    assert_refused(&site, &b, not_ours).await;
    b.sees_no("//*[contains(text(), 'Call this number')]").await;

    // The provider's answer is valid, but reaches a browser that lacks the sign-in's cookie.
    site.open_afresh(&b).await;
    site.go_to_provider(&b).await;
    let origin = site.url.trim_end_matches("/taskbell");
    let cookies = json!({"origin": origin, "storageTypes": "cookies"});
    b.driver.devtools("Storage.clearDataForOrigin", cookies).await;
    site.answer_provider(&b, "ann").await;
    assert_refused(&site, &b, not_ours).await;
    assert_eq!(site.requests("POST /token"), 0);

    site.open_afresh(&b).await;
    site.go_to_provider(&b).await;
    b.press(&button("Deny")).await;
    assert_refused(&site, &b, "access_denied (<b>Not today</b>)").await;
}

#[tokio::test]
async fn a_wrong_secret_is_named_but_never_shown() {
    let mut site = Site::start().await;
    let b = site.browser().await;
    let path =
        site.edit("client_secret_file = 'client-secret'", "client_secret = 'hunter2-hunter2'");
    site.until_reloaded().await;
    site.sign_in_afresh(&b, "ann").await;
    assert_refused(&site, &b, "sso.client_secret").await;
    site.servers[1].wait_for_log("sso.client_secret").await;

    let doctor = taskbell(&["doctor", "--config", &path, "--app", "shop"]).await;
    let line = doctor.stdout.lines().find(|line| line.contains("sso client")).unwrap();
    assert!(line.starts_with("failed") && line.contains("sso.client_secret"), "{line}");
    let check = taskbell(&["check", "--config", &path]).await;
    assert!(check.stdout.contains(&format!("redirect URI {}/login/sso/callback", site.url)));
    assert!(check.stdout.contains("group \"/ops/Admins\": admin in shop"), "{check:?}");
    let page = b.run("return document.documentElement.outerHTML", "").await;
    let logs = site.servers.each_ref().map(|server| server.log());
    let shown = format!("{page} {doctor:?} {check:?} {logs:?}");
    assert!(!shown.contains("hunter2"), "{shown}");
}
