//! Handles a task that is due, has no next time yet, or has an edited schedule.

use jiff::Timestamp;

use super::edits::replanned;
use super::fire_times::{FireTimes, Skip};
use super::round::Opening;
use super::snapshot::Snapshot;
use super::{Changes, RoundEnd, too_late};
use crate::name::Name;
use crate::run::Origin;
use crate::run::history::{Entry, Outcome};
use crate::schedule::calendar::Calendar;
use crate::task::options::Options;
use crate::task::{Invalid, Progress, TaskRow, Timing, first_due, status};

/// What the store must do before a rule can decide.
#[derive(Debug, PartialEq, Eq)]
pub enum Need {
    /// Add this calendar to the snapshot, and call the rule again.
    Calendar(Name),
    /// Link the task to these parents. It waits for them instead of a time.
    Parents(Vec<String>),
}

/// Why a rule stopped early.
pub(super) enum Halt {
    Invalid(Invalid),
    Need(Need),
}

impl From<Invalid> for Halt {
    fn from(fault: Invalid) -> Self {
        Self::Invalid(fault)
    }
}

/// Opens the task's next round as `round_id`, or sets its next time, or marks it invalid.
/// `round_id` is `None` if no round may open now, as when its queue is full.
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
    let at = snapshot.at;
    let now = snapshot.at.now;
    let stored = task.timing(at.column_zone)?;
    let work = task.work()?;
    let calendar = calendar_of(&work.options, snapshot)?;
    let mut progress = replanned(task, at)?;
    task.accept_schedule(&mut progress);

    let mut skipped = Vec::new();
    let mut missed = Vec::new();
    let is_moved = progress.next_trigger_time != task.progress.next_trigger_time;
    let dropped =
        stored.next.filter(|fire_time| *fire_time <= now && is_moved && task.is_recurring());
    if dropped.is_some() && !task.progress.has_ended() {
        skipped.push((dropped, "its schedule was changed before this fire time ran".into()));
    }
    let timing = Timing { next: progress.next_time(at.column_zone)?, ..stored };
    let mut due = None;
    // A task that has just gained parents is linked at the next check.
    if progress.is_active() && !(work.options.after.is_some() && task.is_edited()) {
        let first = first_due(&timing, now)?;
        if first <= now
            && let Some(parents) = &work.options.after
        {
            return Err(Halt::Need(Need::Parents(parents.clone())));
        }
        due = Some(first);
        if let Some(recurrence) = &timing.recurrence {
            let fire_times =
                FireTimes { recurrence, zone: &timing.zone, options: &work.options, calendar };
            (due, missed) =
                next_fire_time(&fire_times, first, &mut progress, &mut round_id, now, &mut skipped);
        } else if first > now && timing.next != due && work.options.after.is_none() {
            // Record `firstTriggerTime`, so that the next time follows a later edit of it.
            progress.plan.first = timing.first;
            task.accept_schedule(&mut progress);
        } else if first <= now && round_id.is_some() {
            // This round consumes the user's time, which must not run again if the task later gets
            // a cron.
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
        .map(|fire_time| RoundEnd::skipped(task, fire_time, Origin::Schedule));
    changes.round_ends.extend(ends);
    if let (Some(round_id), Some(scheduled_at)) = (round_id, due.filter(|due| *due <= now)) {
        let opening = Opening { round_id, scheduled_at, origin: Origin::Schedule, shards: None };
        opening.begin(task, &work, snapshot, changes);
        if work.options.expires_after.is_some() {
            too_late::skip_new_round(task, at, changes);
        }
    }
    Ok(())
}

/// Returns the first fire time from `fire_time` on that the task will run (`None` if it has ended),
/// and the fire times that it missed. Clears `round_id` if the returned fire time must be checked
/// again before it opens.
fn next_fire_time(
    fire_times: &FireTimes,
    fire_time: Timestamp,
    progress: &mut Progress,
    round_id: &mut Option<String>,
    now: Timestamp,
    skipped: &mut Vec<(Option<Timestamp>, String)>,
) -> (Option<Timestamp>, Vec<Timestamp>) {
    let mut missed_fire_times = Vec::new();
    let plan = &mut progress.plan;
    let mut due = Some(fire_time);
    let is_within_bounds =
        |fire_time: &Timestamp| fire_times.is_within_bounds(*fire_time, progress.round);
    if is_within_bounds(&fire_time) && fire_time <= now && round_id.is_some() {
        if let Some(Skip { resume, note, .. }) = fire_times.skip_day_off(fire_time) {
            // Skip only up to now, because the rest of the day can still be made a working day.
            due = resume.into_iter().chain(fire_times.recurrence.next_after(fire_time, now)).min();
            let day = fire_times.zone.to_datetime(fire_time).date();
            if plan.day_off.replace(day) != Some(day) {
                skipped.push((Some(fire_time), note));
            }
            *round_id = None;
        } else if let Some(Skip { resume, note, missed }) =
            fire_times.skip_missed(fire_time, plan.since, now)
        {
            skipped.push((Some(fire_time), note));
            due = resume;
            missed_fire_times = missed;
            if resume.is_some_and(|fire_time| fire_times.skip_day_off(fire_time).is_some()) {
                *round_id = None;
            }
        }
        if due != Some(fire_time) {
            let since = plan.since.take();
            due = due.and_then(|due| fire_times.not_before(due, since)).filter(is_within_bounds);
        }
    }
    // With a full queue or a hold, the misfire policy has not been applied yet, and it may still
    // pick a later fire time.
    let start = if round_id.is_some() { now } else { now.min(fire_times.end()) };
    if due.take_if(|fire_time| !fire_times.may_start(*fire_time, progress.round, start)).is_some() {
        skipped.push((None, "its `until` or `max_rounds` has been reached".into()));
    }
    (due, missed_fire_times)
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
