//! How a task's next time follows edits to its schedule.

use std::time::Duration;

use jiff::Timestamp;

use super::dependencies::awaits_parents;
use super::fire_times::{Slots, slot_from};
use crate::name::digest;
use crate::schedule::recurrence::Recurrence;
use crate::task::options::Options;
use crate::task::{Invalid, Plan, Progress, TaskRow, Timing, filled, status};
use crate::time::{self, Moment};

/// The longest day, with a change of the clocks.
const MAX_DAY: Duration = Duration::from_secs(25 * 3600);

/// The plan of a row whose time Taskbell has just worked out.
pub fn new_plan(task: &TaskRow, timing: &Timing) -> Plan {
    let (time, first) = (task.progress.next_trigger_time.clone(), timing.first);
    Plan { slots: Some(slots_digest(task, timing)), time, first, ..Plan::default() }
}

/// The row to write over `stored`. `wanted` has the times of a new task, which a recurring one
/// that goes on exchanges for those that the same edit by SQL would give.
pub fn redefined(stored: &TaskRow, wanted: TaskRow, at: Moment) -> TaskRow {
    let goes_on = stored.is_recurring() && wanted.is_recurring() && !stored.progress.has_ended();
    let Some(mut progress) = replanned(stored, at).ok().filter(|_| goes_on) else { return wanted };
    // A definition has no `nextTriggerTime`, so this is how it replaces one that the user wrote.
    let new = &wanted.progress.plan;
    progress.plan.by_user &= progress.plan.slots == new.slots && progress.plan.first == new.first;
    match replanned(&TaskRow { progress, ..wanted.clone() }, at) {
        Ok(progress) if progress.next_trigger_time.is_some() => TaskRow { progress, ..wanted },
        _ => wanted,
    }
}

/// The task's progress, in line with its schedule as that is now. A time that is missing stays
/// so, and so does that of an open round.
pub(super) fn replanned(task: &TaskRow, at: Moment) -> Result<Progress, Invalid> {
    let (timing, options) = (&task.timing(at.column_zone)?, &task.options()?);
    let Some(recurrence) = &timing.recurrence else {
        return Ok(one_shot(task, timing, options, at));
    };
    let slots = Slots { recurrence, zone: &timing.zone, options, calendar: None };
    let (old, mut progress) = (&task.progress.plan, task.progress.clone());
    let is_changed;
    (progress.plan, is_changed) = recurring_plan(task, timing, &slots, at);
    let Plan { by_user, since, .. } = progress.plan;
    let next_slot = || first_slot(recurrence, &progress.plan, at.now);

    if progress.has_ended() && progress.open.is_none() {
        let next = timing.next.filter(|_| by_user).or_else(|| next_slot().ok());
        let next = next.filter(|slot| slots.may_start(*slot, progress.round, at.now));
        let ran_out = old.is_over || (old.is_one_shot() && progress.round > 0);
        progress.plan.is_over = next.is_none() && (ran_out || old.slots.is_none());
        if ran_out && next.is_some() {
            progress.status = status::WAITING;
            progress.set_time(next, at.column_zone);
        }
        return Ok(progress);
    }

    let Some(next) = timing.next else { return Ok(progress) };
    if is_changed {
        slot_from(recurrence, next, next.min(at.now))?;
    }
    let is_outdated = if next > at.now {
        is_changed || (old.slots.is_some() && old.first != timing.first)
    } else {
        // A slot that has just come is not lost to an edit that keeps it.
        let is_kept = matches!(recurrence, Recurrence::Cron(_))
            && recurrence.first_from(next, next) == Some(next)
            && time::between(next, at.now) <= options.misfire_threshold();
        progress.open.is_none() && (is_changed || since > Some(next)) && !is_kept
    };
    if is_outdated && !by_user {
        let slot = next_slot()?;
        progress.set_time(Some(slot), at.column_zone);
    }
    Ok(progress)
}

/// Also says whether the slots have changed.
fn recurring_plan(task: &TaskRow, timing: &Timing, slots: &Slots, at: Moment) -> (Plan, bool) {
    let (old, time) = (&task.progress.plan, &task.progress.next_trigger_time);
    let mut plan = Plan {
        slots: Some(slots_digest(task, timing)),
        first: timing.first,
        until: slots.options.until.as_ref().map(|_| slots.end()),
        calendar: slots.options.calendar.as_ref().map(Plan::calendar_key),
        time: time.clone(),
        is_over: false,
        ..old.clone()
    };
    if old.slots.is_none() {
        plan.by_user = timing.next.is_some_and(|next| !is_own_time(next, task, timing, slots, at));
        if let (Recurrence::Every(length) | Recurrence::Delay(length), false, 1..) =
            (slots.recurrence, plan.by_user, task.progress.round)
        {
            plan.last = timing.next.map(|next| time::before(next, *length));
            plan.last_ended = plan.last;
        }
        return (plan, false);
    }
    let was_never = old.is_one_shot() && task.next_time(at.column_zone).is_none();
    plan.by_user = timing.next.is_some() && !was_never && (*time != old.time || old.by_user);
    let is_changed = plan.slots != old.slots
        || (matches!(slots.recurrence, Recurrence::Every(_)) && plan.first != old.first)
        || old.until.is_some_and(|end| end < at.now && end < slots.end());
    plan.since = if is_changed { Some(at.now) } else { old.since.filter(|_| *time == old.time) };
    (plan, is_changed)
}

/// For a row without a plan, as one from an INSERT or an earlier release: whether its schedule
/// could have given it this time.
fn is_own_time(
    next: Timestamp,
    task: &TaskRow,
    timing: &Timing,
    slots: &Slots,
    at: Moment,
) -> bool {
    // It may have passed over a day off.
    let from = slots.options.calendar.as_ref().map_or(at.now, |_| time::after(at.now, MAX_DAY));
    let from = timing.first.map_or(from, |first| first.max(from));
    match slots.recurrence {
        Recurrence::Cron(cron) => {
            slots.recurrence.first_from(next, next) == Some(next)
                && cron.next_after(from).is_none_or(|latest| next <= latest)
        }
        Recurrence::Every(length) | Recurrence::Delay(length) => {
            next <= at.now
                || timing.first == Some(next)
                || (task.progress.round > 0 && next <= time::after(from, *length))
        }
    }
}

/// A task that loses its cron runs once more, at the time that it has.
fn one_shot(task: &TaskRow, timing: &Timing, options: &Options, at: Moment) -> Progress {
    let (old, mut progress) = (&task.progress.plan, task.progress.clone());
    let is_own_time = progress.next_trigger_time == old.time && !old.by_user;
    let by_user = timing.next.is_some() && !is_own_time;
    let Plan { is_over, moved, paused, .. } = *old;
    progress.plan = Plan { first: None, by_user, is_over, moved, paused, ..new_plan(task, timing) };
    if is_own_time && awaits_parents(task) && task.is_edited() {
        // With no time, it is linked afresh or runs by itself.
        progress.set_time(None, at.column_zone);
    } else if options.after.is_some() {
        if old.is_recurring() && is_own_time {
            // With no time, it is linked to its parents.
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

/// The first slot of a schedule that applies from `from` on. An interval goes on from the last
/// round, so that an edit does not start one at once.
pub(super) fn first_slot(
    recurrence: &Recurrence,
    plan: &Plan,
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
    slot_from(recurrence, plan.first.or(plan.last).unwrap_or(earliest), earliest)
}

fn slots_digest(task: &TaskRow, timing: &Timing) -> String {
    let text = filled(&task.cron_string).unwrap_or_default();
    let mut digest = match (&timing.recurrence, timing.zone.to_fixed_offset()) {
        (None, _) => return String::new(),
        (Some(Recurrence::Cron(_)), Ok(offset)) => digest(&[text, &offset.to_string()]),
        (Some(Recurrence::Cron(_)), Err(_)) => {
            digest(&[text, timing.zone.iana_name().unwrap_or_default()])
        }
        (Some(Recurrence::Every(period)), _) => {
            digest(&["@every", &period.as_millis().to_string()])
        }
        (Some(Recurrence::Delay(delay)), _) => digest(&["@delay", &delay.as_millis().to_string()]),
    };
    digest.truncate(16);
    digest
}
