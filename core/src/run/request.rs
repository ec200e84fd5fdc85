//! Requests for extra rounds: manual runs, reruns and backfills.

mod repeat;
mod run_now;

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::repeat::ManualRounds;
pub use self::run_now::{InProgress, RunNow};
use super::history::{Entry, Outcome, excerpt};
use crate::run::{Failover, Origin, Phase, Run};
use crate::task::{Invalid, TaskRow, status};

/// A row of `TaskRequest`. It waits until its task has no open round.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub origin: Origin,
    pub scheduled_at: Timestamp,
    /// For a backfill, the end of its range. It opens one round for each fire time up to this time.
    pub until: Option<Timestamp>,
    /// For a backfill, the first fire time of the range that was originally requested.
    #[serde(default)]
    pub since: Option<Timestamp>,
    /// For a task with `after`, the task whose fire times are its periods.
    #[serde(default)]
    pub root: Option<String>,
    /// A backfill leaves out the tasks that run after this one.
    #[serde(default)]
    pub no_downstream: bool,
    /// Overrides the row's `dataMap`.
    pub data: Option<String>,
    /// A rerun keeps the count that its round had, and leaves out the shards that succeeded.
    pub shards: Option<u32>,
    pub succeeded: BTreeSet<u32>,
    /// What the runs of that round have saved.
    #[serde(default)]
    pub checkpoints: Vec<Checkpoint>,
}

/// Names the checkpoint and the steps with which a run has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    phase: Option<Phase>,
    shard: u32,
    pub history_id: u64,
    /// The run has succeeded and runs again. It starts without its checkpoint, but keeps its steps.
    #[serde(default)]
    pub steps_only: bool,
}

/// Returns the failures that still stand. `past` has the last entry of each shard and phase for one
/// planned time, newest first.
fn failures(past: &[Entry]) -> impl Iterator<Item = &Entry> {
    // Ignore a phase that failed before later shards ran.
    let newest_shard = past.iter().position(|run| run.phase.is_none()).unwrap_or(past.len());
    let standing =
        past.iter().enumerate().filter(move |(at, run)| run.phase.is_none() || *at < newest_shard);
    standing.map(|(_, run)| run).filter(|run| {
        run.has_expired() || !matches!(run.outcome, Outcome::Succeeded | Outcome::Skipped)
    })
}

impl Request {
    pub(crate) fn new(origin: Origin, scheduled_at: Timestamp) -> Self {
        Self {
            origin,
            scheduled_at,
            until: None,
            since: None,
            root: None,
            no_downstream: false,
            data: None,
            shards: None,
            succeeded: BTreeSet::new(),
            checkpoints: Vec::new(),
        }
    }

    /// Rejects a request for an invalid task, since it would wait forever.
    pub fn check_status(task: &TaskRow) -> Result<(), Invalid> {
        match task.progress.status {
            status::WAITING..=status::FAILED => Ok(()),
            other => Err(Invalid::new(
                "status",
                format!("is {other}, so the task is invalid; fix it and resume it first"),
            )),
        }
    }

    /// Whether [`reject_repeat`](Self::reject_repeat) needs the task's manual rounds. It does not
    /// for the last round of a one-shot task.
    pub fn needs_manual_rounds(task: &TaskRow, round: u32) -> bool {
        !run_now::runs_once(task) || task.progress.round > i64::from(round) + 1
    }

    /// The data that the history keeps for a rerun. Blank means the row's own data.
    pub fn given_data(&self) -> String {
        let data =
            self.data.as_deref().map(|json| if json.trim().is_empty() { "{}" } else { json });
        data.unwrap_or_default().to_owned()
    }

    /// Returns the round's id, if the last failure in `past` is that of a manual run or a rerun.
    pub fn failed_manually(past: &[Entry]) -> Option<&str> {
        failures(past).next().filter(|run| run.fails_round_manually())?.round_id.as_deref()
    }

    /// Whether `past`, as for [`rerun`](Self::rerun), has anything to run again.
    pub fn any_failed(past: &[Entry]) -> bool {
        failures(past).next().is_some()
    }

    /// Builds the request to rerun a failed round. `past` has the last entry of each shard and phase
    /// for that planned time, newest first. `given` is the [`given_data`](Self::given_data) of the
    /// round that failed, if the history has it.
    pub fn rerun(
        task: &TaskRow,
        scheduled_at: Timestamp,
        past: &[Entry],
        given: Option<String>,
    ) -> Result<Self, Invalid> {
        let refuse = |cause| Err(Invalid::new("round", cause));
        let Some(failed) = failures(past).next() else {
            return refuse("did not fail, or has been rerun since");
        };
        let data = Some(excerpt(&task.work()?.data));
        let is_unknown = given.is_none() && failed.origin == Some(Origin::Manual);
        if is_unknown && !past.iter().any(|run| run.data == data) {
            return refuse("was run manually, perhaps with other data than the row's; use run now");
        }
        let recorded = past.iter().filter(|run| run.phase.is_none()).count();
        if failed.phase != Some(Phase::Before) && recorded < failed.shards as usize {
            return refuse("is no longer whole in the history, so shards could be repeated");
        }
        let data = given.filter(|data| !data.is_empty());
        let rerun = Self { data, ..Self::new(Origin::Rerun, scheduled_at) };
        if task.work()?.options.is_broadcast() {
            return Ok(rerun);
        }
        Ok(rerun.resuming(failed.shards, past))
    }

    /// Builds the request that resumes a one-shot task that was set to wait again. Returns `None`
    /// unless its last round, whose entries are in `past`, failed after saving a checkpoint.
    pub fn reopened(run: &Run, past: &[Entry]) -> Option<Self> {
        let resumes = failures(past).next()?.shards == run.shards
            && past.iter().any(|ended| ended.has_checkpoint)
            && run.failover != Failover::Drop;
        let mut request = Self::new(run.origin, run.scheduled_at).resuming(run.shards, past);
        if failures(past).all(|failed| failed.phase == Some(Phase::Before)) {
            // The round failed before its shards, so these successes belong to an earlier round
            // that completed.
            request.succeeded.clear();
            request.checkpoints.retain(|saved| !saved.steps_only);
        }
        resumes.then_some(request)
    }

    fn resuming(self, shards: u32, past: &[Entry]) -> Self {
        // A shard's result is found by its planned time, so with a new one the shard runs again.
        let runs_again =
            |run: &Entry| run.phase.is_some() || run.scheduled_at != Some(self.scheduled_at);
        let own = past.iter().filter(|run| !runs_again(run) && run.shards == shards);
        let succeeded = own.filter(|run| run.outcome == Outcome::Succeeded).map(|run| run.shard);
        let failed = failures(past).map(|run| (run, false));
        let repeated =
            past.iter().filter(|run| run.outcome == Outcome::Succeeded && runs_again(run));
        let saved = failed.chain(repeated.map(|run| (run, true)));
        let saved = saved.filter(|(run, _)| run.has_checkpoint && run.shards == shards);
        let checkpoints = saved.filter_map(|(run, steps_only)| {
            Some(Checkpoint { phase: run.phase, shard: run.shard, history_id: run.id?, steps_only })
        });
        Self {
            shards: Some(shards),
            succeeded: succeeded.collect(),
            checkpoints: checkpoints.collect(),
            ..self
        }
    }

    /// What a new run of the round starts with.
    pub fn checkpoint_of(&self, run: &Run) -> Option<&Checkpoint> {
        let part = (Some(run.phase).filter(|phase| !phase.is_shard()), run.key.shard);
        self.checkpoints.iter().find(|saved| (saved.phase, saved.shard) == part)
    }
}
