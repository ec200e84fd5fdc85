//! Starts headless Chromium and drives it through WebDriver.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::services::eventually;
use crate::support::web;

/// The browser's zone is not UTC, so that tests notice a time that is not converted.
pub const ZONE: &str = "Asia/Shanghai";

/// Starts chromedriver, and kills its process group, including the browser, when standard input
/// closes. That also happens if the tests are killed and no destructor runs.
const SUPERVISOR: &str = "(chromedriver --port=0; echo driver ended) & read -r _; kill -KILL 0";

const FLAGS: [&str; 10] = [
    // Make Back reload the page. That is the harder case, and a browser may always do it.
    "--disable-back-forward-cache",
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--window-size=1280,900",
];

pub struct Driver {
    url: String,
    http: reqwest::Client,
    supervisor: Child,
    /// Holds the profile and everything else that the browser writes.
    folder: TempDir,
}

impl Driver {
    pub async fn start() -> Self {
        taskbell_tests::machine::share().await;
        let folder = tempfile::tempdir().unwrap();
        let log = File::create(folder.path().join("log")).unwrap();
        let supervisor = (Command::new("sh").args(["-c", SUPERVISOR]).process_group(0))
            .envs(["TMPDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"].map(|name| (name, folder.path())))
            .envs([("TZ", ZONE), ("LANGUAGE", "en_US")])
            .stdin(Stdio::piped())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        let mut driver = Self { url: String::new(), http: web::client(), supervisor, folder };
        let port = eventually("chromedriver listens", async || driver.port()).await;
        driver.url = format!("http://127.0.0.1:{port}/session");

        // Chromium refuses to start its sandbox as root.
        let as_root = nix::unistd::geteuid().is_root().then_some("--no-sandbox");
        let wanted = json!({
            "goog:chromeOptions": {"args": Vec::from_iter(FLAGS.into_iter().chain(as_root))},
            "goog:loggingPrefs": {"browser": "WARNING"},
            "unhandledPromptBehavior": "ignore",
        });
        let session = driver.post("", json!({"capabilities": {"alwaysMatch": wanted}})).await;
        driver.url += &format!("/{}", session.unwrap()["sessionId"].as_str().unwrap());
        driver
    }

    fn port(&self) -> Option<u16> {
        let log = std::fs::read_to_string(self.folder.path().join("log")).unwrap();
        assert!(!log.contains("driver ended"), "scripts/test installs chromedriver: {log}");
        log.split_once("successfully on port ")?.1.split_once('.')?.0.parse().ok()
    }

    pub async fn get(&self, path: &str) -> Result<Value, String> {
        self.send(Method::GET, path, String::new()).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Result<Value, String> {
        self.send(Method::POST, path, body.to_string()).await
    }

    async fn send(&self, method: Method, path: &str, body: String) -> Result<Value, String> {
        let request = self.http.request(method, format!("{}{path}", self.url)).body(body);
        let response = request.send().await.unwrap();
        let is_success = response.status().is_success();
        let mut answer: Value = serde_json::from_str(&response.text().await.unwrap()).unwrap();
        let value = answer["value"].take();
        if is_success { Ok(value) } else { Err(value["message"].to_string()) }
    }

    /// Returns the WebDriver path of the first element that matches.
    pub async fn find(&self, xpath: &str) -> Result<String, String> {
        let found = self.post("/element", json!({"using": "xpath", "value": xpath})).await?;
        let id = found.as_object().and_then(|fields| fields.values().next()?.as_str());
        Ok(format!("/element/{}", id.unwrap()))
    }

    /// Runs JavaScript in the page. The script can call `all(xpath)`, and gets its argument as
    /// `it`.
    pub async fn run(&self, script: &str, argument: &str) -> Result<Value, String> {
        let script = format!(
            "const [it] = arguments;
            const all = (xpath) => {{
                const found = document.evaluate(xpath, document, null, XPathResult.ORDERED_NODE_SNAPSHOT_TYPE);
                return Array.from({{ length: found.snapshotLength }}, (_, at) => found.snapshotItem(at));
            }};
            {script}"
        );
        self.post("/execute/sync", json!({"script": script, "args": [argument]})).await
    }

    pub async fn devtools(&self, command: &str, params: Value) {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": params})).await.unwrap();
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // `wait` first closes the script's standard input, which stops the browser.
        let _ = self.supervisor.wait();
    }
}
