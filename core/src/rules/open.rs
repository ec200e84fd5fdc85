//! What becomes of a task that is due, whose time is not worked out yet, or whose schedule has
//! been edited.

use jiff::Timestamp;

use super::edits::replanned;
use super::fire_times::{Skip, Slots, first_due};
use super::round::Opening;
use super::snapshot::Snapshot;
use super::{Changes, RoundEnd};
use crate::name::Name;
use crate::run::Origin;
use crate::run::history::{Entry, Outcome};
use crate::schedule::calendar::Calendar;
use crate::task::options::Options;
use crate::task::{Invalid, Plan, Progress, TaskRow, Timing, status};

/// What the store must see to before a rule can decide.
#[derive(Debug, PartialEq, Eq)]
pub enum Need {
    /// Add this calendar to the scene, and ask again.
    Calendar(Name),
    /// The task waits for these tasks and not for a time.
    Parents(Vec<String>),
}

pub(super) enum Halt {
    Invalid(Invalid),
    Need(Need),
}

impl From<Invalid> for Halt {
    fn from(fault: Invalid) -> Self {
        Self::Invalid(fault)
    }
}

/// Opens the task's next round as `round_id`, or sets its time, or marks it invalid.
/// With no `round_id`, its queue is full and it only gets its time.
pub fn open(
    task: &TaskRow,
    round_id: Option<String>,
    snapshot: &Snapshot,
    changes: &mut Changes,
) -> Option<Need> {
    match try_open(task, round_id, snapshot, changes) {
        Ok(()) => {}
        Err(Halt::Invalid(fault)) => changes.reject_schedule(task, &fault, snapshot.at.now),
        Err(Halt::Need(need)) => return Some(need),
    }
    None
}

fn try_open(
    task: &TaskRow,
    mut round_id: Option<String>,
    snapshot: &Snapshot,
    changes: &mut Changes,
) -> Result<(), Halt> {
    let (at, now) = (snapshot.at, snapshot.at.now);
    let stored = task.timing(at.column_zone)?;
    let work = task.work()?;
    let calendar = calendar_of(&work.options, snapshot)?;
    let mut progress = replanned(task, at)?;
    task.accept_schedule(&mut progress);

    let (mut skipped, mut missed) = (Vec::new(), Vec::new());
    let is_moved = progress.next_trigger_time != task.progress.next_trigger_time;
    let dropped = stored.next.filter(|slot| *slot <= now && is_moved && task.is_recurring());
    if dropped.is_some() && !task.progress.has_ended() {
        skipped.push((dropped, "its schedule was changed before this slot ran".into()));
    }
    let timing = Timing { next: progress.next_time(at.column_zone)?, ..stored };
    let mut due = None;
    // A task that has gained parents is linked at the next look.
    if progress.is_active() && !(work.options.after.is_some() && task.is_edited()) {
        let first = first_due(&timing, now)?;
        if let (Some(parents), true) = (&work.options.after, first <= now) {
            return Err(Halt::Need(Need::Parents(parents.clone())));
        }
        due = Some(first);
        if let Some(recurrence) = &timing.recurrence {
            let slots = Slots { recurrence, zone: &timing.zone, options: &work.options, calendar };
            (due, missed) =
                next_slot(&slots, first, &mut progress, &mut round_id, now, &mut skipped);
        } else if first > now && timing.next != due && work.options.after.is_none() {
            // So that its time follows an edit of `firstTriggerTime`.
            progress.plan.first = timing.first;
            task.accept_schedule(&mut progress);
        } else if first <= now && round_id.is_some() {
            // Its time is used up, and must not run again if the task gets a cron.
            progress.plan.by_user = false;
        }
        progress.set_time(due, at.column_zone);
        progress.plan.is_over = due.is_none();
        progress.status = if due.is_some() { status::WAITING } else { status::DONE };
    }

    *changes.progress(task) = progress;
    for (scheduled_at, note) in skipped {
        let entry = Entry::of_task(task, Outcome::Skipped, now);
        changes.history.push(Entry { note: Some(note), scheduled_at, ..entry });
    }
    let dropped = dropped.filter(|_| !task.progress.has_ended());
    let ends = dropped
        .into_iter()
        .chain(missed)
        .map(|slot| RoundEnd::skipped(task, slot, Origin::Schedule));
    changes.round_ends.extend(ends);
    if let (Some(round_id), Some(scheduled_at)) = (round_id, due.filter(|due| *due <= now)) {
        let opening = Opening { round_id, scheduled_at, origin: Origin::Schedule, shards: None };
        opening.begin(task, &work, snapshot, changes);
    }
    Ok(())
}

/// The slot that a recurring task runs next, from `slot` on, or `None` if it has ended; and slots
/// that it has missed. Takes `round_id` away if that slot needs a look of its own.
fn next_slot(
    slots: &Slots,
    slot: Timestamp,
    progress: &mut Progress,
    round_id: &mut Option<String>,
    now: Timestamp,
    skipped: &mut Vec<(Option<Timestamp>, String)>,
) -> (Option<Timestamp>, Vec<Timestamp>) {
    let mut missed_slots = Vec::new();
    let (plan, mut due): (&mut Plan, _) = (&mut progress.plan, Some(slot));
    let in_reach = |slot: &Timestamp| slots.reach(*slot, progress.round);
    if in_reach(&slot) && slot <= now && round_id.is_some() {
        if let Some(Skip { resume, note, .. }) = slots.skip_day_off(slot) {
            // Only up to now, so that the rest of the day can still become a working day.
            due = resume.into_iter().chain(slots.recurrence.next_after(slot, now)).min();
            let day = slots.zone.to_datetime(slot).date();
            skipped.extend((plan.day_off.replace(day) != Some(day)).then_some((Some(slot), note)));
            *round_id = None;
        } else if let Some(Skip { resume, note, missed }) = slots.skip_missed(slot, plan.since, now)
        {
            skipped.push((Some(slot), note));
            (due, missed_slots) = (resume, missed);
            round_id.take_if(|_| resume.is_some_and(|slot| slots.skip_day_off(slot).is_some()));
        }
        if due != Some(slot) {
            let since = plan.since.take();
            due = due.and_then(|due| slots.not_before(due, since)).filter(in_reach);
        }
    }
    // With a full queue or a hold, misfires have had no look yet, and may leave a later slot.
    let start = if round_id.is_some() { now } else { now.min(slots.end()) };
    if due.take_if(|slot| !slots.may_start(*slot, progress.round, start)).is_some() {
        skipped.push((None, "its `until` or `max_rounds` has been reached".into()));
    }
    (due, missed_slots)
}

pub(super) fn calendar_of<'a>(
    options: &Options,
    snapshot: &'a Snapshot,
) -> Result<Option<&'a Calendar>, Halt> {
    let Some(name) = &options.calendar else { return Ok(None) };
    match snapshot.calendars.get(name) {
        Some(Some(calendar)) => Ok(Some(calendar)),
        Some(None) => Err(Invalid::unknown_calendar(name).into()),
        None => Err(Halt::Need(Need::Calendar(name.clone()))),
    }
}
