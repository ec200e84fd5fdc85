//! Durations counted in bins that widen as they rise, so that percentiles survive merging.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A bin keeps this many leading bits of the milliseconds, so its middle is within 1/16 of the true
/// value.
const KEPT_BITS: u32 = 4;

/// Counts by the middle of their bin, in milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Histogram(BTreeMap<u64, u64>);

impl Histogram {
    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(bin, count)| *self.0.entry(*bin).or_default() += count);
    }

    pub fn count(&self) -> u64 {
        self.0.values().sum()
    }

    /// `percent` is from 0 to 100.
    pub fn percentile(&self, percent: f64) -> Option<Duration> {
        let rank = (self.count() as f64 * percent.min(100.0) / 100.0).ceil() as u64;
        let mut passed = 0;
        let found = self.0.iter().find(|(_, count)| {
            passed += **count;
            passed >= rank
        });
        found.map(|(millis, _)| Duration::from_millis(*millis))
    }
}

impl FromIterator<Duration> for Histogram {
    fn from_iter<I: IntoIterator<Item = Duration>>(durations: I) -> Self {
        let mut bins = BTreeMap::new();
        for millis in durations.into_iter().map(|duration| duration.as_millis() as u64) {
            let width = 1 << (u64::BITS - millis.leading_zeros()).saturating_sub(KEPT_BITS);
            *bins.entry(millis - millis % width + width / 2).or_default() += 1;
        }
        Self(bins)
    }
}
