//! What a handler knows of its run.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use taskbell_backends::store::{Claim, Connection};
use taskbell_core::limits::{JSON_BYTES, RESULT_BYTES};
use taskbell_core::name::Name;
use taskbell_core::rules::Split;
use taskbell_core::time;

use super::cancel::Cancel;
use super::output::Journal;
use crate::remote::Fate;
use crate::transaction::{Lender, Refusal};
use crate::{Client, Error, Origin, Outcome, RunTransaction, Stop, Timestamp, TraceContext};

/// One attempt at a run, as its handler sees it. Cheap to clone.
#[derive(Clone)]
pub struct Context(pub(crate) Arc<Attempt>);

pub(crate) struct Attempt {
    pub claim: Box<Claim>,
    pub cancel: Arc<Cancel>,
    pub lender: Lender,
    pub journal: Arc<Journal>,
    pub result: Mutex<Option<String>>,
    /// Set by the round's first run.
    pub split: OnceLock<Split>,
    pub fate: OnceLock<Fate>,
    checkpoint: Mutex<Option<String>>,
    began: Instant,
    client: Client,
    context_map: OnceLock<Value>,
}

/// Which part of its round a run is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// From 0.
    pub index: u32,
    /// 1 unless the task has `shards`.
    pub count: u32,
}

/// Rises with each attempt in an app, and with each holder of a mutex.
///
/// A frozen worker can wake after its successor has started. Pass the token to an outside system,
/// and have that refuse one lower than the highest it has seen for the same task or mutex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FencingToken(u64);

impl FencingToken {
    /// The number. It fits a signed 64-bit column.
    pub fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for FencingToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Context {
    pub(crate) fn new(
        claim: Box<Claim>,
        cancel: Arc<Cancel>,
        journal: Arc<Journal>,
        lender: Lender,
        client: Client,
    ) -> Self {
        let (result, split, fate, context_map) = Default::default();
        let checkpoint = Mutex::new(claim.checkpoint.clone());
        Self(Arc::new(Attempt {
            claim,
            cancel,
            lender,
            journal,
            result,
            split,
            fate,
            checkpoint,
            began: Instant::now(),
            client,
            context_map,
        }))
    }

    /// The row's `id`.
    pub fn task_id(&self) -> &str {
        &self.0.claim.run.key.task_id
    }

    /// The row's `type`, trimmed and in lower case.
    pub fn task_type(&self) -> &str {
        self.0.claim.run.placement.route.task_type.as_str()
    }

    /// How many rounds of this task ended before this one.
    pub fn round(&self) -> u32 {
        self.0.claim.run.round
    }

    /// Counts every start of this run from 1, also those after a snooze or a crash.
    pub fn attempt(&self) -> u32 {
        self.0.claim.run.attempt
    }

    /// The round's planned time, which for a task with `after` is its period. It is the same for
    /// every shard and attempt.
    pub fn scheduled_at(&self) -> Timestamp {
        self.0.claim.run.scheduled_at
    }

    /// For each task in the row's `after`, the round that this one follows.
    pub fn parents(&self) -> &[crate::Parent] {
        &self.0.claim.parents
    }

    /// Why the round was opened.
    pub fn origin(&self) -> Origin {
        self.0.claim.run.origin
    }

    /// Which part of the round this run is.
    pub fn shard(&self) -> Shard {
        Shard { index: self.0.claim.run.key.shard, count: self.0.claim.run.shards }
    }

    /// This shard's entry in the `shard_params` option.
    pub fn shard_parameter(&self) -> Option<&str> {
        self.0.claim.work.options.shard_parameter(self.shard().index)
    }

    /// The version of the worker, if it is a canary.
    pub fn canary(&self) -> Option<&str> {
        self.0.claim.canary.as_ref().map(Name::as_str)
    }

    /// The row's `dataMap` as it was written; `{}` if it has none.
    pub fn data_json(&self) -> &str {
        &self.0.claim.work.data
    }

    /// The row's `contextMap`; `{}` if it has none.
    pub fn context_map(&self) -> &Value {
        let parse = || serde_json::from_str(&self.0.claim.work.context).unwrap_or_default();
        self.0.context_map.get_or_init(parse)
    }

    /// This attempt's place in a trace, if it is in one, to pass on to what the handler calls.
    pub fn trace(&self) -> Option<&TraceContext> {
        self.0.client.trace.as_ref()
    }

    /// See [`FencingToken`].
    pub fn fencing_token(&self) -> FencingToken {
        FencingToken(self.0.claim.lease.token)
    }

    /// A client for this app. On a canary worker, the tasks that it saves inherit the version.
    pub fn client(&self) -> &Client {
        &self.0.client
    }

    /// Adds a line, with the time, to this attempt's output. The console shows it about a second
    /// later, and the history keeps the last 4,096 characters. It never waits and never fails.
    pub fn log(&self, line: impl fmt::Display) {
        // On the database's clock, like the attempt's other times.
        let holder = self.0.claim.run.holder.as_ref();
        let started_at = holder.map_or(self.scheduled_at(), |holder| holder.started_at);
        self.0.journal.log(time::after(started_at, self.elapsed()), &line.to_string());
    }

    /// Says how far this attempt has come, for the console. A `total` of 0 means that it is not
    /// known. It never waits and never fails, so it can be called for every item.
    pub fn progress(&self, done: u64, total: u64) {
        self.0.journal.set_progress(done, total);
    }

    /// Sets the text that follows the [`log`](Self::log) lines in this attempt's output.
    pub fn set_output(&self, text: impl AsRef<str>) {
        self.0.journal.set_output(text.as_ref());
    }

    /// What this shard gives to the step after the round, if the attempt succeeds. Up to 16 KiB.
    pub fn set_result(&self, result: impl Serialize) -> Outcome {
        *self.0.result.lock().unwrap() = Some(json_within("result", result, RESULT_BYTES)?);
        Ok(())
    }

    /// Saves how far the run has come, for its next attempt. Up to 64 KiB.
    ///
    /// What was written in the run's [`transaction`](Self::transaction) commits with it, so each
    /// stretch of work takes effect exactly once. A worker that has lost the run saves neither.
    pub async fn checkpoint(&self, progress: impl Serialize) -> Outcome {
        let progress = json_within("checkpoint", progress, JSON_BYTES)?;
        self.commit_with(Some(progress.clone())).await?;
        *self.0.checkpoint.lock().unwrap() = Some(progress);
        Ok(())
    }

    /// What this run last saved with [`checkpoint`](Self::checkpoint), in any of its attempts.
    pub fn last_checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>, Stop> {
        let saved = self.0.checkpoint.lock().unwrap();
        let progress = serde_json::from_str(saved.as_deref().unwrap_or("null"));
        progress.map_err(|error| Stop::give_up(format!("the checkpoint does not fit: {error}")))
    }

    /// Since the attempt started, on whichever server that was.
    pub(crate) fn elapsed(&self) -> Duration {
        let before = self.0.claim.taken_over.as_ref().map(|taken_over| taken_over.elapsed);
        before.unwrap_or_default() + self.0.began.elapsed()
    }

    pub(crate) async fn commit_with(&self, progress: Option<String>) -> Outcome {
        let ending = match self.0.lender.commit_part(&self.0.claim.lease, progress).await? {
            Ok(_) => return Ok(()),
            Err(Refusal::Failed(cause)) => return Err(Stop::retry(cause)),
            Err(Refusal::Ends(ending)) => ending,
        };
        self.0.cancel.fire(ending);
        self.check_cancelled()
    }

    /// Resolves when the handler should stop: on a timeout, a shutdown, a lost lease or lock, an
    /// operator's cancel or the deletion of its task. The handler is dropped two seconds later at most.
    pub async fn cancelled(&self) {
        self.0.cancel.fired().await;
        self.0.cancel.look();
    }

    /// Whether [`cancelled`](Self::cancelled) would resolve now.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancel.look()
    }

    /// For `cx.check_cancelled()?` between the steps of a long handler.
    pub fn check_cancelled(&self) -> Outcome {
        if self.is_cancelled() { Err(Stop::Interrupted) } else { Ok(()) }
    }

    /// The transaction that will complete this run, so what is written in it takes effect exactly
    /// once. It commits when the handler returns `Ok`, and is rolled back otherwise.
    ///
    /// The first call begins it and later calls give it again. SQLite has one writer at a time,
    /// so there, ask for it after the slow work.
    ///
    /// ```no_run
    /// # async fn pay(cx: taskbell::Context) -> taskbell::Outcome {
    /// let mut tx = cx.transaction::<sqlx::MySql>().await?;
    /// sqlx::query("UPDATE account SET balance = balance + 10").execute(&mut *tx).await?;
    /// # Ok(()) }
    /// ```
    pub async fn transaction<DB>(&self) -> Result<RunTransaction<DB>, Error>
    where
        DB: sqlx::Database<Connection: Connection>,
    {
        self.0.lender.lend(self.0.claim.lease.token).await
    }
}

fn json_within(what: &str, value: impl Serialize, most: usize) -> Result<String, Stop> {
    match serde_json::to_string(&value) {
        Ok(json) if json.len() <= most => Ok(json),
        Ok(_) => Err(Stop::give_up(format!("the {what} is larger than {most} bytes"))),
        Err(error) => Err(Stop::give_up(format!("the {what} is not JSON: {error}"))),
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("task_id", &self.task_id())
            .field("round", &self.round())
            .field("shard", &self.shard())
            .field("attempt", &self.attempt())
            .finish_non_exhaustive()
    }
}
