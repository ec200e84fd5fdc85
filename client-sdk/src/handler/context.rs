//! The [`Context`] that a handler receives.

use std::fmt;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use taskbell_backends::store::{Claim, CommitResult, Connection, StoreError};
use taskbell_core::limits::{JSON_BYTES, RESULT_BYTES};
use taskbell_core::name::Name;
use taskbell_core::rules::Split;
use taskbell_core::time;

use super::cancel::Cancel;
use super::output::OutputBuffer;
use super::steps::Steps;
use crate::transaction::{AttemptTransaction, CommitError, CommitStatus, Part};
use crate::{Client, Error, Origin, Outcome, RunTransaction, Stop, Timestamp, TraceContext};

/// One attempt at a run, as its handler sees it. Cheap to clone.
#[derive(Clone)]
pub struct Context(pub(crate) Arc<Attempt>);

/// The state that an attempt's handler shares with the worker.
pub(crate) struct Attempt {
    pub claim: Box<Claim>,
    pub cancel: Arc<Cancel>,
    pub transaction: AttemptTransaction,
    pub output: Arc<OutputBuffer>,
    pub result: Mutex<Option<String>>,
    /// Set by the round's first run.
    pub split: OnceLock<Split>,
    /// Set once the handler has written a mark.
    pub marked: OnceLock<CommitStatus>,
    pub steps: Steps,
    /// How many steps, and checkpoints with writes, the handler has seen commit.
    pub commits: AtomicU32,

    checkpoint: Mutex<Option<String>>,
    began: Instant,
    client: Client,
    context_map: OnceLock<Value>,
}

/// Which part of its round a run is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// The shard's index, from 0.
    pub index: u32,
    /// The number of shards in the round. It is 1 unless the task has `shards`.
    pub count: u32,
}

/// A number that rises with each attempt in an app, and with each holder of a mutex.
///
/// A frozen worker can wake after its successor has started. Pass the token to an external system,
/// and have that system reject a token lower than the highest it has seen for the same task or
/// mutex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FencingToken(u64);

impl FencingToken {
    /// Returns the number. It fits a signed 64-bit column.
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
        output: Arc<OutputBuffer>,
        transaction: AttemptTransaction,
        client: Client,
    ) -> Self {
        let checkpoint = Mutex::new(claim.checkpoint.clone());
        Self(Arc::new(Attempt {
            claim,
            cancel,
            transaction,
            output,
            result: Mutex::default(),
            split: OnceLock::new(),
            marked: OnceLock::new(),
            steps: Steps::default(),
            commits: AtomicU32::new(0),
            checkpoint,
            began: Instant::now(),
            client,
            context_map: OnceLock::new(),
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

    /// The row's `groupId`, if it has one.
    pub fn group(&self) -> Option<&str> {
        Some(self.0.claim.work.placement.group.as_str()).filter(|group| !group.is_empty())
    }

    /// How many rounds of this task ended before this one.
    pub fn round(&self) -> u32 {
        self.0.claim.run.round
    }

    /// The attempt's number, from 1. Restarts after a snooze or a crash count too.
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

    /// This attempt's trace context, if it has one. Pass it to the services that the handler calls.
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

    /// Adds a timestamped line to this attempt's log, which is kept up to
    /// [`log_limit`](crate::Settings::log_limit). The console shows it about a second later. It never blocks and never fails.
    pub fn log(&self, line: impl fmt::Display) {
        // Use the database's clock, like the attempt's other times.
        let holder = self.0.claim.run.holder.as_ref();
        let started_at = holder.map_or(self.scheduled_at(), |holder| holder.started_at);
        self.0.output.log(time::after(started_at, self.elapsed()), &line.to_string());
    }

    /// Reports this attempt's progress to the console. A `total` of 0 means unknown. It never
    /// blocks and never fails, so it can be called for every item.
    pub fn progress(&self, done: u64, total: u64) {
        self.0.output.set_progress(done, total);
    }

    /// Sets the text that follows the [`log`](Self::log) lines in this attempt's output.
    pub fn set_output(&self, text: impl AsRef<str>) {
        self.0.output.set_output(text.as_ref());
    }

    /// Sets the run's result, if this attempt succeeds. The after-round handler and
    /// `Client::wait_for_result` receive it. The limit is 16 KiB.
    pub fn set_result(&self, result: impl Serialize) -> Outcome {
        *self.0.result.lock().unwrap() = Some(json_within("result", result, RESULT_BYTES)?);
        Ok(())
    }

    /// Saves the run's progress for its next attempt. The limit is 64 KiB.
    ///
    /// Writes in the run's [`transaction`](Self::transaction) commit with the checkpoint, so the
    /// work between two checkpoints takes effect exactly once. A worker that has lost the run saves
    /// neither.
    pub async fn checkpoint(&self, progress: impl Serialize) -> Outcome {
        let progress = json_within("checkpoint", progress, JSON_BYTES)?;
        self.commit_checkpoint(Some(progress.clone())).await?;
        *self.0.checkpoint.lock().unwrap() = Some(progress);
        Ok(())
    }

    /// What this run last saved with [`checkpoint`](Self::checkpoint), in any of its attempts.
    pub fn last_checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>, Stop> {
        let saved = self.0.checkpoint.lock().unwrap();
        let progress = serde_json::from_str(saved.as_deref().unwrap_or("null"));
        progress.map_err(|error| Stop::give_up(format!("the checkpoint does not fit: {error}")))
    }

    /// The time since the attempt started, including any time before it was taken over.
    pub(crate) fn elapsed(&self) -> Duration {
        let before = self.0.claim.taken_over.as_ref().map(|taken_over| taken_over.elapsed);
        before.unwrap_or_default() + self.0.began.elapsed()
    }

    /// Commits the run's transaction so far, with a checkpoint if one is given.
    pub(crate) async fn commit_checkpoint(&self, progress: Option<String>) -> Outcome {
        self.0.steps.check_can_commit()?;
        self.commit_with(Part::Checkpoint(progress)).await
    }

    pub(crate) async fn commit_with(&self, part: Part) -> Outcome {
        let Attempt { transaction, claim, cancel, commits, .. } = &*self.0;
        // A checkpoint without writes may be lost, because the next one replaces it.
        let is_counted = matches!(part, Part::Step(_)) || transaction.is_open()?;
        let so_far = is_counted.then(|| commits.load(Relaxed));
        self.check_commit(transaction.commit_part(&claim.lease, part, so_far, cancel).await?)?;
        commits.fetch_add(is_counted.into(), Relaxed);
        Ok(())
    }

    /// Cancels the attempt if the result shows that it cannot go on.
    pub(crate) fn check_commit(&self, result: Result<CommitResult, StoreError>) -> Outcome {
        let ending = match CommitError::check(result) {
            Ok(()) => return Ok(()),
            Err(CommitError::Failed(cause)) => return Err(Stop::retry(cause)),
            Err(CommitError::Ends(ending)) => ending,
        };
        self.0.cancel.request(ending);
        self.check_cancelled()
    }

    /// Resolves when the handler should stop: on a timeout, a shutdown, a lost lease or lock, an
    /// operator's cancel or the deletion of its task. The handler is dropped at most two seconds
    /// later.
    pub async fn cancelled(&self) {
        self.0.cancel.requested().await;
        self.0.cancel.observe();
    }

    /// Whether [`cancelled`](Self::cancelled) would resolve now.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancel.observe()
    }

    /// Returns [`Stop::Interrupted`] if the attempt is cancelled. In a long handler, call
    /// `cx.check_cancelled()?` between units of work.
    pub fn check_cancelled(&self) -> Outcome {
        if self.is_cancelled() { Err(Stop::Interrupted) } else { Ok(()) }
    }

    /// Returns the transaction that will complete this run, so writes in it take effect exactly
    /// once. It commits when the handler returns `Ok`, and is rolled back otherwise.
    ///
    /// The first call begins the transaction, and later calls return the same one. SQLite has one
    /// writer at a time, so on SQLite call this after the slow work.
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
        self.0.transaction.acquire(self.0.claim.lease.token).await
    }
}

fn json_within(what: &str, value: impl Serialize, max_bytes: usize) -> Result<String, Stop> {
    match serde_json::to_string(&value) {
        Ok(json) if json.len() <= max_bytes => Ok(json),
        Ok(_) => Err(Stop::give_up(format!("the {what} is larger than {max_bytes} bytes"))),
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
