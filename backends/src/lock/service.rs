//! Implements `Locks` on a lock service. It adds what Redis and ZooKeeper both need: epochs,
//! fairness between apps, timeouts, and cleanup after dropped calls.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use taskbell_core::name::Name;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tracing::{info, warn};
use uuid::Uuid;

use super::epoch::{EpochTracker, Next, ServiceState};
use super::fairness::LockState;
use super::{Identity, Inspection, LockError, LockGrant, LockScope, Locks};

pub type ServiceResult<T> = Result<T, Failure>;

/// Why a call failed, with any advice.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failure(pub String);

/// The operations of one lock service. A call is never dropped midway, so it must end by itself.
/// `Display` shows the service's name and address.
#[async_trait]
pub trait Service: Display + Send + Sync + 'static {
    /// Called at each check-in, so only by workers.
    async fn prepare(&self) -> ServiceResult<()> {
        Ok(())
    }

    async fn read(&self) -> ServiceResult<ServiceState>;

    /// Replaces the epoch's record if it still equals `old`, which is empty if there was none.
    async fn write(&self, old: &str, new: &str) -> ServiceResult<()>;

    /// For a service with no record, returns how long it is known to have lost nothing.
    async fn age(&self) -> Duration;

    async fn read_lock(&self, mutex: &Name) -> ServiceResult<(LockState, ServiceState)>;

    /// Takes the lock, unless it is held or the service has lost state since `read_lock` returned
    /// `seen`. This alone guarantees mutual exclusion; fairness is best effort.
    async fn take(&self, held: &LockGrant, seen: &(LockState, ServiceState))
    -> ServiceResult<bool>;

    /// Makes `held` the holder, if `owner` holds the lock.
    async fn replace(&self, owner: &str, held: &LockGrant) -> ServiceResult<bool>;

    async fn renew(&self, held: &[LockGrant]) -> ServiceResult<Vec<bool>>;

    async fn release(&self, held: &LockGrant) -> ServiceResult<()>;

    /// Adds the app as a waiter, or sets its `latest` to now.
    async fn add_waiter(&self, mutex: &Name, app: &str) -> ServiceResult<()>;

    async fn remove_waiter(&self, mutex: &Name, app: &str) -> ServiceResult<()>;

    fn validity(&self) -> Duration;
}

pub fn locks(service: impl Service, scope: LockScope) -> Arc<dyn Locks> {
    Arc::new(ServiceLocks {
        service: Arc::new(service),
        tracker: Arc::default(),
        scope,
        runtime: Handle::current(),
    })
}

struct ServiceLocks<S> {
    service: Arc<S>,
    tracker: Arc<Mutex<EpochTracker>>,
    scope: LockScope,
    runtime: Handle,
}

impl<S: Service> ServiceLocks<S> {
    fn new_acquisition(&self, mutex: &Name) -> LockGrant {
        LockGrant { mutex: mutex.clone(), owner: format!("{}.{}", self.scope.app, Uuid::now_v7()) }
    }

    /// Runs `work` to completion on our own runtime, even if the caller times out or is dropped.
    async fn call<T, F>(&self, work: impl FnOnce(Arc<S>) -> F) -> Result<T, LockError>
    where
        T: Send + 'static,
        F: Future<Output = ServiceResult<T>> + Send + 'static,
    {
        let timeout = self.scope.ttl / 3;
        let task = self.runtime.spawn(work(self.service.clone()));
        let cause = match tokio::time::timeout(timeout, task).await {
            Ok(Ok(Ok(result))) => return Ok(result),
            Ok(Ok(Err(Failure(cause)))) => cause,
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer within {} ms", timeout.as_millis()),
        };
        Err(LockError(format!("{}: {cause}", self.service)))
    }
}

#[async_trait]
impl<S: Service> Locks for ServiceLocks<S> {
    async fn check_in(&self, earlier: Option<&Identity>) -> Result<Option<Identity>, LockError> {
        let tracker = self.tracker.clone();
        let scope = self.scope.clone();
        if let Some(earlier) = earlier {
            tracker.lock().unwrap().known.get_or_insert_with(|| earlier.clone());
        }
        self.call(|service| async move { check_in(&*service, &tracker, &scope).await })
            .await
            .map(Some)
    }

    async fn inspect(&self) -> Result<Option<Inspection>, LockError> {
        let state = self.call(|service| async move { service.read().await }).await?;
        Ok(state.epoch().map(|epoch| {
            let wait = if epoch.is_open { Duration::ZERO } else { epoch.wait };
            Inspection { id: epoch.id, wait }
        }))
    }

    async fn try_lock(&self, mutex: &Name) -> Result<Option<LockGrant>, LockError> {
        let app = self.scope.app.clone();
        let tracker = self.tracker.clone();
        let held = self.new_acquisition(mutex);
        let (received, receipt) = oneshot::channel();
        let wanted = held.clone();
        let work = |service: Arc<S>| async move {
            let taken = acquire(&*service, &tracker, &app, &wanted).await;
            if !matches!(taken, Ok(false)) {
                // Release the lock if the caller never receives it. Do so after an error too, since
                // the service may have granted the lock although its reply was lost.
                tokio::spawn(async move {
                    if receipt.await.is_err() {
                        let _ = service.release(&wanted).await;
                    }
                });
            }
            taken
        };
        let taken = self.call(work).await?;
        let _ = received.send(());
        Ok(taken.then_some(held))
    }

    async fn take_over(&self, before: &LockGrant) -> Result<Option<LockGrant>, LockError> {
        let owner = before.owner.clone();
        let held = self.new_acquisition(&before.mutex);
        self.call(
            |service| async move { Ok(service.replace(&owner, &held).await?.then_some(held)) },
        )
        .await
    }

    async fn is_free(&self, mutex: &Name) -> Result<bool, LockError> {
        let mutex = mutex.clone();
        let tracker = self.tracker.clone();
        let seen = self.call(|service| async move { read_lock(&*service, &tracker, &mutex).await });
        Ok(seen.await?.is_some_and(|(lock, _)| lock.is_available_to(&self.scope.app)))
    }

    async fn renew(&self, held: &[LockGrant]) -> Result<Vec<bool>, LockError> {
        if held.is_empty() {
            return Ok(Vec::new());
        }
        let held = held.to_vec();
        self.call(|service| async move { service.renew(&held).await }).await
    }

    async fn release(&self, held: &LockGrant) -> Result<(), LockError> {
        let held = held.clone();
        self.call(|service| async move { service.release(&held).await }).await
    }

    fn validity(&self) -> Duration {
        self.service.validity()
    }
}

async fn check_in<S: Service>(
    service: &S,
    tracker: &Mutex<EpochTracker>,
    LockScope { app, ttl, .. }: &LockScope,
) -> ServiceResult<Identity> {
    let known_id = tracker.lock().unwrap().known.as_ref().map(|known| known.id.clone());
    service.prepare().await?;
    loop {
        let before = tracker.lock().unwrap().progress.clone();
        let state = service.read().await?;
        let is_first_use = tracker.lock().unwrap().is_first_use(&state);
        let age = if is_first_use { service.age().await } else { Duration::ZERO };
        let next = {
            let mut tracker = tracker.lock().unwrap();
            tracker.observe(&state, before);
            tracker.next(&state, *ttl, age, Instant::now())
        };
        let identity = match next {
            Next::Keep(identity) => identity,
            Next::Write(epoch) => {
                let old = state.record.as_deref().unwrap_or_default();
                service.write(old, &serde_json::json!(epoch).to_string()).await?;
                continue;
            }
        };
        match (state.epoch().filter(|epoch| !epoch.is_open).map(|epoch| epoch.wait), known_id) {
            (Some(wait), None) => {
                info!(
                    app,
                    ?wait,
                    "{service} is new or has lost state, so tasks with a mutexId wait"
                );
            }
            (Some(wait), Some(id)) if id != identity.id => {
                warn!(app, ?wait, "{service} may have lost locks, so tasks with a mutexId wait");
            }
            _ => {}
        }
        return Ok(identity);
    }
}

/// Reads a lock. Returns `None` while the service may have lost a lock that is still held.
async fn read_lock<S: Service>(
    service: &S,
    tracker: &Mutex<EpochTracker>,
    mutex: &Name,
) -> ServiceResult<Option<(LockState, ServiceState)>> {
    let before = tracker.lock().unwrap().progress.clone();
    let (lock, state) = service.read_lock(mutex).await?;
    let mut tracker = tracker.lock().unwrap();
    tracker.observe(&state, before);
    Ok(tracker.allows_locking(&state).then_some((lock, state)))
}

async fn acquire<S: Service>(
    service: &S,
    tracker: &Mutex<EpochTracker>,
    app: &str,
    wanted: &LockGrant,
) -> ServiceResult<bool> {
    let mutex = &wanted.mutex;
    let Some(seen) = read_lock(service, tracker, mutex).await? else { return Ok(false) };
    let lock = &seen.0;
    let taken = lock.is_available_to(app) && service.take(wanted, &seen).await?;
    for waiter in &lock.waiters {
        if lock.has_expired(waiter) || (taken && waiter.app == app) {
            service.remove_waiter(mutex, &waiter.app).await?;
        }
    }
    // An app that waits for its own lock is not added, or a busy app would always have priority.
    let holder = lock.owner.as_ref().and_then(|owner| Some(owner.rsplit_once('.')?.0));
    if !taken && holder != Some(app) {
        service.add_waiter(mutex, app).await?;
    }
    Ok(taken)
}
