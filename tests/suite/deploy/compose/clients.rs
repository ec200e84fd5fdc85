//! The compose file's Spring and Python services.

use std::path::Path;

use serde_json::json;

use super::{Stack, inner_port, read, variables};
use crate::services::{Database, Engine, eventually};
use crate::sql::sql;
use crate::support::shop::{Example, Shop, root};
use crate::support::web::origin_of;

const SHOPS: [(&str, Example); 2] =
    [("spring-shop", Example::Spring), ("python-shop", Example::Python)];

#[tokio::test]
async fn the_shops_share_their_orders() {
    let database = Database::empty(Engine::MySql).await;
    let stack = Stack::new(&[("SECONDS_TO_PAY", "1")], &database.url);
    assert!(stack.start("migrate").exit().await.success());
    let server = stack.start("server");
    stack.wait_until_healthy("server", &server).await;
    let gateway = origin_of(&server).await.replacen("http", "ws", 1);
    let [spring, python] = SHOPS.map(|shop| start(&stack, shop, &database.url, &gateway));
    let (spring, python) = tokio::join!(spring, python);

    for (order, other) in [(spring.place(1).await, &python), (python.place(2).await, &spring)] {
        let is_closed = async || (other.state(order).await == "closed").then_some(());
        eventually("the order is closed", is_closed).await;
    }
    assert_eq!(sql(&database, "SELECT available FROM stock").await, ["100"]);
}

/// Checks that the service's variables name the other containers, and replaces those.
async fn start(stack: &Stack, shop: (&str, Example), database: &str, gateway: &str) -> Shop {
    let (name, example) = shop;
    let configuration = read("deploy/compose.toml".into());
    let setting = |name: &str| {
        let value = configuration.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        value.trim_matches([' ', '=', '"'])
    };
    let server = format!("ws://server:{}", inner_port(&stack.services["server"]));
    let token = setting("gateway_token");
    let mut given = variables(&stack.services[name]);
    for (variable, value) in example.variables(setting("database_url"), &server, token) {
        assert_eq!(given.get(&variable), Some(&value), "{name}: {variable}");
    }
    given.extend(example.variables(database, gateway, token));
    example.start(given).await
}

#[test]
fn the_shops_images_copy_files_that_exist_and_expose_the_published_port() {
    let services = super::services(&[]);
    let ignored = read(".dockerignore".into());
    for (name, example) in SHOPS {
        let build = json!({"context": ".", "dockerfile": example.dockerfile()});
        assert_eq!(services[name]["build"], build);
        let dockerfile = read(example.dockerfile().into());
        assert!(dockerfile.contains(&format!("\nEXPOSE {}\n", inner_port(&services[name]))));
        let copies = dockerfile.lines().filter_map(|line| line.strip_prefix("COPY "));
        for copy in copies.filter(|copy| !copy.starts_with("--from")) {
            for source in copy.rsplit(' ').skip(1) {
                assert!(root().join(source).exists(), "{name}: {source} is missing");
                let is_ignored = ignored.lines().any(|line| Path::new(source).starts_with(line));
                assert!(!is_ignored, "{name}: {source} is in .dockerignore");
            }
        }
    }
}
