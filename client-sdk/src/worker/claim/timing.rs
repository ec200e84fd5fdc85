//! Decides when the claim loop claims or sweeps next.

use std::time::Duration;

use taskbell_core::route::Route;
use tokio::time::Instant;

use super::ClaimLoop;
use super::listener::Listener;

/// While less than an eighth of its slots are free, a worker claims only at this interval.
const FULL_CLAIM_INTERVAL: Duration = Duration::from_millis(25);
const FREE_SHARE_DIVISOR: usize = 8;

/// A busy worker whose slots free up one by one would otherwise pay for a claim for each.
fn claim_interval(free: usize, slots: usize) -> Duration {
    if free < slots / FREE_SHARE_DIVISOR { FULL_CLAIM_INTERVAL } else { Duration::ZERO }
}

impl ClaimLoop<'_> {
    pub(super) fn can_claim(&self) -> bool {
        self.can_fill_slot() || self.prefetch_room() > 0
    }

    /// How many runs like the next in the inbox to claim without a slot. Prefetching keeps every
    /// slot taken, so it stops whenever anything else is waiting for one: a run of a slower type, a
    /// paused route or a sweep.
    pub(super) fn prefetch_room(&self) -> usize {
        let Some(next) = self.inbox.peek().filter(|next| !next.needs_slot) else { return 0 };
        let room = self.slots.usage().prefetch_room(&next.message.route.task_type);
        let has_paused = || self.listener.as_ref().is_none_or(Listener::has_paused);
        if room == 0 || has_paused() || self.next_sweep <= Instant::now() { 0 } else { room }
    }

    fn can_fill_slot(&self) -> bool {
        let usage = self.slots.usage();
        usage.free() > 0 && self.inbox.next(|route| usage.has_room(&route.task_type)).is_some()
    }

    /// Returns `None` while the worker is full.
    pub(super) fn when_to_fill(&mut self) -> Option<Instant> {
        if self.prefetch_room() > 0 {
            return Some(self.settled);
        }
        if self.can_fill_slot() {
            if self.last_claim_was_empty {
                return Some(self.settled);
            }
            let usage = self.slots.usage();
            let interval = claim_interval(usage.free(), usage.slots());
            return Some(self.settled.max(self.last_claim + interval));
        }
        let is_full = self.slots.usage().free() == 0;
        if is_full || !self.inbox.is_empty() {
            self.sweeper.note_worker_full();
        }
        (!is_full).then(|| self.when_to_sweep().max(self.settled))
    }

    pub(super) fn when_to_sweep(&self) -> Instant {
        let due = self.sweep_again.map_or(self.next_sweep, |at| at.min(self.next_sweep));
        let has_room = |route: &Route| self.slots.has_room(&route.task_type);
        let is_eager =
            self.sweep_again.is_none() && (self.is_polling || self.productive_sweeps > 1);
        let due = if is_eager && self.sweeper.without_room.iter().any(has_room) {
            self.settled
        } else {
            due
        };
        // Wait for a pending resume. Otherwise a swept run could take the slot of a more urgent run
        // that is about to be delivered.
        let is_rotating = self.listener.as_ref().is_some_and(Listener::has_many_paused);
        self.resuming_until.filter(|_| !is_rotating).map_or(due, |until| until.max(due))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_nearly_full_worker_with_many_slots_waits_between_claims() {
        let waits = |(free, slots)| !claim_interval(free, slots).is_zero();
        assert_eq!([(1, 16), (124, 1000)].map(waits), [true; 2]);
        assert_eq!([(1, 1), (1, 15), (2, 16), (125, 1000)].map(waits), [false; 4]);
    }
}
