//! Testing handlers and schedules with no services and no waiting.
//!
//! A [`Simulation`] is an app in a temporary SQLite file, with a clock that only the test moves. It
//! uses the real workers and the real scheduling rules.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use taskbell_backends::store::{Committed, Dispatcher, StoreError};
use taskbell_core::run::history::Entry;
use taskbell_core::run::{Run, RunState};
use taskbell_core::{duration, time};
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::handler::erase;
use crate::handler::output::{OutputBuffer, lines_in};
use crate::{Client, Context, Ended, Error, Invalid, Settings, Timestamp, Worker};

const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// An app with a clock of its own. Dropping it stops its workers and removes its database.
pub struct Simulation {
    client: Client,
    url: String,
    now: Timestamp,
    workers: JoinSet<Result<(), Error>>,
    last_seen: u64,
    /// Each attempt's output buffer, by fencing token. The history does not keep progress.
    buffers: Arc<Mutex<HashMap<u64, Arc<OutputBuffer>>>>,
    _folder: TempDir,
}

/// A row of the history: an attempt, or another event of a task.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// The task's id.
    pub task: String,
    /// The round's number, from 0.
    pub round: u32,
    /// The shard's index, from 0. `None` for a before-round or after-round handler.
    pub shard: Option<u32>,
    /// The attempt's number, from 1.
    pub attempt: u32,
    /// How it ended.
    pub ended: Ended,
    /// Its error, or else its note.
    pub message: Option<String>,
    /// The round's planned time.
    pub scheduled_at: Option<Timestamp>,
    /// The simulated time at which it ran.
    pub ran_at: Timestamp,
    /// The timestamped log lines and the output, as the history keeps them.
    pub output: Option<String>,
    /// The log lines as they were passed to [`Context::log`].
    pub lines: Vec<String>,
    /// The last values that a shard passed to [`Context::progress`].
    pub progress: Option<(u64, u64)>,
}

impl Simulation {
    /// Creates an empty app whose clock is at `time`.
    pub async fn starting_at(time: Timestamp) -> Result<Self, Error> {
        let no_folder = |error| Error::setting("the temporary folder", error);
        let folder = tempfile::tempdir().map_err(no_folder)?;
        let url = format!("sqlite://{}", folder.path().join("app.db").display());
        taskbell_migrations::migrate(&url, None).await.map_err(StoreError::from)?;
        // Use the longest lease, so that no jump of the clock expires one.
        let client = Client::connect(Settings::new(&url).lease(duration::MAX)).await?;
        let now = time::ceil(time);
        client.store.runs().set_simulated_time(now).await?;

        Ok(Self {
            client,
            url,
            now,
            workers: JoinSet::new(),
            last_seen: 0,
            buffers: Arc::default(),
            _folder: folder,
        })
    }

    /// Returns a client for scheduling tasks and building workers.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Returns the database's URL, for the tables that handlers write to in their run's
    /// transaction.
    pub fn database_url(&self) -> &str {
        &self.url
    }

    /// Returns the simulated time.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Starts a worker that was built on this simulation's client.
    pub async fn start(&mut self, mut worker: Worker) -> Result<(), Error> {
        let buffers = self.buffers.clone();
        let keep_buffer = erase(move |cx: Context| {
            buffers.lock().unwrap().insert(cx.fencing_token().get(), cx.0.output.clone());
            async {}
        });
        worker.hooks.before_run.insert(0, keep_buffer);
        let before = self.client.store.workers().list().await?.len();
        self.workers.spawn(worker.run_until(std::future::pending()));
        while self.client.store.workers().list().await?.len() == before {
            self.pause().await?;
        }
        Ok(())
    }

    /// Runs everything that is due now, and returns the attempts since the last call.
    pub async fn run_due(&mut self) -> Result<Vec<Attempt>, Error> {
        self.advance(Duration::ZERO).await
    }

    /// Advances the clock, stopping at each round, retry, delay's end and signal's timeout. Handlers
    /// take no simulated time, and their own timeouts are in real time. Returns the attempts since
    /// the last call.
    pub async fn advance(&mut self, by: Duration) -> Result<Vec<Attempt>, Error> {
        let end = time::after(self.now, by);
        loop {
            let next = self.run_until_idle().await?;
            if self.now >= end {
                break;
            }
            self.now = next.map_or(end, |next| next.min(end));
            self.client.store.runs().set_simulated_time(self.now).await?;
        }
        let (entries, last_seen) = self.client.store.runs().history_after(self.last_seen).await?;
        self.last_seen = last_seen;
        let mut buffers = self.buffers.lock().unwrap();
        let attempts = entries.into_iter().map(|entry| {
            let buffer = entry.holder.as_ref().and_then(|holder| buffers.remove(&holder.token));
            Attempt::of(entry, buffer.and_then(|buffer| buffer.snapshot().progress))
        });
        Ok(attempts.collect())
    }

    /// Runs what is due, ends the [delay](Context::delay) that the task then waits for, and lets it
    /// go on. The clock does not move. It fails if the task waits for no delay. Returns the attempts
    /// since the last call.
    pub async fn skip_delay(&mut self, task_id: &str) -> Result<Vec<Attempt>, Error> {
        self.run_until_idle().await?;
        if !self.client.store.runs().skip_delays(task_id, self.now).await? {
            return Err(Invalid::new("task", format!("{task_id:?} waits for no delay")).into());
        }
        self.run_due().await
    }

    /// Like [`Client::wait_for_result`], but it does not wait. A task that has not ended gives
    /// [`Error::Timeout`].
    pub async fn result<T: serde::de::DeserializeOwned>(&self, task_id: &str) -> Result<T, Error> {
        self.client.wait_for_result(task_id, Duration::ZERO).await
    }

    /// Runs until nothing more can happen at the current time. Returns the next time at which
    /// something is due.
    async fn run_until_idle(&mut self) -> Result<Option<Timestamp>, Error> {
        let store = self.client.store.clone();
        loop {
            let snapshot = store.controls().snapshot().await?;
            let is_moving =
                |run: &Run| run.state == RunState::Leased || snapshot.is_served(&run.route());
            let was_moving = store.runs().active_runs().await?.iter().any(is_moving);
            if !self.act_as_server().await? && !was_moving {
                let due_work = store.runs().due_work().await?;
                let behind = store.runs().next_round_in(&due_work.due, self.now).await?;
                let times = [behind, due_work.next_round(), due_work.next_retry];
                return Ok(times.into_iter().flatten().min());
            }
            self.pause().await?;
        }
    }

    /// Does one pass of a server's work, and returns whether there was any.
    async fn act_as_server(&self) -> Result<bool, Error> {
        let store = &self.client.store;
        let due_work = store.runs().due_work().await?;
        let announce = |committed| self.client.announce(committed);
        let opened_extras = store.runs().open_extras(&due_work, announce).await?;
        let groups: Vec<_> = due_work.due.into_iter().map(|group| (group, usize::MAX)).collect();
        let counts = store.runs().open_queues(&groups, announce).await?;
        let queued = AtomicBool::new(false);
        let note_queued =
            |stage: Committed| _ = queued.fetch_or(!stage.messages.is_empty(), Relaxed);
        let due_work = store.runs().due_work().await?;
        store.runs().dispatch(&mut Dispatcher::default(), &due_work, note_queued).await?;
        let worked = opened_extras || counts.changed_rows > 0 || queued.into_inner();
        let mut edited = Vec::new();
        let mut cursor = None;
        loop {
            let page = store.runs().page_runs(cursor.as_ref()).await?;
            edited.extend(page.edited);
            cursor = page.next;
            if cursor.is_none() {
                break;
            }
        }
        store.controls().judge_rollouts().await?;
        let signals = store.runs().check_new_signals(0, |_| false).await?;
        let stages = [
            store.runs().reconcile(&edited).await?,
            signals.committed,
            store.queues().wake_delayed().await?,
            store.runs().wake_ordered(&store.queues().mutexes_with_order().await?).await?,
            store.queues().wake_waiters(&store.queues().unheld_mutexes().await?).await?,
        ];
        let did_something =
            |stage: &Committed| !stage.messages.is_empty() || stage.due_in.is_some();
        Ok(worked || signals.checked > 0 || stages.iter().any(did_something))
    }

    async fn pause(&mut self) -> Result<(), Error> {
        tokio::time::sleep(POLL_INTERVAL).await;
        let stopped = self.workers.try_join_next();
        stopped.map_or(Ok(()), |ended| ended.map_err(|error| Error::Worker(error.to_string()))?)
    }
}

impl Attempt {
    fn of(entry: Entry, progress: Option<(u64, u64)>) -> Self {
        Self {
            task: entry.task_id,
            round: entry.round,
            shard: entry.phase.is_none().then_some(entry.shard),
            attempt: entry.attempt,
            ended: entry.outcome,
            message: entry.error.or(entry.note),
            scheduled_at: entry.scheduled_at,
            ran_at: entry.ended_at,
            lines: entry.output.as_deref().map(lines_in).unwrap_or_default(),
            output: entry.output,
            progress,
        }
    }
}
