//! The controls that operators set on an app: holds, drains, limits and canary decisions.

pub mod canary;
pub mod limit;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::canary::{Rollout, Verdict};
use self::limit::Limit;
use crate::name::Name;
use crate::redact::RedactedKeys;
use crate::route::Route;
use crate::run::Run;
use crate::worker::{Registration, WorkerRecord, WorkerState};

/// A row of `TaskControl`. Where a type is optional, none means the whole app.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Control {
    Hold {
        task_type: Option<Name>,
    },
    DrainWorker {
        id: String,
    },
    DrainHost {
        host: Name,
    },
    Limit {
        task_type: Name,
        #[serde(flatten)]
        limit: Limit,
    },
    Rollout(Rollout),
    Verdict {
        version: Name,
        verdict: Verdict,
    },
    /// Servers copy it from their configuration, so that every worker has it.
    Redact {
        keys: RedactedKeys,
        /// When a key was last added. The history from before may still hold its values.
        since: Timestamp,
    },
}

impl Control {
    /// Its kind and subject. A control replaces another with the same key.
    pub fn key(&self) -> (&'static str, &str) {
        match self {
            Self::Hold { task_type } => ("hold", task_type.as_ref().map_or("", Name::as_str)),
            Self::DrainWorker { id } => ("drain_worker", id),
            Self::DrainHost { host } => ("drain_host", host.as_str()),
            Self::Limit { task_type, .. } => ("limit", task_type.as_str()),
            Self::Rollout(rollout) => {
                ("rollout", rollout.task_type.as_ref().map_or("", Name::as_str))
            }
            Self::Verdict { version, .. } => ("verdict", version.as_str()),
            Self::Redact { .. } => ("redact", ""),
        }
    }
}

/// All of an app's controls. There are few, and usually none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Controls(pub Vec<Control>);

impl Controls {
    pub fn holds(&self, task_type: &Name) -> bool {
        self.0.iter().any(|control| match control {
            Control::Hold { task_type: held } => held.as_ref().is_none_or(|held| held == task_type),
            _ => false,
        })
    }

    pub fn holds_app(&self) -> bool {
        self.0.contains(&Control::Hold { task_type: None })
    }

    pub fn drains(&self, worker: &Registration) -> bool {
        self.0.iter().any(|control| match control {
            Control::DrainWorker { id } => *id == worker.id,
            Control::DrainHost { host } => *host == Name::fold(&worker.host),
            _ => false,
        })
    }

    pub fn limit(&self, limited: &Name) -> Option<Limit> {
        self.0.iter().find_map(|control| match control {
            Control::Limit { task_type, limit } if task_type == limited => Some(*limit),
            _ => None,
        })
    }

    /// Whether the run's type has any limit.
    pub fn has_limit_for(&self, run: &Run) -> bool {
        self.limit(&run.placement.route.task_type).is_some()
    }

    pub fn verdict(&self, judged: &Name) -> Option<Verdict> {
        self.0.iter().find_map(|control| match control {
            Control::Verdict { version, verdict } if version == judged => Some(*verdict),
            _ => None,
        })
    }

    pub fn is_aborted(&self, version: &Name) -> bool {
        self.verdict(version) == Some(Verdict::Aborted)
    }

    pub fn redacted_keys(&self) -> RedactedKeys {
        let keys = self.0.iter().find_map(|control| match control {
            Control::Redact { keys, .. } => Some(keys.clone()),
            _ => None,
        });
        keys.unwrap_or_default()
    }

    pub fn redacted_since(&self) -> Option<Timestamp> {
        self.0.iter().find_map(|control| match control {
            Control::Redact { since, .. } => Some(*since),
            _ => None,
        })
    }

    pub fn rollouts(&self) -> impl Iterator<Item = &Rollout> {
        self.0.iter().filter_map(|control| match control {
            Control::Rollout(rollout) => Some(rollout),
            _ => None,
        })
    }

    /// Returns the type's own rollout, or else the app's.
    pub fn rollout(&self, task_type: &Name) -> Option<&Rollout> {
        let of = |scope| self.rollouts().find(|rollout| rollout.task_type.as_ref() == scope);
        of(Some(task_type)).or_else(|| of(None))
    }

    /// The versions whose runs a worker takes; `None` is stable.
    fn versions_of(&self, worker: &Registration) -> Vec<Option<Name>> {
        match &worker.canary {
            _ if self.drains(worker) => Vec::new(),
            None => vec![None],
            Some(version) => match self.verdict(version) {
                None => vec![Some(version.clone())],
                Some(Verdict::Promoted) => vec![None, Some(version.clone())],
                Some(Verdict::Aborted) => Vec::new(),
            },
        }
    }

    /// Every route that a worker takes runs from.
    pub fn routes_of(&self, worker: &Registration) -> Vec<Route> {
        let versions = self.versions_of(worker);
        let mut routes = Vec::new();
        for task_type in worker.types.iter().filter(|_| !versions.is_empty()) {
            let route = |canary| Route { task_type: task_type.clone(), canary, worker: None };
            routes.extend(versions.iter().cloned().map(route));
            routes.push(route(None).to_worker(&worker.id));
        }
        routes
    }

    /// Whether the worker may take runs from the route.
    pub fn lets_serve(&self, worker: &Registration, route: &Route) -> bool {
        let versions = self.versions_of(worker);
        worker.types.contains(&route.task_type)
            && match &route.worker {
                Some(id) => *id == worker.id && !versions.is_empty(),
                None => versions.contains(&route.canary),
            }
    }
}

impl WorkerRecord {
    /// Whether the worker takes runs under these controls, and if not, why.
    pub fn state(&self, controls: &Controls) -> WorkerState {
        match self {
            Self { is_alive: false, .. } => WorkerState::Gone,
            _ if self.load.stopping => WorkerState::Stopping,
            _ if controls.drains(&self.registration) => WorkerState::Drained,
            _ => WorkerState::Active,
        }
    }
}
