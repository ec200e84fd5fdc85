//! The renew stage of a run: renews its lease and lock while the handler runs.

mod lease;
mod progress;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use taskbell_backends::backoff::Backoff;
use taskbell_backends::lock::Locks;
use taskbell_backends::store::RunStore;
use taskbell_core::rules::Ending;
use taskbell_core::run::Lease;
use taskbell_core::size::Size;
use tokio::time::{Instant, sleep};

pub(crate) use self::lease::{ActiveLease, ActiveLock, CANCEL_AT, DROP_AT, Validity};
use self::progress::ProgressBatcher;
use crate::Settings;

/// A renewal also detects a deleted task, so it must be frequent even if the lease is long.
const MAX_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Renewer {
    app: String,
    runs: RunStore,
    locks: Arc<dyn Locks>,
    lease: Duration,
    log_limit: Size,
    active_leases: Mutex<HashMap<u64, Arc<ActiveLease>>>,
    /// Set by `cancel_all`, so that attempts which were still taking their mutex are cancelled too.
    cancel_reason: OnceLock<Ending>,
}

/// The lease and lock are renewed until this is dropped.
pub(crate) struct RenewalGuard<'a> {
    renewer: &'a Renewer,
    pub active: Arc<ActiveLease>,
}

impl Drop for RenewalGuard<'_> {
    fn drop(&mut self) {
        self.renewer.active_leases.lock().unwrap().remove(&self.active.lease.token);
    }
}

impl Renewer {
    pub fn new(runs: RunStore, locks: Arc<dyn Locks>, settings: &Settings) -> Self {
        Self {
            app: settings.app_name().to_owned(),
            runs,
            locks,
            lease: settings.lease,
            log_limit: settings.log_limit,
            active_leases: Mutex::default(),
            cancel_reason: OnceLock::new(),
        }
    }

    /// Starts renewing a lease, which was last confirmed at `confirmed`, and its lock.
    pub fn start(
        &self,
        lease: Lease,
        confirmed: Instant,
        lock: Option<ActiveLock>,
    ) -> RenewalGuard<'_> {
        let active = Arc::new(ActiveLease::new(
            lease,
            Validity { confirmed, length: self.lease },
            lock,
            self.log_limit,
        ));
        active.cancel.set_expiry(Arc::<ActiveLease>::downgrade(&active));
        if let Some(reason) = self.cancel_reason.get() {
            active.cancel.request(reason.clone());
        }
        self.active_leases.lock().unwrap().insert(active.lease.token, active.clone());
        RenewalGuard { renewer: self, active }
    }

    pub fn get(&self, token: u64) -> Option<Arc<ActiveLease>> {
        self.active_leases.lock().unwrap().get(&token).cloned()
    }

    pub fn trace_id(&self, token: u64) -> Option<String> {
        self.get(token)?.trace_id.get().cloned()
    }

    pub fn cancel_all(&self, reason: &Ending) {
        let _ = self.cancel_reason.set(reason.clone());
        for active in self.all() {
            active.cancel.request(reason.clone());
        }
    }

    pub async fn lease_loop(&self) {
        let mut backoff = Backoff::new(&self.app, "renew leases");
        let mut progress = ProgressBatcher::new();
        loop {
            let active_leases =
                self.wait_for_due(self.lease, |active| Some(&active.lease_validity)).await;
            let leases: Vec<_> = active_leases.iter().map(|active| active.lease.clone()).collect();
            let updates = progress.collect(&active_leases);
            let sent = Instant::now();
            let renewal = backoff.check(self.runs.renew(&leases, self.lease, &updates).await);
            for (lease, _) in &updates {
                let status = renewal.as_ref().ok().and_then(|statuses| statuses.get(lease));
                if !status.is_some_and(|status| status.renewed)
                    && let Some(active) = self.get(lease.token)
                {
                    active.output.mark_unsent();
                }
            }
            let Ok(statuses) = renewal else {
                progress.pause(self.lease);
                continue;
            };
            for active in active_leases {
                let Some(status) = statuses.get(&active.lease) else {
                    active.cancel.request(Ending::Lost("its lease was taken back".into()));
                    continue;
                };
                if let Some(marks) = status.marks {
                    active.note_marks(marks, sent);
                }
                if status.renewed {
                    active.lease_validity.lock().unwrap().confirmed = sent;
                }
                if status.orphaned || status.cancelled {
                    active.cancel.request(Ending::Cancelled);
                }
            }
        }
    }

    pub async fn lock_loop(&self) {
        let mut backoff = Backoff::new(&self.app, "renew locks");
        loop {
            let length = self.locks.validity();
            let active_leases =
                self.wait_for_due(length, |active| Some(&active.lock.as_ref()?.1)).await;
            let locks =
                || active_leases.iter().filter_map(|active| Some((active, active.lock.as_ref()?)));
            let held: Vec<_> = locks().map(|(_, (held, _))| held.clone()).collect();
            let confirmed = Instant::now();
            let Ok(renewed) = backoff.check(self.locks.renew(&held).await) else { continue };
            for ((active, (held, validity)), renewed) in locks().zip(renewed) {
                if renewed {
                    *validity.lock().unwrap() =
                        Validity { confirmed, length: self.locks.validity() };
                } else {
                    active
                        .cancel
                        .request(Ending::Lost(format!("its lock `{}` is gone", held.mutex)));
                }
            }
        }
    }

    /// Waits for the next interval that has something to renew. It skips runs that have just
    /// started, since most of them end before they need a renewal.
    async fn wait_for_due(
        &self,
        length: Duration,
        validity: fn(&ActiveLease) -> Option<&Mutex<Validity>>,
    ) -> Vec<Arc<ActiveLease>> {
        let interval = (length / 5).min(MAX_INTERVAL);
        let is_due = |validity: &Mutex<Validity>| {
            validity.lock().unwrap().confirmed.elapsed() >= interval / 4
        };
        loop {
            sleep(interval).await;
            let mut active_leases = self.all();
            active_leases.retain(|active| validity(active).is_some_and(is_due));
            if !active_leases.is_empty() {
                return active_leases;
            }
        }
    }

    pub fn all(&self) -> Vec<Arc<ActiveLease>> {
        self.active_leases.lock().unwrap().values().cloned().collect()
    }
}
