//! Running an app: extra rounds, holds, drains, limits, calendars and canary rollouts.

use serde::Serialize;
use taskbell_core::control::Controls;
use taskbell_core::control::canary::Verdict;
use taskbell_core::control::operation::{Operation, Seen};
use taskbell_core::name::Name;
use taskbell_core::run::request::{BackfillPlan, DEFAULT_LIMIT, Range};
use taskbell_core::worker::WorkerRecord;

use crate::{Calendar, Client, Error, Invalid, Rollout, Timestamp, WorkerState};

/// Operations on an app, from [`Client::operator`]. Each that changes something is recorded in
/// `TaskAudit`, and one that finds its work done or under way succeeds and changes nothing.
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
    /// Its host, its pid and a random suffix.
    pub id: String,
    /// The machine's name.
    pub host: String,
    /// Its process.
    pub pid: u32,
    /// The canary version that it was started with.
    pub canary: Option<String>,
    /// The task types that it has handlers for.
    pub types: Vec<String>,
    /// How many runs it can have at once.
    pub slots: usize,
    /// How many it had then; 0 once it is gone.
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
            Self::Type(task_type) => Some(Name::normalize(task_type)),
        }
    }
}

impl Operator {
    pub(crate) fn new(client: Client, actor: &str) -> Self {
        Self { client, actor: actor.to_owned() }
    }

    /// Brings forward a one-shot task's run, or a retry that the task waits for. Otherwise it adds
    /// one round, as soon as no other is open, which does not move the schedule. It runs even if
    /// the task is paused or has ended.
    pub async fn run_now(&self, id: &str) -> Result<(), Error> {
        self.apply(Operation::RunNow { task: id.into(), data: None }).await
    }

    /// [`run_now`](Self::run_now), with `data` in place of the row's for this one round.
    pub async fn run_now_with(&self, id: &str, data: impl Serialize) -> Result<(), Error> {
        let data = serde_json::to_string(&data).map_err(|error| Invalid::new("dataMap", error))?;
        self.apply(Operation::RunNow { task: id.into(), data: Some(data) }).await
    }

    /// Ends the task's open round as failed, cancels its handlers, and drops its extra rounds that
    /// have not begun.
    pub async fn cancel(&self, id: &str) -> Result<(), Error> {
        self.apply(Operation::Cancel { task: id.into() }).await
    }

    /// Runs the shards of a failed round that did not succeed, as an extra round with the same
    /// planned time. Each goes on from its last checkpoint.
    pub async fn rerun(&self, id: &str, round: u32) -> Result<(), Error> {
        self.apply(Operation::Rerun { task: id.into(), round: Some(round), from_start: false })
            .await
    }

    /// [`rerun`](Self::rerun), in which those shards start with no checkpoint.
    pub async fn rerun_from_start(&self, id: &str, round: u32) -> Result<(), Error> {
        self.apply(Operation::Rerun { task: id.into(), round: Some(round), from_start: true }).await
    }

    /// An extra round for each of the task's slots from `from` to `until`, in order. It refuses
    /// more than 10,000, which usually come from a wrong year.
    pub async fn backfill(&self, id: &str, from: Timestamp, until: Timestamp) -> Result<(), Error> {
        self.backfill_with_limit(id, from, until, DEFAULT_LIMIT).await
    }

    /// [`backfill`](Self::backfill), which refuses more than `limit` rounds.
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

    /// [`backfill`](Self::backfill), which leaves out the tasks that run after this one.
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

    /// How many rounds [`backfill`](Self::backfill) would add, and the first and last time.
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

    /// Leaves one shard out from the next round on, or takes it in again.
    pub async fn set_shard_enabled(
        &self,
        id: &str,
        shard: u32,
        enabled: bool,
    ) -> Result<(), Error> {
        self.apply(Operation::SetShard { task: id.into(), shard, enabled }).await
    }

    /// Starts nothing in `scope` until it is released, also of rows that are inserted later.
    pub async fn hold(&self, scope: Scope<'_>) -> Result<(), Error> {
        self.apply(Operation::Hold { task_type: scope.task_type() }).await
    }

    /// Ends the hold on exactly this scope.
    pub async fn release(&self, scope: Scope<'_>) -> Result<(), Error> {
        self.apply(Operation::Release { task_type: scope.task_type() }).await
    }

    /// The worker finishes its runs and takes no more.
    pub async fn drain_worker(&self, id: &str) -> Result<(), Error> {
        self.apply(Operation::SetWorker { worker: id.into(), drained: true }).await
    }

    /// Undoes [`drain_worker`](Self::drain_worker).
    pub async fn enable_worker(&self, id: &str) -> Result<(), Error> {
        self.apply(Operation::SetWorker { worker: id.into(), drained: false }).await
    }

    /// Drains every worker on a host, also those that start later.
    pub async fn drain_host(&self, host: &str) -> Result<(), Error> {
        self.apply(Operation::SetHost { host: Name::normalize(host), drained: true }).await
    }

    /// Undoes [`drain_host`](Self::drain_host).
    pub async fn enable_host(&self, host: &str) -> Result<(), Error> {
        self.apply(Operation::SetHost { host: Name::normalize(host), drained: false }).await
    }

    /// The most runs of a type at once across all workers. `None` lifts the limit.
    pub async fn set_limit(&self, task_type: &str, runs: Option<u32>) -> Result<(), Error> {
        self.apply(Operation::SetLimit { task_type: Name::normalize(task_type), runs }).await
    }

    /// Defines or replaces the calendar that tasks name in their `calendar`. `None` removes it.
    pub async fn set_calendar(&self, name: &str, calendar: Option<Calendar>) -> Result<(), Error> {
        self.apply(Operation::SetCalendar { name: Name::normalize(name), calendar }).await
    }

    /// Starts a rollout, or changes the one that its type or the app has.
    pub async fn roll_out(&self, rollout: Rollout) -> Result<(), Error> {
        self.apply(Operation::RollOut { rollout }).await
    }

    /// Ends a rollout, and leaves its version a canary.
    pub async fn end_rollout(&self, scope: Scope<'_>) -> Result<(), Error> {
        self.apply(Operation::EndRollout { task_type: scope.task_type() }).await
    }

    /// Makes the version's workers stable ones too, without a restart, and ends its rollouts.
    pub async fn promote(&self, version: &str) -> Result<(), Error> {
        self.judge(version, Some(Verdict::Promoted)).await
    }

    /// Sends all of the version's work to the stable workers, and ends its rollouts.
    pub async fn abort(&self, version: &str) -> Result<(), Error> {
        self.judge(version, Some(Verdict::Aborted)).await
    }

    /// Makes a promoted or aborted version a plain canary again.
    pub async fn reset_version(&self, version: &str) -> Result<(), Error> {
        self.judge(version, None).await
    }

    /// The live workers and those that stopped in the last hour, in the order of their ids.
    pub async fn workers(&self) -> Result<Vec<WorkerInfo>, Error> {
        let snapshot = self.client.store.controls().snapshot().await?;
        Ok(snapshot
            .workers
            .iter()
            .map(|worker| WorkerInfo::of(worker, &snapshot.controls))
            .collect())
    }

    /// The rollouts, with how both versions have fared and why any was rolled back.
    pub async fn rollouts(&self) -> Result<Vec<Rollout>, Error> {
        Ok(self.client.store.controls().load().await?.rollouts().cloned().collect())
    }

    #[doc(hidden)]
    pub async fn apply(&self, operation: Operation) -> Result<(), Error> {
        let (_, applied) =
            self.client.store.controls().operate(&self.actor, &operation, &Seen::default()).await?;
        self.client.announce(applied);
        Ok(())
    }

    async fn judge(&self, version: &str, verdict: Option<Verdict>) -> Result<(), Error> {
        self.apply(Operation::SetVerdict { version: Name::normalize(version), verdict }).await
    }
}
