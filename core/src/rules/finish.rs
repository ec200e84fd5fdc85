//! What follows the end of an attempt: for its run, its round and its task.

use std::time::Duration;

use jiff::Timestamp;

use super::Changes;
use super::open::slot_from;
use crate::duration;
use crate::history::{Entry, Outcome};
use crate::limits::{ERROR_CHARS, OUTPUT_CHARS, end_of, start_of};
use crate::retry::{self, MOST_LOST_LEASES, Policy};
use crate::run::{Lease, Run, RunState};
use crate::task::{Invalid, TaskRow, status};
use crate::time::{self, Moment};

/// How a worker's hold on a run ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Succeeded,
    Failed(String, Policy),
    TimedOut(Policy),
    GaveUp(String),
    Snoozed(Duration),
    /// The worker is shutting down.
    Interrupted,
    /// The lease, the lock or the commit could not be confirmed.
    Lost(String),
    /// The task was deleted or replaced.
    Cancelled,
    /// The handler never started, because the mutex is taken.
    Blocked,
}

/// What a worker says of a run that it held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub lease: Lease,
    pub ending: Ending,
    /// The start of the data that the handler was given.
    pub data: Option<String>,
    pub output: Option<String>,
}

enum Next {
    Complete,
    Fail,
    Again(Duration),
}

/// Ends the lease on `run`. `task` is the row under its id now, if any, and `jitter` is from 0 to 1.
pub fn finish(
    mut run: Run,
    task: Option<&TaskRow>,
    report: &Report,
    jitter: f64,
    at: Moment,
    changes: &mut Changes,
) {
    let task = task.filter(|task| run.belongs_to(task));
    let Some((outcome, error, next)) = judge(&mut run, &report.ending, jitter) else {
        let turn = run.scheduled_at;
        run.attempt = run.attempt.saturating_sub(1);
        match task {
            Some(_) => changes.changed_runs.push(run.moved(RunState::Parked, turn)),
            None => changes.removed_runs.push(run.key),
        }
        return;
    };

    let mut entry = Entry {
        error: error.map(|error| start_of(&error, ERROR_CHARS).to_owned()),
        output: report.output.as_deref().map(|output| end_of(output, OUTPUT_CHARS).to_owned()),
        data: report.data.clone(),
        ..Entry::of_attempt(&run, outcome, at.now)
    };
    match (task, next) {
        (None, _) => {
            entry.note = Some("the task was deleted or replaced during this attempt".into());
            changes.history.push(entry);
            changes.removed_runs.push(run.key);
        }
        (Some(_), Next::Again(delay)) => {
            let wake_at = time::after(at.now, delay);
            let state = if delay.is_zero() { RunState::Queued } else { RunState::Delayed };
            changes.history.push(Entry { retry_at: Some(wake_at), ..entry });
            changes.changed_runs.push(run.moved(state, wake_at));
        }
        (Some(task), next) => {
            changes.history.push(entry);
            end_run(&run, task, matches!(next, Next::Fail), at, changes);
            changes.removed_runs.push(run.key);
        }
    }
}

/// Counts the ending against the run. `None` if there was no attempt to count.
fn judge(run: &mut Run, ending: &Ending, jitter: f64) -> Option<(Outcome, Option<String>, Next)> {
    let again_or_fail = |delay: Option<Duration>| delay.map_or(Next::Fail, Next::Again);
    run.lost_leases = match ending {
        Ending::Blocked => return None,
        Ending::Lost(_) => run.lost_leases + 1,
        _ => 0,
    };
    run.failures += u32::from(matches!(ending, Ending::Failed(..) | Ending::TimedOut(_)));
    let retry = |policy: &Policy| again_or_fail(policy.delay(run.failures, jitter));
    Some(match ending {
        Ending::Blocked => return None,
        Ending::Succeeded => (Outcome::Succeeded, None, Next::Complete),
        Ending::Failed(error, policy) => (Outcome::Failed, Some(error.clone()), retry(policy)),
        Ending::TimedOut(policy) => {
            let limit = duration::format(policy.timeout.unwrap_or_default());
            (Outcome::TimedOut, Some(format!("timed out after {limit}")), retry(policy))
        }
        Ending::GaveUp(error) => (Outcome::GaveUp, Some(error.clone()), Next::Fail),
        Ending::Snoozed(delay) => {
            (Outcome::Snoozed, None, Next::Again(duration::LONGEST.min(*delay)))
        }
        Ending::Interrupted => (Outcome::Interrupted, None, Next::Again(Duration::ZERO)),
        Ending::Cancelled => (Outcome::Cancelled, None, Next::Again(Duration::ZERO)),
        Ending::Lost(cause) => match retry::restart_delay(run.lost_leases, jitter) {
            Some(delay) => (Outcome::Lost, Some(cause.clone()), Next::Again(delay)),
            None => {
                let error = format!("{cause}; {MOST_LOST_LEASES} attempts in a row were lost");
                (Outcome::Lost, Some(error), Next::Fail)
            }
        },
    })
}

/// Takes the run out of its round, and advances the task if it was the last.
fn end_run(run: &Run, task: &TaskRow, failed: bool, at: Moment, changes: &mut Changes) {
    let progress = changes.progress(task);
    let Some(round) = &mut progress.open else { return };
    round.runs = round.runs.saturating_sub(1);
    round.failed += u32::from(failed);
    if round.runs > 0 {
        return;
    }
    let ended = if round.failed > 0 { status::FAILED } else { status::DONE };
    progress.round = progress.round.saturating_add(1).min(i32::MAX.into());
    progress.wait();
    if run.was_rescheduled(task, at) {
        return;
    }
    if !task.is_recurring() {
        progress.status = ended;
        return;
    }
    // The slot that ran must not stay in the column, or mending the row would run it again.
    progress.next_trigger_time = None;
    match slot_after(run.scheduled_at, task) {
        Ok(Some(slot)) => progress.next_trigger_time = Some(time::to_column(slot, at.column_zone)),
        Ok(None) => progress.status = ended,
        Err(fault) if progress.is_active() => changes.invalidate(task, &fault, at.now),
        Err(_) => {}
    }
}

/// Counts from the slot, not from any clock, so that rounds are consecutive.
/// `None` if the cron has ended with it.
fn slot_after(slot: Timestamp, task: &TaskRow) -> Result<Option<Timestamp>, Invalid> {
    let Some(cron) = task.cron()? else { return Ok(None) };
    match cron.next_after(slot) {
        Some(next) => Ok(Some(next)),
        // A cron that does not even have the slot that ran was edited into one that never fires.
        None => slot_from(&cron, slot).map(|_| None),
    }
}
