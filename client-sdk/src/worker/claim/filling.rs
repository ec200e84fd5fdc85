//! One round of the intake: a sweep if one is due, and a claim.

use std::collections::HashMap;
use std::time::Duration;

use taskbell_backends::backoff::should_log;
use taskbell_backends::store::StoreError;
use taskbell_core::run::route::Route;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::Intake;
use super::inbox::Letter;
use super::sweep::{TIMEOUT, Wanted, with_spares};
use crate::worker::attempt;

const POLL: Duration = Duration::from_millis(100);
/// After a sweep whose runs all went to other workers.
const CONTENDED: Duration = Duration::from_millis(10);

impl Intake<'_> {
    /// Says whether it reached the database.
    pub(super) async fn fill_slots(
        &mut self,
        stop: &CancellationToken,
    ) -> Result<bool, StoreError> {
        let swept = self.sweep_if_due().await?;
        let (mut tried, mut started) = (false, Ok(0));
        while matches!(started, Ok(0)) && self.can_claim() && !stop.is_cancelled() {
            (tried, started) = (true, self.claim().await);
        }
        // The next sweep finds them again, in the order that holds then.
        for route in swept.iter().flatten() {
            self.inbox.retain(route, |letter| letter.receipt.is_some());
        }
        let started = started?;
        if swept.as_ref().is_some_and(|routes| !routes.is_empty()) {
            self.finds = self.finds.saturating_add(1);
            // One find may only mean that the broker was slow for a moment.
            if self.is_polling || self.finds > 1 {
                let wait = if started > 0 { Duration::ZERO } else { CONTENDED };
                self.sweep_again = Some(Instant::now() + wait);
            }
        } else if swept.is_some() && self.sweeper.crowded.is_empty() {
            self.finds = 0;
        }
        Ok(tried || swept.is_some())
    }

    /// Gives the routes on which it found runs.
    async fn sweep_if_due(&mut self) -> Result<Option<Vec<Route>>, StoreError> {
        let now = Instant::now();
        if self.when_to_sweep() > now {
            return Ok(None);
        }
        if self.next_sweep <= now {
            self.next_sweep = now + if self.is_polling { POLL } else { TIMEOUT };
            self.inbox.fronts().for_each(|letter| self.sweeper.delivered(&letter.notice));
            self.sweeper.begin_stretch();
        }
        self.sweep_again = None;
        self.resumed.retain(|_, until| *until > now);
        let free = self.slots.usage().free().min(taskbell_backends::store::RunStore::CLAIM_BATCH);
        let (runs, most) = match self.is_polling || self.finds > 0 {
            true => (free, with_spares(free)),
            // A busy broker is often silent for one stretch, and seldom for two.
            false => (1, 1),
        };
        let (slots, resumed) = (self.slots, &self.resumed);
        let wanted = Wanted {
            routes: self.routes,
            room: |route: &Route| {
                (!resumed.contains_key(route)).then(|| slots.usage().room(&route.task_type))
            },
            inbox: &self.inbox,
            expects_messages: !self.is_polling,
            runs,
            most,
        };
        let found = self.sweeper.sweep(&self.crew.store, wanted).await?;
        let mut routes: Vec<_> = found.iter().map(|notice| notice.route.clone()).collect();
        routes.dedup();
        found.into_iter().for_each(|notice| self.inbox.push(Letter::new(notice, None)));
        if let Some(listener) = &mut self.listener {
            routes.iter().for_each(|route| listener.found_run_on(route));
        }
        Ok(Some(routes))
    }

    /// Claims what fits of the inbox, and says how many runs that started.
    async fn claim(&mut self) -> Result<usize, StoreError> {
        let (mut letters, mut slots) = (Vec::new(), HashMap::new());
        while letters.len() < taskbell_backends::store::RunStore::CLAIM_BATCH
            && self.slots.usage().free() > 0
            && let Some(letter) = self.inbox.pop(|route| self.slots.has_room(&route.task_type))
        {
            slots
                .insert(letter.notice.run.clone(), self.slots.take(&letter.notice.route.task_type));
            letters.push(letter);
        }
        let offers: Vec<_> = letters.iter().map(Letter::offer).collect();
        let sent = Instant::now();
        self.last_claim = sent;
        let claimed = match self.crew.store.runs().claim(&self.claimant, &offers).await {
            Ok(claimed) => claimed,
            Err(error) => {
                letters.retain(|letter| letter.receipt.is_some());
                self.hand_back(letters.into_iter().map(|letter| letter.notice.route).collect());
                return Err(error);
            }
        };
        // Working out the routes takes as long as the worker has types.
        let is_new = self.controls.as_ref() != Some(&claimed.controls);
        // On other routes, the messages go back with the subscription, for other workers.
        let is_outdated = is_new && self.crew.follow(&claimed.controls);
        self.controls = Some(claimed.controls);
        if let Some(listener) = self.listener.as_ref().filter(|_| !is_outdated) {
            listener.ack(letters.iter().filter_map(|letter| letter.receipt).collect());
        }
        if claimed.met_limit {
            self.crew.limit_freed.notify_one();
        }
        let started = claimed.claims.len();
        for claim in claimed.claims {
            let Some(slot) = slots.remove(&claim.run.key).flatten() else { continue };
            let slot = slot.for_run_of(&claim.run.placement.route.task_type);
            self.crew.attempts.spawn(attempt::run(self.crew.clone(), Box::new(claim), sent, slot));
        }
        drop(slots);
        self.report_extra_runs();
        Ok(started)
    }

    fn report_extra_runs(&self) {
        let (app, usage) = (self.crew.app(), self.slots.usage());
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
