//! An HTTP reverse proxy in front of an executor, which records the server's calls. Unlike the TCP
//! proxy, it can fail one kind of call.

use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Json, Router};
use serde_json::Value;
use tokio::net::TcpListener;

use super::executor::{Library, Port};
use crate::process::Process;
use crate::services::eventually;
use crate::support::rig::Rig;
use crate::support::web;

pub struct Recorder {
    /// The address for the executor to register.
    pub address: String,
    shared: Arc<Shared>,
}

struct Shared {
    executor: Port,
    http: reqwest::Client,
    calls: Mutex<Vec<Call>>,
    faults: Mutex<Faults>,
}

#[derive(Clone)]
pub struct Call {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
}

#[derive(Clone, Default)]
pub struct Faults {
    pub redirects_jobs_to: Option<String>,
    /// Kills reach the executor, but get an error response.
    pub answers_kills_badly: bool,
    /// Swaps the paths `run` and `trigger`, so that the executor takes jobs only at the latter.
    pub renames_run: bool,
}

impl Recorder {
    /// Starts the proxy, which stops with the test's runtime.
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = format!("http://{}/", listener.local_addr().unwrap());
        let shared = Arc::new(Shared {
            executor: Port::reserve(),
            http: web::client(),
            calls: Mutex::default(),
            faults: Mutex::default(),
        });
        let routes = Router::new().fallback(forward).with_state(shared.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { address, shared }
    }

    /// Starts the executor behind the proxy.
    pub fn spawn(&self, library: Library, rig: &Rig, admins: &str) -> Process {
        library.spawn(rig, admins, &self.address, &self.shared.executor)
    }

    pub fn faults(&self) -> MutexGuard<'_, Faults> {
        self.shared.faults.lock().unwrap()
    }

    /// Returns the calls to any of these paths, oldest first.
    pub fn calls(&self, paths: &[&str]) -> Vec<Call> {
        let calls = self.shared.calls.lock().unwrap();
        calls.iter().filter(|call| paths.contains(&call.path.as_str())).cloned().collect()
    }

    /// Waits for the job with this number, counting from 1, and returns the body of its `run`.
    pub async fn job(&self, number: usize) -> Value {
        let sent = async || self.calls(&["run"]).into_iter().nth(number - 1);
        eventually(&format!("job {number} is sent"), sent).await.body
    }
}

async fn forward(
    State(shared): State<Arc<Shared>>,
    uri: Uri,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Response {
    let path = uri.path().trim_start_matches('/');
    let faults = shared.faults.lock().unwrap().clone();
    let call = Call { path: path.to_owned(), headers: headers.clone(), body: body.clone() };
    shared.calls.lock().unwrap().push(call);
    let path = match (path, &faults.redirects_jobs_to) {
        ("run", Some(elsewhere)) => return Redirect::temporary(elsewhere).into_response(),
        ("run", _) if faults.renames_run => "trigger",
        ("trigger", _) if faults.renames_run => "run",
        _ => path,
    };
    let request = shared.http.post(shared.executor.url() + path).headers(headers);
    match async { request.body(body.to_string()).send().await?.bytes().await }.await {
        Ok(_) if path == "kill" && faults.answers_kills_badly => {
            StatusCode::GATEWAY_TIMEOUT.into_response()
        }
        Ok(reply) => reply.into_response(),
        Err(_) => StatusCode::BAD_GATEWAY.into_response(),
    }
}
