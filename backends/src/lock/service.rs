//! `Locks` on top of a lock service: epochs, turns between apps, deadlines, and dropped calls.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use taskbell_core::name::Name;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tracing::{info, warn};
use uuid::Uuid;

use super::epoch::{Memory, Next, Reading};
use super::turn::Line;
use super::{Held, Identity, Inspection, LockError, LockScope, Locks};

pub type Answer<S, T> = Result<T, <S as Service>::Error>;

/// A call is never dropped midway, so it must end by itself. Displays as a name and an address.
#[async_trait]
pub trait Service: Display + Send + Sync + 'static {
    type Error: Display + Send;

    async fn read(&self) -> Answer<Self, Reading>;

    /// Replaces the epoch's record if it is still `old`, which is empty for none.
    async fn write(&self, old: &str, new: &str) -> Answer<Self, ()>;

    /// How long a service that has no record is known to have lost nothing.
    async fn age(&self) -> Duration;

    async fn look(&self, mutex: &Name) -> Answer<Self, (Line, Reading)>;

    /// Takes the lock unless it is held, or the service has lost state since `look` gave `seen`.
    /// Only this keeps holders apart; turns are a courtesy.
    async fn take(&self, held: &Held, seen: &(Line, Reading)) -> Answer<Self, bool>;

    /// Puts `held` in the place of `owner`, if that holds the lock.
    async fn replace(&self, owner: &str, held: &Held) -> Answer<Self, bool>;

    async fn renew(&self, held: &[Held]) -> Answer<Self, Vec<bool>>;

    async fn release(&self, held: &Held) -> Answer<Self, ()>;

    /// Starts the app's mark, or moves its `latest` to now.
    async fn mark(&self, mutex: &Name, app: &str) -> Answer<Self, ()>;

    async fn unmark(&self, mutex: &Name, app: &str) -> Answer<Self, ()>;

    fn validity(&self) -> Duration;
}

pub fn locks(service: impl Service, scope: LockScope) -> Arc<dyn Locks> {
    let (service, memory) = (Arc::new(service), Arc::default());
    Arc::new(ServiceLocks { service, memory, scope, runtime: Handle::current() })
}

struct ServiceLocks<S> {
    service: Arc<S>,
    memory: Arc<Mutex<Memory>>,
    scope: LockScope,
    runtime: Handle,
}

impl<S: Service> ServiceLocks<S> {
    fn acquisition(&self, mutex: &Name) -> Held {
        Held { mutex: mutex.clone(), owner: format!("{}.{}", self.scope.app, Uuid::now_v7()) }
    }

    /// Runs `work` to its end on our own runtime, however soon the caller stops waiting.
    async fn call<T, F>(&self, work: impl FnOnce(Arc<S>) -> F) -> Result<T, LockError>
    where
        T: Send + 'static,
        F: Future<Output = Answer<S, T>> + Send + 'static,
    {
        let patience = self.scope.ttl / 3;
        let task = self.runtime.spawn(work(self.service.clone()));
        let cause = match tokio::time::timeout(patience, task).await {
            Ok(Ok(Ok(answer))) => return Ok(answer),
            Ok(Ok(Err(error))) => crate::backoff::explained(error),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer within {} ms", patience.as_millis()),
        };
        Err(LockError(format!("{}: {cause}", self.service)))
    }
}

#[async_trait]
impl<S: Service> Locks for ServiceLocks<S> {
    async fn check_in(&self, earlier: Option<&Identity>) -> Result<Option<Identity>, LockError> {
        let (memory, scope) = (self.memory.clone(), self.scope.clone());
        if let unknown @ None = &mut memory.lock().unwrap().known {
            *unknown = earlier.cloned();
        }
        self.call(|service| async move { check_in(&*service, &memory, &scope).await })
            .await
            .map(Some)
    }

    async fn inspect(&self) -> Result<Option<Inspection>, LockError> {
        let reading = self.call(|service| async move { service.read().await }).await?;
        Ok(reading.epoch().map(|epoch| {
            let wait = if epoch.is_open { Duration::ZERO } else { epoch.wait };
            Inspection { id: epoch.id, wait }
        }))
    }

    async fn try_lock(&self, mutex: &Name) -> Result<Option<Held>, LockError> {
        let (app, memory) = (self.scope.app.clone(), self.memory.clone());
        let held = self.acquisition(mutex);
        let (received, receipt) = oneshot::channel();
        let wanted = held.clone();
        let work = |service: Arc<S>| async move {
            let taken = acquire(&*service, &memory, &app, &wanted).await;
            if !matches!(taken, Ok(false)) {
                // After an error too, since the service may have granted the lock unheard.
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

    async fn take_over(&self, before: &Held) -> Result<Option<Held>, LockError> {
        let (owner, held) = (before.owner.clone(), self.acquisition(&before.mutex));
        self.call(
            |service| async move { Ok(service.replace(&owner, &held).await?.then_some(held)) },
        )
        .await
    }

    async fn is_free(&self, mutex: &Name) -> Result<bool, LockError> {
        let (mutex, memory) = (mutex.clone(), self.memory.clone());
        let seen = self.call(|service| async move { look(&*service, &memory, &mutex).await });
        Ok(seen.await?.is_some_and(|(line, _)| line.is_open_to(&self.scope.app)))
    }

    async fn renew(&self, held: &[Held]) -> Result<Vec<bool>, LockError> {
        if held.is_empty() {
            return Ok(Vec::new());
        }
        let held = held.to_vec();
        self.call(|service| async move { service.renew(&held).await }).await
    }

    async fn release(&self, held: &Held) -> Result<(), LockError> {
        let held = held.clone();
        self.call(|service| async move { service.release(&held).await }).await
    }

    fn validity(&self) -> Duration {
        self.service.validity()
    }
}

async fn check_in<S: Service>(
    service: &S,
    memory: &Mutex<Memory>,
    LockScope { app, ttl, .. }: &LockScope,
) -> Answer<S, Identity> {
    let known_id = memory.lock().unwrap().known.as_ref().map(|known| known.id.clone());
    loop {
        let before = memory.lock().unwrap().progress.clone();
        let reading = service.read().await?;
        let is_first_use = memory.lock().unwrap().is_first_use(&reading);
        let age = if is_first_use { service.age().await } else { Duration::ZERO };
        let next = {
            let mut memory = memory.lock().unwrap();
            memory.note(&reading, before);
            memory.next(&reading, *ttl, age, Instant::now())
        };
        let identity = match next {
            Next::Keep(identity) => identity,
            Next::Write(epoch) => {
                let old = reading.record.as_deref().unwrap_or_default();
                service.write(old, &serde_json::json!(epoch).to_string()).await?;
                continue;
            }
        };
        match (reading.epoch().filter(|epoch| !epoch.is_open).map(|epoch| epoch.wait), known_id) {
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

/// `None` while the service may have forgotten a lock that is still held.
async fn look<S: Service>(
    service: &S,
    memory: &Mutex<Memory>,
    mutex: &Name,
) -> Answer<S, Option<(Line, Reading)>> {
    let before = memory.lock().unwrap().progress.clone();
    let (line, reading) = service.look(mutex).await?;
    let mut memory = memory.lock().unwrap();
    memory.note(&reading, before);
    Ok(memory.allows_locking(&reading).then_some((line, reading)))
}

async fn acquire<S: Service>(
    service: &S,
    memory: &Mutex<Memory>,
    app: &str,
    wanted: &Held,
) -> Answer<S, bool> {
    let mutex = &wanted.mutex;
    let Some(seen) = look(service, memory, mutex).await? else { return Ok(false) };
    let line = &seen.0;
    let taken = line.is_open_to(app) && service.take(wanted, &seen).await?;
    for mark in &line.marks {
        if line.has_lapsed(mark) || (taken && mark.app == app) {
            service.unmark(mutex, &mark.app).await?;
        }
    }
    // Waiting behind oneself earns nothing, or a busy app would always be first in line.
    let holder = line.owner.as_ref().and_then(|owner| Some(owner.rsplit_once('.')?.0));
    if !taken && holder != Some(app) {
        service.mark(mutex, app).await?;
    }
    Ok(taken)
}
