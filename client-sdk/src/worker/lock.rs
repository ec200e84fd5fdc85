//! The lock stage of a run: takes its mutex, and wakes the next waiter after the release.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use taskbell_backends::backoff::Backoff;
use taskbell_backends::lock::{LockGrant, Locks};
use taskbell_backends::store::{QueueStore, RunStore, Store};
use taskbell_core::name::Name;
use taskbell_core::run::Lease;
use tokio::sync::Notify;
use tokio::time::Instant;
use tracing::{debug, warn};

use super::announce::Announcer;
use super::registry::Admission;
use super::renew::{ActiveLock, Validity};
use crate::Settings;

pub(crate) struct Mutexes {
    locks: Arc<dyn Locks>,
    admission: Admission,
    runs: RunStore,
    queues: QueueStore,
    announcer: Arc<Announcer>,
    lease: Duration,
    state: Mutex<State>,
    wake_requested: Notify,
}

struct State {
    /// Mutexes that this worker holds or is taking. The lock service need not be asked about them.
    ours: HashSet<Name>,
    /// Mutexes that may be free and may have parked runs.
    to_wake: HashSet<Name>,
    backoff: Backoff,
    pending_requests: usize,
    /// While the lock service is failing, no request is made before this time. The pause is as long
    /// as the last request took, which leaves the slot to other runs.
    paused_until: Instant,
}

/// Why a run does not get its mutex.
#[derive(PartialEq, Eq)]
pub(crate) enum Blocked {
    /// The lock is taken, or the lock service or the database did not answer.
    ByLock,
    /// The lock is free, but `TaskRun` names a holder.
    ByRun,
}

impl Mutexes {
    pub(super) fn new(
        locks: Arc<dyn Locks>,
        admission: Admission,
        store: &Store,
        announcer: Arc<Announcer>,
        settings: &Settings,
    ) -> Self {
        let state = State {
            ours: HashSet::new(),
            to_wake: HashSet::new(),
            backoff: Backoff::new(settings.app_name(), "take locks, so tasks with a mutexId wait"),
            pending_requests: 0,
            paused_until: Instant::now(),
        };
        Self {
            locks,
            admission,
            runs: store.runs().clone(),
            queues: store.queues().clone(),
            announcer,
            lease: settings.lease,
            state: Mutex::new(state),
            wake_requested: Notify::new(),
        }
    }

    /// Takes the mutex and gives `lease` a new fencing token. Returns the time from which that
    /// lease is confirmed, and the lock.
    pub async fn take_for(
        &self,
        lease: &mut Lease,
        mutex: &Name,
    ) -> Result<(Instant, ActiveLock), Blocked> {
        let lock = self.take(mutex).await.ok_or(Blocked::ByLock)?;
        let sent = Instant::now();
        let Ok(Some(refenced)) = self.runs.record_lock(lease, &lock.held.owner, self.lease).await
        else {
            self.release(&lock.held).await;
            return Err(Blocked::ByLock);
        };
        *lease = refenced;
        if let Ok(false) = self.runs.has_other_holder(&lock.held).await {
            return Ok((sent, lock));
        }
        self.release_early(lease, &lock.held).await;
        Err(Blocked::ByRun)
    }

    /// Returns `None` if the mutex is taken or the lock service does not answer.
    async fn take(&self, mutex: &Name) -> Option<ActiveLock> {
        {
            let mut state = self.state.lock().unwrap();
            // A lock service that hangs may block one slot, but not all of them.
            let is_throttled = state.backoff.is_failing()
                && (state.pending_requests > 0 || Instant::now() < state.paused_until);
            if is_throttled || !self.admission.may_lock() || !state.ours.insert(mutex.clone()) {
                return None;
            }
            state.pending_requests += 1;
        }
        let confirmed = Instant::now();
        let answer = self.locks.try_lock(mutex).await;
        let mut state = self.state.lock().unwrap();
        state.pending_requests -= 1;
        state.paused_until = Instant::now() + confirmed.elapsed();
        let held = state.backoff.check(answer).ok().flatten();
        if held.is_none() {
            state.ours.remove(mutex);
        }
        held.map(|held| ActiveLock {
            held,
            validity: Validity { confirmed, length: self.locks.validity() },
        })
    }

    pub async fn release(&self, held: &LockGrant) {
        if let Err(error) = self.locks.release(held).await {
            warn!(mutex = %held.mutex, %error, "cannot release a lock; it will expire");
        }
        self.forget(held);
    }

    /// Releases the lock of a run that is still leased.
    pub async fn release_early(&self, lease: &Lease, held: &LockGrant) {
        // If clearing the owner fails, the app's next holder waits until the lease has ended.
        let _ = tokio::join!(self.runs.clear_lock_owner(lease), self.release(held));
    }

    /// Stops tracking the lock without releasing it. It expires unless it is taken over.
    pub fn forget(&self, held: &LockGrant) {
        self.state.lock().unwrap().ours.remove(&held.mutex);
    }

    /// Takes over a lock from its previous owner. Returns `None` if someone else has it now, or if
    /// the lock service does not answer.
    #[cfg(feature = "remote")]
    pub async fn take_over(&self, before: &LockGrant) -> Option<ActiveLock> {
        let confirmed = Instant::now();
        let answer = self.locks.take_over(before).await;
        let held = self.state.lock().unwrap().backoff.check(answer).ok()??;
        Some(ActiveLock { held, validity: Validity { confirmed, length: self.locks.validity() } })
    }

    /// Takes over the lock of a detached attempt, or takes it anew if it has expired.
    #[cfg(feature = "remote")]
    pub async fn take_over_or_take(&self, before: &LockGrant) -> Option<ActiveLock> {
        match self.take_over(before).await {
            Some(lock) => Some(lock),
            None => self.take(&before.mutex).await,
        }
    }

    /// Renews a lock until someone has taken it over.
    #[cfg(feature = "remote")]
    pub async fn keep_until_taken(&self, held: &LockGrant) {
        while self.locks.renew(std::slice::from_ref(held)).await.is_ok_and(|kept| kept == [true]) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Whether this worker may take locks, and the lock service answered the last request.
    #[cfg(feature = "remote")]
    pub fn is_available(&self) -> bool {
        self.may_lock() && !self.state.lock().unwrap().backoff.is_failing()
    }

    /// Schedules a wake-up of the first waiter, if the mutex is free. Call it after a release, and
    /// also after parking a run, because the last holder may have just missed that run.
    pub fn request_wake(&self, mutex: &Name) {
        self.state.lock().unwrap().to_wake.insert(mutex.clone());
        self.wake_requested.notify_one();
    }

    pub fn may_lock(&self) -> bool {
        self.admission.may_lock()
    }

    pub async fn wake_loop(&self) {
        loop {
            self.wake_requested.notified().await;
            self.wake_pending().await;
        }
    }

    /// Errors only cause a delay: servers wake the first waiter of an idle mutex every second.
    pub async fn wake_pending(&self) {
        let candidates: Vec<_> = {
            let State { ours, to_wake, backoff, .. } = &mut *self.state.lock().unwrap();
            let can_lock = !backoff.is_failing() && self.admission.may_lock();
            let may_be_free = |mutex: &Name| can_lock && !ours.contains(mutex);
            to_wake.drain().filter(may_be_free).collect()
        };
        let answers = join_all(candidates.iter().map(|mutex| self.locks.is_free(mutex))).await;
        let answered = candidates.into_iter().zip(answers);
        let free: Vec<_> =
            answered.filter_map(|(mutex, free)| free.ok()?.then_some(mutex)).collect();
        if free.is_empty() {
            return;
        }
        match self.queues.wake_waiters(&free).await {
            Ok(committed) => self.announcer.announce(committed),
            Err(error) => debug!(%error, "cannot wake the runs that wait for a mutex"),
        }
    }
}
