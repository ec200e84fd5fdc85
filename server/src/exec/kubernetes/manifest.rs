//! Builds the Job of one attempt.

use std::time::Duration;

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::PodSpec;
use kube::api::ObjectMeta;
use taskbell::TraceContext;

use super::names::{MAIN_CONTAINER, Names};
use super::template::{Template, container_of, literal, pod_of, set_variable};
use crate::exec::payload;

/// Linux's limit for one argument, with its final NUL.
const MAX_ARGUMENT_BYTES: usize = 128 << 10;
/// Lets a worker notice a timeout first. The Job's own deadline is for when it has no worker.
const DEADLINE_MARGIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub payload: &'a str,
    pub trace: Option<&'a TraceContext>,
    pub time_left: Option<Duration>,
}

/// The Job is suspended. Whatever the template says, it has one pod that runs once, and it stays
/// until Taskbell deletes it.
pub fn build(template: &Template, names: &Names, run: Run) -> Result<Job, String> {
    if run.payload.len() >= MAX_ARGUMENT_BYTES {
        return Err(format!("cannot start a Job: {}", payload::too_long(run.payload)));
    }
    let mut job = template.job();
    pod_of(&mut job).restart_policy = Some("Never".into());
    let container = container_of(&mut job);
    container.restart_policy = None;
    container.args.get_or_insert_default().push(literal(run.payload));
    for (name, value) in run.trace.into_iter().flat_map(TraceContext::headers) {
        set_variable(container, &name.to_uppercase(), value);
    }
    let main = (MAIN_CONTAINER.to_owned(), container.name.clone());

    let JobSpec { template: mut pod, active_deadline_seconds, .. } = job.spec.unwrap_or_default();
    let mut pod_metadata = with_names(pod.metadata.unwrap_or_default(), names);
    pod_metadata.annotations.get_or_insert_default().extend([main]);
    pod.metadata = Some(pod_metadata);
    let deadline = run.time_left.map(|left| (left + DEADLINE_MARGIN).as_secs() as i64);
    let spec = JobSpec {
        template: pod,
        suspend: Some(true),
        completions: Some(1),
        parallelism: Some(1),
        backoff_limit: Some(0),
        pod_replacement_policy: Some("Failed".into()),
        active_deadline_seconds: deadline.into_iter().chain(active_deadline_seconds).min(),
        ..JobSpec::default()
    };
    let metadata = ObjectMeta { name: Some(names.job.clone()), ..with_names(job.metadata, names) };
    Ok(Job { metadata, spec: Some(spec), status: None })
}

/// Reads the payload back from a pod, or from a Job's template.
pub fn payload_of(metadata: ObjectMeta, pod: Option<PodSpec>) -> Option<String> {
    let name = metadata.annotations?.remove(MAIN_CONTAINER)?;
    let main = pod?.containers.into_iter().find(|container| container.name == name)?;
    Some(main.args?.pop()?.replace("$$", "$"))
}

/// Of the template's metadata, only the labels and annotations are kept.
fn with_names(given: ObjectMeta, names: &Names) -> ObjectMeta {
    let labels = given.labels.into_iter().flatten().chain(names.labels.clone());
    let annotations = given.annotations.into_iter().flatten().chain(names.annotations.clone());
    ObjectMeta {
        labels: Some(labels.collect()),
        annotations: Some(annotations.collect()),
        ..ObjectMeta::default()
    }
}
