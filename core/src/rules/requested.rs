//! Opening the rounds that an operator asked for.

use super::Changes;
use super::fire_times::FireTimes;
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
    /// A scheduled round is due and goes first.
    Yields,
    Needs(Need),
    /// Its round has opened. `rest` is the remainder of a backfill.
    Opened {
        rest: Option<Request>,
    },
    /// No round opened, because the fire time is on a day off or the row is invalid.
    Skipped {
        rest: Option<Request>,
    },
}

/// Opens the round for `request`. A backfill takes its fire times from `schedule`, which is the
/// task itself or the root of its chain. `follows_extra` says that the task's last round was an
/// extra one.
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
    // The handler gets its parents from the task's links, so wait until a server has created them.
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
        let zone = &schedule.zone()?;
        let options = &schedule.options()?;
        let fire_times =
            FireTimes { recurrence, zone, options, calendar: calendar_of(options, snapshot)? };
        let from = |fire_time: Option<_>| {
            let scheduled_at = fire_time.filter(|fire_time| *fire_time <= until)?;
            Some(Request { scheduled_at, ..request.clone() })
        };
        if let Some(skip) = fire_times.skip_day_off(scheduled_at) {
            return Ok(Requested::Skipped { rest: from(skip.resume) });
        }
        rest = from(recurrence.next_after(scheduled_at, scheduled_at));
    }
    Opening { round_id: round_id.into(), scheduled_at, origin, shards }
        .begin(task, &work, snapshot, changes);
    Ok(Requested::Opened { rest })
}
