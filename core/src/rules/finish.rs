//! Applies the end of an attempt to its run, its round and its task.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::round::end_run;
use super::{Changes, Split, split};
use crate::duration;
use crate::limits::{ERROR_CHARS, OUTPUT_CHARS, tail, truncate};
use crate::run::history::{Entry, Outcome};
use crate::run::retry::{MAX_LOST_LEASES, Policy};
use crate::run::step::Suspension;
use crate::run::{Failover, Lease, Phase, Run, RunState, retry};
use crate::task::TaskRow;
use crate::time::{self, Moment};

/// Why a lease ended: the input of [`finish`], which decides from it whether the run is retried.
///
/// It is finer than the [`Outcome`] that the history shows. Three endings are all `lost` there, and
/// two leave no history because the handler never started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Succeeded,
    Failed(String, Policy),
    TimedOut(Policy),
    GaveUp(String),
    Snoozed(Duration),
    Suspended(Box<Suspension>),
    /// The handler had started, and its worker is shutting down.
    Interrupted,
    /// A live worker could not confirm the lease, the lock or the commit.
    Lost(String),
    /// The worker is gone, perhaps because of this run.
    Died(String),
    /// The run's transaction lost its connection, as when the database restarts.
    Disconnected(String),
    /// The round was cancelled, or the task was deleted or replaced.
    Cancelled,
    /// The handler never started, because the mutex is taken.
    Blocked,
    /// The handler never started, for any other reason.
    NotStarted,
}

impl Ending {
    /// The database no longer has something that the attempt has committed.
    pub fn commit_lost() -> Self {
        Self::Disconnected("the database lost its commit, as in a failover".into())
    }

    pub(crate) fn error_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Failed(error, _)
            | Self::GaveUp(error)
            | Self::Lost(error)
            | Self::Died(error)
            | Self::Disconnected(error) => Some(error),
            _ => None,
        }
    }

    /// The outcome and error that the history records. `None` if the handler never started.
    pub fn outcome(&self) -> Option<(Outcome, Option<String>)> {
        Some(match self {
            Self::Blocked | Self::NotStarted => return None,
            Self::Succeeded => (Outcome::Succeeded, None),
            Self::Failed(error, _) => (Outcome::Failed, Some(error.clone())),
            Self::TimedOut(policy) => {
                let limit = duration::format(policy.timeout.unwrap_or_default());
                (Outcome::TimedOut, Some(format!("timed out after {limit}")))
            }
            Self::GaveUp(error) => (Outcome::GaveUp, Some(error.clone())),
            Self::Snoozed(_) => (Outcome::Snoozed, None),
            Self::Suspended(_) => (Outcome::Suspended, None),
            Self::Interrupted => (Outcome::Interrupted, None),
            Self::Lost(cause) | Self::Died(cause) | Self::Disconnected(cause) => {
                (Outcome::Lost, Some(cause.clone()))
            }
            Self::Cancelled => (Outcome::Cancelled, None),
        })
    }
}

/// An [`Ending`] together with its lease and what the attempt produced. A report that cannot be
/// applied yet is stored as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub lease: Lease,
    pub ending: Ending,
    /// Set if the handler wrote a mark. It replaces `ending` if the run turns out to have none,
    /// because the transaction was rolled back or a failover lost it.
    pub if_unmarked: Option<Ending>,
    /// How many checkpoints and steps the attempt saw commit. If the run has fewer, it starts again.
    #[serde(default)]
    pub commits: u32,
    /// The start of the data that the handler was given.
    pub data: Option<String>,
    pub output: Option<String>,
    /// The shard's result, which is passed to the after-round handler.
    pub result: Option<String>,
    /// How to split the round. Only the before-round handler sets it.
    pub split: Option<Split>,
}

impl Report {
    pub fn new(lease: Lease, ending: Ending) -> Self {
        Self {
            lease,
            ending,
            if_unmarked: None,
            commits: 0,
            data: None,
            output: None,
            result: None,
            split: None,
        }
    }

    /// Truncates the error to the length that the history keeps.
    #[must_use]
    pub fn truncated(mut self) -> Self {
        if let Some(error) = self.ending.error_mut() {
            error.truncate(truncate(error, ERROR_CHARS).len());
        }
        self
    }
}

/// What happens to the run after an attempt.
enum Next {
    Complete,
    Fail,
    Again(Duration),
    Suspend(Box<Suspension>),
}

/// Ends the lease on `run`. `task` is the row under its id now, if any, and `jitter` is from 0 to
/// 1. An attempt whose mark has committed has succeeded, whatever the report says.
pub fn finish(
    mut run: Run,
    task: Option<&TaskRow>,
    report: &Report,
    jitter: f64,
    at: Moment,
    changes: &mut Changes,
) {
    let task = task.filter(|task| run.belongs_to(task));
    let failover_is_off = is_failover_off(&run, task);
    // An attempt that only splits the round can fail, although an earlier one left a mark.
    let only_splits = run.phase == Phase::Before && run.was_completed_earlier();
    let mark = run.completion.clone().filter(|_| !only_splits);
    let ending = match &mark {
        Some(_) => &Ending::Succeeded,
        None if report.ending == Ending::Succeeded && run.commits < report.commits => {
            &Ending::commit_lost()
        }
        None => report.if_unmarked.as_ref().unwrap_or(&report.ending),
    };
    let Some((outcome, error, next)) = count_ending(&mut run, ending, failover_is_off, jitter)
    else {
        let (state, wake_at) = match ending {
            Ending::Blocked => (RunState::Parked, run.scheduled_at),
            _ => (RunState::Queued, at.now),
        };
        run.attempt = run.attempt.saturating_sub(1);
        match task {
            Some(_) => changes.changed_runs.push(run.moved(state, wake_at)),
            None => changes.removed_runs.push(run.key),
        }
        return;
    };

    let mut entry = Entry {
        error: error.map(|error| truncate(&error, ERROR_CHARS).to_owned()),
        output: report.output.as_deref().map(|output| tail(output, OUTPUT_CHARS).to_owned()),
        result: report.result.clone().filter(|_| outcome == Outcome::Succeeded),
        data: report.data.clone(),
        ..Entry::of_attempt(&run, outcome, at.now)
    };
    if let Some(mark) = mark {
        entry.result = entry.result.or(mark.result);
        entry.note = note_after_commit(&report.ending).or(entry.note);
    }
    let Some(task) = task else {
        entry.note = Some("the task was deleted or replaced during this attempt".into());
        changes.history.push(entry);
        changes.removed_runs.push(run.key);
        return;
    };
    let has_more_to_do = match next {
        Next::Again(_) | Next::Suspend(_) => true,
        Next::Complete => run.phase == Phase::Before,
        Next::Fail => false,
    };
    match (next, &report.split) {
        _ if has_more_to_do && task.progress.is_cancelled() => {
            let error = Some("the round was cancelled".into());
            changes.history.push(Entry { outcome: Outcome::Cancelled, error, ..entry });
            end_run(&run, task, true, at, changes);
        }
        (Next::Again(delay), _) => {
            let wake_at = time::after(at.now, delay);
            let state = if delay.is_zero() { RunState::Queued } else { RunState::Delayed };
            let worker_is_gone = matches!(outcome, Outcome::Lost | Outcome::Interrupted);
            if worker_is_gone && run.failover != Failover::Drop {
                run.assignee = None;
            }
            continue_later(run.moved(state, wake_at), entry, task, changes);
        }
        (Next::Suspend(suspension), _) => {
            let entry = Entry { note: entry.note.or(Some(suspension.note())), ..entry };
            let run = run.moved(RunState::Suspended, suspension.until);
            continue_later(Run { suspension: Some(suspension), ..run }, entry, task, changes);
        }
        (Next::Complete, Some(split)) => {
            if split.had_before {
                changes.history.push(entry);
            }
            split::apply(run, task, split, at, changes);
        }
        (Next::Complete, None) if run.phase == Phase::Before => {
            // The before-round handler has committed, but its worker did not split the round.
            if let Some(round) = &mut changes.progress(task).open {
                round.ended += 1;
            }
            changes.history.push(entry);
            changes.changed_runs.push(run.moved(RunState::Queued, at.now));
        }
        (next, _) => {
            changes.history.push(entry);
            end_run(&run, task, matches!(next, Next::Fail), at, changes);
        }
    }
}

/// Records an attempt after which the run waits for another.
fn continue_later(run: Run, entry: Entry, task: &TaskRow, changes: &mut Changes) {
    if run.has_checkpoint
        && let Some(round) = &mut changes.progress(task).open
    {
        round.ended = round.ended.max(1);
    }
    changes.history.push(Entry { retry_at: Some(run.wake_at), ..entry });
    changes.changed_runs.push(run);
}

/// Says how a marked attempt ended, if that was not a success.
fn note_after_commit(reported: &Ending) -> Option<String> {
    let (outcome, error) = reported.outcome().filter(|_| *reported != Ending::Succeeded)?;
    let cause = error.unwrap_or_else(|| outcome.as_str().into());
    Some(
        truncate(&format!("its transaction had committed; afterwards: {cause}"), ERROR_CHARS)
            .into(),
    )
}

fn is_failover_off(run: &Run, task: Option<&TaskRow>) -> bool {
    let row_says_so = || task?.options().ok()?.failover.map(|is_on| !is_on);
    run.phase.is_shard()
        && match run.failover {
            Failover::Move => false,
            Failover::Fail => true,
            Failover::Drop => row_says_so().unwrap_or(false),
        }
}

/// Updates the run's counts of failures and lost leases. Returns the history's outcome and error,
/// and what happens next, or `None` if the handler never started.
fn count_ending(
    run: &mut Run,
    ending: &Ending,
    failover_is_off: bool,
    jitter: f64,
) -> Option<(Outcome, Option<String>, Next)> {
    let (mut outcome, mut error) = ending.outcome()?;
    run.lost_leases = match ending {
        Ending::Died(_) => run.lost_leases + 1,
        Ending::Disconnected(_) if run.attempt > retry::MAX_UNCOUNTED_DISCONNECTIONS => {
            run.lost_leases + 1
        }
        Ending::Lost(_) | Ending::Disconnected(_) => run.lost_leases,
        _ => 0,
    };
    if failover_is_off && *ending == Ending::Interrupted {
        outcome = Outcome::Lost;
        error = Some("its worker shut down before it ended".into());
    }
    let mut fail_because = |reason: String| {
        if let Some(error) = &mut error {
            error.push_str(&reason);
        }
        Next::Fail
    };
    let next = match ending {
        // The handler was stopped midway, so nobody knows how much of its work is done.
        _ if failover_is_off && matches!(outcome, Outcome::Lost | Outcome::TimedOut) => {
            fail_because(", and failover is off".into())
        }
        Ending::Succeeded => Next::Complete,
        Ending::GaveUp(_) => Next::Fail,
        Ending::Failed(_, policy) | Ending::TimedOut(policy) => {
            run.failures += 1;
            policy.delay(run.failures, jitter).map_or(Next::Fail, Next::Again)
        }
        Ending::Snoozed(delay) => Next::Again(duration::MAX.min(*delay)),
        Ending::Suspended(suspension) => Next::Suspend(suspension.clone()),
        Ending::Interrupted | Ending::Cancelled | Ending::Blocked | Ending::NotStarted => {
            Next::Again(Duration::ZERO)
        }
        Ending::Lost(_) | Ending::Died(_) | Ending::Disconnected(_) => {
            match retry::restart_delay(run.lost_leases, jitter) {
                Some(delay) => Next::Again(delay),
                None => fail_because(format!("; {MAX_LOST_LEASES} attempts in a row were lost")),
            }
        }
    };
    Some((outcome, error, next))
}
