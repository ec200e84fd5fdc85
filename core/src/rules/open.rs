//! What becomes of a waiting task that is due, or whose time is not worked out yet.

use std::iter;
use std::time::Duration;

use jiff::Timestamp;

use super::Changes;
use crate::cron::Cron;
use crate::history::{Entry, Outcome};
use crate::options::{Misfire, Options};
use crate::run::{Run, RunKey, RunState};
use crate::task::{Invalid, OpenRound, TaskRow, Timing, status};
use crate::time::{self, Moment};

/// Counting a month of missed seconds would hold up every other task.
const MOST_SLOTS_COUNTED: usize = 100;

/// Opens the task's next round as `round_id`, or sets its time, or marks it invalid.
/// With no `round_id`, its queue is full and it only gets its time.
pub fn open(task: &TaskRow, round_id: Option<String>, at: Moment, changes: &mut Changes) {
    if let Err(fault) = try_open(task, round_id, at, changes) {
        changes.invalidate(task, &fault, at.now);
    }
}

fn try_open(
    task: &TaskRow,
    round_id: Option<String>,
    at: Moment,
    changes: &mut Changes,
) -> Result<(), Invalid> {
    let timing = task.timing(at.column_zone)?;
    let work = task.work()?;
    let mut due = Some(first_due(&timing, at.now)?);
    if let (Some(cron), Some(missed), Some(_)) = (&timing.cron, due, &round_id) {
        due = after_misfires(cron, missed, &work.options, at.now);
        if due != Some(missed) {
            changes.history.push(skipped(task, cron, missed, due, at.now));
        }
    }

    let progress = changes.progress(task);
    progress.next_trigger_time = due.map(|due| time::to_column(due, at.column_zone));
    progress.status = if due.is_some() { status::WAITING } else { status::DONE };
    let (Some(round_id), Some(scheduled_at)) = (round_id, due.filter(|due| *due <= at.now)) else {
        return Ok(());
    };

    let shards = work.options.shard_count();
    progress.status = status::RUNNING;
    progress.open = Some(OpenRound { id: round_id.clone(), runs: shards, failed: 0 });
    changes.new_runs.extend((0..shards).map(|shard| Run {
        key: RunKey { task_id: task.id.clone(), shard },
        shards,
        round_id: round_id.clone(),
        round: task.progress.round as u32,
        scheduled_at,
        placement: work.placement.clone(),
        fell_back: false,
        state: RunState::Queued,
        wake_at: at.now,
        attempt: 0,
        failures: 0,
        lost_leases: 0,
        holder: None,
    }));
    Ok(())
}

/// When a task's next round is due, before any misfire policy.
pub fn first_due(timing: &Timing, now: Timestamp) -> Result<Timestamp, Invalid> {
    let Some(cron) = &timing.cron else {
        return Ok(timing.next.max(timing.first).unwrap_or(now));
    };
    // Strictly after now, so that clearing the time just as a slot has run does not repeat it.
    let wanted = timing.next.unwrap_or(time::after(now, Duration::from_millis(1)));
    let earliest = timing.first.map_or(wanted, |first| first.max(wanted));
    let slot = slot_from(cron, earliest)?;
    Ok(timing.next.filter(|next| *next == earliest).unwrap_or(slot))
}

/// The first slot at or after `earliest`.
pub(super) fn slot_from(cron: &Cron, earliest: Timestamp) -> Result<Timestamp, Invalid> {
    cron.next_after(time::before(earliest, Duration::from_millis(1)))
        .ok_or_else(|| Invalid::new("cronString", format!("never fires after {earliest:.0}")))
}

/// The slot to go on with; `None` if the cron ended among the skipped ones.
fn after_misfires(
    cron: &Cron,
    due: Timestamp,
    options: &Options,
    now: Timestamp,
) -> Option<Timestamp> {
    if time::between(due, now) <= options.misfire_threshold() {
        return Some(due);
    }
    match options.misfire.unwrap_or_default() {
        Misfire::All => Some(due),
        Misfire::Once => cron.latest_until(due, now).or(Some(due)),
        Misfire::Skip => cron.next_after(now),
    }
}

fn skipped(
    task: &TaskRow,
    cron: &Cron,
    first: Timestamp,
    resumed: Option<Timestamp>,
    now: Timestamp,
) -> Entry {
    let end = resumed.map_or(now, |slot| time::before(slot, Duration::from_millis(1)));
    let last = cron.latest_until(first, end).unwrap_or(first);
    let slots = iter::successors(Some(first), |slot| cron.next_after(*slot));
    let note = match slots.take_while(|slot| *slot <= last).take(MOST_SLOTS_COUNTED + 1).count() {
        1 => format!("skipped 1 missed slot, {first}"),
        count @ ..=MOST_SLOTS_COUNTED => format!("skipped {count} missed slots, {first} to {last}"),
        _ => format!("skipped over {MOST_SLOTS_COUNTED} missed slots, {first} to {last}"),
    };
    let entry = Entry::of_task(task, Outcome::Skipped, now);
    Entry { note: Some(note), scheduled_at: Some(first), ..entry }
}
