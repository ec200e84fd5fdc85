//! A worker's Prometheus metrics. The number of series is bounded by the number of its handlers.

use std::fmt;
use std::sync::Arc;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};
use taskbell_core::run::history::{Entry, Outcome};
use taskbell_core::run::{Origin, Phase, Run, Via};
use taskbell_core::time;
use taskbell_core::word::Word;

use crate::event::{Observer, WorkerEvent};

type Labels = Vec<(&'static str, String)>;
type Series<M> = Family<Labels, M>;

/// Collects workers' metrics. Pass it to [`WorkerBuilder::metrics`](crate::WorkerBuilder::metrics),
/// and serve its [`text`](Self::text). It is cheap to clone, and several workers may share one.
#[derive(Clone)]
pub struct Metrics(Arc<Families>);

struct Families {
    registry: Registry,
    attempts: Series<Counter>,
    failed_runs: Series<Counter>,
    claims: Series<Counter>,
    duration: Series<Histogram>,
    lateness: Series<Histogram>,
    slots: Series<Gauge>,
    busy_slots: Series<Gauge>,
    database_up: Series<Gauge>,
    broker_up: Series<Gauge>,
}

impl Metrics {
    /// The `Content-Type` to serve the text with.
    pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

    /// Creates an empty collector. It has no series until a worker starts.
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("taskbell_worker");
        let r = &mut registry;
        Self(Arc::new(Families {
            attempts: add(r, "attempts", "Attempts, by how they ended", Counter::default),
            failed_runs: add(r, "failed_runs", "Runs that failed permanently", Counter::default),
            claims: add(r, "claims", "Runs started, by how they were found", Counter::default),
            duration: add(r, "attempt_duration_seconds", "How long attempts took", seconds),
            lateness: add(r, "lateness_seconds", "From a planned time to the start", seconds),
            slots: add(r, "slots", "How many handlers may run at once", Gauge::default),
            busy_slots: add(r, "busy_slots", "Handlers that are running", Gauge::default),
            database_up: add(r, "database_up", "Whether the database answers", Gauge::default),
            broker_up: add(r, "broker_up", "Whether the broker can be used", Gauge::default),
            registry,
        }))
    }

    /// Returns the current values in the OpenMetrics text format. It does no I/O.
    pub fn text(&self) -> String {
        let mut text = String::new();
        encode(&mut text, &self.0.registry).expect("writing to a string cannot fail");
        text
    }

    pub(crate) fn observer(&self) -> Observer {
        let families = self.0.clone();
        Arc::new(move |app, event| families.record(app, event))
    }
}

impl Families {
    fn record(&self, app: &str, event: WorkerEvent) {
        let of_app = || vec![("app", app.to_owned())];
        match event {
            WorkerEvent::Joined(worker) => {
                self.slots.get_or_create(&of_app()).inc_by(worker.slots as i64);
                self.busy_slots.get_or_create(&of_app()).inc_by(0);
                for task_type in &worker.types {
                    self.init_counters(app, task_type.as_str());
                }
            }
            WorkerEvent::Left(worker) => {
                self.slots.get_or_create(&of_app()).dec_by(worker.slots as i64);
            }
            WorkerEvent::Connectivity { database, broker } => {
                self.database_up.get_or_create(&of_app()).set(database.into());
                if let Some(is_up) = broker {
                    self.broker_up.get_or_create(&of_app()).set(is_up.into());
                }
            }
            WorkerEvent::HandlerStarted(run) => {
                self.busy_slots.get_or_create(&of_app()).inc();
                self.started(app, run);
            }
            WorkerEvent::HandlerStopped => {
                self.busy_slots.get_or_create(&of_app()).dec();
            }
            WorkerEvent::Recorded(entry) => self.recorded(app, entry),
        }
    }

    /// Creates the counters at zero, because `increase()` misses the first value of a new series.
    fn init_counters(&self, app: &str, task_type: &str) {
        let labels = |more| labels(app, task_type, more);
        let is_attempt =
            |outcome: &&Outcome| !matches!(outcome, Outcome::Skipped | Outcome::Invalid);
        for outcome in Outcome::ALL.iter().filter(is_attempt) {
            self.attempts.get_or_create(&labels(Some(("outcome", outcome.as_str())))).inc_by(0);
        }
        for via in Via::ALL {
            self.claims.get_or_create(&labels(Some(("via", via.as_str())))).inc_by(0);
        }
        self.failed_runs.get_or_create(&labels(None)).inc_by(0);
    }

    fn started(&self, app: &str, run: &Run) {
        let Some(holder) = &run.holder else { return };
        let labels = |more| labels(app, run.placement.route.task_type.as_str(), more);
        self.claims.get_or_create(&labels(Some(("via", holder.via.as_str())))).inc();
        // A retry, a backfill and the after-round handler are late by design.
        let is_shard = matches!(run.phase, Phase::Whole | Phase::Shard);
        if is_shard && run.attempt == 1 && run.origin == Origin::Schedule {
            let late = time::between(run.scheduled_at, holder.started_at);
            self.lateness.get_or_create(&labels(None)).observe(late.as_secs_f64());
        }
    }

    fn recorded(&self, app: &str, entry: &Entry) {
        let Some(holder) = &entry.holder else { return };
        let labels = |more| labels(app, &entry.task_type, more);
        self.attempts.get_or_create(&labels(Some(("outcome", entry.outcome.as_str())))).inc();
        let took = time::between(holder.started_at, entry.ended_at);
        self.duration.get_or_create(&labels(None)).observe(took.as_secs_f64());
        if entry.outcome.is_failure() && entry.retry_at.is_none() {
            self.failed_runs.get_or_create(&labels(None)).inc();
        }
    }
}

fn labels(app: &str, task_type: &str, more: Option<(&'static str, &str)>) -> Labels {
    let all = [("app", app), ("type", task_type)].into_iter().chain(more);
    all.map(|(name, value)| (name, value.to_owned())).collect()
}

fn add<M>(registry: &mut Registry, name: &str, help: &str, new: fn() -> M) -> Series<M>
where
    Series<M>: Metric + Clone,
{
    let family = Family::new_with_constructor(new);
    registry.register(name, help, family.clone());
    family
}

fn seconds() -> Histogram {
    Histogram::new(taskbell_core::duration::HISTOGRAM_BUCKETS)
}

impl Default for Metrics {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}
