//! A provider that is down, is not trusted, or is the target of anonymous requests.

use axum::Router;
use axum::routing::get;
use futures_util::future::join_all;
use serde_json::json;
use url::Url;

use super::site::Site;
use crate::admin::console::locators::HEADING;
use crate::process::{Process, taskbell_with};
use crate::services::eventually;
use crate::support::api::{Api, user_section};
use crate::support::console_client::ConsoleClient;
use crate::support::web;

const DISCOVERY: &str = "GET /.well-known/openid-configuration";

async fn doctor(path: &str, variables: &[(&str, &str)]) -> String {
    let output = taskbell_with(&["doctor", "--config", path, "--app", "shop"], variables).await;
    let lines = output.stdout.lines().filter(|line| line.contains("  sso "));
    lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n").collect()
}

#[tokio::test]
async fn passwords_work_while_the_provider_is_down() {
    let mut site = Site::start().await;
    site.stack.run(&["stop", "oidc"]).await;
    let path = site.edit("", &user_section("root", "role = 'admin'"));
    let server = Process::start("taskbell", &["server", "--config", &path], &[]);
    let api = Api::of(&server).await;
    let refusal = api.get("/login/sso").await;
    assert!(refusal.status == 503 && refusal.text.contains("sso.issuer"), "{refusal:?}");
    assert!(refusal.text.contains(r#"type="password""#));
    assert_eq!(ConsoleClient::signed_in(&api, "root").await.get("/apps/shop").await.status, 200);
    assert!(doctor(&path, &[]).await.starts_with("failed sso provider cannot get"));

    site.stack.run(&["start", "oidc"]).await;
    let leads_on = async || (api.get("/login/sso").await.status == 303).then_some(());
    eventually("the server finds the provider", leads_on).await;
}

#[tokio::test]
async fn an_answer_that_is_huge_or_never_comes_ends_the_request() {
    let mut site = Site::start().await;
    let routes = Router::new()
        .route("/huge/{*rest}", get(async || " ".repeat(2 << 20)))
        .route("/silent/{*rest}", get(std::future::pending::<()>));
    let broken = web::serve(routes).await;
    let api = Api::of(&site.servers[0]).await;
    let mut issuer = site.issuer.clone();
    for (path, cause) in [("huge", "the response is larger than"), ("silent", "timed out")] {
        let old = std::mem::replace(&mut issuer, format!("{broken}/{path}"));
        site.edit(&old, &issuer);
        site.until_reloaded().await;
        let refusal = api.get("/login/sso").await;
        assert!(refusal.status == 503 && refusal.text.contains(cause), "{refusal:?}");
    }
}

#[tokio::test]
async fn anonymous_requests_cause_few_requests_to_the_provider() {
    let mut site = Site::start().await;
    let api = Api::of(&site.servers[0]).await;
    let nobody = ConsoleClient::signed_out(&api).await;
    let statuses = join_all((0..100).map(async |_| {
        let mut client = nobody.clone();
        let started = client.get("/login/sso").await;
        client.keep_cookies(&started);
        let url = Url::parse(started.header("location")).unwrap();
        let (_, state) = url.query_pairs().find(|(name, _)| name == "state").unwrap();
        client.get(&format!("/login/sso/callback?state={state}&code=guess")).await.status
    }));
    let statuses = statuses.await;
    let refused = statuses.iter().filter(|status| **status == 401).count();
    assert!(statuses.iter().all(|status| [401, 429].contains(status)), "{statuses:?}");
    // Those that were under way at the 50th failure also reach the provider.
    assert!((50..80).contains(&refused), "{refused}");
    assert_eq!([site.requests(DISCOVERY), site.requests("POST /token")], [1, refused]);

    // Sign-ins that are never finished do not pile up in the browser.
    let mut client = nobody.clone();
    for _ in 0..30 {
        client.keep_cookies(&client.get("/login/sso").await);
        client.cookies.retain(|_, value| !value.is_empty());
    }
    assert!((5..15).contains(&client.cookies.len()), "{}", client.cookies.len());

    // A discovery that fails is not repeated for each request either.
    let other_name = site.issuer.replace("127.0.0.1", "localhost");
    site.edit(&site.issuer.clone(), &other_name);
    site.until_reloaded().await;
    for answer in join_all((0..50).map(|_| api.get("/login/sso"))).await {
        assert!(answer.text.contains(&format!("the provider calls itself {}", site.issuer)));
    }
    assert!(site.requests(DISCOVERY) < 10);
}

#[tokio::test]
async fn a_private_ca_is_trusted_through_ssl_cert_file() {
    let mut site = Site::start_with(&["--tls"]).await;
    let path = site.edit("", "");
    let file = |name| site.stack.folder.path().join("tls").join(name).display().to_string();
    let untrusted = doctor(&path, &[("SSL_CERT_FILE", &file("stranger.pem"))]).await;
    assert!(untrusted.starts_with("failed") && untrusted.contains("SSL_CERT_FILE"), "{untrusted}");
    let trusted = doctor(&path, &[("SSL_CERT_FILE", &file("ca.pem"))]).await;
    assert!(
        trusted.starts_with("ok sso provider") && trusted.contains("ok sso client"),
        "{trusted}"
    );

    let b = site.browser().await;
    b.driver.devtools("Security.setIgnoreCertificateErrors", json!({"ignore": true})).await;
    site.sign_in_afresh(&b, "ann").await;
    b.sees(HEADING, "All apps").await;
}
