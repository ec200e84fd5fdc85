//! Checks a refund's steps, and what all its calls returned.

use super::{History, count};
use crate::chaos::check::{CheckResult, Rule};
use crate::event_log::StepEvent::{Returned, Worked};
use crate::script::refund::{ASK, BANK, BOOK, EFFECTS, RESERVE};

pub(super) fn check(refund: &History, result: &mut CheckResult) {
    for (step, number) in EFFECTS {
        check_effect(refund, step, number, result);
    }
    for step in [RESERVE, BANK, ASK, BOOK] {
        check_value(refund, step, result);
    }
    check_call(refund, result);
    check_answers(refund, result);
}

/// An effect and its step's value commit together, so both name the same attempt.
fn check_effect(refund: &History, step: &str, number: u32, result: &mut CheckResult) {
    let writers = refund.attempts.iter().filter(|attempt| attempt.checkpoints.contains(&number));
    let writers = Vec::from_iter(writers.map(|attempt| attempt.entry.token));
    let value = refund.done(step).and_then(|row| row.value);
    if writers != value.as_slice() {
        let how = format!("{refund} stored {value:?} for `{step}`, and has effects of {writers:?}");
        result.broken(Rule::StepStored, how);
    }
}

/// A value comes from work that ran while its attempt held the run, and no later attempt repeats it.
fn check_value(refund: &History, step: &str, result: &mut CheckResult) {
    let Some(value) = refund.done(step).map(|row| row.value) else { return };
    let Some(work) = refund.logged(Worked, step).find(|work| Some(work.token) == value) else {
        let how = format!("{refund} stored {value:?} for `{step}`, which no work returned");
        return result.broken(Rule::StepStored, how);
    };
    let mut successors = refund.attempts.iter().filter(|attempt| attempt.entry.token > work.token);
    if let Some(successor) = successors.find(|attempt| attempt.entry.at < work.at) {
        let how = format!("token {} stored `{step}` after {successor} began", work.token);
        result.broken(Rule::WokenCommitRefused, how);
    } else if let Some(again) = refund.logged(Worked, step).find(|again| again.token > work.token) {
        let how = format!("{refund} had stored `{step}`, and token {} repeated it", again.token);
        result.broken(Rule::StepStored, how);
    }
}

fn check_call(refund: &History, result: &mut CheckResult) {
    let callers = Vec::from_iter(refund.logged(Worked, BANK).map(|call| call.token));
    let starter = refund.start(BANK).map(|row| row.token);
    if !callers.is_empty() && callers != starter.as_slice() {
        let how = format!("{refund} was called by {callers:?}, and its start is from {starter:?}");
        result.broken(Rule::CalledOnce, how);
    }
    if refund.done(ASK).is_some() {
        let what = if callers.is_empty() { "never made" } else { "made" };
        count(result, &format!("calls unknown, and {what}"), 1);
    }
}

/// Each attempt gets what is stored at the end, so all get the same.
fn check_answers(refund: &History, result: &mut CheckResult) {
    for answer in refund.log.iter().filter(|entry| entry.event == Returned) {
        let (step, token, value) = (&answer.step, answer.token, answer.value);
        let stored = refund.done(step).map(|row| row.value);
        let is_right = if step == BANK && value.is_none() {
            // An attempt that has lost its run may read the steps in the middle of its successor's
            // call.
            refund.start(step).is_some_and(|start| stored.is_none() || token < start.token)
        } else {
            stored == Some(value)
        };
        if !is_right {
            let how = format!("{refund}: `{step}` gave token {token} {value:?}, not {stored:?}");
            result.broken(Rule::SameAnswer, how);
        }
    }
}
