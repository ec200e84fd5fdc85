//! Opens a round just before it is due, so that a worker has claimed it by then.
//!
//! Until it is due, such a round is like any other that has opened and not started: an edit, a
//! pause or a hold still applies to it. An edit of its options withdraws it, because they decide its
//! shards, its jitter and whether it opens at all.

use std::time::Duration;

use jiff::Timestamp;

use crate::name::digest;
use crate::run::{Origin, Run};
use crate::task::TaskRow;
use crate::time;

/// The most that a round opens before it is due.
pub const MAX_EARLY: Duration = Duration::from_millis(20);

/// Opens the round that is due at `due`, if it could start then and opening it decides nothing
/// else. Otherwise it changes nothing, and [`open`](super::open) handles the task when it is due.
#[cfg(feature = "scheduler")]
pub fn open_early(
    task: &TaskRow,
    due: Timestamp,
    round_id: String,
    snapshot: &super::snapshot::Snapshot,
    changes: &mut super::Changes,
) {
    use crate::run::{Failover, RunState};

    let now = snapshot.at.now;
    let mut when_due = snapshot.clone();
    when_due.at.now = due;
    let mut opened = super::Changes::default();
    let need = super::open(task, Some(round_id), &when_due, &mut opened);
    let Some(run) = opened.new_runs.pop() else { return };
    let only_opens = need.is_none() && opened.history.is_empty() && opened.round_ends.is_empty();
    // A wait for a mutex or a limit is in the order of the due times, and must not begin before.
    let can_start = run.state == RunState::Queued
        && run.scheduled_at == due
        && run.placement.mutex.is_none()
        && !snapshot.controls.has_limit_for(&run);
    // Without failover, a worker that died while it waited would fail the run.
    if only_opens && can_start && run.failover == Failover::Move && !task.requested {
        changes.tasks.append(&mut opened.tasks);
        changes.tasks_before.append(&mut opened.tasks_before);
        changes.new_runs.push(Run {
            wake_at: now,
            early_options: Some(options_digest(task)),
            ..run
        });
    }
}

/// Whether the run's round was opened early, under other options than its task has now.
pub(super) fn has_outdated_options(run: &Run, task: &TaskRow) -> bool {
    run.early_options.as_ref().is_some_and(|opened_with| *opened_with != options_digest(task))
}

fn options_digest(task: &TaskRow) -> String {
    digest(&[task.options.as_deref().unwrap_or_default()])
}

/// The earliest time at which a run that is claimed at `now` may start. The wait is limited, in
/// case the database's clock was set back.
pub fn earliest_start(run: &Run, now: Timestamp) -> Timestamp {
    match run.origin {
        Origin::Schedule => run.scheduled_at.clamp(now, time::after(now, MAX_EARLY)),
        _ => now,
    }
}
