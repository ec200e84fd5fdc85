//! How a task's next time follows edits to its schedule.

use std::time::Duration;

use jiff::Timestamp;

use super::fire_times::FireTimes;
use super::links::awaits_parents;
use crate::schedule::recurrence::Recurrence;
use crate::task::options::Options;
use crate::task::{
    Invalid, Progress, SchedulePlan, TaskRow, Timing, fire_time_from, fire_times_digest, new_plan,
    status,
};
use crate::time::{self, Moment};

/// The length of the day on which daylight saving ends.
const MAX_DAY: Duration = Duration::from_secs(25 * 3600);

/// Returns the row to write over `stored`. `wanted` has the times that a new task would get. If the
/// task is recurring before and after, and has not ended, it gets the times that the same edit by
/// SQL would give instead.
pub fn redefined(stored: &TaskRow, wanted: TaskRow, at: Moment) -> TaskRow {
    let goes_on = stored.is_recurring() && wanted.is_recurring() && !stored.progress.has_ended();
    let Some(mut progress) = replanned(stored, at).ok().filter(|_| goes_on) else { return wanted };
    // A definition has no `nextTriggerTime`, so a change of schedule is its only way to replace a
    // time that the user wrote.
    let new = &wanted.progress.plan;
    progress.plan.by_user &= progress.plan.fire_times_digest == new.fire_times_digest
        && progress.plan.first == new.first;
    match replanned(&TaskRow { progress, ..wanted.clone() }, at) {
        Ok(progress) if progress.next_trigger_time.is_some() => TaskRow { progress, ..wanted },
        _ => wanted,
    }
}

/// Returns the task's progress, updated for its current schedule. A missing next time stays
/// missing, and the time of an open round is not changed.
pub(super) fn replanned(task: &TaskRow, at: Moment) -> Result<Progress, Invalid> {
    let timing = &task.timing(at.column_zone)?;
    let options = &task.options()?;
    let Some(recurrence) = &timing.recurrence else {
        return Ok(one_shot(task, timing, options, at));
    };
    let fire_times = FireTimes { recurrence, zone: &timing.zone, options, calendar: None };
    let old = &task.progress.plan;
    let mut progress = task.progress.clone();
    let (plan, is_changed) = recurring_plan(task, timing, &fire_times, at);
    progress.plan = plan;
    let SchedulePlan { by_user, since, .. } = progress.plan;
    let next_fire_time = || first_fire_time(recurrence, &progress.plan, at.now);

    if progress.has_ended() && progress.open.is_none() {
        let next = timing.next.filter(|_| by_user).or_else(|| next_fire_time().ok());
        let next =
            next.filter(|fire_time| fire_times.may_start(*fire_time, progress.round, at.now));
        let had_no_more_rounds = old.is_over || (old.is_one_shot() && progress.round > 0);
        progress.plan.is_over =
            next.is_none() && (had_no_more_rounds || old.fire_times_digest.is_none());
        if had_no_more_rounds && next.is_some() {
            progress.status = status::WAITING;
            progress.set_time(next, at.column_zone);
        }
        return Ok(progress);
    }

    let Some(next) = timing.next else { return Ok(progress) };
    if is_changed {
        fire_time_from(recurrence, next, next.min(at.now))?;
    }
    let is_outdated = if next > at.now {
        is_changed || (old.fire_times_digest.is_some() && old.first != timing.first)
    } else {
        // A fire time that has just become due is kept if the new cron has it too.
        let is_kept = matches!(recurrence, Recurrence::Cron(_))
            && recurrence.first_from(next, next) == Some(next)
            && time::between(next, at.now) <= options.misfire_threshold();
        progress.open.is_none() && (is_changed || since > Some(next)) && !is_kept
    };
    if is_outdated && !by_user {
        let fire_time = next_fire_time()?;
        progress.set_time(Some(fire_time), at.column_zone);
    }
    Ok(progress)
}

/// Returns the new plan of a recurring task, and whether its fire times have changed.
fn recurring_plan(
    task: &TaskRow,
    timing: &Timing,
    fire_times: &FireTimes,
    at: Moment,
) -> (SchedulePlan, bool) {
    let old = &task.progress.plan;
    let time = &task.progress.next_trigger_time;
    let mut plan = SchedulePlan {
        fire_times_digest: Some(fire_times_digest(task, timing)),
        first: timing.first,
        until: fire_times.options.until.as_ref().map(|_| fire_times.end()),
        calendar: fire_times.options.calendar.as_ref().map(SchedulePlan::calendar_key),
        time: time.clone(),
        is_over: false,
        ..old.clone()
    };
    if old.fire_times_digest.is_none() {
        plan.by_user =
            timing.next.is_some_and(|next| !is_own_time(next, task, timing, fire_times, at));
        if let Recurrence::Every(length) | Recurrence::Delay(length) = fire_times.recurrence
            && !plan.by_user
            && task.progress.round > 0
        {
            plan.last = timing.next.map(|next| time::before(next, *length));
            plan.last_ended = plan.last;
        }
        return (plan, false);
    }
    let was_never = old.is_one_shot() && task.next_time(at.column_zone).is_none();
    plan.by_user = timing.next.is_some() && !was_never && (*time != old.time || old.by_user);
    let is_changed = plan.fire_times_digest != old.fire_times_digest
        || (matches!(fire_times.recurrence, Recurrence::Every(_)) && plan.first != old.first)
        || old.until.is_some_and(|end| end < at.now && end < fire_times.end());
    plan.since = if is_changed { Some(at.now) } else { old.since.filter(|_| *time == old.time) };
    (plan, is_changed)
}

/// Whether the schedule could have produced `next`, as opposed to the user. This is needed for a
/// row without a plan, such as one from an INSERT or an earlier release.
fn is_own_time(
    next: Timestamp,
    task: &TaskRow,
    timing: &Timing,
    fire_times: &FireTimes,
    at: Moment,
) -> bool {
    // Allow one more day, because the schedule may have skipped a day off.
    let from =
        fire_times.options.calendar.as_ref().map_or(at.now, |_| time::after(at.now, MAX_DAY));
    let from = timing.first.map_or(from, |first| first.max(from));
    match fire_times.recurrence {
        Recurrence::Cron(cron) => {
            fire_times.recurrence.first_from(next, next) == Some(next)
                && cron.next_after(from).is_none_or(|latest| next <= latest)
        }
        Recurrence::Every(length) | Recurrence::Delay(length) => {
            next <= at.now
                || timing.first == Some(next)
                || (task.progress.round > 0 && next <= time::after(from, *length))
        }
    }
}

/// Returns the progress of a one-shot task. A task whose cron was removed runs once more, at the
/// next time that it already has.
fn one_shot(task: &TaskRow, timing: &Timing, options: &Options, at: Moment) -> Progress {
    let old = &task.progress.plan;
    let mut progress = task.progress.clone();
    let is_own_time = progress.next_trigger_time == old.time && !old.by_user;
    let by_user = timing.next.is_some() && !is_own_time;
    let SchedulePlan { is_over, moved, paused, ended, .. } = *old;
    progress.plan = SchedulePlan {
        first: None,
        by_user,
        is_over,
        moved,
        paused,
        ended,
        ..new_plan(task, timing)
    };
    if is_own_time && awaits_parents(task) && task.is_edited() {
        // Clear the time, so that a server links the task again or runs it by itself.
        progress.set_time(None, at.column_zone);
    } else if options.after.is_some() {
        if old.is_recurring() && is_own_time {
            // Clear the time, so that a server links the task to its parents.
            progress.set_time(None, at.column_zone);
            progress.status = if old.is_over { status::WAITING } else { progress.status };
        }
    } else if old.is_one_shot() && is_own_time && old.first.is_some() {
        // Its time came from `firstTriggerTime`.
        progress.plan.first = timing.first;
        if old.first != timing.first && progress.open.is_none() && !progress.has_ended() {
            progress.set_time(timing.first.filter(|first| *first > at.now), at.column_zone);
        }
    }
    progress
}

/// Returns the first fire time of a schedule that takes effect at `from`. An interval continues
/// from the last round, so that an edit does not start a round immediately.
pub(super) fn first_fire_time(
    recurrence: &Recurrence,
    plan: &SchedulePlan,
    from: Timestamp,
) -> Result<Timestamp, Invalid> {
    let not_before = match recurrence {
        Recurrence::Cron(_) => {
            Some(time::after(plan.last.unwrap_or(from).max(from), time::INSTANT))
        }
        Recurrence::Every(_) => plan.last.map(|last| time::after(last, time::INSTANT)),
        Recurrence::Delay(delay) => plan.last_ended.map(|end| time::after(end, *delay)),
    };
    let earliest = not_before.max(plan.first).map_or(from, |bound| bound.max(from));
    fire_time_from(recurrence, plan.first.or(plan.last).unwrap_or(earliest), earliest)
}
