//! Encodes the server's stats as Prometheus metric families.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::text::encode;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::monitoring::stats::{AppStats, Sample, Waiting};

pub(super) struct AppSnapshot {
    pub app: String,
    pub is_working: bool,
    pub stats: AppStats,
}

pub(super) fn render(apps: Vec<AppSnapshot>, is_broker_up: Option<bool>) -> String {
    let mut registry = Registry::with_prefix("taskbell");
    let version = [("version", env!("CARGO_PKG_VERSION"))];
    registry.register("build", "The release", prometheus_client::metrics::info::Info::new(version));
    if let Some(is_up) = is_broker_up {
        registry.register("broker_up", "Whether the broker can be used", gauge(is_up.into()));
    }
    registry.register_collector(Box::new(AppCollector(apps)));
    let mut text = String::new();
    encode(&mut text, &registry).expect("writing to a String cannot fail");
    text
}

pub(super) struct AppCollector(Vec<AppSnapshot>);

/// One series of an app: its label besides `app`, if it has one, and its value.
type Series<'a, M> = (Option<(&'static str, &'a str)>, M);

impl Collector for AppCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let encoder = &mut encoder;
        self.family(encoder, "database_up", "Whether the app's database answers.", |app| {
            vec![(None, gauge(app.is_working.into()))]
        })?;
        self.family(encoder, "rounds_opened", "Rounds that this server opened.", |app| {
            let types = app.stats.rounds_opened.iter();
            types
                .map(|(name, rounds)| (Some(("type", &**name)), ConstCounter::new(*rounds)))
                .collect()
        })?;
        self.family(
            encoder,
            "round_lateness_seconds",
            "From a planned time to the opening.",
            |app| vec![(None, app.stats.lateness.clone())],
        )?;
        self.counter(encoder, "expired_leases", "Attempts whose lease expired.", |stats| {
            stats.expired_leases
        })?;
        self.counter(
            encoder,
            "failed_runs",
            "Runs that failed permanently when their lease expired.",
            |stats| stats.failed_runs,
        )?;
        self.counter(encoder, "invalid_tasks", "Rows that were found invalid.", |stats| {
            stats.invalid_tasks
        })?;
        self.counter(
            encoder,
            "skips",
            "Times that fire times or a shard were skipped.",
            |stats| stats.skips,
        )?;

        self.history(encoder)?;

        self.sampled(encoder, "live_workers", "Workers that are alive.", |sample| sample.workers)?;
        self.sampled(encoder, "live_slots", "The slots of those workers.", |sample| sample.slots)?;
        self.family(encoder, "runs", "The runs of open rounds.", |app| {
            let runs = app.stats.sample.iter().flat_map(|sample| &sample.runs);
            runs.map(|(state, runs)| (Some(("state", state.as_str())), gauge(*runs))).collect()
        })?;
        self.waiting(encoder, "queued_runs", "Runs that wait for a slot.", |stats| {
            stats.queued as f64
        })?;
        self.waiting(
            encoder,
            "unserved_runs",
            "Queued runs that no worker would take.",
            |stats| stats.unserved as f64,
        )?;
        self.waiting(
            encoder,
            "oldest_queued_seconds",
            "How long the oldest run has been queued.",
            |stats| stats.oldest_queued.as_secs_f64(),
        )?;
        self.waiting(
            encoder,
            "overdue_seconds",
            "How long a due task has waited for its round.",
            |stats| stats.overdue.as_secs_f64(),
        )
    }
}

impl AppCollector {
    pub(super) fn family<M: EncodeMetric + TypedMetric>(
        &self,
        encoder: &mut DescriptorEncoder,
        name: &str,
        help: &str,
        series: impl Fn(&AppSnapshot) -> Vec<Series<M>>,
    ) -> fmt::Result {
        let mut family = encoder.encode_descriptor(name, help, None, M::TYPE)?;
        for snapshot in &self.0 {
            for (label, metric) in series(snapshot) {
                let labels: Vec<_> = [("app", &*snapshot.app)].into_iter().chain(label).collect();
                metric.encode(family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }

    fn counter(
        &self,
        encoder: &mut DescriptorEncoder,
        name: &str,
        help: &str,
        value: fn(&AppStats) -> u64,
    ) -> fmt::Result {
        self.family(encoder, name, help, |app| vec![(None, ConstCounter::new(value(&app.stats)))])
    }

    fn sampled(
        &self,
        encoder: &mut DescriptorEncoder,
        name: &str,
        help: &str,
        value: fn(&Sample) -> usize,
    ) -> fmt::Result {
        self.family(encoder, name, help, |app| {
            app.stats.sample.iter().map(|sample| (None, gauge(value(sample)))).collect()
        })
    }

    fn waiting(
        &self,
        encoder: &mut DescriptorEncoder,
        name: &str,
        help: &str,
        value: fn(&Waiting) -> f64,
    ) -> fmt::Result {
        self.family(encoder, name, help, |AppSnapshot { stats, .. }| {
            let types = stats.sample.iter().flat_map(|sample| &sample.waiting);
            types
                .map(|(name, waiting)| (Some(("type", &**name)), ConstGauge::new(value(waiting))))
                .collect()
        })
    }
}

fn gauge(value: usize) -> ConstGauge {
    ConstGauge::new(value as i64)
}

impl fmt::Debug for AppCollector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|snapshot| &snapshot.app)).finish()
    }
}
