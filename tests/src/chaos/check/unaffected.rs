//! Checks that tasks were on time when only other rows or types were blocked.

use std::time::Duration;

use jiff::Timestamp;
use taskbell_core::time;

use super::attempts::Attempt;
use super::{CheckResult, Rule};
use crate::chaos::record::{Record, UnaffectedTask};

/// The time allowed from a task's due time until its row is seen as done, including a server's
/// poll.
pub const MAX_UNAFFECTED_DELAY: Duration = Duration::from_secs(4);

pub fn check(
    unaffected_task: &UnaffectedTask,
    attempts: &[&Attempt],
    record: &Record,
    result: &mut CheckResult,
) {
    let UnaffectedTask { app, id, due, recorded } = unaffected_task;
    let until = recorded.unwrap_or(Timestamp::MAX);
    let stalls = record
        .stalls
        .iter()
        .map(|stall| time::between(stall.start.max(*due), stall.end.min(until)));
    let delay = time::between(*due, until).saturating_sub(stalls.sum());
    result.unaffected_delays.extend(recorded.map(|_| delay));
    if delay > MAX_UNAFFECTED_DELAY {
        let show = |at: Option<Timestamp>| {
            at.map_or("never".into(), |at| format!("after {:.1?}", time::between(*due, at)))
        };
        let (started, recorded) =
            (show(attempts.first().map(|attempt| attempt.entry.at)), show(*recorded));
        let how =
            format!("{app}/{id}, due at {due}, started {started} and was recorded {recorded}");
        result.broken(Rule::UnaffectedOnTime, how);
    }
}
