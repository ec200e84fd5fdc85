//! Taking a run's mutex, and handing it on to the next run that waits for it.

use std::collections::HashSet;
use std::slice;
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use taskbell_backends::backoff::Backoff;
use taskbell_backends::lock::{Held, Locks};
use taskbell_backends::store::Committed;
use taskbell_core::name::Name;
use taskbell_core::run::Lease;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;
use tracing::{debug, warn};

use super::registry::Admission;
use super::renew::Term;
use super::runtime::Crew;

pub(crate) struct Mutexes {
    locks: Arc<dyn Locks>,
    admission: Admission,
    state: Mutex<State>,
    to_hand_on: Notify,
    /// One at a time, since many busy mutexes are better handed on in batches.
    early_wake: Semaphore,
}

struct State {
    /// Held or being taken by this worker, so there is no need to ask the service.
    ours: HashSet<Name>,
    /// May be free, with runs parked behind them.
    to_hand_on: HashSet<Name>,
    backoff: Backoff,
    asking: usize,
    /// After a failure the slot gets as long for other runs as the asking took.
    rest_until: Instant,
}

/// Why a run does not get its mutex.
#[derive(PartialEq, Eq)]
pub(crate) enum Blocked {
    /// The lock is taken, or the lock service or the database does not say.
    ByLock,
    /// The lock is free, but `TaskRun` names a holder.
    ByRun,
}

impl Mutexes {
    pub fn new(locks: Arc<dyn Locks>, admission: Admission, app: &str) -> Self {
        let backoff = Backoff::new(app, "take locks, so tasks with a mutexId wait");
        let (ours, to_hand_on) = Default::default();
        let state = State { ours, to_hand_on, backoff, asking: 0, rest_until: Instant::now() };
        let early_wake = Semaphore::new(1);
        Self { locks, admission, state: Mutex::new(state), to_hand_on: Notify::new(), early_wake }
    }

    /// Gives the run a fresh token too, and says from when that lease is confirmed.
    pub async fn take_for(
        &self,
        crew: &Crew,
        lease: &mut Lease,
        mutex: &Name,
    ) -> Result<(Instant, (Held, Term)), Blocked> {
        let (held, term) = self.take(mutex).await.ok_or(Blocked::ByLock)?;
        let sent = Instant::now();
        let Ok(Some(refenced)) = crew.store.runs().refence(lease, &held.owner, crew.lease()).await
        else {
            self.release(&held).await;
            return Err(Blocked::ByLock);
        };
        *lease = refenced;
        if let Ok(false) = crew.store.runs().has_other_holder(&held).await {
            return Ok((sent, (held, term)));
        }
        self.release_early(crew, lease, &held).await;
        Err(Blocked::ByRun)
    }

    /// `None` if the mutex is taken, or if the lock service does not say.
    async fn take(&self, mutex: &Name) -> Option<(Held, Term)> {
        {
            let mut state = self.state.lock().unwrap();
            // A service that hangs may tie up one slot, not all of them.
            let spare_slots = state.backoff.is_failing()
                && (state.asking > 0 || Instant::now() < state.rest_until);
            if spare_slots || !self.admission.may_lock() || !state.ours.insert(mutex.clone()) {
                return None;
            }
            state.asking += 1;
        }
        let confirmed = Instant::now();
        let answer = self.locks.try_lock(mutex).await;
        let mut state = self.state.lock().unwrap();
        state.asking -= 1;
        state.rest_until = Instant::now() + confirmed.elapsed();
        let held = state.backoff.check(answer).ok().flatten();
        if held.is_none() {
            state.ours.remove(mutex);
        }
        held.map(|held| (held, Term { confirmed, length: self.locks.validity() }))
    }

    pub async fn release(&self, held: &Held) {
        if let Err(error) = self.locks.release(held).await {
            warn!(mutex = %held.mutex, %error, "cannot release a lock; it will expire");
        }
        self.forget(held);
    }

    /// For a run that stays leased for now.
    pub async fn release_early(&self, crew: &Crew, lease: &Lease, held: &Held) {
        // If that fails, the app's next holder waits until the lease has ended.
        let _ = tokio::join!(crew.store.runs().clear_lock_owner(lease), self.release(held));
    }

    /// Leaves the lock to run out, or to whoever takes it over.
    pub fn forget(&self, held: &Held) {
        self.state.lock().unwrap().ours.remove(&held.mutex);
    }

    /// `None` if it has passed on, or if the lock service does not say.
    pub async fn take_over(&self, before: &Held) -> Option<(Held, Term)> {
        let confirmed = Instant::now();
        let answer = self.locks.take_over(before).await;
        let held = self.state.lock().unwrap().backoff.check(answer).ok()??;
        Some((held, Term { confirmed, length: self.locks.validity() }))
    }

    /// Wakes the first waiter if the mutex is free. It follows a release, and also a parking,
    /// which the last holder may have just missed.
    pub fn hand_on(&self, mutex: &Name) {
        self.state.lock().unwrap().to_hand_on.insert(mutex.clone());
        self.to_hand_on.notify_one();
    }

    /// Queues the first waiter while the holder's finish commits, which takes a commit off a busy
    /// mutex's path. Announce it once the lock is free. Workers that poll would find it too soon.
    pub async fn wake_early(&self, crew: &Crew, held: &Held) -> Option<Committed> {
        crew.broker.as_ref().filter(|broker| broker.is_up())?;
        let _alone = self.early_wake.try_acquire().ok()?;
        let woken = crew.store.queues().wake_waiters(slice::from_ref(&held.mutex)).await;
        woken.ok().filter(|applied| !applied.notices.is_empty())
    }

    pub async fn keep_handing_on(&self, crew: &Crew) {
        loop {
            self.to_hand_on.notified().await;
            self.hand_on_now(crew).await;
        }
    }

    /// Servers wake the first waiter of an idle mutex each second, so a failure only costs time.
    pub async fn hand_on_now(&self, crew: &Crew) {
        let candidates: Vec<_> = {
            let State { ours, to_hand_on, backoff, .. } = &mut *self.state.lock().unwrap();
            let can_lock = !backoff.is_failing() && self.admission.may_lock();
            let worth_asking = |mutex: &Name| can_lock && !ours.contains(mutex);
            to_hand_on.drain().filter(worth_asking).collect()
        };
        let answers = join_all(candidates.iter().map(|mutex| self.locks.is_free(mutex))).await;
        let answered = candidates.into_iter().zip(answers);
        let free: Vec<_> =
            answered.filter_map(|(mutex, free)| free.ok()?.then_some(mutex)).collect();
        if free.is_empty() {
            return;
        }
        match crew.store.queues().wake_waiters(&free).await {
            Ok(applied) => crew.announce(applied),
            Err(error) => debug!(%error, "cannot wake the runs that wait for a mutex"),
        }
    }
}
