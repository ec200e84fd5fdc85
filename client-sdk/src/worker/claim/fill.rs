//! One pass of the claim loop: a sweep if one is due, and then a claim.

use std::collections::HashMap;
use std::time::Duration;

use taskbell_backends::log_limit::should_log;
use taskbell_backends::store::{RunStore, StoreError};
use taskbell_core::route::Route;
use taskbell_core::run::RunKey;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::ClaimLoop;
use super::inbox::Candidate;
use super::sweep::{SweepRequest, with_spares};
use crate::worker::announce::DELIVERY_TIMEOUT;
use crate::worker::rate::is_later;
use crate::worker::slots::Slot;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The delay after a sweep whose runs were all claimed by other workers.
const CONTENTION_DELAY: Duration = Duration::from_millis(10);

impl ClaimLoop<'_> {
    /// Returns whether it queried the database.
    pub(super) async fn fill_slots(
        &mut self,
        stop: &CancellationToken,
    ) -> Result<bool, StoreError> {
        let swept = self.sweep_if_due().await?;
        let mut tried = false;
        let mut claimed = Ok(0);
        while matches!(claimed, Ok(0)) && self.can_claim() && !stop.is_cancelled() {
            tried = true;
            claimed = self.claim().await;
        }
        // Drop the swept runs that were not claimed. The next sweep finds them again, in the order
        // that applies then.
        for route in swept.iter().flatten() {
            self.inbox.retain(route, |candidate| candidate.receipt.is_some());
        }
        let claimed = claimed?;
        if swept.as_ref().is_some_and(|routes| !routes.is_empty()) {
            self.productive_sweeps = self.productive_sweeps.saturating_add(1);
            // A single sweep that finds runs may only mean that the broker was slow for a moment.
            if self.is_polling || self.productive_sweeps > 1 {
                let wait = if claimed > 0 { Duration::ZERO } else { CONTENTION_DELAY };
                self.sweep_again = Some(Instant::now() + wait);
            }
        } else if swept.is_some() && self.sweeper.without_room.is_empty() {
            self.productive_sweeps = 0;
        }
        Ok(tried || swept.is_some())
    }

    /// Returns the routes on which it found runs, or `None` if no sweep was due.
    async fn sweep_if_due(&mut self) -> Result<Option<Vec<Route>>, StoreError> {
        let now = Instant::now();
        if self.when_to_sweep() > now {
            return Ok(None);
        }
        if self.next_sweep <= now {
            self.next_sweep = now + if self.is_polling { POLL_INTERVAL } else { DELIVERY_TIMEOUT };
            self.inbox.fronts().for_each(|candidate| self.sweeper.delivered(&candidate.message));
            self.sweeper.begin_interval();
        }
        self.sweep_again = None;
        self.resumed.retain(|_, until| *until > now);
        let free = self.slots.usage().free().min(RunStore::CLAIM_BATCH);
        let (runs, read_limit) = match self.is_polling || self.productive_sweeps > 0 {
            true => (free, with_spares(free)),
            // Fetch one run first. Poll fully only if the broker misses a second interval.
            false => (1, 1),
        };
        let slots = self.slots;
        let resumed = &self.resumed;
        let request = SweepRequest {
            routes: self.routes,
            room: |route: &Route| {
                (!resumed.contains_key(route)).then(|| slots.usage().room(&route.task_type))
            },
            inbox: &self.inbox,
            expects_messages: !self.is_polling,
            runs,
            read_limit,
        };
        let found = self.sweeper.sweep(self.claimer.store.queues(), request).await?;
        let mut routes: Vec<_> = found.iter().map(|message| message.route.clone()).collect();
        routes.dedup();
        for message in found {
            self.inbox.push(Candidate::new(message, None));
        }
        if let Some(listener) = &mut self.listener {
            routes.iter().for_each(|route| listener.found_run_on(route));
        }
        Ok(Some(routes))
    }

    /// Claims as many runs from the inbox as fit, and returns how many it got.
    async fn claim(&mut self) -> Result<usize, StoreError> {
        let (mut candidates, mut slots) = self.take_candidates_with_slots();
        let with_slots = candidates.len();
        while candidates.len() < RunStore::CLAIM_BATCH.min(with_slots + self.prefetch_room()) {
            candidates.extend(self.inbox.pop(|_| true));
        }
        let offers: Vec<_> =
            candidates.iter().map(|it| it.offer(slots.contains_key(&it.message.run))).collect();
        let claimant = &self.claimer.attempts.claimant;
        let sent = Instant::now();
        self.last_claim = sent;
        let claimed = match self.claimer.store.runs().claim(claimant, &offers).await {
            Ok(claimed) => claimed,
            Err(error) => {
                candidates.retain(|candidate| candidate.receipt.is_some());
                self.requeue(
                    candidates.into_iter().map(|candidate| candidate.message.route).collect(),
                );
                return Err(error);
            }
        };
        let needs_slot = |it: &mut Candidate| claimed.need_slots.contains(&it.message.run);
        for candidate in Vec::from_iter(candidates.extract_if(.., needs_slot)).into_iter().rev() {
            self.inbox.put_back(Candidate { needs_slot: true, ..candidate });
        }
        // Recompute the routes only when the controls change: the cost grows with the types.
        let is_new = self.controls.as_ref() != Some(&claimed.controls);
        // If the routes changed, do not acknowledge. Closing the subscription requeues the messages
        // for other workers.
        let is_outdated = is_new && self.claimer.routes.update(&claimed.controls);
        if let Some(listener) = self.listener.as_ref().filter(|_| !is_outdated) {
            listener.ack(candidates.iter().filter_map(|candidate| candidate.receipt).collect());
        }
        if claimed.hit_limit {
            self.claimer.waiters.wake_limited();
        }
        for mutex in claimed.waiting_in_order {
            self.claimer.waiters.wake_ordered(mutex);
        }
        let count = claimed.claims.len();
        self.last_claim_was_empty = count == 0;
        let attempts = &self.claimer.attempts;
        let (mut early, mut prefetched) = (Vec::new(), Vec::new());
        for claim in claimed.claims {
            match (slots.remove(&claim.run.key), claim.start_window) {
                (Some(slot), _) if claim.early_task.is_some() => early.push((claim, slot)),
                (_, Some(window)) if is_later(window) => attempts.start_later(claim, window, sent),
                (Some(slot), _) => attempts.start(claim, sent, slot),
                (None, _) => prefetched.push(claim),
            }
        }
        if !early.is_empty() {
            attempts.start_when_due(early, claimed.controls.clone(), sent);
        }
        if !prefetched.is_empty() {
            attempts.start_when_free(prefetched, sent);
            // The broker has delivered fewer runs than the worker could have prefetched.
            if self.inbox.is_empty()
                && let Some((listener, last)) = self.listener.as_mut().zip(candidates.pop())
            {
                listener.raise_consumer_limit(last.message.route);
            }
        }
        self.controls = Some(claimed.controls);
        drop(slots);
        self.report_extra_runs();
        Ok(count)
    }

    fn take_candidates_with_slots(&mut self) -> (Vec<Candidate>, HashMap<RunKey, Slot>) {
        let mut candidates = Vec::new();
        let mut slots = HashMap::new();
        while candidates.len() < RunStore::CLAIM_BATCH
            && self.slots.usage().free() > 0
            && let Some(candidate) = self.inbox.pop(|route| self.slots.has_room(&route.task_type))
        {
            // A handover of a mutex may just have taken the room.
            let Some(slot) = self.slots.try_take(&candidate.message.route.task_type) else {
                self.inbox.put_back(candidate);
                break;
            };
            slots.insert(candidate.message.run.clone(), slot);
            candidates.push(candidate);
        }
        (candidates, slots)
    }

    fn report_extra_runs(&self) {
        let app = self.claimer.app.as_str();
        let usage = self.slots.usage();
        if let Some((task_type, runs)) = usage.cause_of_extra_runs()
            && should_log(&[app, "extra runs", task_type.as_str()])
        {
            let slots = usage.slots();
            info!(
                app,
                "slow runs of type `{task_type}` hold {runs} of this worker's {slots} slots; a few \
                 runs of other types start beside them"
            );
        }
    }
}
