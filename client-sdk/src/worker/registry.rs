//! This worker's row in `TaskWorker`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::lock::Contact;
use taskbell_backends::store::{Store, StoreError};
use taskbell_core::limits::truncate;
use taskbell_core::name::Name;
use taskbell_core::worker::{Load, Registration};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::info;

use super::Worker;
use super::lock_service::{CHECK_INTERVAL, LockService};
use super::peers::{self, MAX_HEARTBEAT};
use crate::{Error, Settings};

const HOST_CHARS: usize = 64;

/// What a worker is known by.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "hidden from users")]
pub struct Identity {
    pub id: String,
    pub host: String,
    pub pid: u32,
}

impl Identity {
    /// `mark` tells it from others: containers reuse pids, and a process may run several workers.
    pub fn new(host: &str, pid: u32, mark: &str) -> Self {
        let host = truncate(host, HOST_CHARS).to_owned();
        Self { id: format!("{host}-{pid}-{mark}"), host, pid }
    }

    pub(crate) fn of_this_process() -> Self {
        let mark = format!("{:06x}", fastrand::u32(..1 << 24));
        Self::new(&gethostname::gethostname().to_string_lossy(), std::process::id(), &mark)
    }
}

/// Whether the worker is known to lock where its peers do.
#[derive(Clone, PartialEq, Eq)]
enum LeaseStatus {
    Unchecked,
    /// With the id of the service, unless it is the table.
    Admitted(Option<String>),
    Refused,
}

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct Admission {
    service: LockService,
    standing: Arc<Mutex<LeaseStatus>>,
}

impl Admission {
    pub fn may_lock(&self) -> bool {
        let id = self.service.status().identity.map(|identity| identity.id);
        *self.standing.lock().unwrap() == LeaseStatus::Admitted(id)
    }

    fn set(&self, standing: LeaseStatus) {
        *self.standing.lock().unwrap() = standing;
    }

    /// What the peers are told. A worker that names no service to them may be joined by one that
    /// uses another, so it has to check again.
    fn publish(&self) -> String {
        let (mut status, mut standing) = (self.service.status(), self.standing.lock().unwrap());
        if *standing == LeaseStatus::Refused {
            status.contact = Contact::Refused;
        } else if status.contact == Contact::Unreachable {
            *standing = LeaseStatus::Unchecked;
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
        store: &Store,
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
            app: settings.queued_app(),
            lock_kind: service.status().to_string(),
            namespace: settings.namespace.clone(),
        };
        let admission =
            Admission { service, standing: Arc::new(Mutex::new(LeaseStatus::Unchecked)) };
        let registry = Self { registration, settings, admission };

        registry.check_peers(store).await?;
        // Again, for a peer that joined at the same moment.
        if let Err(error) = registry.seek_admission(store, Load::default()).await {
            registry.leave(store).await;
            return Err(error);
        }
        let Registration { id, canary, types, slots, .. } = &registry.registration;
        let types = types.iter().map(Name::as_str).collect::<Vec<_>>().join(", ");
        let (app, canary) = (registry.settings.app_name(), canary.as_ref().map(Name::as_str));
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
        store: &Store,
        attempts: &TaskTracker,
        stop: &CancellationToken,
    ) {
        let load = || Load { running: attempts.len(), stopping: stop.is_cancelled() };
        let (lease, is_table) = (self.settings.lease, self.admission.service.is_table());
        let interval = if is_table { lease / 4 } else { MAX_HEARTBEAT.min(lease / 4) };
        let beating = async {
            let mut backoff = Backoff::new(self.settings.app_name(), "send heartbeats");
            let mut stopping = false;
            loop {
                tokio::select! {
                    () = sleep(interval) => {}
                    // At once, so that no more shards are assigned to it.
                    () = stop.cancelled(), if !stopping => stopping = true,
                }
                let _ = backoff.check(self.heartbeat(store, load(), lease).await);
            }
        };
        tokio::select! {
            () = beating => {}
            () = self.keep_admitted(store, load), if !is_table => {}
        }
    }

    /// If this fails, the row runs out by itself.
    pub async fn leave(&self, store: &Store) {
        let _ = self.heartbeat(store, Load { running: 0, stopping: true }, Duration::ZERO).await;
    }

    async fn heartbeat(
        &self,
        store: &Store,
        load: Load,
        length: Duration,
    ) -> Result<(), StoreError> {
        let worker =
            Registration { lock_kind: self.admission.publish(), ..self.registration.clone() };
        store.workers().heartbeat(&worker, load, length).await
    }

    async fn check_peers(&self, store: &Store) -> Result<Option<String>, Error> {
        peers::check(store, &self.registration, &self.admission.service).await
    }

    /// Tells the peers our service before it reads theirs, so that of two who differ, at least one
    /// sees the other.
    async fn seek_admission(&self, store: &Store, load: Load) -> Result<(), Error> {
        self.admission.set(LeaseStatus::Unchecked);
        let told = self.admission.service.status().confirmed_id().map(str::to_owned);
        self.heartbeat(store, load, self.settings.lease).await?;
        let agreed = self.check_peers(store).await?;
        if agreed == told && (agreed.is_some() || self.admission.service.is_table()) {
            self.admission.set(LeaseStatus::Admitted(agreed));
        }
        Ok(())
    }

    /// Checks the peers again whenever the service has a new id or is back. A worker that is
    /// refused now goes on with the tasks that have no mutex.
    async fn keep_admitted(&self, store: &Store, load: impl Fn() -> Load) {
        let mut backoff = Backoff::new(self.settings.app_name(), "take locks beside its peers");
        loop {
            sleep(CHECK_INTERVAL).await;
            let is_confirmed = self.admission.service.status().confirmed_id().is_some();
            if self.admission.may_lock() || !is_confirmed {
                continue;
            }
            let seeking = async {
                if *self.admission.standing.lock().unwrap() == LeaseStatus::Refused {
                    self.check_peers(store).await?;
                }
                self.seek_admission(store, load()).await
            };
            let sought = seeking.await;
            if let Err(Error::Setting(_)) = sought {
                self.admission.set(LeaseStatus::Refused);
            }
            let _ = backoff.check(sought);
        }
    }
}
