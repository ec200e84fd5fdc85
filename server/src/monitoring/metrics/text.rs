//! The server's figures as metric families.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::text::encode;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::stats::{Figures, Sample, Waiting};

pub(super) struct Reading {
    pub app: String,
    pub is_working: bool,
    pub figures: Figures,
}

pub(super) fn of(apps: Vec<Reading>, is_broker_up: Option<bool>) -> String {
    let mut registry = Registry::with_prefix("taskbell");
    let version = [("version", env!("CARGO_PKG_VERSION"))];
    registry.register("build", "The release", prometheus_client::metrics::info::Info::new(version));
    if let Some(is_up) = is_broker_up {
        registry.register("broker_up", "Whether the broker can be used", gauge(is_up.into()));
    }
    registry.register_collector(Box::new(Readings(apps)));
    let mut text = String::new();
    encode(&mut text, &registry).expect("a string takes any text");
    text
}

pub(super) struct Readings(Vec<Reading>);

/// A series of one app, and its other label if it has one.
type Series<'a, M> = (Option<(&'static str, &'a str)>, M);

impl Collector for Readings {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let to = &mut encoder;
        self.family(to, "database_up", "Whether the app's database answers.", |app| {
            vec![(None, gauge(app.is_working.into()))]
        })?;
        self.family(to, "rounds_opened", "Rounds that this server opened.", |app| {
            let types = app.figures.rounds_opened.iter();
            types
                .map(|(name, rounds)| (Some(("type", &**name)), ConstCounter::new(*rounds)))
                .collect()
        })?;
        self.family(to, "round_lateness_seconds", "From a planned time to the opening.", |app| {
            vec![(None, app.figures.lateness.clone())]
        })?;
        self.counter(to, "expired_leases", "Attempts whose worker fell silent.", |it| {
            it.expired_leases
        })?;
        self.counter(
            to,
            "failed_runs",
            "Runs that failed for good with their worker gone.",
            |it| it.failed_runs,
        )?;
        self.counter(to, "invalid_tasks", "Rows that were found invalid.", |it| it.invalid_tasks)?;
        self.counter(to, "skips", "Times that slots or a shard were left out.", |it| it.skips)?;

        self.history(to)?;

        self.sampled(to, "live_workers", "Workers that are alive.", |it| it.workers)?;
        self.sampled(to, "live_slots", "The slots of those workers.", |it| it.slots)?;
        self.family(to, "runs", "The runs of open rounds.", |app| {
            let runs = app.figures.sample.iter().flat_map(|sample| &sample.runs);
            runs.map(|(state, runs)| (Some(("state", state.as_str())), gauge(*runs))).collect()
        })?;
        self.waiting(to, "queued_runs", "Runs that wait for a slot.", |it| it.queued as f64)?;
        self.waiting(to, "unserved_runs", "Queued runs that no worker would take.", |it| {
            it.unserved as f64
        })?;
        self.waiting(to, "oldest_queued_seconds", "How long the first has been queued.", |it| {
            it.oldest_queued.as_secs_f64()
        })?;
        self.waiting(to, "overdue_seconds", "How long a due task has waited for its round.", |it| {
            it.overdue.as_secs_f64()
        })
    }
}

impl Readings {
    pub(super) fn family<M: EncodeMetric + TypedMetric>(
        &self,
        to: &mut DescriptorEncoder,
        name: &str,
        help: &str,
        series: impl Fn(&Reading) -> Vec<Series<M>>,
    ) -> fmt::Result {
        let mut family = to.encode_descriptor(name, help, None, M::TYPE)?;
        for reading in &self.0 {
            for (label, metric) in series(reading) {
                let labels: Vec<_> = [("app", &*reading.app)].into_iter().chain(label).collect();
                metric.encode(family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }

    fn counter(
        &self,
        to: &mut DescriptorEncoder,
        name: &str,
        help: &str,
        value: fn(&Figures) -> u64,
    ) -> fmt::Result {
        self.family(to, name, help, |app| vec![(None, ConstCounter::new(value(&app.figures)))])
    }

    fn sampled(
        &self,
        to: &mut DescriptorEncoder,
        name: &str,
        help: &str,
        value: fn(&Sample) -> usize,
    ) -> fmt::Result {
        self.family(to, name, help, |app| {
            app.figures.sample.iter().map(|sample| (None, gauge(value(sample)))).collect()
        })
    }

    fn waiting(
        &self,
        to: &mut DescriptorEncoder,
        name: &str,
        help: &str,
        value: fn(&Waiting) -> f64,
    ) -> fmt::Result {
        self.family(to, name, help, |Reading { figures, .. }| {
            let types = figures.sample.iter().flat_map(|sample| &sample.waiting);
            types.map(|(name, it)| (Some(("type", &**name)), ConstGauge::new(value(it)))).collect()
        })
    }
}

fn gauge(value: usize) -> ConstGauge {
    ConstGauge::new(value as i64)
}

impl fmt::Debug for Readings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|reading| &reading.app)).finish()
    }
}
