//! XXL-JOB executors as real processes: an old and a new release of xxl-job-core, and pyxxl.

/// Runs each case with both releases of the Java executor, and with pyxxl if it is marked so.
macro_rules! on_each_executor {
    ($($case:ident $(+ $pyxxl:ident)?),+ $(,)?) => {$(
        mod $case {
            use crate::remote::xxl_job::executor::Library;

            #[tokio::test]
            async fn old_java() {
                super::$case(Library::OldJava).await;
            }

            #[tokio::test]
            async fn new_java() {
                super::$case(Library::NewJava).await;
            }

            $(#[tokio::test]
            async fn $pyxxl() {
                super::$case(Library::Pyxxl).await;
            })?
        }
    )+};
}

mod endings;
pub mod executor;
mod prefix;
mod recorder;
mod refusals;
mod stops;
mod takeover;

use std::sync::LazyLock;

use reqwest::Method;
use serde_json::{Value, json};

use crate::process::Process;
use crate::services::{Engine, unique_name};
use crate::support::api::{Api, Reply};
use crate::support::rig::Rig;

/// Random, because a Java executor listens on every interface, and runs scripts for whoever has its
/// token.
static TOKEN: LazyLock<String> =
    LazyLock::new(|| format!("the shop's {} {}", unique_name(), unique_name()));
const LIVE_WORKERS: &str =
    "SELECT COUNT(*) FROM TaskWorker WHERE aliveUntil > heartbeatAt AND NOT stopping";

fn settings(executors: &str) -> String {
    format!("[apps.shop.xxl_job]\naccess_token = \"{}\"\nexecutors = '{executors}'\n", *TOKEN)
}

pub async fn rig(engine: Engine, lease: &'static str) -> Rig {
    Rig { app_settings: settings("127.0.0.1"), lease, ..Rig::new(engine).await }
}

/// The URL that executors take as their admin's.
async fn admin_url(server: &Process) -> String {
    format!("{}/xxl-job/shop", Api::of(server).await.origin)
}

/// Posts to the server, and returns the reply's `code` and `msg`.
async fn post(server: &Process, path: &str, token: &str, body: String) -> String {
    let request = Api::of(server).await.request(Method::POST, &format!("/xxl-job/{path}"));
    let reply =
        Reply::to(request.header("XXL-JOB-ACCESS-TOKEN", token).body(body)).await.expect(200);
    format!("{} {}", reply["code"], reply["msg"].as_str().unwrap_or_default())
}

fn registration(address: &str) -> String {
    json!({"registryGroup": "EXECUTOR", "registryKey": "Job", "registryValue": address}).to_string()
}

fn waits_for(gates: &str) -> Value {
    json!({"handler": "wait", "param": gates})
}

/// Makes a Java executor resend its failed callbacks now, instead of within 30 seconds.
async fn resend_callbacks(rig: &Rig) {
    rig.add("resend", json!({"handler": "resend"}), json!({})).await;
    until_history(rig, "resend", "outcome", &["succeeded"]).await;
}

async fn until_history(rig: &Rig, id: &str, columns: &str, expected: &[&str]) {
    let query = format!("SELECT {columns} FROM TaskHistory WHERE taskId = '{id}' ORDER BY id");
    rig.until(&query, expected).await;
}

/// Waits until the output of the task's current attempt matches a pattern of `LIKE`.
async fn until_output(rig: &Rig, id: &str, pattern: &str) {
    let query =
        format!("SELECT taskId FROM TaskRun WHERE taskId = '{id}' AND output LIKE '{pattern}'");
    rig.until(&query, &[id]).await;
}
