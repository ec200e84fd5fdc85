//! Operator actions: extra rounds, holds, drains, limits, calendars and canary rollouts.

use serde::Serialize;
use taskbell_core::control::Controls;
use taskbell_core::control::canary::Verdict;
use taskbell_core::name::Name;
use taskbell_core::operation::{LimitChange, Operation, Precondition};
use taskbell_core::rules::backfill::{BackfillPlan, DEFAULT_LIMIT, Range};
use taskbell_core::worker::WorkerRecord;

use crate::{Calendar, Client, Error, Invalid, Limit, Rollout, Timestamp, WorkerState};

/// Operations on an app, from [`Client::operator`]. Every change is recorded in `TaskAudit`. An
/// operation that is already done or in progress succeeds and changes nothing.
#[derive(Clone, Debug)]
pub struct Operator {
    client: Client,
    actor: String,
}

/// What a hold or a rollout covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope<'a> {
    /// Every type.
    App,
    /// The tasks of this type.
    Type(&'a str),
}

/// A worker, as of its last heartbeat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct WorkerInfo {
    /// The worker's id: its host, its pid and a random suffix.
    pub id: String,
    /// The machine's name.
    pub host: String,
    /// The process id.
    pub pid: u32,
    /// The canary version that it was started with.
    pub canary: Option<String>,
    /// The task types that it has handlers for.
    pub types: Vec<String>,
    /// How many runs it can have at once.
    pub slots: usize,
    /// How many runs it had at that heartbeat, or 0 once it is gone.
    pub running: usize,
    /// Whether it takes runs.
    pub state: WorkerState,
}

impl WorkerInfo {
    pub(crate) fn of(record: &WorkerRecord, controls: &Controls) -> Self {
        let worker = &record.registration;
        Self {
            id: worker.id.clone(),
            host: worker.host.clone(),
            pid: worker.pid,
            canary: worker.canary.as_ref().map(Name::to_string),
            types: worker.types.iter().map(Name::to_string).collect(),
            slots: worker.slots,
            running: record.running(),
            state: record.state(controls),
        }
    }
}

impl Scope<'_> {
    fn task_type(self) -> Option<Name> {
        match self {
            Self::App => None,
            Self::Type(task_type) => Some(Name::fold(task_type)),
        }
    }
}

impl Operator {
    pub(crate) fn new(client: Client, actor: &str) -> Self {
        Self { client, actor: actor.to_owned() }
    }

    /// Starts a one-shot task's run, or a pending retry, now. Otherwise it adds one extra round as
    /// soon as no other is open, which does not move the schedule. The task runs even if it is
    /// paused or has ended.
    pub async fn run_now(&self, id: &str) -> Result<(), Error> {
        self.apply(Operation::RunNow { task: id.into(), data: None }).await
    }

    /// Like [`run_now`](Self::run_now), with `data` instead of the row's data for this one round.
    pub async fn run_now_with(&self, id: &str, data: impl Serialize) -> Result<(), Error> {
        let data = serde_json::to_string(&data).map_err(|error| Invalid::new("dataMap", error))?;
        self.apply(Operation::RunNow { task: id.into(), data: Some(data) }).await
    }

    /// Starts the task's runs that wait for a retry now.
    pub async fn retry_now(&self, id: &str) -> Result<(), Error> {
        self.apply(Operation::Retry { task: id.into() }).await
    }

    /// Ends the task's open round as failed, cancels its handlers, and drops its extra rounds that
    /// have not begun.
    pub async fn cancel(&self, id: &str) -> Result<(), Error> {
        self.apply(Operation::Cancel { task: id.into() }).await
    }

    /// Reruns the shards of a failed round that did not succeed, as an extra round with the same
    /// planned time. Each shard continues from its last checkpoint, and keeps its steps.
    pub async fn rerun(&self, id: &str, round: u32) -> Result<(), Error> {
        self.apply(Operation::Rerun { task: id.into(), round: Some(round), from_start: false })
            .await
    }

    /// Like [`rerun`](Self::rerun), but the shards start with no checkpoint and no steps, so
    /// `step_once` calls are made again.
    pub async fn rerun_from_start(&self, id: &str, round: u32) -> Result<(), Error> {
        self.apply(Operation::Rerun { task: id.into(), round: Some(round), from_start: true }).await
    }

    /// Adds an extra round for each of the task's fire times from `from` to `until`, in order. It
    /// rejects more than 10,000 rounds, which usually means a mistyped year.
    pub async fn backfill(&self, id: &str, from: Timestamp, until: Timestamp) -> Result<(), Error> {
        self.backfill_with_limit(id, from, until, DEFAULT_LIMIT).await
    }

    /// Like [`backfill`](Self::backfill), but rejects more than `limit` rounds.
    pub async fn backfill_with_limit(
        &self,
        id: &str,
        from: Timestamp,
        until: Timestamp,
        limit: u64,
    ) -> Result<(), Error> {
        let range = Range::between(from, until);
        self.apply(Operation::Backfill {
            task: id.into(),
            range,
            limit: Some(limit),
            no_downstream: false,
        })
        .await
    }

    /// Like [`backfill`](Self::backfill), but skips the tasks that run after this one.
    pub async fn backfill_without_downstream(
        &self,
        id: &str,
        from: Timestamp,
        until: Timestamp,
    ) -> Result<(), Error> {
        let range = Range::between(from, until);
        self.apply(Operation::Backfill { task: id.into(), range, limit: None, no_downstream: true })
            .await
    }

    /// Returns how many rounds [`backfill`](Self::backfill) would add, and their first and last
    /// time.
    pub async fn plan_backfill(
        &self,
        id: &str,
        from: Timestamp,
        until: Timestamp,
    ) -> Result<BackfillPlan, Error> {
        Ok(self
            .client
            .store
            .controls()
            .plan_backfill(id, &Range::between(from, until), None)
            .await?)
    }

    /// Disables or enables one shard, starting with the next round.
    pub async fn set_shard_enabled(
        &self,
        id: &str,
        shard: u32,
        enabled: bool,
    ) -> Result<(), Error> {
        self.apply(Operation::SetShard { task: id.into(), shard, enabled }).await
    }

    /// Stops runs in `scope` from starting until it is released. This covers rows inserted later
    /// too.
    pub async fn hold(&self, scope: Scope<'_>) -> Result<(), Error> {
        self.apply(Operation::Hold { task_type: scope.task_type() }).await
    }

    /// Ends the hold on exactly this scope.
    pub async fn release(&self, scope: Scope<'_>) -> Result<(), Error> {
        self.apply(Operation::Release { task_type: scope.task_type() }).await
    }

    /// Drains a worker: it finishes its runs and takes no more.
    pub async fn drain_worker(&self, id: &str) -> Result<(), Error> {
        self.apply(Operation::SetWorker { worker: id.into(), drained: true }).await
    }

    /// Undoes [`drain_worker`](Self::drain_worker).
    pub async fn enable_worker(&self, id: &str) -> Result<(), Error> {
        self.apply(Operation::SetWorker { worker: id.into(), drained: false }).await
    }

    /// Drains every worker on a host, including those that start later.
    pub async fn drain_host(&self, host: &str) -> Result<(), Error> {
        self.apply(Operation::SetHost { host: Name::fold(host), drained: true }).await
    }

    /// Undoes [`drain_host`](Self::drain_host).
    pub async fn enable_host(&self, host: &str) -> Result<(), Error> {
        self.apply(Operation::SetHost { host: Name::fold(host), drained: false }).await
    }

    /// Limits how many runs of a type there are at once across all workers. `None` removes that
    /// limit. The type's other limits stay.
    pub async fn set_limit(&self, task_type: &str, runs: Option<u32>) -> Result<(), Error> {
        let change = LimitChange::only_runs(runs);
        self.apply(Operation::SetLimit { task_type: Name::fold(task_type), change }).await
    }

    /// Replaces all limits of a type. `Limit::default()` removes them.
    pub async fn set_limits(&self, task_type: &str, limit: Limit) -> Result<(), Error> {
        let change = LimitChange::to(limit);
        self.apply(Operation::SetLimit { task_type: Name::fold(task_type), change }).await
    }

    /// Defines or replaces the calendar that tasks name in their `calendar`. `None` removes it.
    pub async fn set_calendar(&self, name: &str, calendar: Option<Calendar>) -> Result<(), Error> {
        self.apply(Operation::SetCalendar { name: Name::fold(name), calendar }).await
    }

    /// Starts a rollout, or replaces the existing one for the same type or for the app.
    pub async fn roll_out(&self, rollout: Rollout) -> Result<(), Error> {
        self.apply(Operation::RollOut { rollout }).await
    }

    /// Ends a rollout. Its version stays a canary.
    pub async fn end_rollout(&self, scope: Scope<'_>) -> Result<(), Error> {
        self.apply(Operation::EndRollout { task_type: scope.task_type() }).await
    }

    /// Makes the version's workers act as stable workers too, without a restart, and ends its
    /// rollouts.
    pub async fn promote(&self, version: &str) -> Result<(), Error> {
        self.set_verdict(version, Some(Verdict::Promoted)).await
    }

    /// Sends all of the version's work to the stable workers, and ends its rollouts.
    pub async fn abort(&self, version: &str) -> Result<(), Error> {
        self.set_verdict(version, Some(Verdict::Aborted)).await
    }

    /// Makes a promoted or aborted version a plain canary again.
    pub async fn reset_version(&self, version: &str) -> Result<(), Error> {
        self.set_verdict(version, None).await
    }

    /// Lists the live workers and those that stopped in the last hour, sorted by id.
    pub async fn workers(&self) -> Result<Vec<WorkerInfo>, Error> {
        let snapshot = self.client.store.controls().snapshot().await?;
        Ok(snapshot
            .workers
            .iter()
            .map(|worker| WorkerInfo::of(worker, &snapshot.controls))
            .collect())
    }

    /// Lists the rollouts, each with the results of both versions and the reason for any rollback.
    pub async fn rollouts(&self) -> Result<Vec<Rollout>, Error> {
        Ok(self.client.store.controls().load().await?.rollouts().cloned().collect())
    }

    async fn apply(&self, operation: Operation) -> Result<(), Error> {
        let (_, committed) = self
            .client
            .store
            .controls()
            .operate(&self.actor, &operation, &Precondition::default())
            .await?;
        self.client.announce(committed);
        Ok(())
    }

    async fn set_verdict(&self, version: &str, verdict: Option<Verdict>) -> Result<(), Error> {
        self.apply(Operation::SetVerdict { version: Name::fold(version), verdict }).await
    }
}
