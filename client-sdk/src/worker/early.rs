//! Starts the runs that were claimed before they were due, at their time.
//!
//! A run starts only if its task and the controls are then still as its claim saw them. Otherwise
//! it is queued again, and the next claim decides.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;

use futures_util::future::join_all;
use jiff::Timestamp;
use taskbell_backends::store::{Claim, PreciseTime};
use taskbell_core::control::Controls;
use taskbell_core::rules::early::MAX_EARLY;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::attempt::Attempts;
use super::slots::Slot;

impl Attempts {
    /// `claimed` is when the claim was sent, and `controls` is what it read.
    pub(super) fn start_when_due(
        self: &Arc<Self>,
        claims: Vec<(Claim, Slot)>,
        controls: Controls,
        claimed: Instant,
    ) {
        let mut by_due_time = BTreeMap::<_, Vec<_>>::new();
        for (claim, slot) in claims {
            by_due_time.entry(claim.run.scheduled_at).or_default().push((claim, slot));
        }
        let attempts = self.clone();
        self.tasks.spawn(async move {
            let clock = attempts.runner.store.runs().precise_time().await.ok();
            let start = |(due, claims)| attempts.start_at(due, clock, claims, &controls, claimed);
            join_all(by_due_time.into_iter().map(start)).await;
        });
    }

    async fn start_at(
        self: &Arc<Self>,
        due: Timestamp,
        clock: Option<PreciseTime>,
        claims: Vec<(Claim, Slot)>,
        controls: &Controls,
        claimed: Instant,
    ) {
        let unchanged = async {
            sleep_precisely(clock?.instant_of(due, MAX_EARLY)).await?;
            let tasks = claims.iter().filter_map(|(claim, _)| claim.early_task.as_deref());
            self.runner.store.runs().unchanged_tasks(&Vec::from_iter(tasks), controls).await.ok()
        };
        let unchanged = unchanged.await.unwrap_or_default();
        for (mut claim, slot) in claims {
            match claim.early_task.take() {
                Some(task) if unchanged.contains(&task.id) => self.start(claim, claimed, slot),
                _ => self.requeue(claim, claimed, Some(slot)),
            }
        }
    }
}

/// Tokio's timers are up to two milliseconds late, which is more than the rest of the delay.
async fn sleep_precisely(until: std::time::Instant) -> Option<()> {
    let sleeping = move || thread::sleep(until.duration_since(std::time::Instant::now()));
    spawn_blocking(sleeping).await.ok()
}
