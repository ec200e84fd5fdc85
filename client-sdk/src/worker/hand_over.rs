//! Passes a busy mutex to its next waiter without releasing the lock. That takes one commit, where
//! releasing it takes four, a message and two calls to the lock service.

use std::sync::Arc;
use std::time::Duration;

use taskbell_backends::store::HandedOver;
use taskbell_core::rules::Ending;
use taskbell_core::run::Run;
use taskbell_core::run::history::Outcome;
use tokio::time::{Instant, timeout_at};

use super::attempt::Attempts;
use super::execute::Executed;
use super::renew::ActiveLock;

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
        // The next run needs a slot besides this one. A full worker leaves the choice to its
        // claims, which may have more urgent runs.
        let mut slot = None;
        let accepts = |run: &Run| {
            slot = self.slots.try_take(&run.placement.route.task_type);
            slot.is_some()
        };
        let runs = self.runner.store.runs();
        let sent = Instant::now();
        let handing = runs.hand_over(&executed.report, &lock.held, &self.claimant, accepts);
        let HandedOver { committed, next } = timeout_at(deadline, handing).await.ok()?.ok()?;
        let outcome = committed.history.first().map(|entry| (entry.outcome, entry.error.clone()));
        self.announcer.announce(committed);
        let outcome = outcome?;
        if let Some((claim, slot)) = next.zip(slot) {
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

    fn may_hand_over(&self, executed: &Executed, lock: &ActiveLock) -> bool {
        let Executed { cx, report, in_doubt_until, .. } = executed;
        let has_ended_cleanly = report.ending == Ending::Succeeded && in_doubt_until.is_none();
        cx.0.claim.has_mutex_waiters
            && has_ended_cleanly
            && report.split.is_none()
            && lock.validity.confirmed.elapsed() < MAX_HELD
            && self.is_claiming()
            && self.mutexes.may_lock()
    }
}
