//! Checks that tasks were on time when only other rows or types were blocked.

use std::time::Duration;

use jiff::Timestamp;
use taskbell_core::time;

use super::attempts::Attempt;
use super::{Rule, Verdict};
use crate::chaos::record::{Bystander, Record};

/// The time allowed from a task's due time until its row is seen as done, including a server's
/// poll.
pub const BYSTANDER_DELAY: Duration = Duration::from_secs(4);

pub fn check(bystander: &Bystander, attempts: &[&Attempt], record: &Record, verdict: &mut Verdict) {
    let Bystander { app, id, due, recorded } = bystander;
    let until = recorded.unwrap_or(Timestamp::MAX);
    let stalls =
        record.stalls.iter().map(|it| time::between(it.start.max(*due), it.end.min(until)));
    let delay = time::between(*due, until).saturating_sub(stalls.sum());
    verdict.bystander_delays.extend(recorded.map(|_| delay));
    if delay > BYSTANDER_DELAY {
        let show = |at: Option<Timestamp>| {
            at.map_or("never".into(), |at| format!("after {:.1?}", time::between(*due, at)))
        };
        let (started, recorded) = (show(attempts.first().map(|it| it.line.at)), show(*recorded));
        let how =
            format!("{app}/{id}, due at {due}, started {started} and was recorded {recorded}");
        verdict.broken(Rule::BystandersOnTime, how);
    }
}
