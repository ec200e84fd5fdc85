//! `docker-compose.yml` without Docker: its own commands, variables and configuration run as plain
//! processes, with the test services in place of its containers.

mod clients;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use config::{FileFormat, Format};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use url::Url;

use crate::process::Process;
use crate::services::{
    Database, Engine, broker_url, eventually, redis_url, unique_name, zookeeper_url,
};
use crate::sql::sql;

#[tokio::test]
async fn each_row_runs_on_its_worker_with_redis() {
    each_row_runs_on_its_worker(&[]).await;
}

#[tokio::test]
async fn each_row_runs_on_its_worker_with_zookeeper() {
    each_row_runs_on_its_worker(&[("LOCK_URL", "zk://zookeeper:2181/taskbell")]).await;
}

#[tokio::test]
async fn the_postgres_profile_runs_a_row() {
    let database = Database::empty(Engine::Postgres).await;
    let stack = Stack::new(&[], &database.url);
    assert!(stack.start("postgres-migrate").exit().await.success());
    let [server, worker] = ["postgres-server", "postgres-worker"].map(|name| stack.start(name));
    stack.wait_until_healthy("postgres-server", &server).await;
    greet(&database, "Ada", None).await;
    worker.wait_for_log("Ada").await;
    assert!(stack.start("postgres-migrate").exit().await.success());
}

#[test]
fn the_postgres_profile_is_separate_from_the_other_services() {
    let services = services(&[]);
    let is_in_profile = |name: &str| texts(&services[name]["profiles"]) == ["postgres"];
    for (name, service) in &services {
        assert_eq!(is_in_profile(name), name.starts_with("postgres"), "{name}");
        for needed in service["depends_on"].as_object().into_iter().flat_map(|map| map.keys()) {
            assert_eq!(is_in_profile(needed), is_in_profile(name), "{name} needs {needed}");
        }
    }
}

#[test]
fn ports_are_published_on_loopback_only() {
    let services = services(&[]);
    let ports: Vec<_> = services.values().flat_map(|service| texts(&service["ports"])).collect();
    assert!(!ports.is_empty());
    assert!(ports.iter().all(|port| port.starts_with("127.0.0.1:")), "{ports:?}");
}

async fn each_row_runs_on_its_worker(shell: &[(&str, &str)]) {
    let database = Database::empty(Engine::MySql).await;
    let stack = Stack::new(shell, &database.url);
    assert!(stack.start("migrate").exit().await.success());
    let [server, stable, canary] =
        ["server", "worker", "canary-worker"].map(|name| stack.start(name));
    stack.wait_until_healthy("server", &server).await;

    let cases = [("Ada", None, &stable, &canary), ("Grace", Some("v2"), &canary, &stable)];
    for (name, version, right, wrong) in cases {
        // Require delivery by queue, since the sweep would run a row even if the server and the
        // workers used different queues.
        eventually("a row comes by queue", async || {
            let (ran_on, via) = greet(&database, name, version).await;
            assert_eq!(ran_on.as_deref(), version);
            (via == "queue").then_some(())
        })
        .await;
        right.wait_for_log(name).await;
        assert!(!wrong.log().contains(name));
    }

    // Every later `docker compose up` runs it again, on a table with rows.
    assert!(stack.start("migrate").exit().await.success());
}

/// Runs one task, and returns its worker's canary version and how the run was delivered.
async fn greet(database: &Database, name: &str, version: Option<&str>) -> (Option<String>, String) {
    let id = unique_name();
    let version = version.map_or("NULL".into(), |version| format!("'{version}'"));
    let insert = format!(
        r#"INSERT INTO Task (id, type, dataMap, canaryVersion, mutexId)
           VALUES ('{id}', 'greet', '{{"name": "{name}"}}', {version}, 'doorbell')"#
    );
    sql(database, &insert).await;
    let select = format!(
        "SELECT canaryVersion, via FROM TaskHistory WHERE taskId = '{id}' AND outcome = 'succeeded'"
    );
    eventually(&format!("{name} is greeted"), async || {
        let row = sql(database, &select).await.pop()?;
        let (version, via) = row.split_once('|').unwrap();
        Some(((version != "NULL").then(|| version.to_owned()), via.to_owned()))
    })
    .await
}

struct Stack {
    services: BTreeMap<String, Value>,
    /// Pairs of a value that the containers would see and the value that the processes get instead.
    swaps: Vec<(String, String)>,
    mounts: TempDir,
}

impl Stack {
    fn new(shell: &[(&str, &str)], database_url: &str) -> Self {
        let services = services(shell);
        // Build the URLs from the containers' own settings, so that a URL with a mistake is not
        // replaced.
        let at = |service: &str| format!("{service}:{}", inner_port(&services[service]));
        let [mysql, postgres, rabbitmq] =
            ["mysql", "postgres", "rabbitmq"].map(|name| variables(&services[name]));
        let mysql_login = format!("{}:{}", mysql["MYSQL_USER"], mysql["MYSQL_PASSWORD"]);
        let postgres_login =
            format!("{}:{}", postgres["POSTGRES_USER"], postgres["POSTGRES_PASSWORD"]);
        let broker_login =
            format!("{}:{}", rabbitmq["RABBITMQ_DEFAULT_USER"], rabbitmq["RABBITMQ_DEFAULT_PASS"]);
        let swaps = vec![
            (
                format!("mysql://{mysql_login}@{}/{}", at("mysql"), mysql["MYSQL_DATABASE"]),
                database_url.into(),
            ),
            (
                format!(
                    "postgres://{postgres_login}@{}/{}",
                    at("postgres"),
                    postgres["POSTGRES_DB"]
                ),
                database_url.into(),
            ),
            (format!("amqp://{broker_login}@{}/%2f", at("rabbitmq")), broker_url()),
            (format!("redis://{}", at("redis")), redis_url()),
            (format!("zk://{}/taskbell", at("zookeeper")), zookeeper_url()),
            (format!("0.0.0.0:{}", inner_port(&services["server"])), "127.0.0.1:0".into()),
            ("compose-demo".into(), unique_name()),
        ];
        Self { services, swaps, mounts: tempfile::tempdir().unwrap() }
    }

    fn swap(&self, text: &str) -> String {
        let rest =
            self.swaps.iter().fold(text.to_owned(), |text, (from, _)| text.replace(from, ""));
        assert!(!rest.contains("://") && !rest.contains("0.0.0.0"), "no container fits: {rest}");
        self.swaps.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to))
    }

    fn start(&self, name: &str) -> Process {
        let service = &self.services[name];
        let mut args = texts(&service["command"]);
        for volume in texts(&service["volumes"]) {
            let (folder, inside) = volume.trim_end_matches(":ro").split_once(':').unwrap();
            for arg in &mut args {
                let Ok(file) = Path::new(arg).strip_prefix(inside) else { continue };
                let copy = self.mounts.path().join(format!("{name}-{}", file.display()));
                std::fs::write(&copy, self.swap(&read(Path::new(folder).join(file)))).unwrap();
                *arg = copy.display().to_string();
            }
        }
        let mut variables = variables(service);
        variables.values_mut().for_each(|value| *value = self.swap(value));

        let args: Vec<_> = args.iter().map(String::as_str).collect();
        let variables: Vec<_> = variables.iter().map(|(k, v)| (k.as_str(), v.as_str())).collect();
        Process::start(&entrypoint(service["build"]["target"].as_str().unwrap()), &args, &variables)
    }

    /// Requests the URL of the server's health check until it succeeds.
    async fn wait_until_healthy(&self, name: &str, server: &Process) {
        let service = &self.services[name];
        let url = Url::parse(&texts(&service["healthcheck"]["test"]).pop().unwrap()).unwrap();
        assert_eq!(url.port(), Some(inner_port(service)));
        eventually("the server is healthy", async || {
            let log = server.log();
            let (address, _) = log.split_once("listening on ")?.1.split_once([' ', '\n'])?;
            let mut stream = TcpStream::connect(address).await.unwrap();
            let request = format!("GET {} HTTP/1.0\r\n\r\n", url.path());
            stream.write_all(request.as_bytes()).await.unwrap();
            let mut reply = String::new();
            stream.read_to_string(&mut reply).await.unwrap();
            (reply.split(' ').nth(1) == Some("200")).then_some(())
        })
        .await;
    }
}

/// Returns the compose file's services, with these shell variables substituted as Compose would.
fn services(shell: &[(&str, &str)]) -> BTreeMap<String, Value> {
    let mut text = read("docker-compose.yml".into());
    while let Some((before, rest)) = text.split_once("${") {
        let (reference, after) = rest.split_once('}').unwrap();
        let (name, default) = reference.split_once(":-").unwrap();
        let value = shell.iter().find(|pair| pair.0 == name).map_or(default, |pair| pair.1);
        text = format!("{before}{value}{after}");
    }
    let mut file = FileFormat::Yaml.parse(None, &text).unwrap();
    let mut services: Value = file.remove("services").unwrap().try_deserialize().unwrap();
    merge_keys(&mut services);
    serde_json::from_value(services).unwrap()
}

/// The parser resolves aliases, but leaves `<<` as a plain key.
fn merge_keys(value: &mut Value) {
    let Value::Object(map) = value else { return };
    map.values_mut().for_each(merge_keys);
    if let Some(Value::Object(inherited)) = map.remove("<<") {
        for (key, value) in inherited {
            map.entry(key).or_insert(value);
        }
    }
}

/// Returns the program that a stage of the Dockerfile runs.
fn entrypoint(target: &str) -> String {
    let dockerfile = read("Dockerfile".into());
    let is_target = |stage: &&str| stage.contains(&format!(" AS {target}\n"));
    let stage = dockerfile.split("\nFROM ").find(is_target).unwrap();
    let list = stage.lines().find_map(|line| line.strip_prefix("ENTRYPOINT ")).unwrap();
    let [program]: [String; 1] = serde_json::from_str(list).unwrap();
    program
}

fn inner_port(service: &Value) -> u16 {
    texts(&service["ports"])[0].rsplit(':').next().unwrap().parse().unwrap()
}

fn variables(service: &Value) -> BTreeMap<String, String> {
    serde_json::from_value::<Option<_>>(service["environment"].clone()).unwrap().unwrap_or_default()
}

fn texts(list: &Value) -> Vec<String> {
    serde_json::from_value::<Option<_>>(list.clone()).unwrap().unwrap_or_default()
}

fn read(path: PathBuf) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)).unwrap()
}
