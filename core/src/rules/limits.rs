//! Whether a type's limits let one more run start, and when.
//!
//! A rate is kept by giving each run a start time, one interval after the last. A worker may start
//! the run up to [`max_late`] after that time, so the interval is slightly longer than the rate
//! alone would need.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::control::limit::Limit;
use crate::rate::Rate;
use crate::time;

/// How long before its start time a server queues a run.
pub const QUEUE_AHEAD: Duration = Duration::from_millis(100);
/// How long before its start time a worker may claim a run. It is more than [`QUEUE_AHEAD`], so that
/// a run which a server has queued is not refused.
pub const CLAIM_AHEAD: Duration = Duration::from_millis(150);
/// The longest time that a worker allows itself from a claim to the start.
const MAX_LEAD: Duration = Duration::from_secs(1);
const LEAD_STEP: Duration = Duration::from_millis(10);
/// No claim gives a start time further ahead than this, so the clock must have been set back.
pub const MAX_AHEAD: Duration = Duration::from_secs(2);

const MIN_TOLERANCE: Duration = Duration::from_millis(20);
const MAX_TOLERANCE: Duration = Duration::from_millis(250);

/// The limit that keeps a run from starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reached {
    Runs(u32),
    RunsPerGroup(u32),
    Rate { rate: Rate, next_start: Timestamp },
    RatePerGroup { rate: Rate, next_start: Timestamp },
}

impl Reached {
    /// Whether it stops the runs of every group.
    pub fn stops_type(self) -> bool {
        matches!(self, Self::Runs(_) | Self::Rate { .. })
    }
}

/// How much of one type's limits is in use. It need only cover the limits that are set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LimitUsage {
    pub runs: usize,
    pub runs_by_group: HashMap<String, usize>,
    pub last_start: Option<Timestamp>,
    pub last_start_by_group: HashMap<String, Timestamp>,
}

impl LimitUsage {
    /// Returns the start time of one more run of `group`, from `earliest` to `ahead` after it.
    pub fn next_start(
        &self,
        limit: &Limit,
        group: &str,
        earliest: Timestamp,
        ahead: Duration,
    ) -> Result<Timestamp, Reached> {
        if let Some(max) = limit.runs.filter(|max| self.runs >= *max as usize) {
            return Err(Reached::Runs(max));
        }
        if let Some(max) = limit.runs_per_group.filter(|max| self.runs_of(group) >= *max as usize) {
            return Err(Reached::RunsPerGroup(max));
        }
        let latest = time::after(earliest, ahead);
        let of_group = self.next_of_group(limit, group);
        if let Some((rate, next_start)) = of_group.filter(|(_, next)| *next > latest) {
            return Err(Reached::RatePerGroup { rate, next_start });
        }
        let of_type = self.next_of_type(limit);
        if let Some((rate, next_start)) = of_type.filter(|(_, next)| *next > latest) {
            return Err(Reached::Rate { rate, next_start });
        }
        Ok(start_after([of_type, of_group], earliest))
    }

    /// Counts one more run of `group`, whether or not the limits have room for it.
    pub fn add(&mut self, limit: &Limit, group: &str, earliest: Timestamp) {
        let start =
            start_after([self.next_of_type(limit), self.next_of_group(limit, group)], earliest);
        self.runs += 1;
        if limit.runs_per_group.is_some() {
            *self.runs_by_group.entry(group.to_owned()).or_default() += 1;
        }
        if limit.rate.is_some() {
            self.last_start = Some(start);
        }
        if limit.rate_per_group.is_some() {
            self.last_start_by_group.insert(group.to_owned(), start);
        }
    }

    /// Counts runs that are about to be claimed, given as groups and their numbers.
    pub fn add_queued(&mut self, limit: &Limit, queued: &[(String, usize)], now: Timestamp) {
        for (group, runs) in queued {
            (0..*runs).for_each(|_| self.add(limit, group, now));
        }
    }

    /// Whether one more run of `group` would bring a limit on runs at once to half or more. Below
    /// that, a lease may outlast its handler by a moment without delaying another run.
    pub fn is_near(&self, limit: &Limit, group: &str) -> bool {
        let is_near =
            |runs: usize, max: Option<u32>| max.is_some_and(|max| (runs + 1) * 2 >= max as usize);
        is_near(self.runs, limit.runs) || is_near(self.runs_of(group), limit.runs_per_group)
    }

    pub fn was_clock_set_back(&self, now: Timestamp) -> bool {
        let mut starts = self.last_start.iter().chain(self.last_start_by_group.values());
        starts.any(|start| time::between(now, *start) > MAX_AHEAD)
    }

    pub fn runs_of(&self, group: &str) -> usize {
        self.runs_by_group.get(group).copied().unwrap_or(0)
    }

    fn next_of_type(&self, limit: &Limit) -> Option<(Rate, Timestamp)> {
        limit.rate.zip(self.last_start).map(next_after)
    }

    fn next_of_group(&self, limit: &Limit, group: &str) -> Option<(Rate, Timestamp)> {
        limit.rate_per_group.zip(self.last_start_by_group.get(group).copied()).map(next_after)
    }
}

fn next_after((rate, last_start): (Rate, Timestamp)) -> (Rate, Timestamp) {
    (rate, last_start.checked_add(interval(rate)).unwrap_or(Timestamp::MAX))
}

fn start_after(rates: [Option<(Rate, Timestamp)>; 2], earliest: Timestamp) -> Timestamp {
    rates.into_iter().flatten().map(|(_, next)| next).fold(earliest, Timestamp::max)
}

/// The time between two start times. A period's worth of them takes one and a half tolerances
/// longer than the period: one for a late start, and a half for the way to the handler.
pub fn interval(rate: Rate) -> Duration {
    (rate.period() + tolerance(rate) * 3 / 2) / rate.count()
}

fn tolerance(rate: Rate) -> Duration {
    (rate.period() / 50).clamp(MIN_TOLERANCE, MAX_TOLERANCE)
}

/// How long after its start time a run may still start. `None` if the type has no rate.
pub fn max_late(limit: &Limit) -> Option<Duration> {
    [limit.rate, limit.rate_per_group].into_iter().flatten().map(tolerance).min()
}

/// A worker's lead is the time that it allows itself from a claim to the start. Without one, a slow
/// worker would miss every start time. Returns the new lead, after a run that was claimed with
/// `used` was ready `late` after its start time.
pub fn next_lead(lead: Duration, used: Duration, late: Duration, max_late: Duration) -> Duration {
    if late > max_late / 2 {
        // At most double it, because one stall says little.
        lead.max(used + late.min(used + LEAD_STEP)).min(MAX_LEAD)
    } else if late.is_zero() {
        lead - lead / 16
    } else {
        lead
    }
}

#[cfg(test)]
mod tests;
