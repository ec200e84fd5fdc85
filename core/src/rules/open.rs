//! What becomes of a waiting task that is due, or whose time is not worked out yet.

use jiff::Timestamp;

use super::Changes;
use super::round::Opening;
use super::slots::{Skip, Slots, first_due};
use crate::calendar::Calendar;
use crate::history::{Entry, Outcome};
use crate::name::Name;
use crate::options::Options;
use crate::run::Origin;
use crate::scene::Scene;
use crate::task::{Invalid, TaskRow, status};
use crate::time;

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
    scene: &Scene,
    changes: &mut Changes,
) -> Option<Need> {
    match try_open(task, round_id, scene, changes) {
        Ok(()) => {}
        Err(Halt::Invalid(fault)) => changes.invalidate(task, &fault, scene.at.now),
        Err(Halt::Need(need)) => return Some(need),
    }
    None
}

fn try_open(
    task: &TaskRow,
    round_id: Option<String>,
    scene: &Scene,
    changes: &mut Changes,
) -> Result<(), Halt> {
    let at = scene.at;
    let timing = task.timing(at.column_zone)?;
    let work = task.work()?;
    let mut due = Some(first_due(&timing, at.now)?);
    let is_due = |time: &Timestamp| *time <= at.now;
    if let (Some(parents), true) = (&work.options.after, due.as_ref().is_some_and(is_due)) {
        return Err(Halt::Need(Need::Parents(parents.clone())));
    }

    let mut round_id = round_id;
    if let Some(recurrence) = &timing.recurrence {
        let (zone, options) = (&timing.zone, &work.options);
        let slots = Slots { recurrence, zone, options, calendar: calendar_of(options, scene)? };
        let in_reach = |slot: &Timestamp| slots.reach(*slot, task.progress.round);
        if due.take_if(|slot| !in_reach(slot)).is_some() {
            let note = Some("its `until` or `max_rounds` has been reached".into());
            changes.history.push(Entry { note, ..Entry::of_task(task, Outcome::Skipped, at.now) });
        }
        if let Some(slot) = due.filter(|slot| is_due(slot) && round_id.is_some()) {
            let day_off = slots.skip_day_off(slot);
            // The next day may be off too, so it gets a look of its own.
            round_id = round_id.filter(|_| day_off.is_none());
            if let Some(Skip { resume, note }) = day_off.or_else(|| slots.skip_missed(slot, at.now))
            {
                let entry = Entry::of_task(task, Outcome::Skipped, at.now);
                changes.history.push(Entry { note: Some(note), scheduled_at: Some(slot), ..entry });
                due = resume.filter(in_reach);
            }
        }
    }

    let progress = changes.progress(task);
    progress.next_trigger_time = due.map(|due| time::to_column(due, at.column_zone));
    progress.status = if due.is_some() { status::WAITING } else { status::DONE };
    if let (Some(round_id), Some(scheduled_at)) = (round_id, due.filter(is_due)) {
        let opening = Opening { round_id, scheduled_at, origin: Origin::Schedule, shards: None };
        opening.begin(task, &work, scene, changes);
    }
    Ok(())
}

pub(super) fn calendar_of<'a>(
    options: &Options,
    scene: &'a Scene,
) -> Result<Option<&'a Calendar>, Halt> {
    let Some(name) = &options.calendar else { return Ok(None) };
    match scene.calendars.get(name) {
        Some(Some(calendar)) => Ok(Some(calendar)),
        Some(None) => Err(Invalid::unknown_calendar(name).into()),
        None => Err(Halt::Need(Need::Calendar(name.clone()))),
    }
}
