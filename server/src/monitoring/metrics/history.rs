//! The metric families that are computed from the history, and so cover every kind of worker.

use std::fmt;

use jiff::Timestamp;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::{MetricType, TypedMetric};
use taskbell_core::admin::stats::Totals;
use taskbell_core::duration::HISTOGRAM_BUCKETS;

use super::text::{AppCollector, AppSnapshot};

impl AppCollector {
    pub(super) fn history(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let count = |count: u64| Some(ConstCounter::new(count));
        let seconds = |at: Option<Timestamp>| Some(ConstGauge::new(at?.as_second()));
        self.by_type(encoder, "history_succeeded_runs", "Runs that succeeded.", |totals| {
            count(totals.succeeded)
        })?;
        self.by_type(encoder, "history_failed_runs", "Runs that failed permanently.", |totals| {
            count(totals.failed)
        })?;
        self.by_type(encoder, "history_failed_attempts", "Attempts that failed.", |totals| {
            count(totals.failed_attempts)
        })?;
        self.family(encoder, "history_lost_attempts", "Attempts whose worker was lost.", |app| {
            let lost = totals_of(app).map(|totals| totals.lost_attempts).sum::<u64>();
            app.stats.totals.iter().map(|_| (None, ConstCounter::new(lost))).collect()
        })?;
        self.by_type(
            encoder,
            "history_attempt_duration_seconds",
            "How long attempts took.",
            |totals| (totals.timed > 0).then(|| Durations(totals.clone())),
        )?;
        self.by_type(
            encoder,
            "history_last_success_timestamp_seconds",
            "The last success.",
            |totals| seconds(totals.last_success),
        )?;
        self.by_type(
            encoder,
            "history_last_failure_timestamp_seconds",
            "The last failed run.",
            |totals| seconds(totals.last_failure),
        )
    }

    fn by_type<M: EncodeMetric + TypedMetric>(
        &self,
        encoder: &mut DescriptorEncoder,
        name: &str,
        help: &str,
        metric: impl Fn(&Totals) -> Option<M>,
    ) -> fmt::Result {
        self.family(encoder, name, help, |app| {
            totals_of(app)
                .filter_map(|totals| Some((Some(("type", &*totals.task_type)), metric(totals)?)))
                .collect()
        })
    }
}

fn totals_of(app: &AppSnapshot) -> impl Iterator<Item = &Totals> {
    app.stats.totals.iter().flat_map(|totals| totals.values())
}

struct Durations(Totals);

impl TypedMetric for Durations {
    const TYPE: MetricType = MetricType::Histogram;
}

impl EncodeMetric for Durations {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let Totals { timed, total_millis, buckets, .. } = &self.0;
        let longer = (f64::INFINITY, timed.saturating_sub(buckets.iter().sum()));
        let buckets = HISTOGRAM_BUCKETS.into_iter().zip(buckets.iter().copied()).chain([longer]);
        let buckets: Vec<_> = buckets.collect();
        let sum = *total_millis as f64 / 1000.0;
        encoder.encode_histogram::<NoLabelSet>(sum, *timed, &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        Self::TYPE
    }
}
