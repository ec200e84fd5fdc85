//! A claim's part in a type's limits: it locks them, reads their usage and stores the new starts.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use taskbell_core::control::limit::Limit;
use taskbell_core::name::Name;
use taskbell_core::rules::claim::{ClaimFacts, LockedLimit};
use taskbell_core::rules::limits::{self, LimitUsage};
use taskbell_core::task::Placement;

use super::super::RunStore;
use super::super::early::PreciseTime;
use super::Claim;
use crate::db::Db;
use crate::store::Result;
use crate::store::tables::{limit_usage, task_rate};

/// Rates leave room for a reading of the clock that takes this long.
const MAX_CLOCK_DELAY: Duration = Duration::from_millis(4);

/// When a run under a rate limit may start, on the worker's clock.
#[derive(Clone, Copy, Debug)]
pub struct StartWindow {
    pub from: Instant,
    pub until: Instant,
    /// How long before `from` the worker should take the run's slot and mutex.
    pub lead: Duration,
    /// The start as `TaskRate` has it, and the limit that it was given under.
    stored: Timestamp,
    limit: Limit,
}

/// This process's lead. See [`limits::next_lead`].
#[derive(Default)]
pub(crate) struct Lead(Mutex<Duration>);

impl RunStore {
    /// Gives back the start of a claimed run that will not use it. Otherwise a taken mutex or a
    /// stall would cost a whole interval.
    pub async fn give_back_start(&self, claim: &Claim) -> Result<()> {
        let Some(StartWindow { stored, limit, .. }) = claim.start_window else { return Ok(()) };
        let Placement { route, group, .. } = &claim.run.placement;
        self.db
            .with_connection(async |db| {
                task_rate::give_back(db, &route.task_type, &limit, group, stored).await
            })
            .await
    }

    /// Tells later claims how long this worker takes to get a run ready.
    pub fn note_ready(&self, window: StartWindow) {
        let (late, max_late) = (window.from.elapsed(), window.until - window.from);
        let mut lead = self.lead.0.lock().unwrap();
        *lead = limits::next_lead(*lead, window.lead, late, max_late);
    }
}

/// The rate limits that one claim has locked.
pub(super) struct Rates {
    lead: Duration,
    by_type: HashMap<Name, LockedRate>,
}

struct LockedRate {
    limit: Limit,
    clock: PreciseTime,
    /// How much the clock's reading may make the starts late, beyond what the rate allows for.
    delay: Duration,
    max_late: Duration,
}

impl Rates {
    pub fn new(lead: &Lead) -> Self {
        Self { lead: *lead.0.lock().unwrap(), by_type: HashMap::new() }
    }

    /// Locks the type's limits, and reads their usage for `groups`.
    pub async fn lock(
        &mut self,
        db: &mut Db<'_>,
        task_type: &Name,
        limit: &Limit,
        groups: Vec<&str>,
    ) -> Result<Option<LockedLimit>> {
        if !limit_usage::lock(db, task_type).await? {
            return Ok(None);
        }
        let mut usage = limit_usage::running(db, task_type, limit).await?;
        let mut earliest = Timestamp::UNIX_EPOCH;
        if let Some(max_late) = limits::max_late(limit) {
            task_rate::load(db, task_type, limit, groups, &mut usage).await?;
            let sent = Instant::now();
            let clock = PreciseTime::read(db).await?;
            let delay = sent.elapsed().saturating_sub(MAX_CLOCK_DELAY);
            earliest = clock.now + self.lead;
            self.by_type
                .insert(task_type.clone(), LockedRate { limit: *limit, clock, delay, max_late });
        }
        Ok(Some(LockedLimit { usage, earliest }))
    }

    pub fn window(&self, task_type: &Name, start_at: Timestamp) -> Option<StartWindow> {
        let rate = self.by_type.get(task_type)?;
        let from = rate.clock.instant_of(start_at, limits::MAX_AHEAD);
        Some(StartWindow {
            from,
            until: from + rate.max_late,
            lead: self.lead,
            stored: start_at + rate.delay,
            limit: rate.limit,
        })
    }

    /// Stores the starts that the claim has added to those in `facts`.
    pub async fn save(
        &self,
        db: &mut Db<'_>,
        facts: &ClaimFacts,
        usage: &HashMap<Name, LimitUsage>,
    ) -> Result<()> {
        for (task_type, rate) in &self.by_type {
            if let (Some(Some(old)), Some(new)) =
                (facts.limits.get(task_type), usage.get(task_type))
            {
                task_rate::save(db, task_type, &old.usage, new, rate.delay).await?;
            }
        }
        Ok(())
    }
}
