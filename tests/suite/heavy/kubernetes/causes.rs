//! What `why` and the history say about a pod that does not start, or is killed.

use reqwest::Method;
use serde_json::{Value, json};

use super::site::{HANDLER, Site};
use crate::services::eventually;

const ONCE: &str = "[handlers.job]\nmax_attempts = 1\n";

async fn error_of(site: &Site, id: &str) -> String {
    site.rig.until_task(id, "4|1").await;
    site.rig.history(id, "error").await.concat()
}

/// Checks that `why` gives the cause while the task waits, and the history after it has given up.
async fn assert_waits_and_fails(site: &Site, id: &str, cause: &str) {
    site.until_shown("why", id, cause).await;
    let error = error_of(site, id).await;
    assert!(error.starts_with("it did not start within 15s: ") && error.contains(cause), "{error}");
    println!("{error}");
}

#[tokio::test]
async fn a_container_that_cannot_start_says_why() {
    let site = Site::new().await;
    let handlers = format!("{ONCE}{HANDLER}start_timeout = '15s'");
    let (_server, _worker) = (site.rig.server().await, site.worker(&handlers).await);
    let pull = "its image shop/job:1 cannot be pulled";
    let cases = [
        ("ErrImagePull", pull),
        ("ImagePullBackOff", pull),
        ("CreateContainerConfigError", "its container task cannot start"),
        ("InvalidImageName", pull),
    ];
    let check = async |(reason, cause): (&str, &str)| {
        site.rig.add(reason, Value::Null, json!({"options": {"failover": false}})).await;
        let pod = site.new_pod(reason).await;
        let state = json!({"waiting": {"reason": reason, "message": "not found"}});
        site.set_status(&pod, json!({}), state).await;
        let cause = format!("{cause}: {reason}: not found");
        if reason != "InvalidImageName" {
            site.until_shown("why", reason, &format!("It is waiting: {cause}")).await;
        }
        site.until_deleting(&pod).await;
        site.exit_for(&pod, 137, "ContainerStatusUnknown").await;
        let waited =
            if reason == "InvalidImageName" { "" } else { "it did not start within 15s: " };
        assert_eq!(error_of(&site, reason).await, format!("{waited}{cause}"));
        site.send(Method::DELETE, &format!("pods/{pod}"), json!({"gracePeriodSeconds": 0})).await;
    };
    futures_util::future::join_all(cases.map(check)).await;
    site.until_clean().await;
}

#[tokio::test]
async fn a_pod_that_fits_no_node_says_so() {
    let site = Site::new().await;
    let handlers = format!("{ONCE}{HANDLER}cpu = 64\nstart_timeout = '15s'");
    let (_server, _worker) = (site.rig.server().await, site.worker(&handlers).await);
    site.rig.add("big", Value::Null, json!({})).await;
    site.rig.add("hurried", Value::Null, json!({"options": {"timeout": "8s"}})).await;
    site.until_shown("why", "big", "It is waiting: its pod cannot be scheduled: 0/").await;
    assert_waits_and_fails(&site, "big", "1 Insufficient cpu").await;
    let timed_out = site.rig.history("hurried", "outcome, output").await.concat();
    assert!(
        timed_out.starts_with("timed_out|(it had not started: its pod cannot be"),
        "{timed_out}"
    );
    site.until_clean().await;
}

#[tokio::test]
async fn a_quota_or_a_policy_that_refuses_it_is_named() {
    let check = async |hard: Value, policy: &str, cause: &str| {
        let site = Site::new().await;
        site.create("resourcequotas", json!({"metadata": {"name": "q"}, "spec": {"hard": hard}}))
            .await;
        let is_counted =
            async || site.list("resourcequotas").await[0]["status"].get("used").map(drop);
        eventually("the quota is in force", is_counted).await;
        let labels =
            json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": policy}}});
        site.send(Method::PATCH, "", labels).await;
        let handlers = format!("{ONCE}{HANDLER}start_timeout = '15s'");
        let (_server, _worker) = (site.rig.server().await, site.worker(&handlers).await);
        site.rig.add("t", Value::Null, json!({})).await;
        assert_waits_and_fails(&site, "t", cause).await;
        site.until_clean().await;
    };
    tokio::join!(
        check(json!({"pods": 0}), "baseline", "exceeded quota: q, requested: pods=1"),
        check(
            json!({"count/jobs.batch": 0}),
            "baseline",
            "exceeded quota: q, requested: count/jobs"
        ),
        check(json!({"pods": 9}), "restricted", "violates PodSecurity"),
    );
}

#[tokio::test]
async fn a_pod_that_is_killed_says_why_and_is_not_replaced() {
    let site = Site::new().await;
    let handlers = format!("[handlers.job]\nbackoff = '1h'\n{HANDLER}memory = '64MiB'");
    let (_server, _worker) = (site.rig.server().await, site.worker(&handlers).await);

    let pod = site.start("hungry", json!({})).await;
    site.exit_for(&pod, 137, "OOMKilled").await;

    let pod = site.start("pressed", json!({})).await;
    site.logs.end(&pod);
    let status = json!({"phase": "Failed", "reason": "Evicted", "message": "The node was low."});
    site.set_status(&pod, status, json!({"terminated": {"exitCode": 0}})).await;

    let pod = site.start("drained", json!({})).await;
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    site.create(&format!("pods/{pod}/eviction"), eviction).await;
    site.obey_deletion(&pod).await;

    let pod = site.start("deleted", json!({"options": {"failover": false}})).await;
    site.send(Method::DELETE, &format!("pods/{pod}"), json!({})).await;
    site.obey_deletion(&pod).await;

    for (id, cause) in [
        ("hungry", "its container was killed for memory (OOMKilled), with a limit of 64Mi"),
        ("pressed", "its pod was evicted: The node was low."),
        ("drained", "its pod was evicted: EvictionByEvictionAPI"),
        ("deleted", "its pod was deleted, and failover is off"),
    ] {
        site.until_shown(
            "why",
            id,
            &format!("failed{}: {cause}", if id == "deleted" { " permanently" } else { "" }),
        )
        .await;
        assert!(site.rig.history(id, "error").await.concat().starts_with(cause));
    }
    site.until_clean().await;
    assert_eq!(site.cluster.pods_created(&site.namespace), 4);
}

#[tokio::test]
async fn a_success_counts_though_its_sidecars_outlast_the_timeout() {
    let site = Site::new().await;
    let (_server, _worker) = (site.rig.server().await, site.worker(HANDLER).await);
    let pod = site.start("t", json!({"options": {"timeout": "8s"}})).await;
    site.set_status(&pod, json!({}), json!({"terminated": {"exitCode": 0}})).await;
    site.until_shown("why", "t", "its pod has not stopped yet").await;
    site.exit(&pod, 0).await;
    site.rig.until_task("t", "3|1").await;
    assert_eq!(site.rig.history("t", "outcome").await, ["succeeded"]);
}
