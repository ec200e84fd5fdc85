//! Takes one claimed run through its remaining stages: lock, execute with renewals, and finish.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use taskbell_backends::store::{Claim, Claimant};
use taskbell_core::name::Name;
use taskbell_core::rules::{Ending, Report};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::announce::Announcer;
use super::execute::{Executed, HandlerRunner};
use super::extension::{Disposition, Extension};
use super::finish::{Finisher, Recorded, Urgency};
use super::lock::{Blocked, Mutexes};
use super::renew::{ActiveLock, RenewalGuard, Renewer};
use super::slots::{Slot, Slots};
use super::waiters::WaiterWaker;
use crate::Context;

/// A mutex is held until the outcome is recorded, but no longer than this after the handler has
/// stopped. Recording is slow while a user's transaction locks the task's row.
const MUTEX_RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

/// Starts attempts, each in its own Tokio task.
pub(crate) struct Attempts {
    /// One task for each attempt in progress.
    pub tasks: TaskTracker,
    pub(super) claimant: Claimant,
    /// Set when the worker begins to claim runs, and cancelled when it must stop.
    pub(super) stop_claiming: OnceLock<CancellationToken>,
    pub(super) slots: Slots,
    /// Keeps the batches of prefetched runs in order.
    pub(super) prefetch_turn: tokio::sync::Mutex<()>,
    pub(super) mutexes: Arc<Mutexes>,
    pub(super) runner: HandlerRunner,
    pub(super) renewer: Arc<Renewer>,
    pub(super) finisher: Finisher,
    pub(super) waiters: Arc<WaiterWaker>,
    pub(super) announcer: Arc<Announcer>,
    pub(super) extension: Option<Arc<dyn Extension>>,
}

impl Attempts {
    /// Starts an attempt for a new claim. `claimed` is when the claim was sent.
    pub(super) fn start(self: &Arc<Self>, claim: Claim, claimed: Instant, slot: Slot) {
        let slot = slot.for_run(&claim);
        self.tasks.spawn(self.clone().lock_and_run(Box::new(claim), claimed, slot));
    }

    pub(super) fn is_claiming(&self) -> bool {
        self.stop_claiming.get().is_some_and(|stop| !stop.is_cancelled())
    }

    /// Queues a claimed run again, without starting it.
    pub(super) fn requeue(self: &Arc<Self>, claim: Claim, claimed: Instant, slot: Option<Slot>) {
        let attempts = self.clone();
        self.tasks.spawn(async move {
            attempts.end_unstarted(&claim, Ending::NotStarted, claimed, slot).await;
        });
    }

    /// Starts an attempt that needs no lock or has it: one that was taken over or handed over.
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
            self.end_unstarted(&claim, Ending::Blocked, claimed, Some(slot)).await;
            // After `ByRun` the lock is free, so a wake-up would restart this run immediately.
            if blocked == Blocked::ByLock {
                self.mutexes.request_wake(&mutex);
            }
        })
        .await;
    }

    async fn end_unstarted(
        &self,
        claim: &Claim,
        ending: Ending,
        claimed: Instant,
        slot: Option<Slot>,
    ) {
        let _renewal = self.renewer.start(claim.lease.clone(), claimed, None);
        self.give_back_start(claim).await;
        let report = Report::new(claim.lease.clone(), ending);
        self.finisher.record(report, slot, Urgency::Now).await;
        if claim.is_near_limit {
            self.waiters.wake_limited();
        }
    }

    /// Executes and finishes a run that has its lock, or needs none.
    async fn run(
        self: Arc<Self>,
        claim: Box<Claim>,
        confirmed: Instant,
        lock: Option<ActiveLock>,
        slot: Option<Slot>,
    ) {
        let is_near_limit = claim.is_near_limit;
        let ordered =
            claim.work.placement.mutex.clone().filter(|_| claim.work.options.is_ordered());
        let renewal = self.renewer.start(claim.lease.clone(), confirmed, lock.clone());
        let Some(executed) = self.runner.execute(claim, &renewal.active, slot).await else {
            lock.iter().for_each(|lock| self.mutexes.forget(&lock.held));
            #[cfg(feature = "remote")]
            {
                let lease = renewal.active.lease.clone();
                drop(renewal);
                Box::pin(self.leave(&lease, lock.as_ref())).await;
            }
            return;
        };
        if executed.report.ending == Ending::NotStarted {
            Box::pin(self.give_back_start(&executed.cx.0.claim)).await;
        }

        let disposition = match &self.extension {
            Some(extension) => extension.disposition(renewal.active.lease.token),
            None => Disposition::Record,
        };
        if let Disposition::Abandon = disposition {
            if let Some(lock) = &lock {
                self.mutexes.forget(&lock.held);
            }
            return;
        }
        let (cx, outcome) = match lock {
            None => self.finish(executed, renewal).await,
            Some(lock) => Box::pin(self.finish_and_unlock(executed, renewal, lock)).await,
        };
        if is_near_limit {
            self.waiters.wake_limited();
        }
        if let Some(mutex) = ordered {
            self.waiters.wake_ordered(mutex);
        }
        if let Disposition::RecordAndSignal(recorded) = disposition {
            recorded.cancel();
        }
        self.runner.call_after_run_listeners(cx, outcome).await;
    }

    /// Records the outcome, and then stops renewing the lease.
    async fn finish(&self, executed: Executed, _renewal: RenewalGuard<'_>) -> (Context, Recorded) {
        let may_wait = executed.cx.0.claim.may_wait_leased() && executed.report.split.is_none();
        let urgency = if may_wait { Urgency::InBatch } else { Urgency::Now };
        let reported = executed.report.ending.outcome();
        let recorded = self.finisher.record(*executed.report, executed.slot, urgency).await;
        (executed.cx, recorded.or(reported))
    }

    /// Records the outcome, and passes the lock to the mutex's next waiter or releases it.
    async fn finish_and_unlock(
        self: &Arc<Self>,
        executed: Executed,
        renewal: RenewalGuard<'_>,
        lock: ActiveLock,
    ) -> (Context, Recorded) {
        let began = Instant::now();
        let release_by =
            executed.in_doubt_until.unwrap_or(began).max(began + MUTEX_RELEASE_TIMEOUT);
        if let Some(outcome) = self.try_hand_over(&executed, &lock, release_by).await {
            return (executed.cx, Some(outcome));
        }
        let lease = executed.report.lease.clone();
        let mut recording = pin!(self.finish(executed, renewal));
        let recorded = timeout_at(release_by, &mut recording).await;
        match recorded {
            Ok(_) => self.mutexes.release(&lock.held).await,
            Err(_) => self.mutexes.release_early(&lease, &lock.held).await,
        }
        self.mutexes.request_wake(&lock.held.mutex);
        match recorded {
            Ok(recorded) => recorded,
            Err(_) => recording.await,
        }
    }
}
