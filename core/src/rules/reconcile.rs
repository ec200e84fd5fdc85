//! How an open round follows edits to its row, the controls, and workers that leave.

use jiff::Timestamp;

use super::edits::replanned;
use super::fire_times::{Skip, Slots};
use super::round::end_run;
use super::snapshot::Snapshot;
use super::startable::{is_allowed, is_withdrawn};
use super::{Changes, routing};
use crate::run::history::{Entry, Outcome};
use crate::run::{Failover, Run, RunState, Step};
use crate::task::TaskRow;
use crate::task::options::Misfire;
use crate::time;

enum Fate {
    Becomes(Box<Run>),
    /// It ends without running, for this reason.
    Ends(Outcome, String),
}

/// Whether `review` may have something to do about this run. It needs no lock, and no data.
pub fn needs_reconciling(run: &Run, task: Option<&TaskRow>, snapshot: &Snapshot) -> bool {
    if task.is_some_and(|task| run.belongs_to(task) && task.is_edited()) {
        return true;
    }
    if run.state == RunState::Leased {
        return false;
    }
    let Some(task) = task.filter(|task| run.belongs_to(task)) else { return true };
    is_off(run, task, false, snapshot)
        || (task.progress.is_active() && task.placement().is_err())
        || fate(run, task, true, snapshot).is_some()
}

/// Brings `runs`, all that are stored under one task id, in line with the row that has that id.
/// Leased runs are left to their workers.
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
    // A round has no runs if its task was renamed, or they were deleted by hand.
    if own.first().is_none_or(|run| is_off(run, task, any_leased, snapshot)) {
        changes.progress(task).wait();
        changes.removed_runs.extend(own.into_iter().map(|run| run.key));
        return;
    }

    let work = task.work();
    if let (Err(fault), true) = (&work, task.progress.is_active()) {
        changes.invalidate(task, fault, at.now);
    } else if task.is_edited() {
        // Now, so that the new schedule counts from the edit and not from the round's end.
        match work.clone().and_then(|_| replanned(task, at)) {
            Ok(mut progress) => {
                task.accept_schedule(&mut progress);
                *changes.progress(task) = progress;
            }
            Err(fault) => changes.reject_schedule(task, &fault, at.now),
        }
    }
    // A broadcast may leave workers out, but not all of them.
    let is_dropped = |run: &Run| {
        matches!(fate(run, task, work.is_ok(), snapshot), Some(Fate::Ends(Outcome::Skipped, _)))
    };
    let none_ended = task.progress.open.as_ref().is_some_and(|round| round.runs == own[0].shards);
    let reached_nobody = none_ended && !any_leased && own.iter().all(is_dropped);
    for run in own.iter().filter(|run| unleased(run)) {
        match fate(run, task, work.is_ok(), snapshot) {
            None => {}
            Some(Fate::Becomes(run)) => changes.changed_runs.push(*run),
            Some(Fate::Ends(outcome, cause)) => {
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

/// Whether the round should be taken back, as though it had not opened.
fn is_off(run: &Run, task: &TaskRow, any_leased: bool, snapshot: &Snapshot) -> bool {
    let ended_manually = !run.origin.is_extra() && task.progress.has_ended();
    is_withdrawn(run, task, any_leased, snapshot.at)
        || (!any_leased && (ended_manually || has_misfired(run, task, snapshot.at.now).is_some()))
}

/// A slot that no worker has taken is as missed as one that no server has opened.
fn has_misfired(run: &Run, task: &TaskRow, now: Timestamp) -> Option<Skip> {
    let is_untouched = run.state == RunState::Queued && run.attempt == 0 && run.step != Step::Shard;
    let round = task.progress.open.as_ref().filter(|_| is_untouched && task.is_recurring())?;
    let options = &task.options().ok().filter(|_| round.ended == 0 && !run.origin.is_extra())?;
    // The time in the queue, so that a wait for a mutex or for jitter does not count.
    if time::between(run.wake_at, now) <= options.misfire_threshold() {
        return None;
    }
    let (recurrence, zone) = (&task.recurrence().ok()??, &task.zone().ok()?);
    // The calendar is not at hand, and under `once` it may leave this slot the latest.
    let is_certain = options.calendar.is_none() || options.misfire == Some(Misfire::Skip);
    let slots = Slots { recurrence, zone, options, calendar: None };
    slots.skip_missed(run.scheduled_at, task.progress.plan.since, now).filter(|_| is_certain)
}

/// `None` if the run is as it should be.
fn fate(run: &Run, task: &TaskRow, is_valid: bool, snapshot: &Snapshot) -> Option<Fate> {
    if task.progress.is_cancelled() {
        return Some(Fate::Ends(Outcome::Cancelled, "the round was cancelled".into()));
    }
    let mut next = run.clone();
    next.placement = task.placement().unwrap_or(next.placement);
    let route = &next.placement.route;
    let detour = run.detour.as_ref().filter(|_| *route == run.placement.route);
    next.detour = routing::detour(&task.id, route, detour, snapshot);
    let may_run = is_valid && is_allowed(&next, task, snapshot);

    let shared_route = next.shared_route();
    let is_gone = |id: &mut String| {
        snapshot.serving(&shared_route).all(|worker| worker.registration.id != *id)
    };
    if let Some(worker) = next.assignee.take_if(|id| may_run && is_gone(id)) {
        let record = snapshot.workers.iter().find(|it| it.registration.id == worker);
        let has_died = record.is_none_or(|it| !it.is_alive && !it.load.stopping);
        let cause = format!("its worker {worker} has left");
        match run.failover {
            Failover::Drop if run.attempt == 0 => return Some(Fate::Ends(Outcome::Skipped, cause)),
            Failover::Drop => return Some(Fate::Ends(Outcome::Lost, cause)),
            Failover::Fail if has_died => {
                return Some(Fate::Ends(Outcome::Lost, cause + ", and failover is off"));
            }
            Failover::Fail | Failover::Move => {}
        }
    }

    let same_line = next.group().0 == run.group().0;
    (next.state, next.wake_at) = match run.state {
        RunState::Delayed => (run.state, run.wake_at),
        _ if !may_run => (RunState::Held, run.wake_at),
        RunState::Queued if next.group() == run.group() => (run.state, run.wake_at),
        // At the head of a line, a run that no worker would take holds up those behind it.
        RunState::Parked | RunState::Limited if same_line && snapshot.is_served(&next.route()) => {
            (run.state, run.wake_at)
        }
        _ => (RunState::Queued, snapshot.at.now),
    };
    (next != *run).then(|| Fate::Becomes(Box::new(next)))
}
