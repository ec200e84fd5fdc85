//! Accounts, roles and secrets in the API.

mod overload;
mod routes;

use reqwest::Method;
use serde_json::{Value, json};

use crate::on_each_server_engine;
use crate::process::{Process, taskbell};
use crate::services::{Engine, eventually};
use crate::support::api::{Api, COOKIE_SECRET, Reply, token, token_section, user_section};
use crate::support::rig::Rig;

on_each_server_engine!(no_secret_appears_in_a_response_or_the_log);

async fn until_status(api: &Api, path: &str, status: u16) {
    let has_it = async || (api.get(path).await.status == status).then_some(());
    eventually(&format!("{path} answers {status}"), has_it).await;
}

#[tokio::test]
async fn accounts_are_added_changed_and_removed_with_the_configuration() {
    let rig = Rig::new(Engine::Sqlite).await;
    let server = rig.server().await;
    let api = Api::of(&server).await.acting_as("ci");
    let create = async || api.post("tasks", json!({"type": "job"})).await.status;
    assert!(api.get("tasks").await.expect(401)["message"].to_string().contains("taskbell access"));

    rig.configure(&token_section("ci", "role = 'admin'\nroles = { Shop = 'VIEWER' }"));
    until_status(&api, "tasks", 200).await;
    assert_eq!(
        api.read("/api/v1/apps").await["items"],
        json!([{"name": "shop", "role": "viewer"}])
    );
    assert_eq!(create().await, 403);
    api.get("/api/v1/apps/absent/tasks").await.expect(404);

    rig.configure(&token_section("ci", "roles = { shop = 'operator' }"));
    until_status(&api, "/api/v1/apps/absent/tasks", 403).await;
    assert_eq!(create().await, 201);

    rig.configure(&format!("[tokens.ci]\nhash = '{}'\nrole = 'admin'", token("ci")));
    server.wait_for_log("keeping the last good one").await;
    assert_eq!(create().await, 201);

    rig.configure(&token_section("other", "role = 'admin'"));
    until_status(&api, "tasks", 401).await;
    api.acting_as("other").read("tasks").await;
    assert!(!server.log().contains(&token("ci")), "{}", server.log());
}

#[tokio::test]
async fn with_no_account_only_the_probes_answer() {
    let rig = Rig::new(Engine::Sqlite).await;
    let (server, api) = rig.api().await;
    for (method, path) in taskbell_server::web::routes() {
        let path = routes::filled(&path);
        let answer = api.call(method.clone(), &path, Value::Null).await;
        assert_eq!(answer.status, 401, "{method} {path}");
    }
    for probe in ["/healthz", "/readyz", "/metrics"] {
        until_status(&Api::of(&server).await, probe, 200).await;
    }
}

async fn no_secret_appears_in_a_response_or_the_log(engine: Engine) {
    let rig = Rig::new(engine).await.with_accounts();
    let mut refused = url::Url::parse(&rig.db.url).unwrap();
    refused.set_username("nobody").unwrap();
    refused.set_password(Some("hunter2")).unwrap();
    let config = rig.configure(&format!("[apps.billing]\ndatabase_url = '{refused}'"));
    let server =
        Process::start("taskbell", &["server", "-c", &config], &[("TASKBELL_LOG", "trace")]);
    let api = Api::of(&server).await;

    let mut seen = Vec::new();
    for (account, path, status) in [
        ("root", "/api/v1/apps/billing/tasks".to_owned(), 503),
        ("root", "/api/v1/apps".to_owned(), 200),
        ("root", "tasks".to_owned(), 200),
        ("stranger", "tasks".to_owned(), 403),
        ("nobody", format!("tasks?token={}", token("root")), 401),
    ] {
        seen.push(api.acting_as(account).get(&path).await.expect(status).to_string());
    }
    let unschemed = api.request(Method::GET, "tasks").header("authorization", token("root"));
    seen.push(Reply::to(unschemed).await.expect(401).to_string());
    assert!(seen[0].contains("database_url"), "{seen:?}");
    let seen = seen.concat() + &server.log();
    for secret in ["hunter2", &token(""), COOKIE_SECRET, "$argon2", "sha256:"] {
        assert!(!seen.contains(secret), "{secret} is in {seen}");
    }
}

#[tokio::test]
async fn an_invalid_account_is_reported_without_its_secret() {
    let mut rig = Rig::new(Engine::Sqlite).await;
    let (role, user) = ("role = 'admin'", user_section("ann", "role = 'admin'"));
    let twins = token_section("a", role) + &token_section("a", role).replace(".a]", ".b]");
    for (top, expected) in [
        (
            format!("[users.ann]\npassword_hash = 'hunter2'\n{role}"),
            "users.ann.password_hash: is not",
        ),
        (format!("[users.ann]\npassword = 'hunter2'\n{role}"), "users.ann.password: unknown"),
        (format!("[tokens.ci]\nhash = 'hunter2'\n{role}"), "tokens.ci.hash: is not"),
        (format!("cookie_secret = 'hunter2'\n{user}"), "cookie_secret: needs 32"),
        (user.clone(), "cookie_secret is missing"),
        (token_section("ci", ""), "tokens.ci: it has no role"),
        (token_section("ci", "roles = { shop = 'boss' }"), "tokens.ci.roles.shop: \"boss\" is not"),
        (twins, "has the same hash"),
    ] {
        rig.top_settings = top;
        let output = taskbell(&["check", "--config", &rig.configure("")]).await;
        let is_named = output.stderr.contains(expected) && !output.stderr.contains("hunter2");
        assert!(is_named && !output.status.success(), "{expected}: {output:?}");
    }
}
