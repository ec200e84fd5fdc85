//! Updates an open round after edits to its task, changes of the controls, and the loss of workers.

use std::time::Duration;

use jiff::Timestamp;

use super::edits::replanned;
use super::fire_times::{FireTimes, Skip};
use super::round::end_run;
use super::snapshot::Snapshot;
use super::startable::{is_allowed, is_withdrawn};
use super::{Changes, routing, too_late};
use crate::run::history::{Entry, Outcome};
use crate::run::{Failover, Phase, Run, RunState};
use crate::task::TaskRow;
use crate::task::debounce::Burst;
use crate::task::options::Misfire;
use crate::time;

/// What must happen to a run that is not leased.
enum RunUpdate {
    Becomes(Box<Run>),
    /// It ends without running, for this reason.
    Ends(Outcome, String),
}

/// Whether [`reconcile`] may have to change this run. The check needs neither a lock nor the task's
/// data.
#[cfg(feature = "scheduler")]
pub fn needs_reconciling(run: &Run, task: Option<&TaskRow>, snapshot: &Snapshot) -> bool {
    if task.is_some_and(|task| run.belongs_to(task) && task.is_edited()) {
        return true;
    }
    if run.state == RunState::Leased {
        return false;
    }
    let Some(task) = task.filter(|task| run.belongs_to(task)) else { return true };
    should_withdraw(run, task, false, snapshot)
        || too_late::exceeded(run, task, snapshot.at.now).is_some()
        || covers_latest_save(task)
        || (task.progress.is_active() && task.placement().is_err())
        || update_for(run, task, true, snapshot).is_some()
}

/// Updates `runs`, which are all the runs under one task id, to match the task that has that id
/// now. Leased runs are left to their workers.
pub fn reconcile(
    task: Option<&TaskRow>,
    runs: Vec<Run>,
    snapshot: &Snapshot,
    changes: &mut Changes,
) {
    let at = snapshot.at;
    let (own, orphans): (Vec<_>, Vec<_>) =
        runs.into_iter().partition(|run| task.is_some_and(|task| run.belongs_to(task)));
    let unleased = |run: &Run| run.state != RunState::Leased;
    changes.removed_runs.extend(orphans.into_iter().filter(unleased).map(|run| run.key));

    let Some(task) = task.filter(|task| task.progress.open.is_some()) else { return };
    let any_leased = !own.iter().all(unleased);
    // A round has no runs if its task was renamed, or they were deleted manually.
    if own.first().is_none_or(|run| should_withdraw(run, task, any_leased, snapshot)) {
        changes.progress(task).wait();
        if own.iter().any(|run| run.has_checkpoint && run.attempt > 0) {
            record_manual_end(task, &own, at.now, changes);
        }
        changes.removed_runs.extend(own.into_iter().map(|run| run.key));
        return;
    }

    if let [run] = &own[..]
        && !any_leased
        && !task.progress.is_cancelled()
        && let Some(limit) = too_late::exceeded(run, task, at.now)
    {
        return too_late::skip(run, task, limit, at, changes);
    }

    let work = task.work();
    if task.progress.is_active()
        && let Err(fault) = &work
    {
        changes.invalidate(task, fault, at.now);
    } else if task.is_edited() {
        // Replan now, so that the new schedule counts from the edit rather than from the round's
        // end.
        match work.clone().and_then(|_| replanned(task, at)) {
            Ok(mut progress) => {
                task.accept_schedule(&mut progress);
                *changes.progress(task) = progress;
            }
            Err(fault) => changes.reject_schedule(task, &fault, at.now),
        }
    }
    if !any_leased && covers_latest_save(task) {
        changes.progress(task).burst = Burst::default();
    }
    // A broadcast may skip some workers, but it fails if it reaches none.
    let is_dropped = |run: &Run| {
        matches!(
            update_for(run, task, work.is_ok(), snapshot),
            Some(RunUpdate::Ends(Outcome::Skipped, _))
        )
    };
    let none_ended = task.progress.open.as_ref().is_some_and(|round| round.runs == own[0].shards);
    let reached_nobody = none_ended && !any_leased && own.iter().all(is_dropped);
    for run in own.iter().filter(|run| unleased(run)) {
        match update_for(run, task, work.is_ok(), snapshot) {
            None => {}
            Some(RunUpdate::Becomes(run)) => changes.changed_runs.push(*run),
            Some(RunUpdate::Ends(outcome, cause)) => {
                let outcome = if reached_nobody { Outcome::Lost } else { outcome };
                let entry = Entry::of_attempt(run, outcome, at.now);
                let failed = outcome != Outcome::Skipped;
                let (error, note) = if failed { (Some(cause), None) } else { (None, Some(cause)) };
                changes.history.push(Entry { error, note, ..entry });
                end_run(run, task, failed, at, changes);
            }
        }
    }
}

/// Counts a round that has saved work as cancelled, so that `status = 0` or a rerun resumes it and
/// does not repeat that work.
fn record_manual_end(task: &TaskRow, runs: &[Run], now: Timestamp, changes: &mut Changes) {
    let error = Some("the task's status was changed by SQL".to_owned());
    let entry =
        |run| Entry { error: error.clone(), ..Entry::of_attempt(run, Outcome::Cancelled, now) };
    changes.history.extend(runs.iter().map(entry));
    changes.progress(task).round += 1;
}

/// Whether the open round makes another one for a debounced save unnecessary, provided that none of
/// its runs is leased. All its work is then still to do, and each claim reads the task's data anew.
fn covers_latest_save(task: &TaskRow) -> bool {
    task.progress.burst.again_at.is_some()
        // A requested round may have other data, or resume an earlier one.
        && !task.requested
        && task.progress.open.as_ref().is_some_and(|round| round.ended == 0 && !round.cancelled)
        && task.expires_after().is_none()
}

/// Whether the round should be withdrawn, as though it had never opened.
fn should_withdraw(run: &Run, task: &TaskRow, any_leased: bool, snapshot: &Snapshot) -> bool {
    let ended_manually = !run.origin.is_extra() && task.progress.has_ended();
    is_withdrawn(run, task, any_leased, snapshot.at)
        || (!any_leased && (ended_manually || has_misfired(run, task, snapshot).is_some()))
}

/// The misfire policy also applies to a round that has opened but that no worker has claimed.
fn has_misfired(run: &Run, task: &TaskRow, snapshot: &Snapshot) -> Option<Skip> {
    let now = snapshot.at.now;
    // Without a limit, a limited run waits only for its turn, which is a wait for a worker too.
    let awaits_turn = run.state == RunState::Limited
        && run.placement.mutex.is_none()
        && !snapshot.controls.has_limit_for(run);
    let awaits_worker = run.state == RunState::Queued || awaits_turn;
    let is_untouched = awaits_worker && run.attempt == 0 && run.phase != Phase::Shard;
    let round = task.progress.open.as_ref().filter(|_| is_untouched && task.is_recurring())?;
    let options = &task.options().ok().filter(|_| round.ended == 0 && !run.origin.is_extra())?;
    // Measure the time in the queue, so that a wait for a mutex or for jitter does not count.
    let jitter = options.jitter.filter(|_| awaits_turn).map_or(Duration::ZERO, |max| max.0);
    if time::between(run.wake_at, now) <= options.misfire_threshold() + jitter {
        return None;
    }
    let recurrence = &task.recurrence().ok()??;
    let zone = &task.zone().ok()?;
    // The calendar is not loaded here. Under `once` it could make this fire time the latest working
    // one, which must then run.
    let is_certain = options.calendar.is_none() || options.misfire == Some(Misfire::Skip);
    let fire_times = FireTimes { recurrence, zone, options, calendar: None };
    fire_times.skip_missed(run.scheduled_at, task.progress.plan.since, now).filter(|_| is_certain)
}

/// Returns `None` if the run needs no change.
fn update_for(run: &Run, task: &TaskRow, is_valid: bool, snapshot: &Snapshot) -> Option<RunUpdate> {
    if task.progress.is_cancelled() {
        return Some(RunUpdate::Ends(Outcome::Cancelled, "the round was cancelled".into()));
    }
    let mut next = run.clone();
    next.placement = task.placement().unwrap_or(next.placement);
    let route = &next.placement.route;
    let route_override = run.route_override.as_ref().filter(|_| *route == run.placement.route);
    next.route_override = routing::route_override(&task.id, route, route_override, snapshot);
    let may_run = is_valid && is_allowed(&next, task, snapshot);

    let shared_route = next.shared_route();
    let is_gone = |id: &mut String| {
        snapshot.serving(&shared_route).all(|worker| worker.registration.id != *id)
    };
    if let Some(worker) = next.assignee.take_if(|id| may_run && is_gone(id)) {
        let record = snapshot.workers.iter().find(|record| record.registration.id == worker);
        let has_died = record.is_none_or(|record| !record.is_alive && !record.load.stopping);
        let cause = format!("its worker {worker} has left");
        match run.failover {
            Failover::Drop if run.attempt == 0 => {
                return Some(RunUpdate::Ends(Outcome::Skipped, cause));
            }
            Failover::Drop => return Some(RunUpdate::Ends(Outcome::Lost, cause)),
            Failover::Fail if has_died => {
                return Some(RunUpdate::Ends(Outcome::Lost, cause + ", and failover is off"));
            }
            Failover::Fail | Failover::Move => {}
        }
    }

    let same_line = next.line().0 == run.line().0;
    (next.state, next.wake_at) = match run.state {
        RunState::Delayed | RunState::Suspended => (run.state, run.wake_at),
        _ if !may_run => (RunState::Held, run.wake_at),
        RunState::Queued if next.line() == run.line() => (run.state, run.wake_at),
        // A waiter keeps its place only while a worker could take it. Otherwise it would block the
        // runs behind it.
        RunState::Parked | RunState::Limited if same_line && snapshot.is_served(&next.route()) => {
            (run.state, run.wake_at)
        }
        RunState::Ordered if same_line && task.is_ordered() => (run.state, run.wake_at),
        _ => (RunState::Queued, snapshot.at.now),
    };
    (next != *run).then(|| RunUpdate::Becomes(Box::new(next)))
}
