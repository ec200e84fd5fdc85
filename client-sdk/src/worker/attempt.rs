//! Takes one claimed run through its remaining steps: lock, execute with renewals, and finish.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use taskbell_backends::lock::LockGrant;
use taskbell_backends::store::Claim;
use taskbell_core::name::Name;
use taskbell_core::rules::{Ending, Report};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::TaskTracker;

use super::announce::{Announcer, DELIVERY_TIMEOUT};
use super::execute::{Executed, HandlerRunner};
use super::extension::{Disposition, Extension};
use super::finish::{Finisher, Recorded};
use super::limit::LimitWaker;
use super::lock::{Blocked, Mutexes};
use super::renew::{ActiveLock, RenewalGuard, Renewer};
use super::slots::Slot;
use crate::Context;

/// A mutex is held until the outcome is recorded, but no longer than this after the handler has
/// stopped. Recording is slow while a user's transaction locks the task's row.
const MUTEX_RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

/// Starts attempts, each in its own Tokio task.
pub(crate) struct Attempts {
    /// One task for each attempt in progress.
    pub tasks: TaskTracker,
    pub(super) mutexes: Arc<Mutexes>,
    pub(super) runner: HandlerRunner,
    pub(super) renewer: Arc<Renewer>,
    pub(super) finisher: Finisher,
    pub(super) limits: Arc<LimitWaker>,
    pub(super) announcer: Arc<Announcer>,
    pub(super) extension: Option<Arc<dyn Extension>>,
}

impl Attempts {
    /// Starts an attempt for a new claim. `claimed` is when the claim was sent.
    pub(super) fn start(self: &Arc<Self>, claim: Claim, claimed: Instant, slot: Slot) {
        self.tasks.spawn(self.clone().lock_and_run(Box::new(claim), claimed, slot));
    }

    /// Continues an attempt that was taken over, together with its lock if it has one.
    #[cfg(feature = "remote")]
    pub fn resume(
        self: &Arc<Self>,
        claim: Claim,
        confirmed: Instant,
        lock: Option<ActiveLock>,
        slot: Option<Slot>,
    ) -> tokio::task::JoinHandle<()> {
        self.tasks.spawn(self.clone().run(Box::new(claim), confirmed, lock, slot))
    }

    #[cfg(feature = "remote")]
    pub fn has_handler(&self, task_type: &Name) -> bool {
        self.runner.handlers.contains_key(task_type)
    }

    async fn lock_and_run(self: Arc<Self>, mut claim: Box<Claim>, claimed: Instant, slot: Slot) {
        let Some(mutex) = claim.work.placement.mutex.clone() else {
            return self.run(claim, claimed, None, Some(slot)).await;
        };
        // A future is as large as its largest branch, so the branches that few runs take are boxed.
        Box::pin(async move {
            let blocked = match self.mutexes.take_for(&mut claim.lease, &mutex).await {
                Ok((sent, lock)) => return self.run(claim, sent, Some(lock), Some(slot)).await,
                Err(blocked) => blocked,
            };
            let _renewal = self.renewer.start(claim.lease.clone(), claimed, None);
            self.finisher.record(Report::new(claim.lease, Ending::Blocked), Some(slot)).await;
            // After `ByRun` the lock is free, so a wake-up would restart this run immediately.
            if blocked == Blocked::ByLock {
                self.mutexes.request_wake(&mutex);
            }
            if claim.is_limited {
                self.limits.request_wake();
            }
        })
        .await;
    }

    /// Executes and finishes a run that has its lock, or needs none.
    async fn run(
        self: Arc<Self>,
        claim: Box<Claim>,
        confirmed: Instant,
        lock: Option<ActiveLock>,
        slot: Option<Slot>,
    ) {
        let is_limited = claim.is_limited;
        let held = lock.as_ref().map(|lock| lock.held.clone());
        let renewal = self.renewer.start(claim.lease.clone(), confirmed, lock);
        let executed = self.runner.execute(claim, &renewal.active, slot).await;

        let disposition = match &self.extension {
            Some(extension) => extension.disposition(renewal.active.lease.token),
            None => Disposition::Record,
        };
        if let Disposition::Abandon = disposition {
            if let Some(held) = &held {
                self.mutexes.forget(held);
            }
            return;
        }
        let (cx, outcome) = match held {
            None => self.finish(executed, renewal).await,
            Some(held) => Box::pin(self.finish_and_unlock(executed, renewal, held)).await,
        };
        if is_limited {
            self.limits.request_wake();
        }
        if let Disposition::RecordAndSignal(recorded) = disposition {
            recorded.cancel();
        }
        self.runner.call_after_run_listeners(cx, outcome).await;
    }

    /// Records the outcome, and then stops renewing the lease.
    async fn finish(&self, executed: Executed, _renewal: RenewalGuard<'_>) -> (Context, Recorded) {
        let reported = executed.report.ending.outcome();
        let recorded = self.finisher.record(*executed.report, executed.slot).await;
        (executed.cx, recorded.or(reported))
    }

    /// Records the outcome, releases the lock and wakes the mutex's next waiter.
    async fn finish_and_unlock(
        &self,
        executed: Executed,
        renewal: RenewalGuard<'_>,
        held: LockGrant,
    ) -> (Context, Recorded) {
        let began = Instant::now();
        let has_waiters = executed.cx.0.claim.has_mutex_waiters;
        let waking =
            async { if has_waiters { self.mutexes.wake_early(&held).await } else { None } };
        let release_by =
            executed.in_doubt_until.unwrap_or(began).max(began + MUTEX_RELEASE_TIMEOUT);
        let lease = executed.report.lease.clone();
        let mut recording = pin!(self.finish(executed, renewal));
        let releasing = async {
            let recorded = timeout_at(release_by, &mut recording).await;
            match recorded {
                Ok(_) => self.mutexes.release(&held).await,
                Err(_) => self.mutexes.release_early(&lease, &held).await,
            }
            recorded
        };
        let (recorded, woken) = tokio::join!(releasing, waking);
        // After a long wait, a sweep may have found the woken run and parked it again.
        if woken.is_none() || began.elapsed() >= DELIVERY_TIMEOUT {
            self.mutexes.request_wake(&held.mutex);
        }
        if let Some(committed) = woken {
            self.announcer.announce(committed);
        }
        match recorded {
            Ok(recorded) => recorded,
            Err(_) => recording.await,
        }
    }
}
