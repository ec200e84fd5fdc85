//! The OpenAPI document.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::services::Engine;
use crate::support::rig::Rig;

fn references(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(members) => members.iter().flat_map(references).collect(),
        Value::Object(fields) => {
            let own = fields.get("$ref").and_then(Value::as_str);
            fields.values().flat_map(references).chain(own).collect()
        }
        _ => Vec::new(),
    }
}

#[tokio::test]
async fn the_document_describes_every_route_and_each_reference_resolves() {
    let rig = Rig::new(Engine::Sqlite).await.with_accounts();
    let (_server, api) = rig.api().await;
    let document = api.read("/api/v1/openapi.json").await;
    let references = references(&document);
    assert!(references.contains(&"#/components/schemas/TaskBody"));
    for reference in references {
        assert!(document.pointer(&reference[1..]).is_some(), "{reference}");
    }

    let (mut described, mut ids) = (BTreeSet::new(), BTreeSet::new());
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let route = format!("{} /api/v1{path}", method.to_uppercase());
            let parameters = operation["parameters"].as_array().into_iter().flatten();
            let in_path = parameters.filter(|parameter| parameter["in"] == "path");
            let declared: Vec<_> =
                in_path.map(|parameter| parameter["name"].as_str().unwrap()).collect();
            assert_eq!(declared, path.split(['{', '}']).skip(1).step_by(2).collect::<Vec<_>>());
            let has_success = operation["responses"].as_object().unwrap().len() > 1;
            assert!(has_success && operation["summary"].is_string(), "{route}");
            let answer = &operation["responses"]["200"]["content"]["application/json"]["schema"];
            assert_ne!(answer["type"], "array", "{route} could never gain a field");
            assert!(ids.insert(operation["operationId"].as_str().unwrap()), "{route}");
            described.insert(route);
        }
    }
    let routes = taskbell_server::web::routes().into_iter();
    let routes = routes.filter(|(_, path)| path.starts_with("/api/v1/"));
    assert_eq!(described, routes.map(|(method, path)| format!("{method} {path}")).collect());
}
