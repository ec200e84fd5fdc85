//! How a round begins, and what its end does to its task.

use jiff::Timestamp;

use super::advance::advance;
#[cfg(feature = "scheduler")]
use super::fire_times::max_jitter;
use super::snapshot::Snapshot;
use super::{Changes, RoundEnd, routing};
use crate::name::share_of;
use crate::run::history::{Entry, Outcome};
use crate::run::{Failover, Origin, Phase, Run, RunKey, RunState};
use crate::task::strategy::Strategy;
use crate::task::{OpenRound, TaskRow, Work, status};
use crate::time::{self, Moment};

/// A round that is about to open.
#[cfg(feature = "scheduler")]
pub(super) struct Opening {
    pub round_id: String,
    pub scheduled_at: Timestamp,
    pub origin: Origin,
    /// Overrides the task's number of shards.
    pub shards: Option<u32>,
}

#[cfg(feature = "scheduler")]
impl Opening {
    /// Marks the round open, and creates its first run.
    pub fn begin(self, task: &TaskRow, work: &Work, snapshot: &Snapshot, changes: &mut Changes) {
        let options = &work.options;
        let route = &work.placement.route;
        let now = snapshot.at.now;
        let progress = changes.progress(task);
        if progress.is_active() {
            progress.status = status::RUNNING;
        }
        // This round reads the latest data. An extra one leaves a burst's own round still to come.
        progress.burst.again_at = None;
        progress.burst.until.take_if(|_| !self.origin.is_extra());
        progress.open =
            Some(OpenRound { id: self.round_id.clone(), runs: 1, ..OpenRound::default() });

        let shards = self.shards.unwrap_or(options.shard_count());
        let needs_splitting = shards > 1
            || options.is_broadcast()
            || *options.strategy() != Strategy::Any
            || options.is_disabled(0)
            || self.origin == Origin::Rerun;
        let jitter = options.jitter.filter(|_| self.origin == Origin::Schedule);
        let start = jitter.map_or(now, |max| {
            let share = share_of(&[&task.id, &self.scheduled_at.to_string()]);
            let max = max_jitter(max.0, self.scheduled_at, task, options);
            time::after(self.scheduled_at, max.mul_f64(share)).max(now)
        });
        // Rollouts do not apply to broadcasts, which would miss every stable worker if sent to the
        // canary.
        let share =
            routing::rollout_share(&task.id, route, snapshot).filter(|_| !options.is_broadcast());
        changes.new_runs.push(Run {
            key: RunKey { task_id: task.id.clone(), shard: 0 },
            shards,
            round_id: self.round_id,
            round: task.progress.round as u32,
            scheduled_at: self.scheduled_at,
            placement: work.placement.clone(),
            origin: self.origin,
            phase: if needs_splitting { Phase::Before } else { Phase::Whole },
            has_after: false,
            ignores_pause: task.progress.status == status::PAUSED,
            has_checkpoint: is_reopened(self.origin, task.progress.round as u32, task),
            route_override: routing::route_override(&task.id, route, share.as_ref(), snapshot),
            assignee: None,
            failover: match (options.is_broadcast(), options.failover) {
                (true, _) => Failover::Drop,
                (false, Some(false)) => Failover::Fail,
                (false, _) => Failover::Move,
            },
            state: if start > now { RunState::Delayed } else { RunState::Queued },
            wake_at: start,
            attempt: 0,
            failures: 0,
            lost_leases: 0,
            holder: None,
            completion: None,
            early_options: None,
            suspension: None,
            commits: 0,
        });
    }
}

/// Whether this is a one-shot task that runs again, as after `status = 0` on a failed one.
fn is_reopened(origin: Origin, round: u32, task: &TaskRow) -> bool {
    !origin.is_extra() && round > 0 && !task.is_recurring()
}

/// Whether the round may resume one that failed. Its new runs then get `has_checkpoint`, which
/// tells the store to look for their checkpoints.
pub(super) fn may_resume(run: &Run, task: &TaskRow) -> bool {
    run.origin == Origin::Rerun || is_reopened(run.origin, run.round, task)
}

/// Removes the run from its round. If it was the last, queues the after-round handler, or else
/// ends the round.
pub(super) fn end_run(run: &Run, task: &TaskRow, failed: bool, at: Moment, changes: &mut Changes) {
    changes.removed_runs.push(run.key.clone());
    let Some(round) = &mut changes.progress(task).open else { return };
    round.runs = round.runs.saturating_sub(1);
    round.ended += 1;
    round.failed += u32::from(failed);
    if round.runs > 0 {
        return;
    }
    let mut succeeded = round.failed == 0;
    let was_cancelled = round.cancelled;
    if run.has_after && run.phase != Phase::After {
        let after = run.sibling(Phase::After, 0, at.now);
        if !was_cancelled {
            round.runs = 1;
            return changes.new_runs.push(Run { has_checkpoint: may_resume(run, task), ..after });
        }
        succeeded = false;
        changes.history.push(Entry::of_attempt(&after, Outcome::Cancelled, at.now));
    }
    end_round(run, task, succeeded, at, changes);
    let progress = changes.progress(task);
    if succeeded || progress.status == status::FAILED {
        progress.last_failed_at = None;
    } else if !was_cancelled {
        progress.last_failed_at = Some(at.now);
    }
}

fn end_round(run: &Run, task: &TaskRow, succeeded: bool, at: Moment, changes: &mut Changes) {
    changes.round_ends.push(RoundEnd::of(run, task, succeeded));
    changes.extra_ended |= run.origin.is_extra();
    let ended = if succeeded { status::DONE } else { status::FAILED };
    let progress = changes.progress(task);
    progress.round = progress.round.saturating_add(1).min(i32::MAX.into());
    progress.wait();
    if let Some(time) = progress.burst.again_at.take()
        && !task.is_recurring()
        && !progress.has_ended()
    {
        // It could not start sooner, so the time of this round must not count towards its expiry.
        progress.next_trigger_time = Some(time.max(time::to_column(at.now, at.column_zone)));
        return;
    }
    if run.origin.is_extra() {
        if progress.has_ended() && !task.is_recurring() {
            progress.status = ended;
        }
        return;
    }
    if task.is_recurring() {
        advance(run, task, ended, at, changes);
    } else if run.was_rescheduled(task, at) {
        // It runs again, at the user's time.
    } else if progress.plan.is_recurring() && task.has_parents() {
        // Its cron was replaced by parents. Clear the time, so that a server links it to them.
        progress.set_time(None, at.column_zone);
    } else {
        progress.status = ended;
        progress.plan.by_user = false;
        progress.plan.ended = task.expires_after().map(|_| run.scheduled_at);
    }
}
