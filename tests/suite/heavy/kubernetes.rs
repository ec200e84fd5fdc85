//! Runs as Kubernetes Jobs, against a real API server, controller manager and scheduler. Workers
//! have only the Role in `deploy/kubernetes-jobs.yaml`.

mod causes;
mod cluster;
mod doctor;
mod logs;
mod outages;
mod site;
mod stopping;
mod takeover;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use self::cluster::text;
use self::site::{HANDLER, Site, manifest, name_of};
use crate::services::{Engine, eventually};
use crate::support::rig::{Rig, ids};

#[tokio::test]
async fn a_run_is_one_job_with_its_payload_and_log_and_uses_every_rule() {
    let site = Site::new().await;
    let handlers =
        "[handlers.order.sync.kubernetes]\nimage = 'shop/job:1'\ncommand = ['sync', '-v']
        cpu = '500m'\nmemory = '256MiB'\nenv = ['REGION=north']";
    let (_server, _worker) = (site.rig.server().await, site.worker(handlers).await);
    let id = "订单/7 $(SECRET)";
    let data =
        json!({"image": "other", "a": "$(SECRET)", "b": "$$(SECRET)", "c": "$".repeat(50_000)});
    site.rig.add(id, data.clone(), json!({"type": "Order.Sync"})).await;
    let pod = site.running_pod(id).await;

    let spec = site.pods_of(id).await[0]["spec"].take();
    let container = &spec["containers"][0];
    assert_eq!(container["image"], "shop/job:1");
    assert_eq!(container["command"], json!(["sync", "-v"]));
    assert_eq!(container["env"], json!([{"name": "REGION", "value": "north"}]));
    let amounts = json!({"cpu": "500m", "memory": "256Mi"});
    assert_eq!(container["resources"], json!({"limits": amounts, "requests": amounts}));
    assert!(spec["volumes"].is_null(), "the pod has a token: {}", spec["volumes"]);
    // A kubelet turns `$$` into `$`, and expands variables only at a `$` that is left over.
    let argument = text(&container["args"][0]);
    assert!(!argument.replace("$$", "").contains('$'));
    let payload: Value = serde_json::from_str(&argument.replace("$$", "$")).unwrap();
    assert!(payload["taskId"] == id && payload["data"] == data);

    site.logs.write(&pod, "first 订单\n");
    site.until_shown("log", id, "first 订单\n").await;
    let job = name_of(&site.list("jobs").await[0]);
    assert!(job.starts_with("tb-order-sync-"), "{job}");
    site.until_shown("why", id, &format!("Its Kubernetes Job is {}/{job}.", site.namespace)).await;
    site.logs.write(&pod, "last");
    site.exit(&pod, 0).await;
    site.rig.until_task(id, "3|1").await;
    assert_eq!(site.rig.history(id, "outcome, output").await, ["succeeded|first 订单\nlast"]);
    site.until_clean().await;
    assert_eq!(site.count("create jobs"), 1);

    let requests = site.cluster.requests(&site.namespace);
    let used =
        BTreeSet::from_iter(requests.iter().map(|it| it.rsplit_once(' ').unwrap().0.to_owned()));
    let rules = manifest()[1]["rules"].take();
    let granted = rules.as_array().unwrap().iter().flat_map(|rule| {
        let verbs = rule["verbs"].as_array().unwrap().iter();
        verbs.map(|verb| format!("{} {}", text(verb), text(&rule["resources"][0])))
    });
    assert_eq!(used, granted.collect());
}

#[tokio::test]
async fn a_template_gives_the_pod_but_kubernetes_never_retries_it() {
    let site = Site::new().await;
    let template = "apiVersion: batch/v1\nkind: Job\nspec:
  backoffLimit: 6
  ttlSecondsAfterFinished: 0
  template:
    metadata: { labels: { team: books } }
    spec:
      restartPolicy: OnFailure
      containers: [{ name: task, image: 'shop/job:1', args: [--full] }]";
    site.rig.file("job.yaml", template);
    let handlers = "[handlers.job]\nbackoff = '10ms'\nkubernetes.template = 'job.yaml'";
    let (_server, _worker) = (site.rig.server().await, site.worker(handlers).await);
    let first = site.start("t", json!({})).await;
    let pod = site.pods_of("t").await.remove(0);
    assert_eq!(pod["metadata"]["labels"]["team"], "books");
    assert_eq!(pod["spec"]["restartPolicy"], "Never");
    assert_eq!(pod["spec"]["containers"][0]["args"][0], "--full");

    site.logs.write(&first, "working\ndisk full\n");
    site.exit(&first, 3).await;
    let second = site.running_pod("t").await;
    assert_eq!(Vec::from_iter(site.list("pods").await.iter().map(name_of)), [second.as_str()]);
    site.exit(&second, 0).await;
    site.rig.until_task("t", "3|1").await;
    let expected = ["failed|its container exited with status 3: disk full", "succeeded|-"];
    assert_eq!(site.rig.history("t", "outcome, COALESCE(error, '-')").await, expected);
    assert_eq!(site.count("create jobs 201"), 2);
}

#[tokio::test]
async fn apps_and_databases_in_one_namespace_leave_each_others_jobs_alone() {
    let site = Site::new().await;
    let namespace = || site.rig.namespace.clone();
    let rigs = [
        &site.rig,
        &Rig { app: "books".into(), namespace: namespace(), ..Rig::mysql().await },
        &Rig::mysql().await,
        // This one differs from the first only in its database.
        &Rig { namespace: namespace(), ..Rig::new(Engine::Sqlite).await },
    ];
    let (mut processes, mut pods) = (Vec::new(), Vec::new());
    for rig in rigs {
        processes.push((rig.server().await, site.worker_of(rig, HANDLER).await));
        rig.add("same", Value::Null, json!({})).await;
        pods.push(site.running_pod("same").await);
    }
    // Each Job that is gone has had a sweep, which saw the others too.
    for (index, (rig, pod)) in rigs.iter().zip(&pods).enumerate() {
        assert!(!site.is_deleting(pod).await);
        site.exit(pod, 0).await;
        let is_swept = async || (site.list("jobs").await.len() == 3 - index).then_some(());
        eventually("the Job is deleted", is_swept).await;
        assert_eq!(rig.history("same", "outcome").await, ["succeeded"]);
    }
}

#[tokio::test]
async fn hundreds_of_runs_share_three_watches() {
    const RUNS: usize = 200;
    let mut site = Site::new().await;
    (site.rig.top_settings, site.rig.lease) = (format!("slots = {}", 2 * RUNS), "30s");
    let (_server, _worker) = (site.rig.server().await, site.worker(HANDLER).await);
    site.rig.add_many(ids("t", RUNS), Value::Null, json!({})).await;
    let bound = format!("pods?fieldSelector=spec.nodeName={}", site.namespace);
    let all = async || Some(site.list(&bound).await).filter(|pods| pods.len() == RUNS);
    let pods = Vec::from_iter(eventually("every run has a pod", all).await.iter().map(name_of));
    for pod in &pods {
        site.run(pod).await;
    }
    let is_followed = async || (site.count("get pods/log") >= RUNS).then_some(());
    eventually("every log is followed", is_followed).await;
    for pod in &pods {
        site.exit(pod, 0).await;
    }
    site.rig.until_all_done().await;
    site.until_clean().await;

    let kinds = ["create jobs", "patch jobs", "delete jobs", "list", "get pods/log", "watch", ""];
    println!("requests for {RUNS} runs: {:?}", kinds.map(|kind| (kind, site.count(kind))));
    assert_eq!(site.count("create jobs"), RUNS);
    // Each watch is renewed once a minute. A log that ends before its pod does is opened again.
    assert!(site.count("watch") <= 15 && site.count("") - site.count("get pods/log") <= 7 * RUNS);
}
