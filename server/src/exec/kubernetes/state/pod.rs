//! Reads a pod's status.

use k8s_openapi::api::core::v1::{
    ContainerStateTerminated, ContainerStatus, Pod, PodCondition, PodStatus,
};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::super::names::MAIN_CONTAINER;
use super::{State, with_details};

const STARTING: &str = "its pod is starting";

#[derive(Clone, Debug, PartialEq)]
pub struct PodFacts {
    pub name: String,
    /// The container that does the work.
    pub container: String,
    pub state: State,
    /// It is waiting, and its status does not say for what.
    pub lacks_cause: bool,
    pub has_started: bool,
    pub has_stopped: bool,
}

struct Reader<'a> {
    pod: &'a Pod,
    status: &'a PodStatus,
    container: &'a str,
    main: Option<&'a ContainerStatus>,
}

impl From<&Pod> for PodFacts {
    fn from(pod: &Pod) -> Self {
        let no_status = PodStatus::default();
        let status = pod.status.as_ref().unwrap_or(&no_status);
        let container = pod.annotations().get(MAIN_CONTAINER).cloned().unwrap_or_default();
        let main = status.container_statuses.iter().flatten().find(|it| it.name == container);
        let reader = Reader { pod, status, container: &container, main };
        let state = reader.state();
        Self {
            name: pod.name_any(),
            lacks_cause: state == State::Waiting(STARTING.into()),
            has_started: reader.is_running() || main.is_some_and(has_run),
            has_stopped: reader.has_ended() || main.and_then(exit_of).is_some(),
            state,
            container,
        }
    }
}

impl Reader<'_> {
    fn state(&self) -> State {
        if let Some(cause) = self.disruption() {
            return State::Disrupted(cause);
        }
        if let Some(exit) = self.main.and_then(exit_of) {
            // An eviction shows only in the pod's last status. But a container that was injected
            // beside ours may keep the pod from ever ending.
            let has_others = self.pod.spec.as_ref().is_some_and(|it| it.containers.len() > 1);
            return if self.has_ended() || has_others { self.exit(exit) } else { State::Running };
        }
        match self.status.phase.as_deref() {
            Some("Succeeded") => State::Succeeded,
            Some("Failed") => self.failure_before_start(),
            _ if self.is_running() => State::Running,
            _ => self.waiting(),
        }
    }

    /// A program may exit with 0 on SIGTERM, so this counts for more than its exit status.
    fn disruption(&self) -> Option<String> {
        let has_failed = self.status.phase.as_deref() == Some("Failed");
        if has_failed
            && let Some(reason) = self.status.reason.as_deref().filter(|it| !it.is_empty())
        {
            return Some(match reason {
                "Evicted" => with_details("its pod was evicted", [&self.status.message]),
                _ => with_details(
                    "its node ended its pod",
                    [&self.status.reason, &self.status.message],
                ),
            });
        }
        let exited_at = self.main.and_then(exit_of).and_then(|exit| exit.finished_at.as_ref());
        let was_deleted_first = self.deleted_at().map(|deleted_at| match exited_at {
            Some(exited_at) => exited_at.0 >= deleted_at,
            None => !self.has_ended(),
        });
        match self.condition("DisruptionTarget", "True") {
            Some(target) if has_failed || was_deleted_first == Some(true) => {
                Some(with_details("its pod was evicted", [&target.reason, &target.message]))
            }
            _ => (was_deleted_first == Some(true)).then(|| "its pod was deleted".into()),
        }
    }

    /// The deletion timestamp is the end of the grace period.
    fn deleted_at(&self) -> Option<Timestamp> {
        let grace = self.pod.metadata.deletion_grace_period_seconds.unwrap_or(0);
        let deadline = self.pod.metadata.deletion_timestamp.as_ref()?.0;
        deadline.checked_sub(SignedDuration::from_secs(grace)).ok()
    }

    fn exit(&self, exit: &ContainerStateTerminated) -> State {
        let cause = format!("its container exited with status {}", exit.exit_code);
        match exit.reason.as_deref() {
            _ if exit.exit_code == 0 => State::Succeeded,
            Some("OOMKilled") => State::OutOfMemory(match self.memory_limit() {
                Some(limit) => format!(
                    "its container was killed for memory (OOMKilled), with a limit of {limit}"
                ),
                None => "its container was killed for memory (OOMKilled)".into(),
            }),
            Some("StartError" | "ContainerCannotRun") => {
                State::Unstartable(with_details("its container cannot start", [&exit.message]))
            }
            Some("ContainerStatusUnknown") => {
                State::Disrupted(with_details("its node lost its container", [&exit.message]))
            }
            _ => State::Failed(cause),
        }
    }

    fn memory_limit(&self) -> Option<&str> {
        let main =
            self.pod.spec.as_ref()?.containers.iter().find(|it| it.name == self.container)?;
        Some(&main.resources.as_ref()?.limits.as_ref()?.get("memory")?.0)
    }

    fn failure_before_start(&self) -> State {
        let mut earlier = self.status.init_container_statuses.iter().flatten();
        let failed = earlier.find_map(|it| Some((it, exit_of(it).filter(|it| it.exit_code != 0)?)));
        let Some((container, exit)) = failed else {
            return State::Disrupted(with_details("its pod failed", [&self.status.message]));
        };
        let cause =
            format!("its init container {} exited with status {}", container.name, exit.exit_code);
        State::Unstartable(with_details(&cause, [&exit.reason, &exit.message]))
    }

    fn waiting(&self) -> State {
        if let Some(it) = self.condition("PodScheduled", "False") {
            return State::Waiting(with_details("its pod cannot be scheduled", [&it.message]));
        }
        let containers = [&self.status.init_container_statuses, &self.status.container_statuses];
        let explain = |container: &ContainerStatus| {
            let waiting = container.state.as_ref()?.waiting.as_ref()?;
            let cause = |cause: &str| with_details(cause, [&waiting.reason, &waiting.message]);
            let pull = || cause(&format!("its image {} cannot be pulled", container.image));
            Some(match waiting.reason.as_deref()? {
                "ContainerCreating" | "PodInitializing" => return None,
                "InvalidImageName" | "ErrImageNeverPull" => State::Unstartable(pull()),
                "ErrImagePull" | "ImagePullBackOff" | "RegistryUnavailable" => {
                    State::Waiting(pull())
                }
                _ => {
                    State::Waiting(cause(&format!("its container {} cannot start", container.name)))
                }
            })
        };
        let explained = containers.into_iter().flatten().flatten().find_map(explain);
        explained.unwrap_or_else(|| State::Waiting(STARTING.into()))
    }

    fn condition(&self, kind: &str, status: &str) -> Option<&PodCondition> {
        self.status.conditions.iter().flatten().find(|it| it.type_ == kind && it.status == status)
    }

    fn is_running(&self) -> bool {
        self.main.and_then(|main| main.state.as_ref()?.running.as_ref()).is_some()
    }

    fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_deref(), Some("Succeeded" | "Failed"))
    }
}

fn exit_of(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref()?.terminated.as_ref()
}

/// When a pod is deleted, its node also reports the containers that never started as terminated.
fn has_run(container: &ContainerStatus) -> bool {
    let ran_earlier = container.last_state.as_ref().is_some_and(|it| it.terminated.is_some());
    exit_of(container).is_some_and(|exit| {
        exit.reason.as_deref() != Some("ContainerStatusUnknown")
            || exit.started_at.is_some()
            || ran_earlier
    })
}
