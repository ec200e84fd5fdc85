//! The requests and the watches of one Kubernetes namespace.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Instant;

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use serde_json::json;
use taskbell_backends::backoff::Backoff;

use super::cluster::{Cluster, request, status_code};
use super::manifest::payload_of;
use super::names::{JOB, NAME_PREFIX, STARTED_BY};
use super::state::{JobFacts, PodFacts, View};
use super::watch::Watched;

pub const NOT_FOUND: u16 = 404;
pub const CONFLICT: u16 = 409;

/// When it was last seen, and its text.
type Warning = (Option<Timestamp>, String);

pub struct Namespace {
    pub name: String,
    pub app: String,
    pub pods: Api<Pod>,
    jobs: Api<Job>,
    events: Api<Event>,
    seen_jobs: Watched<Job, JobFacts>,
    seen_pods: Watched<Pod, PodFacts>,
    seen_warnings: Watched<Event, Warning>,
    /// The Jobs of this worker's recent attempts, and when it stopped watching each.
    pub attended: Mutex<HashMap<String, Option<Instant>>>,
}

impl Namespace {
    pub fn new(cluster: &Cluster, name: &str, app: &str) -> Self {
        Self {
            name: name.to_owned(),
            app: app.to_owned(),
            pods: Api::namespaced(cluster.client.clone(), name),
            jobs: Api::namespaced(cluster.client.clone(), name),
            events: Api::namespaced(cluster.client.clone(), name),
            seen_jobs: Watched::new(|job| Some((job.name_any(), job.into()))),
            seen_pods: Watched::new(|pod| Some((pod.labels().get(JOB)?.clone(), pod.into()))),
            seen_warnings: Watched::new(warning),
            attended: Mutex::default(),
        }
    }

    /// Runs until it is dropped.
    pub async fn keep_watching(&self, selector: &str) {
        let own = ListParams::default().labels(selector);
        let warnings = ListParams::default().fields("type=Warning");
        let backoff = |job| Backoff::new(&self.app, job);
        tokio::join!(
            self.seen_jobs.keep(&self.jobs, own.clone(), backoff("watch Kubernetes Jobs")),
            self.seen_pods.keep(&self.pods, own, backoff("watch Kubernetes pods")),
            self.seen_warnings.keep(&self.events, warnings, backoff("watch Kubernetes events")),
        );
    }

    pub fn seen_jobs(&self) -> Vec<JobFacts> {
        self.seen_jobs.all()
    }

    /// What the watches have seen. They may lag, so something that is missing here may exist.
    pub fn seen(&self, job: &str) -> View {
        View {
            job: self.seen_jobs.of_job(job).pop(),
            pods: self.seen_pods.of_job(job),
            warning: self.seen_warnings.of_job(job).into_iter().max().map(|(_, text)| text),
        }
    }

    /// Resolves once [`seen`](Self::seen) differs from `last`.
    pub async fn changed(&self, job: &str, last: &View) {
        loop {
            let changes =
                (self.seen_jobs.changed(), self.seen_pods.changed(), self.seen_warnings.changed());
            if self.seen(job) != *last {
                return;
            }
            tokio::select! {
                () = changes.0 => {}
                () = changes.1 => {}
                () = changes.2 => {}
            }
        }
    }

    /// Asks the API server. The Job is read first, so that a pod which it gets meanwhile is seen.
    pub async fn read(&self, job: &str) -> kube::Result<View> {
        let found = self.job(job).await?.as_ref().map(JobFacts::from);
        let pods = self.pods_of(job).await?.iter().map(PodFacts::from).collect();
        Ok(View { job: found, pods, ..self.seen(job) })
    }

    /// The payload that a Job was given. Its pod may outlast it.
    pub async fn payload(&self, job: &str) -> kube::Result<Option<String>> {
        Ok(match self.job(job).await?.and_then(|job| job.spec) {
            Some(JobSpec { template, .. }) => {
                payload_of(template.metadata.unwrap_or_default(), template.spec)
            }
            None => {
                self.pods_of(job).await?.pop().and_then(|pod| payload_of(pod.metadata, pod.spec))
            }
        })
    }

    /// A list by name spares the Role a verb.
    async fn job(&self, name: &str) -> kube::Result<Option<Job>> {
        let by_name = ListParams::default().fields(&format!("metadata.name={name}"));
        Ok(request(self.jobs.list(&by_name)).await?.items.pop())
    }

    async fn pods_of(&self, job: &str) -> kube::Result<Vec<Pod>> {
        let of_job = ListParams::default().labels(&format!("{JOB}={job}"));
        Ok(request(self.pods.list(&of_job)).await?.items)
    }

    pub async fn list(&self, selector: &str) -> kube::Result<Vec<JobFacts>> {
        let jobs = request(self.jobs.list(&ListParams::default().labels(selector))).await?;
        Ok(jobs.iter().map(JobFacts::from).collect())
    }

    /// A Job of that name can only come from an earlier try whose answer was lost.
    pub async fn create(&self, job: &Job) -> kube::Result<()> {
        match request(self.jobs.create(&PostParams::default(), job)).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            answer => answer.map(drop),
        }
    }

    /// Lets a Job start, if `resume` is set. In any case it changes the Job's version, which makes
    /// an earlier worker's [`delete`](Self::delete) fail.
    pub async fn claim(&self, job: &str, resume: bool) -> kube::Result<()> {
        let by = format!("{} at {}", gethostname::gethostname().display(), Timestamp::now());
        let mut patch = json!({"metadata": {"annotations": {STARTED_BY: by}}});
        if resume {
            patch["spec"] = json!({"suspend": false});
        }
        match request(self.jobs.patch(job, &PatchParams::default(), &Patch::Merge(patch))).await {
            Err(error) if status_code(&error) == Some(NOT_FOUND) => Ok(()),
            answer => answer.map(drop),
        }
    }

    /// The Job stays until its pod is gone. With a `version`, a Job that has changed since is kept.
    pub async fn delete(&self, job: &str, version: Option<String>) -> kube::Result<()> {
        let unchanged = Preconditions { resource_version: version, uid: None };
        let parameters = DeleteParams::foreground().preconditions(unchanged);
        match request(self.jobs.delete(job, &parameters)).await {
            Err(error) if status_code(&error) == Some(NOT_FOUND) => Ok(()),
            answer => answer.map(drop),
        }
    }
}

fn warning(event: &Event) -> Option<(String, Warning)> {
    let name = event.involved_object.name.as_deref().filter(|it| it.starts_with(NAME_PREFIX))?;
    let job = match event.involved_object.kind.as_deref()? {
        "Job" => name,
        "Pod" => name.rsplit_once('-')?.0,
        _ => return None,
    };
    let at = event.last_timestamp.as_ref().or(event.metadata.creation_timestamp.as_ref());
    let text = format!("{}: {}", event.reason.as_ref()?, event.message.as_ref()?);
    Some((job.to_owned(), (at.map(|time| time.0), text)))
}
