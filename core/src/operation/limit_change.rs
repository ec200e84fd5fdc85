//! A change to some of a type's limits.

use serde::{Deserialize, Deserializer, Serialize};

use crate::control::limit::Limit;
use crate::rate::Rate;

/// For each limit, `None` keeps it and `Some(None)` removes it. In JSON, those are a missing key and
/// `null`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LimitChange {
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub runs: Option<Option<u32>>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub rate: Option<Option<Rate>>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub runs_per_group: Option<Option<u32>>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub rate_per_group: Option<Option<Rate>>,
}

/// Tells `null` from a missing key.
pub fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(from).map(Some)
}

impl LimitChange {
    pub fn only_runs(runs: Option<u32>) -> Self {
        Self { runs: Some(runs), ..Self::default() }
    }

    /// The change that leaves exactly these limits.
    pub fn to(limit: Limit) -> Self {
        Self {
            runs: Some(limit.runs),
            rate: Some(limit.rate),
            runs_per_group: Some(limit.runs_per_group),
            rate_per_group: Some(limit.rate_per_group),
        }
    }

    pub fn applied_to(self, old: Limit) -> Limit {
        Limit {
            runs: self.runs.unwrap_or(old.runs),
            rate: self.rate.unwrap_or(old.rate),
            runs_per_group: self.runs_per_group.unwrap_or(old.runs_per_group),
            rate_per_group: self.rate_per_group.unwrap_or(old.rate_per_group),
        }
    }
}
