//! Counts what this server has done for one app, and samples the app's queues and workers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use prometheus_client::metrics::histogram::Histogram;
use taskbell_backends::store::{Committed, Store, StoreError};
use taskbell_core::admin::stats::{MAX_TYPES, OTHER_TYPES, Totals};
use taskbell_core::duration::HISTOGRAM_BUCKETS;
use taskbell_core::name::Name;
use taskbell_core::run::RunState;
use taskbell_core::run::history::Outcome;
use taskbell_core::time;
use tokio::time::Instant;

use super::activity::Activity;

/// Limits label cardinality. Types come from users' rows, where a bug can create any number.
const MAX_LABELLED_TYPES: usize = 100;
const BUSY_INTERVAL: Duration = Duration::from_secs(3);
const IDLE_INTERVAL: Duration = Duration::from_secs(15);
/// The interval is this many times as long as a sample took, so that counting a large backlog uses
/// little of the database's time.
const INTERVAL_FACTOR: u32 = 20;

pub(crate) struct AppMetrics(Mutex<AppStats>);

#[derive(Clone)]
pub(super) struct AppStats {
    pub rounds_opened: BTreeMap<String, u64>,
    pub lateness: Histogram,
    pub expired_leases: u64,
    pub failed_runs: u64,
    pub invalid_tasks: u64,
    pub skips: u64,
    /// By type. `None` until they have been read, since a zero would look like a counter reset.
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
        Self(Mutex::new(AppStats {
            rounds_opened: BTreeMap::new(),
            lateness: Histogram::new(HISTOGRAM_BUCKETS),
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
    pub fn count(&self, committed: &Committed) {
        let mut stats = self.0.lock().unwrap();
        for (task_type, lateness) in &committed.opened {
            *stats.rounds_of(task_type) += 1;
            if let Some(lateness) = lateness {
                stats.lateness.observe(lateness.as_secs_f64());
            }
        }
        for entry in &committed.history {
            // A server ends an attempt only when its lease has expired.
            stats.expired_leases += u64::from(entry.holder.is_some());
            stats.failed_runs += u64::from(entry.outcome.is_failure() && entry.retry_at.is_none());
            stats.invalid_tasks += u64::from(entry.outcome == Outcome::Invalid);
            stats.skips += u64::from(entry.outcome == Outcome::Skipped);
        }
    }

    /// Samples the database forever. It logs no errors, since the scheduler's loops already do.
    pub(crate) async fn keep_sampling(&self, store: &Store, activity: &Activity) {
        let mut version = 0;
        loop {
            version = self.read_totals(store, version).await.unwrap_or(0);
            let began = Instant::now();
            let mut interval = BUSY_INTERVAL;
            match self.sample(store).await {
                Ok(()) => {
                    interval =
                        (began.elapsed() * INTERVAL_FACTOR).clamp(BUSY_INTERVAL, IDLE_INTERVAL)
                }
                Err(_) => self.0.lock().unwrap().sample = None,
            }
            activity.wait(interval, IDLE_INTERVAL).await;
        }
    }

    /// Loads the totals that changed after `known_version`, and returns the new version.
    async fn read_totals(&self, store: &Store, known_version: u64) -> Result<u64, StoreError> {
        let changed = store.admin().totals_since(known_version).await?;
        let mut stats = self.0.lock().unwrap();
        let totals = Arc::make_mut(stats.totals.get_or_insert_default());
        if changed.is_complete {
            for total in totals.values_mut() {
                *total = Totals::new(&total.task_type, MAX_TYPES);
            }
        }
        totals.extend(changed.totals.into_iter().map(|total| (total.task_type.clone(), total)));
        Ok(changed.version)
    }

    async fn sample(&self, store: &Store) -> Result<(), StoreError> {
        let snapshot = store.controls().snapshot().await?;
        let due_work = store.runs().due_work().await?;
        let runs = store.queues().run_counts().await?;
        let (queues, now) = store.queues().list().await?;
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
        for group in
            due_work.due.iter().filter(|group| !snapshot.controls.holds(&group.route.task_type))
        {
            let overdue = group.since.map(|since| time::between(since, due_work.now));
            let group_waits =
                Waiting { overdue: overdue.unwrap_or_default(), ..Waiting::default() };
            waiting.entry(&group.route.task_type).or_default().merge(&group_waits);
        }

        let mut stats = self.0.lock().unwrap();
        // Types that have a handler go first, so that they get labels of their own.
        for task_type in served.iter().chain(waiting.keys()) {
            stats.rounds_of(task_type);
        }
        for task_type in &served {
            stats.start_totals(task_type);
        }
        let waiting = stats.label(waiting);
        stats.sample = Some(Sample { runs, workers: live().count(), slots, waiting });
        Ok(())
    }

    pub(super) fn read(&self) -> AppStats {
        self.0.lock().unwrap().clone()
    }
}

impl AppStats {
    /// Returns the type's counter of opened rounds, which it creates at zero if necessary.
    fn rounds_of(&mut self, task_type: &Name) -> &mut u64 {
        let types = &mut self.rounds_opened;
        let is_named = types.len() < MAX_LABELLED_TYPES || types.contains_key(task_type.as_str());
        let label = if is_named { task_type.as_str() } else { OTHER_TYPES };
        types.entry(label.to_owned()).or_default()
    }

    /// Starts a type's totals at zero. Prometheus sees no increase in a counter that first appears
    /// at 1.
    fn start_totals(&mut self, task_type: &Name) {
        let name = task_type.as_str();
        if let Some(totals) = &mut self.totals
            && totals.len() < MAX_TYPES
            && !totals.contains_key(name)
        {
            Arc::make_mut(totals).insert(name.to_owned(), Totals::new(name, MAX_TYPES));
        }
    }

    /// Groups `waiting` by label. Besides the types that always have a label, those with the worst
    /// backlog get one, so that an alert can name one type among thousands.
    fn label(&self, waiting: BTreeMap<&Name, Waiting>) -> BTreeMap<String, Waiting> {
        let mut labelled: BTreeMap<_, _> =
            self.rounds_opened.keys().map(|name| (name.clone(), Waiting::default())).collect();
        let max_labels = labelled.len() + MAX_LABELLED_TYPES;
        let mut waiting: Vec<_> = waiting.into_iter().collect();
        waiting.sort_by_key(|(_, waits)| {
            Reverse((waits.unserved > 0, waits.oldest_queued.max(waits.overdue)))
        });
        for (task_type, waits) in waiting {
            let is_named = labelled.len() < max_labels || labelled.contains_key(task_type.as_str());
            let label = if is_named { task_type.as_str() } else { OTHER_TYPES };
            labelled.entry(label.to_owned()).or_default().merge(&waits);
        }
        labelled
    }
}
