//! Every API route rejects missing, wrong and insufficient credentials.

use std::collections::BTreeMap;

use reqwest::Method;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::services::Engine;
use crate::support::api::{Api, PASSWORD, Reply, token};
use crate::support::rig::Rig;

const ROLES: [&str; 3] = ["viewer", "operator", "admin"];

/// Each route, with the role that it needs in the app (`-` for none) and a valid body.
const TABLE: &str = r#"
    -        GET    /api/v1/apps
    -        GET    /api/v1/openapi.json
    viewer   GET    tasks
    viewer   GET    tasks/{id}
    viewer   GET    tasks/{id}/why
    viewer   GET    tasks/{id}/backfill
    viewer   GET    tasks/{id}/log
    viewer   GET    tasks/{id}/chain
    viewer   GET    tasks/{id}/steps
    viewer   GET    tasks/{id}/result
    viewer   GET    types
    viewer   GET    types/{id}
    viewer   GET    timeline
    viewer   GET    export
    viewer   GET    bulk-actions
    viewer   GET    bulk-actions/{name}
    viewer   GET    fire-times
    viewer   GET    overview
    viewer   GET    report
    viewer   GET    report.csv
    viewer   GET    history
    viewer   GET    audit
    viewer   GET    workers
    viewer   GET    controls
    viewer   GET    rollouts
    viewer   GET    calendars
    operator POST   tasks {"type":"job"}
    operator PUT    tasks/{id} {"type":"job","cron":"@yearly","priority":4}
    operator POST   tasks/{id}/pause
    operator POST   tasks/{id}/resume
    operator POST   tasks/{id}/run
    operator POST   tasks/{id}/retry
    operator POST   tasks/{id}/rerun
    operator POST   tasks/{id}/backfill {"from":"2020-01-01T00:00Z","until":"2021-01-01T00:00Z"}
    operator POST   tasks/{id}/cancel
    operator POST   tasks/{id}/signals {"name":"bank"}
    operator POST   tasks/{id}/shards {"shard":0,"enabled":false}
    operator POST   bulk {"action":"pause","ids":["a"]}
    admin    POST   bulk {"action":"delete","ids":["a"]}
    operator POST   bulk-actions/count {"action":"pause","filter":{}}
    operator POST   bulk-actions {"action":"pause","filter":{"type":"none"}}
    admin    POST   bulk-actions {"action":"delete","filter":{"type":"none"}}
    operator POST   bulk-actions/{name}/stop
    admin    POST   apply {"set":"s","tasks":[],"limits":{"job":3}}
    admin    POST   apply {"set":"s","tasks":[],"calendars":{"work":{}}}
    operator POST   apply {"set":"s","tasks":[{"id":"b","type":"job"}]}
    admin    POST   apply {"set":"s","tasks":[],"prune":true}
    admin    DELETE tasks/{id}
    operator POST   workers/{name}/drain
    operator POST   workers/{name}/enable
    operator POST   hosts/{name}/drain
    operator POST   hosts/{name}/enable
    operator PUT    hold
    operator DELETE hold
    admin    PUT    limits/{name} {"runs":1}
    admin    DELETE limits/{name}
    admin    PUT    rollouts {"version":"a","percent":5}
    admin    POST   versions/{name}/promote
    admin    POST   versions/{name}/abort
    admin    POST   versions/{name}/reset
    admin    DELETE rollouts
    admin    PUT    calendars/{name} {}
    admin    DELETE calendars/{name}
"#;

struct Case {
    role: &'static str,
    method: Method,
    path: String,
    body: &'static str,
}

fn cases() -> impl Iterator<Item = Case> {
    TABLE.trim().lines().map(|line| {
        let words: Vec<_> = line.split_whitespace().collect();
        let base = if words[2].starts_with('/') { "" } else { "/api/v1/apps/{app}/" };
        let (method, path) = (words[1].parse().unwrap(), format!("{base}{}", words[2]));
        Case { role: words[0], method, path, body: words.get(3).unwrap_or(&"") }
    })
}

/// Fills in a route's path: `shop` for the app, and `a` for any other parameter.
pub fn filled(path: &str) -> String {
    let segment = |part| match part {
        "{app}" => "shop",
        _ if str::starts_with(part, '{') => "a",
        _ => part,
    };
    path.split('/').map(segment).collect::<Vec<_>>().join("/")
}

impl Case {
    async fn send(&self, api: &Api, authorization: Option<&str>) -> Reply {
        let request = api.request(self.method.clone(), &filled(&self.path)).body(self.body);
        Reply::to(
            authorization
                .into_iter()
                .fold(request, |request, to| request.header("authorization", to)),
        )
        .await
    }

    async fn expect(&self, api: &Api, authorization: Option<&str>, status: u16) -> Reply {
        let answer = self.send(api, authorization).await;
        let Self { method, path, .. } = self;
        assert_eq!(answer.status, status, "{method} {path} with {authorization:?}: {answer:?}");
        answer
    }
}

async fn everything(rig: &Rig) -> BTreeMap<String, Vec<String>> {
    let mut rows = BTreeMap::new();
    for table in rig.sql("SELECT name FROM sqlite_master WHERE type = 'table'").await {
        rows.insert(table.clone(), rig.sql(&format!("SELECT * FROM {table}")).await);
    }
    rows
}

#[test]
fn every_route_is_in_the_table() {
    let routes = taskbell_server::web::routes();
    for (method, path) in routes.iter().filter(|(_, path)| path.starts_with("/api/")) {
        let is_listed = cases().any(|case| case.method == method && case.path == *path);
        assert!(is_listed, "add {method} {path} to TABLE, with the role that it needs");
    }
    for Case { method, path, .. } in cases() {
        assert!(routes.contains(&(method.clone(), path.clone())), "there is no {method} {path}");
    }
}

#[tokio::test]
async fn every_route_rejects_missing_wrong_weaker_or_another_apps_credentials() {
    let rig = Rig::new(Engine::Sqlite).await.with_accounts();
    let billing = Rig { app: "billing".into(), ..Rig::new(Engine::Sqlite).await };
    let server = rig.server_with(&billing.app_section()).await;
    let api = Api::of(&server).await;
    let task = json!({"type": "job", "cron": "@yearly", "at": "2090-01-01T00:00:00Z"});
    api.acting_as("admin").put("tasks/a", task).await.expect(201);
    let before = everything(&rig).await;

    let bearer = |account| format!("Bearer {}", token(account));
    let wrong = [
        "Bearer".to_owned(),
        bearer("nobody"),
        bearer("admin").to_uppercase(),
        bearer("admi"),
        format!("Bearer {PASSWORD}"),
        format!("Bearer sha256:{}", hex::encode(Sha256::digest(token("admin")))),
        format!("Basic {}", token("admin")),
    ];
    for case in cases() {
        for credentials in wrong.iter().map(|header| Some(header.as_str())).chain([None]) {
            let answer = case.expect(&api, credentials, 401).await;
            assert_eq!(answer.header("www-authenticate"), "Bearer");
        }
        if let Some(rank) = ROLES.iter().position(|role| *role == case.role) {
            for account in ROLES[..rank].iter().chain(&["stranger"]) {
                case.expect(&api, Some(&bearer(account)), 403).await;
            }
        }
    }
    let seen_by_stranger = api.acting_as("stranger").read("/api/v1/apps").await;
    assert_eq!(seen_by_stranger["items"], json!([{"name": "billing", "role": "admin"}]));
    api.call(Method::GET, "/api/v1/nothing", Value::Null).await.expect(401);
    assert_eq!(everything(&rig).await, before);

    // The same requests succeed with the right role, which shows that the credentials caused the
    // rejections.
    for case in cases() {
        let account = if case.role == "-" { "stranger" } else { case.role };
        let answer = case.send(&api, Some(&bearer(account))).await;
        let is_let_in = [200, 201, 204, 404, 422].contains(&answer.status);
        assert!(is_let_in && !answer.text.contains("nothing at this"), "{}: {answer:?}", case.path);
    }
    assert!(rig.audit().await.len() > 15);
    assert_eq!(billing.audit().await, [""; 0]);
}
