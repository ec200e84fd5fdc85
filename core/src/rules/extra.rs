//! Opening the rounds that an operator asked for.

use super::Changes;
use super::fire_times::Slots;
use super::open::{Halt, Need, calendar_of};
use super::round::Opening;
use super::snapshot::Snapshot;
use crate::run::Origin;
use crate::run::request::Request;
use crate::task::TaskRow;
use crate::time;

/// What became of a request.
#[derive(Debug, PartialEq, Eq)]
pub enum Requested {
    /// The task's state does not allow it yet.
    Waits,
    /// It is the schedule's turn.
    Yields,
    Needs(Need),
    /// Its round is open. `rest` is what is left of a backfill.
    Opened {
        rest: Option<Request>,
    },
    /// It passed over a day off.
    Skipped {
        rest: Option<Request>,
    },
}

/// A backfill takes its slots from `schedule`: the task, or the root of its chain.
pub fn open_requested(
    task: &TaskRow,
    schedule: &TaskRow,
    request: &Request,
    follows_extra: bool,
    round_id: &str,
    snapshot: &Snapshot,
    changes: &mut Changes,
) -> Requested {
    // A backfill and the schedule take turns.
    let now = time::to_column(snapshot.at.now, snapshot.at.column_zone);
    let is_due = task.progress.is_active() && task.progress.next_trigger_time <= Some(now);
    if request.origin == Origin::Backfill && follows_extra && is_due {
        return Requested::Yields;
    }
    // Its handler is told of its parents through its links.
    let awaits_links = is_due && task.has_parents();
    if awaits_links || task.progress.open.is_some() || !request.origin.may_run(&task.progress) {
        return Requested::Waits;
    }
    match try_open(task, schedule, request, round_id, snapshot, changes) {
        Ok(requested) => requested,
        Err(Halt::Need(need)) => Requested::Needs(need),
        Err(Halt::Invalid(fault)) => {
            changes.record_fault(task, &fault, snapshot.at.now);
            Requested::Skipped { rest: None }
        }
    }
}

fn try_open(
    task: &TaskRow,
    schedule: &TaskRow,
    request: &Request,
    round_id: &str,
    snapshot: &Snapshot,
    changes: &mut Changes,
) -> Result<Requested, Halt> {
    let work = task.work()?;
    if snapshot.controls.holds(&work.placement.route.task_type) {
        return Ok(Requested::Waits);
    }
    let Request { origin, scheduled_at, shards, .. } = *request;
    let mut rest = None;
    if let (Some(until), Some(recurrence)) = (request.until, &schedule.recurrence()?) {
        let (zone, options) = (&schedule.zone()?, &schedule.options()?);
        let slots = Slots { recurrence, zone, options, calendar: calendar_of(options, snapshot)? };
        let from = |slot: Option<_>| {
            let scheduled_at = slot.filter(|slot| *slot <= until)?;
            Some(Request { scheduled_at, ..request.clone() })
        };
        if let Some(skip) = slots.skip_day_off(scheduled_at) {
            return Ok(Requested::Skipped { rest: from(skip.resume) });
        }
        rest = from(recurrence.next_after(scheduled_at, scheduled_at));
    }
    Opening { round_id: round_id.into(), scheduled_at, origin, shards }
        .begin(task, &work, snapshot, changes);
    Ok(Requested::Opened { rest })
}
