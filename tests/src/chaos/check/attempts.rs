//! Reconstructs attempts from the event log, the rows of `Effect`, and the record of freezes and
//! kills.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;

use super::{Evidence, Rule, Verdict};
use crate::chaos::record::Freeze;
use crate::ledger::{Event, Line};

/// How long a process may take after a freeze to notice that it has lost its leases.
const WAKING: Duration = Duration::from_secs(2);

pub struct Attempt<'a> {
    /// The attempt's `Started` entry in the event log.
    pub line: &'a Line,
    /// When the handler stopped or its process died.
    pub end: Timestamp,
    pub stopped: bool,
    pub effects: usize,
    freezes: Vec<&'a Freeze>,
}

impl Attempt<'_> {
    /// Whether the attempt's process was frozen, or within `WAKE_UP_GRACE` of a freeze, for this
    /// whole time.
    pub fn was_frozen(&self, from: Timestamp, until: Timestamp) -> bool {
        // A second freeze may begin during the grace period of the first.
        let mut reached = from;
        self.freezes.iter().any(|freeze| {
            let goes_on = (freeze.from..=freeze.until + WAKING).contains(&reached);
            if goes_on {
                reached = freeze.until + WAKING;
            }
            goes_on && until <= reached
        })
    }

    /// Whether a fault hit the attempt while it ran, or while its result was being recorded.
    pub fn was_harmed(&self, evidence: &Evidence) -> bool {
        evidence.record.harms.iter().any(|harm| {
            harm.pid.is_none_or(|pid| pid == self.line.pid)
                && self.line.at <= harm.until
                && harm.from - evidence.lease <= self.end
        })
    }
}

impl fmt::Display for Attempt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Line { app, task, round, shard, attempt, token, pid, at, .. } = self.line;
        write!(f, "{app}/{task} round {round} shard {shard} attempt {attempt} ")?;
        write!(f, "(token {token}, pid {pid}, {at:.3} to {:.3})", self.end)
    }
}

/// Returns all attempts in the order that they started.
pub fn of<'a>(evidence: &'a Evidence, verdict: &mut Verdict) -> Vec<Attempt<'a>> {
    let mut attempts: HashMap<(&str, u64), Attempt> = HashMap::new();
    for line in &evidence.ledger {
        let key = (&*line.app, line.token);
        match (line.event, attempts.get_mut(&key)) {
            (Event::Started, None) => drop(attempts.insert(key, started(line, evidence))),
            (Event::Started, Some(first)) => {
                verdict.broken(Rule::TokensRise, format!("{first} shares its token with {line:?}"));
            }
            (Event::Stopped, Some(attempt)) => (attempt.end, attempt.stopped) = (line.at, true),
            _ => {}
        }
    }
    for (app, token) in &evidence.effects {
        match attempts.get_mut(&(app, *token)) {
            Some(attempt) => attempt.effects += 1,
            None => verdict.broken(Rule::EffectOnce, format!("no attempt made {app}'s {token}")),
        }
    }
    let mut attempts: Vec<_> = attempts.into_values().collect();
    attempts.sort_by_key(|attempt| attempt.line.at);
    attempts
}

fn started<'a>(line: &'a Line, evidence: &'a Evidence) -> Attempt<'a> {
    let record = &evidence.record;
    let death = record.deaths.iter().find(|(pid, at)| *pid == line.pid && *at >= line.at);
    Attempt {
        line,
        end: death.map_or(Timestamp::MAX, |(_, at)| *at),
        stopped: false,
        effects: 0,
        freezes: record.freezes.iter().filter(|freeze| freeze.pid == line.pid).collect(),
    }
}
