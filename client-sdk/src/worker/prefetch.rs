//! Starts the runs that were claimed without a slot, in order, as slots become free. The rule for
//! how many to claim is in [`taskbell_core::worker::prefetch`].

use std::sync::Arc;

use taskbell_backends::store::Claim;
use taskbell_core::worker::prefetch::MAX_PREFETCH_WAIT;
use tokio::time::{Instant, timeout_at};

use super::attempt::Attempts;

impl Attempts {
    /// `claimed` is when the claim was sent.
    pub(super) fn start_when_free(self: &Arc<Self>, claims: Vec<Claim>, claimed: Instant) {
        self.slots.add_prefetched(claims.len());
        let deadline = Instant::now() + MAX_PREFETCH_WAIT;
        let attempts = self.clone();
        self.tasks.spawn(async move {
            let _turn = attempts.prefetch_turn.lock().await;
            for claim in claims {
                let task_type = &claim.run.placement.route.task_type;
                let slot = match attempts.is_claiming() && Instant::now() < deadline {
                    true => timeout_at(deadline, attempts.slots.wait_for(task_type)).await.ok(),
                    false => None,
                };
                attempts.slots.remove_prefetched();
                match slot {
                    Some(slot) => attempts.start(claim, claimed, slot),
                    None => attempts.requeue(claim, claimed, None),
                }
            }
        });
    }
}
