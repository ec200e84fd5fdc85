//! Testing handlers and schedules with no services and no waiting.
//!
//! A [`Simulation`] is an app in a temporary SQLite file whose clock moves only when told to. Its
//! workers and its rules are the real ones.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use taskbell_backends::store::{Committed, StoreError};
use taskbell_core::run::history::Entry;
use taskbell_core::run::{Run, RunState};
use taskbell_core::{duration, time};
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::handler::erase;
use crate::handler::output::{Journal, lines_in};
use crate::{Client, Context, Ended, Error, Settings, Timestamp, Worker};

const POLL: Duration = Duration::from_millis(2);

/// An app with a clock of its own. Dropping it stops its workers and removes its database.
pub struct Simulation {
    client: Client,
    url: String,
    now: Timestamp,
    workers: JoinSet<Result<(), Error>>,
    last_seen: u64,
    /// By fencing token. The history does not keep progress.
    journals: Arc<Mutex<HashMap<u64, Arc<Journal>>>>,
    _folder: TempDir,
}

/// A row of the history: an attempt, or something that befell a task.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// The task's id.
    pub task: String,
    /// From 0.
    pub round: u32,
    /// From 0. `None` for a step before or after the round.
    pub shard: Option<u32>,
    /// From 1.
    pub attempt: u32,
    /// How it ended.
    pub ended: Ended,
    /// Its error, or else its note.
    pub message: Option<String>,
    /// The round's planned time.
    pub scheduled_at: Option<Timestamp>,
    /// The simulated time at which it ran.
    pub ran_at: Timestamp,
    /// What the history keeps of its lines, with their times, and of its output.
    pub output: Option<String>,
    /// Those lines as they were given to [`Context::log`].
    pub lines: Vec<String>,
    /// What a shard last gave to [`Context::progress`].
    pub progress: Option<(u64, u64)>,
}

impl Simulation {
    /// An empty app whose clock shows `time`.
    pub async fn starting_at(time: Timestamp) -> Result<Self, Error> {
        let no_folder = |error| Error::setting("the temporary folder", error);
        let folder = tempfile::tempdir().map_err(no_folder)?;
        let url = format!("sqlite://{}", folder.path().join("app.db").display());
        taskbell_migrations::migrate(&url, None).await.map_err(StoreError::from)?;
        // No jump of the clock may end a lease.
        let client = Client::connect(Settings::new(&url).lease(duration::MAX)).await?;
        let now = time::ceil(time);
        client.store.runs().simulate(now).await?;
        let (workers, journals) = Default::default();
        Ok(Self { client, url, now, workers, last_seen: 0, journals, _folder: folder })
    }

    /// For scheduling tasks and for building workers.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// For the tables that handlers write to in their run's transaction.
    pub fn database_url(&self) -> &str {
        &self.url
    }

    /// What the clock shows.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Starts a worker that was built on this simulation's client.
    pub async fn start(&mut self, mut worker: Worker) -> Result<(), Error> {
        let journals = self.journals.clone();
        let keep_journal = erase(move |cx: Context| {
            journals.lock().unwrap().insert(cx.fencing_token().get(), cx.0.journal.clone());
            async {}
        });
        worker.hooks.before_run.insert(0, keep_journal);
        let before = self.client.store.workers().list().await?.len();
        self.workers.spawn(worker.run_until(std::future::pending()));
        while self.client.store.workers().list().await?.len() == before {
            self.pause().await?;
        }
        Ok(())
    }

    /// Runs everything that is due now, and gives the attempts since the last call.
    pub async fn run_due(&mut self) -> Result<Vec<Attempt>, Error> {
        self.advance(Duration::ZERO).await
    }

    /// Moves the clock, stopping at each round and retry to run it. Handlers take no simulated
    /// time, and their timeouts are in real time. Gives the attempts since the last call.
    pub async fn advance(&mut self, by: Duration) -> Result<Vec<Attempt>, Error> {
        let end = time::after(self.now, by);
        loop {
            let next = self.settle().await?;
            if self.now >= end {
                break;
            }
            self.now = next.map_or(end, |next| next.min(end));
            self.client.store.runs().simulate(self.now).await?;
        }
        let entries;
        (entries, self.last_seen) = self.client.store.runs().history_after(self.last_seen).await?;
        let mut journals = self.journals.lock().unwrap();
        let attempts = entries.into_iter().map(|entry| {
            let journal = entry.holder.as_ref().and_then(|holder| journals.remove(&holder.token));
            Attempt::of(entry, journal.and_then(|journal| journal.bulletin().progress))
        });
        Ok(attempts.collect())
    }

    /// Works until nothing more can happen at this time, and gives the next at which something can.
    async fn settle(&mut self) -> Result<Option<Timestamp>, Error> {
        let store = self.client.store.clone();
        loop {
            let snapshot = store.controls().snapshot().await?;
            let is_moving =
                |run: &Run| run.state == RunState::Leased || snapshot.is_served(&run.route());
            let was_moving = store.runs().moving_runs().await?.iter().any(is_moving);
            if !self.serve().await? && !was_moving {
                let due_work = store.runs().due_work().await?;
                let behind = store.runs().next_round_in(&due_work.due, self.now).await?;
                let times = [behind, due_work.next_round(), due_work.next_retry];
                return Ok(times.into_iter().flatten().min());
            }
            self.pause().await?;
        }
    }

    /// Does what a server would, and says whether there was anything.
    async fn serve(&self) -> Result<bool, Error> {
        let store = &self.client.store;
        let due_work = store.runs().due_work().await?;
        let mut worked =
            store.runs().open_extras(&due_work, |applied| self.client.announce(applied)).await?;
        for line in &due_work.due {
            let opened = store.runs().open_rounds(&[(line.clone(), usize::MAX)]).await?;
            worked |= opened.rows > 0;
            self.client.announce(opened.applied);
        }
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
        let steps = [
            store.runs().reconcile(&edited).await?,
            store.queues().wake_delayed().await?,
            store.queues().wake_limited().await?,
            store.queues().wake_waiters(&store.queues().unattended_mutexes().await?).await?,
        ];
        let did_something = |step: &Committed| !step.notices.is_empty() || step.due_in.is_some();
        Ok(worked || steps.iter().any(did_something))
    }

    async fn pause(&mut self) -> Result<(), Error> {
        tokio::time::sleep(POLL).await;
        let stopped = self.workers.try_join_next();
        stopped.map_or(Ok(()), |ended| ended.map_err(|error| Error::Worker(error.to_string()))?)
    }
}

impl Attempt {
    fn of(entry: Entry, progress: Option<(u64, u64)>) -> Self {
        Self {
            task: entry.task_id,
            round: entry.round,
            shard: entry.step.is_none().then_some(entry.shard),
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
