//! The first and last run of a sharded round: one splits it into shards, and the other collects
//! their results.

use std::time::Duration;

use serde::de::DeserializeOwned;
use taskbell_core::name::Name;
use taskbell_core::rules::{Part, Split};
use taskbell_core::run::Failover;
use taskbell_core::run::history::Entry;

use crate::handler::{Handler, Hooks};
use crate::{Context, Ended, Outcome, Stop, Strategy, WorkerInfo};

/// A database outage is not the handler's failure, so the run snoozes for this long.
const OUTAGE_DELAY: Duration = Duration::from_secs(1);

/// A custom way to assign shards to workers. Register it with
/// [`WorkerBuilder::strategy`](crate::WorkerBuilder::strategy) on every worker of the type.
pub trait ShardStrategy: Send + Sync + 'static {
    /// Returns an index into `workers` for each of the `shards`. `workers` is sorted by id, and is
    /// never empty.
    fn assign(&self, task_id: &str, shards: u32, workers: &[WorkerInfo]) -> Vec<usize>;
}

/// How one shard of a round ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShardResult {
    /// The shard's index.
    pub shard: u32,
    /// How its last attempt ended. A disabled shard is `Skipped`.
    pub ended: Ended,
    /// The error, if it failed.
    pub error: Option<String>,
    result: Option<String>,
}

impl ShardResult {
    /// Whether the shard succeeded.
    pub fn succeeded(&self) -> bool {
        self.ended == Ended::Succeeded
    }

    /// The value that the shard passed to [`Context::set_result`], if it set one and succeeded.
    pub fn value<T: DeserializeOwned>(&self) -> Result<Option<T>, Stop> {
        let value = self.result.as_deref().map(serde_json::from_str).transpose();
        value.map_err(|error| Stop::give_up(format!("the result of shard {}: {error}", self.shard)))
    }
}

/// Runs the before-round handler, and then decides its shards.
pub(crate) async fn begin(handler: &Handler, hooks: &Hooks, cx: &Context) -> Outcome {
    let claim = &cx.0.claim;
    let call = handler.before_round.as_ref().filter(|_| !claim.run.was_completed_earlier());
    if let Some(call) = call {
        call(cx.clone()).await?;
    }
    let mut request = claim.request.clone();
    if !claim.run.origin.is_extra() && claim.run.round > 0 && !claim.work.recurring {
        // A one-shot task that was set to wait again may resume its last round.
        let found = cx.client().store.runs().request_of(&claim.run).await;
        request = found.map_err(|_| Stop::Snooze(OUTAGE_DELAY))?;
    }
    let done = request.map(|request| request.succeeded).unwrap_or_default();
    let _ = cx.0.split.set(Split {
        parts: Part::all(assignees(hooks, cx).await?, &claim.work.options, &done),
        had_before: call.is_some(),
        has_after: handler.after_round.is_some(),
    });
    Ok(())
}

/// Returns each shard's worker, or `None` for a shard that any worker may run.
async fn assignees(hooks: &Hooks, cx: &Context) -> Result<Vec<Option<String>>, Stop> {
    let (run, strategy) = (&cx.0.claim.run, cx.0.claim.work.options.strategy());
    let is_broadcast = run.failover == Failover::Drop;
    if !is_broadcast && *strategy == Strategy::Any {
        return Ok(vec![None; run.shards as usize]);
    }
    let snapshot =
        cx.client().store.controls().snapshot().await.map_err(|_| Stop::Snooze(OUTAGE_DELAY))?;
    let route = run.shared_route();
    let workers: Vec<_> =
        snapshot.serving(&route).map(|record| WorkerInfo::of(record, &snapshot.controls)).collect();
    if workers.is_empty() {
        // This worker has been stopped or drained since it claimed the run.
        return Err(Stop::Snooze(OUTAGE_DELAY));
    }
    let chosen = match strategy {
        _ if is_broadcast => (0..workers.len()).collect(),
        Strategy::Custom(name) => {
            let unknown = || Stop::retry(format!("strategy: this worker has none named `{name}`"));
            let custom = hooks.strategies.get(&Name::fold(name)).ok_or_else(unknown)?;
            let chosen = custom.assign(cx.task_id(), run.shards, &workers);
            if chosen.len() != run.shards as usize
                || chosen.iter().any(|index| *index >= workers.len())
            {
                let cause = format!("strategy: `{name}` must give a worker's index for each shard");
                return Err(Stop::give_up(cause));
            }
            chosen
        }
        built_in => {
            let slots: Vec<_> = workers.iter().map(|worker| worker.slots).collect();
            built_in.assign(cx.task_id(), run.shards, &slots).unwrap_or_default()
        }
    };
    Ok(chosen.into_iter().map(|index| Some(workers[index].id.clone())).collect())
}

/// Runs the after-round handler, with the shards' results.
pub(crate) async fn end(handler: &Handler, cx: &Context) -> Outcome {
    let missing =
        || Stop::retry("this worker has no after-round handler, but the one that began it had");
    let call = handler.after_round.as_ref().ok_or_else(missing)?;
    let endings = cx.client().store.runs().shard_endings(&cx.0.claim.run).await;
    let results: Vec<_> = (endings.map_err(|_| Stop::Snooze(OUTAGE_DELAY))?.into_iter())
        .map(|Entry { shard, outcome: ended, error, result, .. }| ShardResult {
            shard,
            ended,
            error,
            result,
        })
        .collect();
    if results.len() < cx.shard().count as usize {
        return Err(Stop::give_up("some shards' results are no longer in the history"));
    }
    call((cx.clone(), results)).await
}
