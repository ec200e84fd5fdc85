//! The fixture: an app, and a Kubernetes namespace with the objects of `deploy/` and a node of its
//! own. The node has no kubelet, so a test writes each pod's status as one would.

use std::sync::Arc;

use config::{FileFormat, Format};
use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};

use super::cluster::{Cluster, text};
use super::logs::LogServer;
use crate::process::{Process, taskbell};
use crate::services::{Engine, eventually, unique_name};
use crate::support::command_worker::worker_with;
use crate::support::rig::Rig;

const MANIFEST: &str = include_str!("../../../../deploy/kubernetes-jobs.yaml");
pub const HANDLER: &str = "[handlers.job.kubernetes]\nimage = 'shop/job:1'\n";

pub struct Site {
    pub rig: Rig,
    pub cluster: Arc<Cluster>,
    pub namespace: String,
    pub logs: LogServer,
    /// The worker's, with the token of its service account.
    pub kubeconfig: String,
    pub token: String,
}

impl Site {
    pub async fn new() -> Self {
        Self::on(Cluster::shared(), Engine::MySql).await
    }

    pub async fn on(cluster: Arc<Cluster>, engine: Engine) -> Self {
        let mut site = Self {
            rig: Rig { lease: "4s", ..Rig::new(engine).await },
            namespace: unique_name().replace('_', "-"),
            logs: LogServer::start(&cluster.folder),
            cluster,
            kubeconfig: String::new(),
            token: String::new(),
        };
        let name = &site.namespace;
        let own_node =
            json!({"scheduler.alpha.kubernetes.io/node-selector": format!("site={name}")});
        let namespace = json!({"metadata": {"name": name, "annotations": own_node}});
        site.cluster.send(Method::POST, "/api/v1/namespaces", namespace).await;
        let node = json!({
            "metadata": {"name": name, "labels": {"site": name}},
            "status": {
                "allocatable": {"cpu": "4", "memory": "8Gi", "pods": "1000"},
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": site.logs.port}},
            },
        });
        site.cluster.send(Method::POST, "/api/v1/nodes", node).await;
        for object in manifest() {
            site.create(&format!("{}s", text(&object["kind"]).to_lowercase()), object).await;
        }
        let token = site.create("serviceaccounts/taskbell-worker/token", json!({"spec": {}})).await;
        site.token = text(&token["status"]["token"]);
        site.connect_through(&site.cluster.url.clone());
        site
    }

    /// Makes the workers that start from now on use this address for the API server.
    pub fn connect_through(&mut self, url: &str) {
        let ca = self.cluster.folder.join("ca.pem");
        let context = json!({"cluster": "a", "user": "a", "namespace": self.namespace});
        let config = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": context}],
            "users": [{"name": "a", "user": {"token": self.token}}],
            "clusters": [{"name": "a", "cluster": {"server": url, "certificate-authority": ca}}],
        });
        self.kubeconfig = self.rig.file("kubeconfig", config.to_string());
    }

    pub async fn worker(&self, handlers: &str) -> Process {
        self.worker_of(&self.rig, handlers).await
    }

    pub async fn worker_of(&self, rig: &Rig, handlers: &str) -> Process {
        worker_with(rig, handlers, &[], &[("KUBECONFIG", &self.kubeconfig)]).await
    }

    pub async fn send(&self, method: Method, path: &str, body: Value) -> Value {
        self.cluster.send(method, &self.path(path), body).await
    }

    pub async fn create(&self, path: &str, object: Value) -> Value {
        self.send(Method::POST, path, object).await
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        self.cluster.list(&self.path(path)).await
    }

    fn path(&self, path: &str) -> String {
        let group = match path {
            _ if path.starts_with("jobs") => "apis/batch",
            _ if path.starts_with("role") => "apis/rbac.authorization.k8s.io",
            _ => "api",
        };
        format!("/{group}/v1/namespaces/{}/{path}", self.namespace)
    }

    /// How many of the workers' requests start like this, as in `create jobs 201`.
    pub fn count(&self, request: &str) -> usize {
        self.cluster.requests(&self.namespace).iter().filter(|it| it.starts_with(request)).count()
    }

    pub async fn pods_of(&self, task: &str) -> Vec<Value> {
        let mut pods = self.list("pods").await;
        pods.retain(|pod| pod["metadata"]["annotations"]["taskbell/task"] == task);
        pods
    }

    /// Waits for a pod of the task that has a node and no status yet, and returns its name.
    pub async fn new_pod(&self, task: &str) -> String {
        let is_new = |pod: &&Value| {
            pod["spec"]["nodeName"].is_string() && pod["status"]["containerStatuses"].is_null()
        };
        let find = async || self.pods_of(task).await.iter().find(is_new).map(name_of);
        eventually(&format!("{task} has a new pod"), find).await
    }

    pub async fn running_pod(&self, task: &str) -> String {
        let pod = self.new_pod(task).await;
        self.run(&pod).await;
        pod
    }

    /// Adds a task, and returns its pod once that runs.
    pub async fn start(&self, task: &str, columns: Value) -> String {
        self.rig.add(task, Value::Null, columns).await;
        self.running_pod(task).await
    }

    pub async fn run(&self, pod: &str) {
        self.set_status(pod, json!({"phase": "Running"}), json!({"running": {}})).await;
    }

    pub async fn set_status(&self, pod: &str, mut status: Value, state: Value) {
        status["containerStatuses"] =
            json!([{"name": "task", "image": "shop/job:1", "state": state}]);
        self.send(Method::PATCH, &format!("pods/{pod}/status"), json!({"status": status})).await;
    }

    pub async fn exit(&self, pod: &str, code: i32) {
        self.exit_for(pod, code, "Completed").await;
    }

    pub async fn exit_for(&self, pod: &str, code: i32, reason: &str) {
        self.logs.end(pod);
        let phase = if code == 0 { "Succeeded" } else { "Failed" };
        let exit = json!({"exitCode": code, "reason": reason, "finishedAt": Timestamp::now()});
        self.set_status(pod, json!({"phase": phase}), json!({"terminated": exit})).await;
    }

    pub async fn is_deleting(&self, pod: &str) -> bool {
        let pod = self.send(Method::GET, &format!("pods/{pod}"), json!({})).await;
        pod["metadata"]["deletionTimestamp"].is_string()
    }

    pub async fn until_deleting(&self, pod: &str) {
        eventually("the pod is told to stop", async || self.is_deleting(pod).await.then_some(()))
            .await;
    }

    /// Waits until the pod is told to stop, and ends it as a program that exits with 0 on SIGTERM.
    pub async fn obey_deletion(&self, pod: &str) {
        self.until_deleting(pod).await;
        self.exit(pod, 0).await;
        self.send(Method::DELETE, &format!("pods/{pod}"), json!({"gracePeriodSeconds": 0})).await;
    }

    pub async fn until_clean(&self) {
        let is_clean =
            async || self.list("jobs").await.is_empty() && self.list("pods").await.is_empty();
        eventually("no Job or pod is left", async || is_clean().await.then_some(())).await;
    }

    /// Runs `taskbell task COMMAND ID`, and returns its output.
    pub async fn task(&self, command: &str, id: &str) -> String {
        let config = self.rig.folder.join("taskbell.toml");
        taskbell(&["task", command, id, "--config", config.to_str().unwrap()]).await.stdout
    }

    pub async fn until_shown(&self, command: &str, id: &str, text: &str) -> String {
        let shown = async || Some(self.task(command, id).await).filter(|it| it.contains(text));
        eventually(&format!("`task {command} {id}` shows {text:?}"), shown).await
    }
}

pub fn name_of(object: &Value) -> String {
    text(&object["metadata"]["name"])
}

pub fn manifest() -> Vec<Value> {
    let parse = |text| {
        let table = FileFormat::Yaml.parse(None, text).unwrap();
        config::Value::new(None, table).try_deserialize().unwrap()
    };
    MANIFEST.split("\n---\n").map(parse).collect()
}
