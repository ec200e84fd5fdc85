//! Checks a refund's delay, its wait and its signals.

use std::time::Duration;

use jiff::Timestamp;

use super::{History, count};
use crate::chaos::check::{CheckResult, Observations, Rule};
use crate::event_log::StepEvent::{Began, Returned};
use crate::script::refund::{ANSWER, DELAY};

/// The database keeps a wait's start in whole milliseconds.
const ROUNDING: Duration = Duration::from_millis(1);

pub(super) fn check(refund: &History, observed: &Observations, result: &mut CheckResult) {
    // Whether the time of this delay or wait cannot have run out by the real time `at`.
    let is_within = |step, millis, at: Timestamp| {
        let starter = refund.start(step).map(|row| row.token);
        let began = refund.logged(Began, step).find(|entry| Some(entry.token) == starter);
        began.is_none_or(|began| {
            observed.record.most_elapsed(began.at, at) + ROUNDING < Duration::from_millis(millis)
        })
    };
    let (delay, timeout) = (refund.script.delay, refund.script.timeout);
    for (step, millis) in [(DELAY, delay), (ANSWER, timeout)] {
        let mut ends = refund.logged(Returned, step).filter(|end| end.value.is_none());
        if let Some(end) = ends.find(|end| is_within(step, millis, end.at)) {
            let how = format!("{refund}: `{step}` of {millis} ms ended at {:.3}", end.at);
            result.broken(Rule::NoWaitShort, how);
        }
    }

    let answer = refund.done(ANSWER).map(|row| row.value);
    check_taken_once(refund, answer.flatten(), &observed.refunds.unread, result);
    count(result, "waits timed out", usize::from(answer == Some(None)));

    let Some(first) = refund.signals.first() else { return };
    let has_failed = observed.failed.contains_key(&(first.app.into(), first.task.clone()));
    let instead = match answer {
        Some(Some(number)) if number != first.number => "took another",
        Some(None) if is_within(ANSWER, timeout, first.committed) => "timed out",
        None if refund.start(ANSWER).is_some() && !has_failed => "still waits",
        _ => return,
    };
    let (number, at) = (first.number, first.committed);
    let how = format!("{refund} was sent signal {number} by {at:.3}, and {instead}");
    result.broken(Rule::NoSignalMissed, how);
}

fn check_taken_once(
    refund: &History,
    taken: Option<u64>,
    unread: &[u64],
    result: &mut CheckResult,
) {
    let numbers = Vec::from_iter(refund.signals.iter().map(|signal| signal.number));
    if let Some(number) = taken.filter(|number| !numbers.contains(number)) {
        result.broken(Rule::SignalTakenOnce, format!("{refund} took {number}, not its own signal"));
    }
    for number in numbers {
        match (taken == Some(number), unread.contains(&number)) {
            (true, false) => count(result, "signals taken", 1),
            (false, true) => count(result, "signals unread", 1),
            (is_both, _) => {
                let state = if is_both { "both taken and" } else { "neither taken nor" };
                let how = format!("signal {number} for {refund} is {state} unread");
                result.broken(Rule::SignalTakenOnce, how);
            }
        }
    }
}
