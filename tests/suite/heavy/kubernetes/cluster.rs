//! A control plane, and an administrator's client for it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use reqwest::{Certificate, Client, Method};
use serde_json::{Value, json};

use crate::support::own_stack::OwnStack;

pub struct Cluster {
    pub stack: OwnStack,
    /// Holds the certificates and the audit log.
    pub folder: PathBuf,
    pub url: String,
    pub http: Client,
    token: String,
}

impl Cluster {
    pub fn start() -> Arc<Self> {
        #[allow(deprecated, reason = "the provider that the product uses")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let (stack, [path]) = OwnStack::start(&[], ["kubernetes"]);
        let config: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        let folder = Path::new(&path).parent().unwrap().to_owned();
        let ca = Certificate::from_pem(&std::fs::read(folder.join("ca.pem")).unwrap()).unwrap();
        // A connection must not outlive the runtime of the test that opened it.
        let http = Client::builder().no_proxy().pool_max_idle_per_host(0).tls_certs_only([ca]);
        Arc::new(Self {
            stack,
            folder,
            url: text(&config["clusters"][0]["cluster"]["server"]),
            http: http.build().unwrap(),
            token: text(&config["users"][0]["user"]["token"]),
        })
    }

    /// The cluster of all the tests that are running and do not stop it.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Cluster>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let cluster = shared.upgrade().unwrap_or_else(Self::start);
        *shared = Arc::downgrade(&cluster);
        cluster
    }

    pub async fn send(&self, method: Method, path: &str, body: Value) -> Value {
        let kind = if method == Method::PATCH { "merge-patch+json" } else { "json" };
        let request = self.http.request(method, format!("{}{path}", self.url));
        let request = request.bearer_auth(&self.token);
        let request = request.header("content-type", format!("application/{kind}"));
        let response = request.body(body.to_string()).send().await.unwrap();
        let (status, answer) = (response.status(), response.text().await.unwrap());
        assert!(status.is_success(), "{path}: {answer}");
        serde_json::from_str(&answer).unwrap()
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.send(Method::GET, path, json!({})).await["items"].take())
            .unwrap()
    }

    pub fn pods_created(&self, namespace: &str) -> usize {
        let log = std::fs::read_to_string(self.folder.join("audit.log")).unwrap();
        let is_creation = |line: &&str| {
            line.contains(&format!("/namespaces/{namespace}/pods\""))
                && line.contains(r#""code":201"#)
        };
        log.lines().filter(is_creation).count()
    }

    /// The requests that a namespace's service accounts have made, as `verb resource code`.
    pub fn requests(&self, namespace: &str) -> Vec<String> {
        let log = std::fs::read_to_string(self.folder.join("audit.log")).unwrap();
        let account = format!("system:serviceaccount:{namespace}:");
        let mut seen = std::collections::HashSet::new();
        let own = log.lines().filter(|line| line.contains(&account));
        let events = own.filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let describe = |event: Value| {
            let path = ["resource", "subresource"].map(|key| event["objectRef"][key].as_str());
            let path = Vec::from_iter(path.into_iter().flatten()).join("/");
            format!("{} {path} {}", text(&event["verb"]), event["responseStatus"]["code"])
        };
        events.filter(|event| seen.insert(text(&event["auditID"]))).map(describe).collect()
    }
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).to_owned()
}
