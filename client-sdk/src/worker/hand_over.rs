//! Passes a busy mutex to its next waiter without releasing the lock. That takes one commit, where
//! releasing it takes four, a message and two calls to the lock service.

use std::sync::Arc;
use std::time::Duration;

use taskbell_backends::lock::LockGrant;
use taskbell_backends::store::{Claim, HandedOver};
use taskbell_core::rules::{Ending, Report};
use taskbell_core::run::Run;
use taskbell_core::run::history::Outcome;
use tokio::time::{Instant, timeout_at};

use super::attempt::Attempts;
use super::execute::Executed;
use super::renew::ActiveLock;
use super::slots::Slot;

/// A lock is not passed on once it has been held this long, so that other apps get their turn. It
/// is a quarter of the shortest lease, so the lock needs no renewal before the next run starts.
const MAX_HELD: Duration = Duration::from_millis(250);

impl Attempts {
    /// Returns the outcome if it has recorded one. The lock is then passed on or released.
    pub(super) async fn try_hand_over(
        self: &Arc<Self>,
        executed: &Executed,
        lock: &ActiveLock,
        deadline: Instant,
    ) -> Option<(Outcome, Option<String>)> {
        if !self.may_hand_over(executed, lock) {
            return None;
        }
        let sent = Instant::now();
        let mut handing =
            Box::pin(self.clone().hand_over((*executed.report).clone(), lock.held.clone()));
        let Ok(handed) = timeout_at(deadline, &mut handing).await else {
            // The caller now releases the lock. The claim may still commit, and its run would then
            // block the mutex until its lease expired.
            let attempts = self.clone();
            self.tasks.spawn(async move {
                if let Some((_, Some((claim, slot)))) = handing.await {
                    attempts.requeue(claim, sent, Some(slot));
                }
            });
            return None;
        };
        let (outcome, next) = handed?;
        if let Some((claim, slot)) = next {
            if claim.work.placement.mutex.as_ref() == Some(&lock.held.mutex) {
                let slot = slot.for_run(&claim);
                self.resume(claim, sent, Some(lock.clone()), Some(slot));
                return Some(outcome);
            }
            // An edit has changed its mutex.
            self.start(claim, sent, slot);
        }
        self.mutexes.release(&lock.held).await;
        self.mutexes.request_wake(&lock.held.mutex);
        Some(outcome)
    }

    /// Returns the recorded outcome, and the next run if it was claimed.
    async fn hand_over(
        self: Arc<Self>,
        report: Report,
        held: LockGrant,
    ) -> Option<((Outcome, Option<String>), Option<(Claim, Slot)>)> {
        // The next run needs a slot besides this one. A full worker leaves the choice to its
        // claims, which may have more urgent runs.
        let mut slot = None;
        let accepts = |run: &Run| {
            slot = self.slots.try_take(&run.placement.route.task_type);
            slot.is_some()
        };
        let handing = self.runner.store.runs().hand_over(&report, &held, &self.claimant, accepts);
        let HandedOver { committed, next } = handing.await.ok()?;
        let outcome = committed.history.first().map(|entry| (entry.outcome, entry.error.clone()));
        self.announcer.announce(committed);
        Some((outcome?, next.zip(slot)))
    }

    fn may_hand_over(&self, executed: &Executed, lock: &ActiveLock) -> bool {
        let Executed { cx, report, in_doubt_until, .. } = executed;
        let has_ended_cleanly = report.ending == Ending::Succeeded && in_doubt_until.is_none();
        // Near a limit, the next waiter would take the room from runs that have waited for it.
        cx.0.claim.has_mutex_waiters
            && !cx.0.claim.is_near_limit
            && has_ended_cleanly
            && report.split.is_none()
            && lock.validity.confirmed.elapsed() < MAX_HELD
            && self.is_claiming()
            && self.mutexes.may_lock()
    }
}
