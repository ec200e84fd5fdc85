//! Decides from a Job and its pod how far the attempt has got.

mod pod;
#[cfg(test)]
mod tests;

use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;

pub use self::pod::PodFacts;
use super::names::{AttemptId, STARTED_BY};

/// Each cause is a whole clause, such as "its pod cannot be scheduled: …".
#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Waiting(String),
    Running,
    Succeeded,
    /// The container has exited with an error.
    Failed(String),
    OutOfMemory(String),
    /// Something else has ended the work, or is ending it.
    Disrupted(String),
    /// The work has not started, and never will.
    Unstartable(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobFacts {
    pub name: String,
    pub version: Option<String>,
    pub attempt: Option<AttemptId>,
    pub is_suspended: bool,
    /// A worker has let it start.
    pub was_started: bool,
    pub is_deleting: bool,
    /// How it has ended, if it has.
    pub end: Option<Result<(), String>>,
}

/// What is known about one attempt's Job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    pub job: Option<JobFacts>,
    pub pods: Vec<PodFacts>,
    /// The last warning among the events of the Job and its pod.
    pub warning: Option<String>,
}

impl From<&Job> for JobFacts {
    fn from(job: &Job) -> Self {
        let conditions = job.status.iter().flat_map(|it| it.conditions.iter().flatten());
        let end = conditions.filter(|it| it.status == "True").find_map(|it| match &*it.type_ {
            "Complete" => Some(Ok(())),
            "Failed" | "FailureTarget" => Some(Err(match it.reason.as_deref() {
                Some("BackoffLimitExceeded") => "its pod failed or was deleted, and is gone".into(),
                _ => with_details("its Job failed", [&it.reason, &it.message]),
            })),
            _ => None,
        });
        Self {
            name: job.name_any(),
            version: job.resource_version(),
            attempt: AttemptId::read(job.annotations()),
            is_suspended: job.spec.as_ref().and_then(|spec| spec.suspend) == Some(true),
            was_started: job.annotations().contains_key(STARTED_BY),
            is_deleting: job.metadata.deletion_timestamp.is_some(),
            end,
        }
    }
}

impl View {
    pub fn state(&self) -> State {
        let disrupted = |cause: &str| State::Disrupted(cause.into());
        let Some(pod) = self.pods.first() else {
            return match &self.job {
                None => disrupted("its Job was deleted"),
                Some(JobFacts { end: Some(Ok(())), .. }) => State::Succeeded,
                Some(JobFacts { end: Some(Err(cause)), .. }) => disrupted(cause),
                Some(job) if job.is_deleting => disrupted("its Job was deleted"),
                Some(job) if job.is_suspended && job.was_started => {
                    disrupted("its Job was suspended")
                }
                Some(_) => self.waiting("its Job has no pod"),
            };
        };
        match &pod.state {
            State::Waiting(cause) if pod.lacks_cause => self.waiting(cause),
            state => state.clone(),
        }
    }

    /// Whether none of its work is running, or can still start.
    pub fn has_stopped(&self) -> bool {
        let may_get_pod =
            self.pods.is_empty() && self.job.as_ref().is_some_and(|it| it.end.is_none());
        !may_get_pod && self.pods.iter().all(|pod| pod.has_stopped)
    }

    fn waiting(&self, cause: &str) -> State {
        State::Waiting(with_details(cause, [&self.warning]))
    }
}

fn with_details<const N: usize>(cause: &str, details: [&Option<String>; N]) -> String {
    let details = details.into_iter().flatten().map(|it| it.trim()).filter(|it| !it.is_empty());
    Vec::from_iter([cause].into_iter().chain(details)).join(": ").replace('\n', " ")
}
