//! `deploy/kubernetes.yaml` without a cluster: its own arguments, files and probes, run as plain
//! processes against the test services.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use argon2::Argon2;
use argon2::password_hash::PasswordHasher;
use config::{FileFormat, Format};
use nix::sys::signal::Signal;
use serde_json::Value;
use taskbell_server::config::Config;
use tempfile::TempDir;

use crate::process::Process;
use crate::services::{Database, Engine, broker_url, eventually, redis_url, unique_name};
use crate::sql::sql;
use crate::support::api::get;

const MANIFEST: &str = include_str!("../../../deploy/kubernetes.yaml");
const DOCKERFILE: &str = include_str!("../../../Dockerfile");
const MANUAL: &str = include_str!("../../../docs/guides/kubernetes.md");
/// After its grace period, a worker may take 2 s to cancel commands and 5 s to release their runs.
const SECONDS_AFTER_GRACE: u64 = 10;
const SLOW_HANDLER: (&str, &str) =
    ("TASKBELL_HANDLERS__SLOW__COMMAND", r#"["sh", "-c", "until [ -e go ]; do sleep 0.1; done"]"#);

#[tokio::test]
async fn its_pods_answer_their_probes_and_a_stopping_worker_finishes_its_run() {
    let database = Database::empty(Engine::MySql).await;
    let (secret, namespace) = (secret(&database.url), unique_name());
    let [migrate, server, worker] =
        [("Job", "migrate"), ("Deployment", "server"), ("Deployment", "worker")]
            .map(|(kind, name)| Pod::new(object(kind, &format!("taskbell-{name}")), &secret));

    // All pods start at once, so a server may start before the tables exist.
    let mut serving = server.start(&namespace);
    assert!(server.passes("livenessProbe", &serving).await);
    assert!(!server.passes("readinessProbe", &serving).await);
    let mut migrating = migrate.start(&namespace);
    assert!(migrating.exit().await.success());
    let mut working = worker.start(&namespace);
    assert!(server.passes("startupProbe", &serving).await);
    assert!(worker.passes("startupProbe", &working).await);
    let is_ready = async || server.passes("readinessProbe", &serving).await.then_some(());
    eventually("the server is ready", is_ready).await;

    sql(&database, "INSERT INTO Task (id, type) VALUES ('first', 'report'), ('slow', 'slow')")
        .await;
    let states =
        "SELECT taskId, outcome FROM TaskHistory UNION ALL SELECT taskId, state FROM TaskRun";
    let is_midway = async || sql(&database, states).await == ["first|succeeded", "slow|leased"];
    eventually("one run is done and one is going", async || is_midway().await.then_some(())).await;
    working.signal(Signal::SIGTERM);
    working.wait_for_log("worker is stopping").await;
    assert!(worker.passes("livenessProbe", &working).await);
    fs::write(worker.outside("/etc/taskbell/go"), "").unwrap();
    assert!(working.exit().await.success());
    assert_eq!(sql(&database, "SELECT outcome FROM TaskHistory").await, ["succeeded"; 2]);
    serving.signal(Signal::SIGTERM);
    assert!(serving.exit().await.success());

    let config = worker.config();
    let grace = worker.spec["terminationGracePeriodSeconds"].as_u64().unwrap();
    assert!(grace >= config.shutdown_grace.as_secs() + SECONDS_AFTER_GRACE);
    let limit = text(&worker.container()["resources"]["limits"]["memory"]);
    let limit = limit.strip_suffix("Gi").unwrap().parse::<u64>().unwrap() << 30;
    assert!(config.memory_capacity.unwrap().0 + (100 << 20) <= limit);
    assert_eq!(config.broker_url, server.config().broker_url);
}

#[test]
fn pods_run_as_the_images_user_and_selectors_find_them() {
    let workloads = objects().into_iter().filter(|object| object["spec"]["template"].is_object());
    let pods: Vec<_> =
        workloads.map(|workload| workload["spec"]["template"]["spec"].clone()).collect();
    assert_eq!(pods.len(), 3);
    for pod in pods {
        let security = &pod["securityContext"];
        assert_eq!(security["runAsNonRoot"], true);
        assert!(DOCKERFILE.contains(&format!("\nUSER {}\n", security["runAsUser"])));
        assert_eq!(security["fsGroup"], security["runAsGroup"], "it could not read its secrets");
        assert_eq!(pod["containers"][0]["image"], concat!("taskbell:", env!("CARGO_PKG_VERSION")));
    }
    let [server, worker] = ["taskbell-server", "taskbell-worker"]
        .map(|name| object("Deployment", name)["spec"].take());
    for spec in [&server, &worker] {
        assert_eq!(spec["selector"]["matchLabels"], spec["template"]["metadata"]["labels"]);
    }
    let service = object("Service", "taskbell")["spec"].take();
    assert_eq!(service["selector"], server["selector"]["matchLabels"]);
    let port = &server["template"]["spec"]["containers"][0]["ports"][0];
    assert_eq!(service["ports"][0]["targetPort"], port["name"]);
}

fn objects() -> Vec<Value> {
    let parse = |text| {
        let table = FileFormat::Yaml.parse(None, text).unwrap();
        config::Value::new(None, table).try_deserialize().unwrap()
    };
    MANIFEST.split("\n---\n").map(parse).collect()
}

fn object(kind: &str, name: &str) -> Value {
    let found = objects()
        .into_iter()
        .find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
    found.unwrap_or_else(|| panic!("there is no {kind} {name}"))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

fn named<'a>(list: &'a Value, name: &Value) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|item| item["name"] == *name);
    found.unwrap_or_else(|| panic!("{list} has no {name}"))
}

type Files = BTreeMap<String, String>;

/// Builds the secret, with the keys that the guide lists.
fn secret(database_url: &str) -> Files {
    let value = |key| match key {
        "shop-database-url" => database_url.to_owned(),
        "broker-url" => broker_url(),
        "lock-url" => redis_url(),
        "cookie-secret" => "c".repeat(32),
        "admin-password-hash" => Argon2::default().hash_password(b"password").unwrap().to_string(),
        other => panic!("the test has no value for {other}"),
    };
    let keys = MANUAL.split("--from-file=").skip(1).flat_map(|rest| rest.split_whitespace().next());
    keys.map(|key| (key.to_owned(), value(key))).collect()
}

/// A simulated pod. Its file system is a folder that contains only its volumes.
struct Pod {
    spec: Value,
    root: TempDir,
}

impl Pod {
    fn new(workload: Value, secret: &Files) -> Self {
        let spec = workload["spec"]["template"]["spec"].clone();
        let pod = Self { spec, root: tempfile::tempdir().unwrap() };
        for mount in pod.container()["volumeMounts"].as_array().unwrap() {
            let folder = PathBuf::from(pod.outside(text(&mount["mountPath"])));
            fs::create_dir_all(&folder).unwrap();
            for (name, content) in pod.files(named(&pod.spec["volumes"], &mount["name"]), secret) {
                fs::write(folder.join(name), content).unwrap();
            }
        }
        pod
    }

    fn container(&self) -> &Value {
        &self.spec["containers"][0]
    }

    fn files(&self, volume: &Value, secret: &Files) -> Files {
        if let Some(name) = volume["configMap"]["name"].as_str() {
            let data = object("ConfigMap", name)["data"].take();
            let file = |(name, content): (&String, &Value)| {
                let parts: Vec<_> =
                    text(content).split('"').map(|part| self.outside(part)).collect();
                (name.clone(), parts.join("\""))
            };
            return data.as_object().unwrap().iter().map(file).collect();
        }
        let item =
            |item: &Value| (text(&item["path"]).to_owned(), secret[text(&item["key"])].clone());
        match (&volume["secret"], volume["secret"]["items"].as_array()) {
            (Value::Null, _) => Files::new(),
            (_, Some(items)) => items.iter().map(item).collect(),
            (_, None) => secret.clone(),
        }
    }

    /// Maps a path in the container, or the address of its declared port, to the local equivalent.
    fn outside(&self, word: &str) -> String {
        if let Some(port) = word.strip_prefix("0.0.0.0:") {
            let declared = self.container()["ports"][0]["containerPort"].as_u64();
            let is_other = declared.is_some_and(|declared| declared.to_string() != port);
            return if is_other { "an undeclared port" } else { "127.0.0.1:0" }.into();
        }
        match word.starts_with('/') {
            true => format!("{}{word}", self.root.path().display()),
            false => word.into(),
        }
    }

    fn args(&self) -> Vec<String> {
        self.container()["args"]
            .as_array()
            .unwrap()
            .iter()
            .map(|arg| self.outside(text(arg)))
            .collect()
    }

    fn config(&self) -> Config {
        let path = self.args().into_iter().skip_while(|arg| arg != "--config").nth(1).unwrap();
        Config::load(Some(path.as_ref())).unwrap()
    }

    fn start(&self, namespace: &str) -> Process {
        let args = self.args();
        let args: Vec<_> = args.iter().map(String::as_str).collect();
        Process::start("taskbell", &args, &[("TASKBELL_NAMESPACE", namespace), SLOW_HANDLER])
    }

    async fn passes(&self, probe: &str, process: &Process) -> bool {
        let request = &self.container()[probe]["httpGet"];
        assert_eq!(request["port"], self.container()["ports"][0]["name"]);
        get(process, text(&request["path"])).await.starts_with("200 ")
    }
}
