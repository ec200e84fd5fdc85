//! Reconstructs attempts from the event log, the rows of `Effect`, and the record of freezes and
//! kills.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;

use super::{CheckResult, Effect, Observations, Rule};
use crate::chaos::record::Freeze;
use crate::event_log::{Entry, Event};

/// How long a process may take after a freeze to notice that it has lost its leases.
const WAKE_UP_GRACE: Duration = Duration::from_secs(2);

pub struct Attempt<'a> {
    /// The attempt's `Started` entry in the event log.
    pub entry: &'a Entry,
    /// When the handler stopped or its process died.
    pub end: Timestamp,
    pub stopped: bool,
    /// The effects that it committed with the run.
    pub effects: usize,
    /// The checkpoint of each of its other effects.
    pub checkpoints: Vec<u32>,
    freezes: Vec<&'a Freeze>,
}

impl Attempt<'_> {
    pub fn has_committed(&self) -> bool {
        self.effects > 0 || !self.checkpoints.is_empty()
    }

    /// Whether the attempt's process was frozen, or within `WAKE_UP_GRACE` of a freeze, for this
    /// whole time.
    pub fn was_frozen(&self, from: Timestamp, until: Timestamp) -> bool {
        // A second freeze may begin during the grace period of the first.
        let mut reached = from;
        self.freezes.iter().any(|freeze| {
            let continues = (freeze.from..=freeze.until + WAKE_UP_GRACE).contains(&reached);
            if continues {
                reached = freeze.until + WAKE_UP_GRACE;
            }
            continues && until <= reached
        })
    }

    /// Whether a fault hit the attempt while it ran, or while its result was being recorded.
    pub fn was_hit_by_fault(&self, observed: &Observations) -> bool {
        // A server renews a gateway worker's leases.
        let uses_gateway = observed.gateway_types.contains(&&*self.entry.task_type);
        let is_its_server = |pid| uses_gateway && observed.record.server_pids.contains(&pid);
        observed.record.fault_windows.iter().any(|window| {
            window.pid.is_none_or(|pid| pid == self.entry.pid || is_its_server(pid))
                && self.entry.at <= window.until
                && window.from - observed.lease <= self.end
        })
    }
}

impl fmt::Display for Attempt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Entry { app, task, round, shard, attempt, token, pid, at, .. } = self.entry;
        write!(f, "{app}/{task} round {round} shard {shard} attempt {attempt} ")?;
        write!(f, "(token {token}, pid {pid}, {at:.3} to {:.3})", self.end)
    }
}

/// Returns all attempts in the order that they started.
pub fn of<'a>(observed: &'a Observations, result: &mut CheckResult) -> Vec<Attempt<'a>> {
    let mut attempts: HashMap<(&str, u64), Attempt> = HashMap::new();
    for entry in &observed.event_log {
        let key = (&*entry.app, entry.token);
        match (entry.event, attempts.get_mut(&key)) {
            (Event::Started, None) => {
                attempts.insert(key, started(entry, observed));
            }
            (Event::Started, Some(first)) => {
                result.broken(Rule::TokensRise, format!("{first} shares its token with {entry:?}"));
            }
            (Event::Stopped, Some(attempt)) => {
                attempt.end = entry.at;
                attempt.stopped = true;
            }
            _ => {}
        }
    }
    for Effect { app, token, checkpoint } in &observed.effects {
        match (attempts.get_mut(&(app, *token)), checkpoint) {
            (Some(attempt), None) => attempt.effects += 1,
            (Some(attempt), Some(checkpoint)) => attempt.checkpoints.push(*checkpoint),
            (None, _) => {
                result.broken(Rule::EffectOnce, format!("no attempt made {app}'s {token}"))
            }
        }
    }
    let mut attempts: Vec<_> = attempts.into_values().collect();
    attempts.sort_by_key(|attempt| attempt.entry.at);
    attempts
}

fn started<'a>(entry: &'a Entry, observed: &'a Observations) -> Attempt<'a> {
    let record = &observed.record;
    let death = record.deaths.iter().find(|(pid, at)| *pid == entry.pid && *at >= entry.at);
    Attempt {
        entry,
        end: death.map_or(Timestamp::MAX, |(_, at)| *at),
        stopped: false,
        effects: 0,
        checkpoints: Vec::new(),
        freezes: record.freezes.iter().filter(|freeze| freeze.pid == entry.pid).collect(),
    }
}
