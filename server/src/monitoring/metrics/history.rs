//! The families that come from the history, and so cover every kind of worker.

use std::fmt;

use jiff::Timestamp;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::{MetricType, TypedMetric};
use taskbell_core::admin::stats::{BUCKETS, Totals};

use super::text::{Reading, Readings};

impl Readings {
    pub(super) fn history(&self, to: &mut DescriptorEncoder) -> fmt::Result {
        let count = |count: u64| Some(ConstCounter::new(count));
        let seconds = |at: Option<Timestamp>| Some(ConstGauge::new(at?.as_second()));
        self.by_type(to, "history_succeeded_runs", "Runs that succeeded.", |it| {
            count(it.succeeded)
        })?;
        self.by_type(to, "history_failed_runs", "Runs that failed for good.", |it| {
            count(it.failed)
        })?;
        self.by_type(to, "history_failed_attempts", "Attempts that failed.", |it| {
            count(it.failed_attempts)
        })?;
        self.family(to, "history_lost_attempts", "Attempts whose worker was lost.", |app| {
            let lost = totals(app).map(|it| it.lost_attempts).sum::<u64>();
            app.figures.totals.iter().map(|_| (None, ConstCounter::new(lost))).collect()
        })?;
        self.by_type(to, "history_attempt_duration_seconds", "How long attempts took.", |it| {
            (it.timed > 0).then(|| Durations(it.clone()))
        })?;
        self.by_type(to, "history_last_success_timestamp_seconds", "The last success.", |it| {
            seconds(it.last_success)
        })?;
        self.by_type(to, "history_last_failure_timestamp_seconds", "The last failed run.", |it| {
            seconds(it.last_failure)
        })
    }

    fn by_type<M: EncodeMetric + TypedMetric>(
        &self,
        to: &mut DescriptorEncoder,
        name: &str,
        help: &str,
        metric: impl Fn(&Totals) -> Option<M>,
    ) -> fmt::Result {
        self.family(to, name, help, |app| {
            totals(app)
                .filter_map(|it| Some((Some(("type", &*it.task_type)), metric(it)?)))
                .collect()
        })
    }
}

fn totals(app: &Reading) -> impl Iterator<Item = &Totals> {
    app.figures.totals.iter().flat_map(|totals| totals.values())
}

struct Durations(Totals);

impl TypedMetric for Durations {
    const TYPE: MetricType = MetricType::Histogram;
}

impl EncodeMetric for Durations {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let Totals { timed, total_millis, buckets, .. } = &self.0;
        let longer = (f64::INFINITY, timed.saturating_sub(buckets.iter().sum()));
        let buckets = BUCKETS.into_iter().zip(buckets.iter().copied()).chain([longer]);
        let (sum, buckets) = (*total_millis as f64 / 1000.0, buckets.collect::<Vec<_>>());
        encoder.encode_histogram::<NoLabelSet>(sum, *timed, &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        Self::TYPE
    }
}
