//! Starts the runs of a type with a rate limit at their start times. Until then they hold no slot.

use std::sync::Arc;
use std::time::Duration;

use taskbell_backends::store::{Claim, StartWindow};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::attempt::Attempts;

/// A run that starts this soon keeps its slot. So a worker that other types keep full still starts
/// some.
const MAX_WAIT_IN_SLOT: Duration = Duration::from_millis(5);

/// Giving a start back may wait for another worker's claim, which may be frozen.
const GIVE_BACK_TIMEOUT: Duration = Duration::from_secs(1);

/// Whether the run's start is too far off for it to keep a slot.
pub(super) fn is_later(window: StartWindow) -> bool {
    prepare_at(window) > Instant::now() + MAX_WAIT_IN_SLOT
}

fn prepare_at(window: StartWindow) -> Instant {
    (window.from - window.lead).into()
}

impl Attempts {
    /// If this fails, the next run only starts one interval later.
    pub(super) async fn give_back_start(&self, claim: &Claim) {
        _ = timeout(GIVE_BACK_TIMEOUT, self.runner.store.runs().give_back_start(claim)).await;
    }

    /// Starts a run that [`is_later`] at its time, in a slot that is free then. `claimed` is when the
    /// claim was sent.
    pub(super) fn start_later(
        self: &Arc<Self>,
        claim: Claim,
        window: StartWindow,
        claimed: Instant,
    ) {
        let task_type = claim.run.placement.route.task_type.clone();
        self.slots.add_awaiting_start(&task_type);
        let attempts = self.clone();
        self.tasks.spawn(async move {
            sleep_until(prepare_at(window)).await;
            let slots = &attempts.slots;
            slots.add_prefetched(1);
            slots.remove_awaiting_start(&task_type);
            let slot = timeout_at(window.until.into(), slots.wait_for(&task_type)).await.ok();
            slots.remove_prefetched();
            match slot.filter(|_| attempts.is_claiming()) {
                Some(slot) => attempts.start(claim, claimed, slot),
                None => attempts.requeue(claim, claimed, None),
            }
        });
    }
}
