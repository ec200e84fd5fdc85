//! An API server that is down, or whose requests are late or lose their answers.

use std::collections::HashSet;
use std::future::ready;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use futures_util::stream::try_unfold;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::cluster::Cluster;
use super::site::{HANDLER, Site};
use crate::services::{DEADLINE, Engine, eventually};

#[tokio::test]
async fn a_job_goes_on_through_a_crash_of_the_control_plane() {
    let site = Site::on(Cluster::start(), Engine::MySql).await;
    let (_server, worker) = (site.rig.server().await, site.worker(HANDLER).await);
    let pod = site.start("running", json!({})).await;
    site.logs.write(&pod, "one\ntwo\n");
    site.until_shown("log", "running", "two\n").await;

    site.cluster.stack.run(&["kill", "kubernetes"]).await;
    site.logs.write(&pod, "three\n");
    site.rig.add("new", Value::Null, json!({})).await;
    site.until_shown("why", "new", "its Job cannot be created: cannot reach the API server").await;
    // A worker can also start meanwhile.
    let other = site.worker(HANDLER).await;
    other.wait_for_log("cannot watch Kubernetes pods").await;
    site.cluster.stack.run(&["start", "kubernetes"]).await;

    site.until_shown("log", "running", "three\n").await;
    site.exit(&pod, 0).await;
    site.exit(&site.running_pod("new").await, 0).await;
    site.rig.until_all_done().await;
    assert_eq!(
        site.rig.history("running", "outcome, output").await,
        ["succeeded|one\ntwo\nthree\n"]
    );
    assert_eq!(site.rig.history("new", "outcome").await, ["succeeded"]);
    assert_eq!(site.count("create jobs 201"), 2);
    site.until_clean().await;
    assert!(!worker.log().contains(&site.token));
}

/// Passes requests on to the API server. `meddle` is called first, and says whether to lose the
/// answer.
async fn relay<F>(
    site: &Site,
    meddle: impl Fn(Method) -> F + Clone + Send + Sync + 'static,
) -> String
where
    F: Future<Output = bool> + Send + 'static,
{
    let (http, url, token) =
        (site.cluster.http.clone(), site.cluster.url.clone(), site.token.clone());
    let relay = move |method: Method, uri: Uri, mut headers: HeaderMap, body: Bytes| async move {
        let is_lost = meddle(method.clone()).await;
        headers.remove("authorization");
        let request = http.request(method, format!("{url}{uri}")).headers(headers);
        let answer = request.bearer_auth(token).body(body).send().await.unwrap();
        if is_lost {
            return (StatusCode::GATEWAY_TIMEOUT, Body::empty());
        }
        let next =
            async |mut it: reqwest::Response| it.chunk().await.map(|chunk| Some((chunk?, it)));
        (answer.status(), Body::from_stream(try_unfold(answer, next)))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, Router::new().fallback(relay)).into_future());
    format!("http://{address}")
}

#[tokio::test]
async fn a_lost_answer_makes_no_second_job() {
    let mut site = Site::new().await;
    let seen = Arc::new(Mutex::new(HashSet::from([Method::GET])));
    let lose_first_writes = move |method| ready(seen.lock().unwrap().insert(method));
    site.connect_through(&relay(&site, lose_first_writes).await);
    let (_server, _worker) = (site.rig.server().await, site.worker(HANDLER).await);
    site.exit(&site.start("t", json!({})).await, 0).await;
    site.rig.until_task("t", "3|1").await;
    assert_eq!(site.rig.history("t", "outcome").await, ["succeeded"]);
    site.until_clean().await;
    assert_eq!((site.count("create jobs 201"), site.count("create jobs 409")), (1, 1));
    assert_eq!(site.cluster.pods_created(&site.namespace), 1);
}

#[tokio::test]
async fn a_job_that_a_stale_worker_creates_never_gets_a_pod() {
    let mut site = Site::new().await;
    let (arrived, released) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
    let gates = (arrived.clone(), released.clone());
    let hold_create = move |method| {
        let (arrived, released) = gates.clone();
        async move {
            if method == Method::POST {
                arrived.notify_one();
                released.notified().await;
            }
            false
        }
    };
    site.connect_through(&relay(&site, hold_create).await);
    let (_server, stale) = (site.rig.server().await, site.worker(HANDLER).await);
    site.rig.add("t", Value::Null, json!({})).await;
    timeout(DEADLINE, arrived.notified()).await.unwrap();
    stale.signal(Signal::SIGSTOP);

    site.connect_through(&site.cluster.url.clone());
    let _successor = site.worker(HANDLER).await;
    let pod = site.running_pod("t").await;
    released.notify_one();
    let is_created = async || (site.count("create jobs 201") == 2).then_some(());
    eventually("the late request arrives", is_created).await;
    stale.signal(Signal::SIGCONT);
    eventually("its Job is swept", async || (site.list("jobs").await.len() == 1).then_some(()))
        .await;
    site.exit(&pod, 0).await;
    site.rig.until_task("t", "3|1").await;
    assert_eq!(site.rig.history("t", "outcome").await, ["lost", "succeeded"]);
    assert_eq!(site.cluster.pods_created(&site.namespace), 1);
}
