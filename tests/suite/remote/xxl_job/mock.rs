//! A mock executor. It answers like XXL-JOB's newest Java executor, and sends only what a test asks
//! for.

use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Json, Router};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::TOKEN;
use crate::process::Process;
use crate::services::eventually;
use crate::support::api::{Api, Reply};

const NAME: &str = "Job";

pub struct Mock {
    pub address: String,
    state: Arc<Mutex<MockState>>,
}

#[derive(Default)]
pub struct MockState {
    /// The path and body of each call that it has received.
    pub calls: Vec<(String, Value)>,
    /// The `jobId` of each running job.
    pub running: Vec<Value>,
    /// The log that it returns for every job.
    pub log: Vec<&'static str>,
    pub redirects_jobs_to: Option<String>,
    /// Kills get an error response, but still take effect.
    pub answers_kills_badly: bool,
    /// Every call gets an error response, as from a proxy in front of a closed port.
    pub is_closed: bool,
}

impl Mock {
    /// Starts the mock, which stops with the test's runtime.
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, state) =
            (format!("http://{}/", listener.local_addr().unwrap()), Arc::default());
        let routes = Router::new().fallback(answer).with_state(Arc::clone(&state));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { address, state }
    }

    pub fn state(&self) -> MutexGuard<'_, MockState> {
        self.state.lock().unwrap()
    }

    pub fn calls(&self, path: &str) -> Vec<Value> {
        self.state().calls.iter().filter(|call| call.0 == path).map(|call| call.1.clone()).collect()
    }

    /// Waits for the call to `path` with this number, counting from 1.
    pub async fn call(&self, path: &str, number: usize) -> Value {
        let what = format!("call {number} to {path} comes");
        eventually(&what, async || self.calls(path).get(number - 1).cloned()).await
    }

    pub fn registration(&self) -> Value {
        json!({"registryGroup": "EXECUTOR", "registryKey": NAME, "registryValue": self.address})
    }

    pub async fn register(&self, server: &Process) {
        call_server(server, "registry", self.registration()).await;
    }

    pub async fn finish(&self, server: &Process, job: &Value) {
        self.state().running.retain(|id| *id != job["jobId"]);
        let result = json!({"logId": job["logId"], "logDateTime": 0, "handleCode": 200});
        call_server(server, "callback", json!({"callbackList": [result]})).await;
    }
}

/// Posts to the server, and returns the reply's `code` and `msg`.
pub async fn post(server: &Process, path: &str, token: &str, body: String) -> String {
    let request = Api::of(server).await.request(Method::POST, &format!("/xxl-job/{path}"));
    let reply =
        Reply::to(request.header("XXL-JOB-ACCESS-TOKEN", token).body(body)).await.expect(200);
    format!("{} {}", reply["code"], reply["msg"].as_str().unwrap_or_default())
}

pub async fn call_server(server: &Process, call: &str, body: Value) {
    assert_eq!(post(server, &format!("shop/api/{call}"), TOKEN, body.to_string()).await, "200 ");
}

async fn answer(
    State(state): State<Arc<Mutex<MockState>>>,
    uri: Uri,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Response {
    let (mut state, path) = (state.lock().unwrap(), uri.path());
    state.calls.push((path.to_owned(), body.clone()));
    if state.is_closed {
        return StatusCode::BAD_GATEWAY.into_response();
    }
    let no = |message: &str| Json(json!({"code": 500, "msg": message})).into_response();
    if headers["xxl-job-access-token"] != TOKEN || headers["xxl-job-appname"] != NAME {
        return no("the token or the name is wrong");
    }
    let mut data = Value::Null;
    match (path, state.redirects_jobs_to.clone()) {
        ("/run" | "/trigger", Some(elsewhere)) => {
            return Redirect::temporary(&elsewhere).into_response();
        }
        ("/trigger", _) => state.running.push(body["jobId"].clone()),
        ("/kill", _) => {
            state.running.retain(|id| *id != body["jobId"]);
            if state.answers_kills_badly {
                return StatusCode::GATEWAY_TIMEOUT.into_response();
            }
        }
        ("/idleBeat", _) if state.running.contains(&body["jobId"]) => return no("it is running"),
        ("/idleBeat" | "/beat", _) => {}
        ("/log", _) if body["logDateTime"].is_i64() => {
            let lines = state.log.iter().skip(body["fromLineNum"].as_u64().unwrap() as usize - 1);
            let content: String = lines.flat_map(|line| [line, "\n"]).collect();
            data = json!({"toLineNum": state.log.len(), "logContent": content});
        }
        _ => return no(&format!("invalid request, uri-mapping({path}) not found.")),
    }
    Json(json!({"code": 200, "msg": "Success", "data": data})).into_response()
}
