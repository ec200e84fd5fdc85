//! What a server has done for one app, and what it last saw there.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use prometheus_client::metrics::histogram::Histogram;
use taskbell_backends::store::{Committed, Store, StoreError};
use taskbell_core::admin::stats::{BUCKETS, MAX_TYPES, OTHER_TYPES, Totals};
use taskbell_core::name::Name;
use taskbell_core::run::RunState;
use taskbell_core::run::history::Outcome;
use taskbell_core::time;
use tokio::time::Instant;

use crate::scheduler::Activity;

/// Types come from users' rows, and a bug there can make up any number.
const MAX_LABELLED_TYPES: usize = 100;
const WHILE_BUSY: Duration = Duration::from_secs(3);
const WHILE_IDLE: Duration = Duration::from_secs(15);
/// Keeps the counting of a large backlog to a small share of the database's time.
const PAUSE_FACTOR: u32 = 20;

pub struct AppMetrics(Mutex<Figures>);

#[derive(Clone)]
pub(super) struct Figures {
    pub rounds_opened: BTreeMap<String, u64>,
    pub lateness: Histogram,
    pub expired_leases: u64,
    pub failed_runs: u64,
    pub invalid_tasks: u64,
    pub skips: u64,
    /// By type. `None` until they are read, since a zero would pass for a counter's reset.
    pub totals: Option<Arc<BTreeMap<String, Totals>>>,
    /// `None` while the database does not answer.
    pub sample: Option<Sample>,
}

#[derive(Clone, Default)]
pub(super) struct Waiting {
    pub queued: usize,
    pub unserved: usize,
    pub oldest_queued: Duration,
    pub overdue: Duration,
}

impl Waiting {
    fn merge(&mut self, other: &Self) {
        self.queued += other.queued;
        self.unserved += other.unserved;
        self.oldest_queued = self.oldest_queued.max(other.oldest_queued);
        self.overdue = self.overdue.max(other.overdue);
    }
}

#[derive(Clone)]
pub(super) struct Sample {
    pub runs: Vec<(RunState, usize)>,
    pub workers: usize,
    pub slots: usize,
    /// By type.
    pub waiting: BTreeMap<String, Waiting>,
}

impl Default for AppMetrics {
    fn default() -> Self {
        Self(Mutex::new(Figures {
            rounds_opened: BTreeMap::new(),
            lateness: Histogram::new(BUCKETS),
            expired_leases: 0,
            failed_runs: 0,
            invalid_tasks: 0,
            skips: 0,
            totals: None,
            sample: None,
        }))
    }
}

impl AppMetrics {
    pub fn count(&self, applied: &Committed) {
        let mut figures = self.0.lock().unwrap();
        for (task_type, lateness) in &applied.opened {
            *figures.rounds_of(task_type) += 1;
            lateness.inspect(|late| figures.lateness.observe(late.as_secs_f64()));
        }
        for entry in &applied.history {
            // A server ends an attempt only when its lease has run out.
            figures.expired_leases += u64::from(entry.holder.is_some());
            figures.failed_runs +=
                u64::from(entry.outcome.is_failure() && entry.retry_at.is_none());
            figures.invalid_tasks += u64::from(entry.outcome == Outcome::Invalid);
            figures.skips += u64::from(entry.outcome == Outcome::Skipped);
        }
    }

    /// The scheduler's own loops report a database that is down.
    pub(crate) async fn keep_sampling(&self, store: &Store, activity: &Activity) {
        let mut version = 0;
        loop {
            version = self.read_totals(store, version).await.unwrap_or(0);
            let began = Instant::now();
            let mut pause = WHILE_BUSY;
            match self.sample(store).await {
                Ok(()) => pause = (began.elapsed() * PAUSE_FACTOR).clamp(WHILE_BUSY, WHILE_IDLE),
                Err(_) => self.0.lock().unwrap().sample = None,
            }
            activity.rest(pause, WHILE_IDLE).await;
        }
    }

    /// Gives the version that it has read up to.
    async fn read_totals(&self, store: &Store, known_version: u64) -> Result<u64, StoreError> {
        let changed = store.admin().totals_since(known_version).await?;
        let mut figures = self.0.lock().unwrap();
        let totals = Arc::make_mut(figures.totals.get_or_insert_default());
        if changed.is_complete {
            totals.values_mut().for_each(|it| *it = Totals::new(&it.task_type, MAX_TYPES));
        }
        totals.extend(changed.totals.into_iter().map(|it| (it.task_type.clone(), it)));
        Ok(changed.version)
    }

    async fn sample(&self, store: &Store) -> Result<(), StoreError> {
        let (snapshot, due_work) =
            (store.controls().snapshot().await?, store.runs().due_work().await?);
        let (runs, (queues, now)) =
            (store.queues().run_counts().await?, store.queues().list().await?);
        let live = || snapshot.workers.iter().filter(|worker| worker.is_alive);
        let slots = live().map(|worker| worker.registration.slots).sum();
        let served: BTreeSet<_> = live().flat_map(|worker| &worker.registration.types).collect();

        let mut waiting = BTreeMap::<&Name, Waiting>::new();
        for queue in &queues {
            waiting.entry(&queue.route.task_type).or_default().merge(&Waiting {
                queued: queue.runs,
                unserved: if snapshot.is_served(&queue.route) { 0 } else { queue.runs },
                oldest_queued: time::between(queue.since, now),
                overdue: Duration::ZERO,
            });
        }
        for line in due_work.due.iter().filter(|it| !snapshot.controls.holds(&it.route.task_type)) {
            let overdue = line.since.map(|since| time::between(since, due_work.now));
            let line_waits = Waiting { overdue: overdue.unwrap_or_default(), ..Waiting::default() };
            waiting.entry(&line.route.task_type).or_default().merge(&line_waits);
        }

        let mut figures = self.0.lock().unwrap();
        // First those that have a handler, so that they get the names.
        served.iter().chain(waiting.keys()).for_each(|task_type| _ = figures.rounds_of(task_type));
        served.iter().for_each(|task_type| figures.start_totals(task_type));
        let waiting = figures.label(waiting);
        figures.sample = Some(Sample { runs, workers: live().count(), slots, waiting });
        Ok(())
    }

    pub(super) fn read(&self) -> Figures {
        self.0.lock().unwrap().clone()
    }
}

impl Figures {
    fn rounds_of(&mut self, task_type: &Name) -> &mut u64 {
        let types = &mut self.rounds_opened;
        let is_named = types.len() < MAX_LABELLED_TYPES || types.contains_key(task_type.as_str());
        let label = if is_named { task_type.as_str() } else { OTHER_TYPES };
        types.entry(label.to_owned()).or_default()
    }

    /// Prometheus sees no increase in a counter that first appears at 1.
    fn start_totals(&mut self, task_type: &Name) {
        let name = task_type.as_str();
        if let Some(totals) = &mut self.totals
            && totals.len() < MAX_TYPES
            && !totals.contains_key(name)
        {
            Arc::make_mut(totals).insert(name.to_owned(), Totals::new(name, MAX_TYPES));
        }
    }

    /// Beside the types that are always named, those that are worst off are, so that an alert about
    /// one of thousands says which.
    fn label(&self, waiting: BTreeMap<&Name, Waiting>) -> BTreeMap<String, Waiting> {
        let mut labelled: BTreeMap<_, _> =
            self.rounds_opened.keys().map(|name| (name.clone(), Waiting::default())).collect();
        let max_labels = labelled.len() + MAX_LABELLED_TYPES;
        let mut waiting: Vec<_> = waiting.into_iter().collect();
        waiting.sort_by_key(|(_, it)| Reverse((it.unserved > 0, it.oldest_queued.max(it.overdue))));
        for (task_type, waits) in waiting {
            let is_named = labelled.len() < max_labels || labelled.contains_key(task_type.as_str());
            let label = if is_named { task_type.as_str() } else { OTHER_TYPES };
            labelled.entry(label.to_owned()).or_default().merge(&waits);
        }
        labelled
    }
}
