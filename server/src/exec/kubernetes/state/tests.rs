use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::super::names::MAIN_CONTAINER;
use super::*;

fn pod(phase: &str, state: Value) -> Value {
    json!({
        "metadata": {"name": "p", "annotations": {MAIN_CONTAINER: "task"}},
        "spec": {"containers": [{"name": "task"}]},
        "status": {"phase": phase, "containerStatuses": [{"name": "task", "image": "x", "state": state}]},
    })
}

fn exit(code: i32, second: u32) -> Value {
    json!({"terminated": {"exitCode": code, "finishedAt": format!("2030-01-01T00:00:{second}Z")}})
}

fn view(pod: Value) -> View {
    let pod: Pod = serde_json::from_value(pod).unwrap();
    View { job: None, pods: vec![(&pod).into()], warning: Some("FailedMount: no volume".into()) }
}

fn job(job: Value) -> View {
    let job: Job = serde_json::from_value(job).unwrap();
    View { job: Some((&job).into()), ..View::default() }
}

#[test]
fn exiting_with_zero_after_a_deletion_is_no_success() {
    let deleted_at_20 = |exited_at| {
        let mut pod = pod("Succeeded", exit(0, exited_at));
        pod["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:50Z".into();
        pod["metadata"]["deletionGracePeriodSeconds"] = 30.into();
        view(pod).state()
    };
    assert_eq!(deleted_at_20(19), State::Succeeded);
    assert_eq!(deleted_at_20(20), State::Disrupted("its pod was deleted".into()));
}

#[test]
fn an_exit_counts_when_the_pod_has_ended_or_an_injected_container_keeps_it_running() {
    let mut pod = pod("Running", exit(3, 10));
    assert_eq!(view(pod.clone()).state(), State::Running);
    pod["spec"]["containers"] = json!([{"name": "proxy"}, {"name": "task"}]);
    assert_eq!(
        view(pod.clone()).state(),
        State::Failed("its container exited with status 3".into())
    );
    assert!(view(pod).has_stopped());
}

#[test]
fn an_eviction_that_did_not_happen_is_ignored() {
    let mut pod = pod("Running", json!({"running": {}}));
    pod["status"]["conditions"] = json!([{"type": "DisruptionTarget", "status": "True"}]);
    assert_eq!(view(pod).state(), State::Running);
}

#[test]
fn an_event_explains_a_wait_only_if_the_status_does_not() {
    let waiting = |reason| view(pod("Pending", json!({"waiting": {"reason": reason}}))).state();
    let expected = "its pod is starting: FailedMount: no volume";
    assert_eq!(waiting("ContainerCreating"), State::Waiting(expected.into()));
    let expected = "its image x cannot be pulled: ErrImagePull";
    assert_eq!(waiting("ErrImagePull"), State::Waiting(expected.into()));
}

#[test]
fn a_failed_init_container_is_named() {
    let mut pod = pod("Failed", json!({"waiting": {"reason": "PodInitializing"}}));
    pod["status"]["initContainerStatuses"] = json!([{"name": "fetch", "state": exit(2, 10)}]);
    let expected = "its init container fetch exited with status 2";
    assert_eq!(view(pod).state(), State::Unstartable(expected.into()));
}

#[test]
fn without_a_pod_the_job_decides() {
    let ended = |kind| job(json!({"status": {"conditions": [{"type": kind, "status": "True"}]}}));
    assert_eq!(ended("Complete").state(), State::Succeeded);
    assert_eq!(ended("Failed").state(), State::Disrupted("its Job failed".into()));
    assert!(ended("Failed").has_stopped() && View::default().has_stopped());

    let mut suspended = json!({"spec": {"suspend": true, "template": {}}});
    assert!(matches!(job(suspended.clone()).state(), State::Waiting(_)));
    suspended["metadata"] = json!({"annotations": {STARTED_BY: "w"}});
    assert_eq!(job(suspended.clone()).state(), State::Disrupted("its Job was suspended".into()));
    assert!(!job(suspended).has_stopped());
}
