//! Runs the order services in `examples/spring` and `examples/python`, and calls their HTTP API.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use url::Url;
use url::form_urlencoded::parse;

use super::api::Reply;
use super::web;
use crate::process::Process;
use crate::services::eventually;

pub type Variables = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug)]
pub enum Example {
    Spring,
    Python,
}

impl Example {
    /// The path of its Dockerfile, from the repository's root.
    pub fn dockerfile(self) -> &'static str {
        match self {
            Self::Spring => "examples/spring/Dockerfile",
            Self::Python => "examples/python/Dockerfile",
        }
    }

    /// Returns the variables that point the service at a `mysql://` database and at a server.
    pub fn variables(self, database: &str, server: &str, token: &str) -> Variables {
        let mut url = Url::parse(database).unwrap();
        let mut variables = match self {
            Self::Python => vec![("DATABASE_URL", database.replacen("mysql", "mysql+pymysql", 1))],
            Self::Spring => {
                let user = decoded(url.username());
                let password = decoded(url.password().unwrap_or_default());
                url.set_username("").and(url.set_password(None)).unwrap();
                vec![
                    ("SPRING_DATASOURCE_URL", format!("jdbc:{url}")),
                    ("SPRING_DATASOURCE_USERNAME", user),
                    ("SPRING_DATASOURCE_PASSWORD", password),
                ]
            }
        };
        variables.push(("TASKBELL_GATEWAY_URL", server.into()));
        variables.push(("TASKBELL_GATEWAY_TOKEN", token.into()));
        variables.push(("TASKBELL_APP", "shop".into()));
        variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }

    /// Runs the Dockerfile's entry point, in the folder that its last `COPY` takes the program from.
    pub async fn start(self, variables: Variables) -> Shop {
        let dockerfile = std::fs::read_to_string(root().join(self.dockerfile())).unwrap();
        let last =
            |word| dockerfile.lines().rev().find_map(|line| line.strip_prefix(word)).unwrap();
        let entry_point: Vec<String> = serde_json::from_str(last("ENTRYPOINT ")).unwrap();
        let copied = last("COPY ").trim_start_matches("--from=build /src/").split(' ').next();

        let mut command = Command::new(match entry_point[0].as_str() {
            "python" => std::env::var("TASKBELL_TEST_PYTHON")
                .expect("TASKBELL_TEST_PYTHON is not set: run the tests with scripts/test"),
            program => program.into(),
        });
        command.args(&entry_point[1..]).current_dir(root().join(copied.unwrap()).parent().unwrap());
        command.envs(variables).envs([
            ("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"),
            ("SERVER_ADDRESS", "127.0.0.1"),
            ("SERVER_PORT", "0"),
            ("LISTEN", "127.0.0.1:0"),
        ]);
        let process = Process::spawn(&format!("the {self:?} shop"), command);
        let before_port = match self {
            Self::Spring => "Tomcat started on port ",
            Self::Python => "listening on 127.0.0.1:",
        };
        let origin = eventually("the shop logs its port", async || {
            let log = process.log();
            let (port, _) = log.split_once(before_port)?.1.split_once([' ', '\n'])?;
            Some(format!("http://127.0.0.1:{port}"))
        })
        .await;
        process.wait_for_log("connected to").await;
        Shop { process, origin, http: web::client() }
    }
}

/// A running service.
pub struct Shop {
    pub process: Process,
    origin: String,
    http: reqwest::Client,
}

impl Shop {
    pub async fn post(&self, path: &str, body: Value) -> Reply {
        let request = self.http.post(format!("{}{path}", self.origin));
        Reply::to(request.header("content-type", "application/json").body(body.to_string())).await
    }

    pub async fn get(&self, order: u64) -> Reply {
        Reply::to(self.http.get(format!("{}/orders/{order}", self.origin))).await
    }

    /// Orders tea, and returns the order's id.
    pub async fn place(&self, quantity: u32) -> u64 {
        let reply = self.post("/orders", json!({"item": "tea", "quantity": quantity})).await;
        reply.expect(201)["id"].as_u64().unwrap()
    }

    pub async fn pay(&self, order: u64) -> Reply {
        self.post(&format!("/orders/{order}/payment"), Value::Null).await
    }

    pub async fn state(&self, order: u64) -> String {
        self.get(order).await.expect(200)["state"].as_str().unwrap().into()
    }
}

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// Percent-decodes a URL's user or password, in which `+` and `&` have no special meaning.
fn decoded(text: &str) -> String {
    let escaped = text.replace('+', "%2B").replace('&', "%26");
    parse(escaped.as_bytes()).map(|(text, _)| text).collect()
}
