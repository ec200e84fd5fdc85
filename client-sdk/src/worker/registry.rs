//! Registers the worker in `TaskWorker` and sends its heartbeats.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::lock::Connectivity;
use taskbell_backends::store::{StoreError, WorkerStore};
use taskbell_core::limits::truncate;
use taskbell_core::name::Name;
use taskbell_core::worker::{Load, Registration};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::info;

use super::Worker;
use super::lock_service::{CHECK_INTERVAL, LockService};
use super::peers::{self, MAX_HEARTBEAT_INTERVAL};
use crate::{Error, Settings};

const MAX_HOST_CHARS: usize = 64;

/// Identifies a worker within its app.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "hidden from users")]
pub struct Identity {
    pub id: String,
    pub host: String,
    pub pid: u32,
}

impl Identity {
    /// `suffix` makes the id unique: containers reuse pids, and a process may run several workers.
    pub fn new(host: &str, pid: u32, suffix: &str) -> Self {
        let host = truncate(host, MAX_HOST_CHARS).to_owned();
        Self { id: format!("{host}-{pid}-{suffix}"), host, pid }
    }

    pub(crate) fn of_this_process() -> Self {
        let suffix = format!("{:06x}", fastrand::u32(..1 << 24));
        Self::new(&gethostname::gethostname().to_string_lossy(), std::process::id(), &suffix)
    }
}

/// Whether the worker is known to use the same lock service as its peers.
#[derive(Clone, PartialEq, Eq)]
enum AdmissionState {
    Unchecked,
    /// Holds the id of the service, or `None` for table locks.
    Admitted(Option<String>),
    Refused,
}

/// Decides whether this worker may take locks. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Admission {
    service: LockService,
    state: Arc<Mutex<AdmissionState>>,
}

impl Admission {
    pub fn may_lock(&self) -> bool {
        let id = self.service.status().identity.map(|identity| identity.id);
        *self.state.lock().unwrap() == AdmissionState::Admitted(id)
    }

    fn set(&self, state: AdmissionState) {
        *self.state.lock().unwrap() = state;
    }

    /// Returns the lock status to send in a heartbeat. While it names no service, a worker with
    /// another service can join, so this worker must check its peers again.
    fn publish(&self) -> String {
        let mut status = self.service.status();
        let mut state = self.state.lock().unwrap();
        if *state == AdmissionState::Refused {
            status.connectivity = Connectivity::Refused;
        } else if status.connectivity == Connectivity::Unreachable {
            *state = AdmissionState::Unchecked;
        }
        status.to_string()
    }
}

pub(crate) struct Registry {
    registration: Registration,
    settings: Arc<Settings>,
    admission: Admission,
}

impl Registry {
    pub async fn join(
        worker: &Worker,
        identity: Identity,
        store: &WorkerStore,
        service: LockService,
    ) -> Result<Self, Error> {
        let settings = worker.client.settings.clone();
        let Identity { id, host, pid } = identity;
        let registration = Registration {
            id,
            host,
            pid,
            canary: worker.canary.clone(),
            types: worker.handlers.keys().cloned().collect(),
            slots: worker.slots.slots,
            app: settings.queue_app_name(),
            lock_kind: service.status().to_string(),
            namespace: settings.namespace.clone(),
        };
        let admission =
            Admission { service, state: Arc::new(Mutex::new(AdmissionState::Unchecked)) };
        let registry = Self { registration, settings, admission };

        registry.check_peers(store).await?;
        // Check again after registering, in case a peer joined at the same moment.
        if let Err(error) = registry.request_admission(store, Load::default()).await {
            registry.leave(store).await;
            return Err(error);
        }
        let Registration { id, canary, types, slots, .. } = &registry.registration;
        let types = types.iter().map(Name::as_str).collect::<Vec<_>>().join(", ");
        let app = registry.settings.app_name();
        let canary = canary.as_ref().map(Name::as_str);
        info!(app, worker = id, canary, types, slots, "worker has started");
        Ok(registry)
    }

    pub fn registration(&self) -> &Registration {
        &self.registration
    }

    pub fn admission(&self) -> Admission {
        self.admission.clone()
    }

    pub async fn keep_alive(
        &self,
        store: &WorkerStore,
        attempts: &TaskTracker,
        stop: &CancellationToken,
    ) {
        let load = || Load { running: attempts.len(), stopping: stop.is_cancelled() };
        let lease = self.settings.lease;
        let is_table = self.admission.service.is_table();
        let interval = if is_table { lease / 4 } else { MAX_HEARTBEAT_INTERVAL.min(lease / 4) };
        let heartbeats = async {
            let mut backoff = Backoff::new(self.settings.app_name(), "send heartbeats");
            let mut stopping = false;
            loop {
                tokio::select! {
                    () = sleep(interval) => {}
                    // Report the stop immediately, so that no more shards are assigned here.
                    () = stop.cancelled(), if !stopping => stopping = true,
                }
                let _ = backoff.check(self.heartbeat(store, load(), lease).await);
            }
        };
        tokio::select! {
            () = heartbeats => {}
            () = self.admission_loop(store, load), if !is_table => {}
        }
    }

    /// Marks the worker as gone. If that fails, its row expires anyway.
    pub async fn leave(&self, store: &WorkerStore) {
        let _ = self.heartbeat(store, Load { running: 0, stopping: true }, Duration::ZERO).await;
    }

    async fn heartbeat(
        &self,
        store: &WorkerStore,
        load: Load,
        length: Duration,
    ) -> Result<(), StoreError> {
        let worker =
            Registration { lock_kind: self.admission.publish(), ..self.registration.clone() };
        store.heartbeat(&worker, load, length).await
    }

    async fn check_peers(&self, store: &WorkerStore) -> Result<Option<String>, Error> {
        peers::check(store, &self.registration, &self.admission.service).await
    }

    /// Publishes our service before reading the peers'. Then, if two workers differ, at least one
    /// of them sees it.
    async fn request_admission(&self, store: &WorkerStore, load: Load) -> Result<(), Error> {
        self.admission.set(AdmissionState::Unchecked);
        let published = self.admission.service.status().confirmed_id().map(str::to_owned);
        self.heartbeat(store, load, self.settings.lease).await?;
        let agreed = self.check_peers(store).await?;
        if agreed == published && (agreed.is_some() || self.admission.service.is_table()) {
            self.admission.set(AdmissionState::Admitted(agreed));
        }
        Ok(())
    }

    /// Checks the peers again whenever the service has a new id or has recovered. A worker that is
    /// refused at this point keeps running the tasks that have no mutex.
    async fn admission_loop(&self, store: &WorkerStore, load: impl Fn() -> Load) {
        let mut backoff = Backoff::new(self.settings.app_name(), "take locks beside its peers");
        loop {
            sleep(CHECK_INTERVAL).await;
            let is_confirmed = self.admission.service.status().confirmed_id().is_some();
            if self.admission.may_lock() || !is_confirmed {
                continue;
            }
            let checking = async {
                if *self.admission.state.lock().unwrap() == AdmissionState::Refused {
                    self.check_peers(store).await?;
                }
                self.request_admission(store, load()).await
            };
            let result = checking.await;
            if let Err(Error::Setting(_)) = result {
                self.admission.set(AdmissionState::Refused);
            }
            let _ = backoff.check(result);
        }
    }
}
