//! The JSON forms of a type's limits.

use std::fmt;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use taskbell_core::control::limit::Limit;
use taskbell_core::operation::{LimitChange, present};
use taskbell_core::rate::Rate;
use utoipa::ToSchema;

use crate::admin::{ApiError, Result};

/// A limit that is left out stays as it is, and `null` removes one.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LimitBody {
    /// The most runs at once.
    #[serde(deserialize_with = "present")]
    pub runs: Option<Option<u32>>,
    /// The most starts in any period, such as `50/s`, `600/m` or `1000/h`.
    #[serde(deserialize_with = "present")]
    pub rate: Option<Option<String>>,
    /// Like `runs`, for each group by itself.
    #[serde(deserialize_with = "present")]
    pub runs_per_group: Option<Option<u32>>,
    /// Like `rate`, for each group by itself.
    #[serde(deserialize_with = "present")]
    pub rate_per_group: Option<Option<String>>,
}

impl LimitBody {
    pub fn change(self) -> Result<LimitChange> {
        let rate = |field, given: Option<Option<String>>| {
            let parsed = given.map(|text| text.map(|text| text.parse::<Rate>()).transpose());
            parsed.transpose().map_err(|cause| ApiError::invalid(field, cause))
        };
        let change = LimitChange {
            runs: self.runs,
            rate: rate("rate", self.rate)?,
            runs_per_group: self.runs_per_group,
            rate_per_group: rate("rate_per_group", self.rate_per_group)?,
        };
        if change == LimitChange::default() {
            let cause = "give runs, rate, runs_per_group or rate_per_group";
            return Err(ApiError::Malformed(cause.into()));
        }
        Ok(change)
    }
}

/// All limits of a type. Those that it does not have are left out.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LimitsView {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub rate: Option<Rate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs_per_group: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub rate_per_group: Option<Rate>,
}

impl LimitsView {
    pub const KEYS: [&str; 4] = ["runs", "rate", "runs_per_group", "rate_per_group"];

    /// The values as text, in the order of [`Self::KEYS`].
    pub fn texts(&self) -> [Option<String>; 4] {
        [
            self.runs.map(|runs| runs.to_string()),
            self.rate.map(String::from),
            self.runs_per_group.map(|runs| runs.to_string()),
            self.rate_per_group.map(String::from),
        ]
    }
}

/// Such as `20, 50/s, 5 per group`, or `-` for none.
impl fmt::Display for LimitsView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.texts().into_iter().zip(["", "", " per group", " per group"]);
        let parts = Vec::from_iter(parts.filter_map(|(text, scope)| Some(text? + scope)));
        f.write_str(&if parts.is_empty() { "-".into() } else { parts.join(", ") })
    }
}

impl From<Limit> for LimitsView {
    fn from(Limit { runs, rate, runs_per_group, rate_per_group }: Limit) -> Self {
        Self { runs, rate, runs_per_group, rate_per_group }
    }
}

/// All limits of a type, in a set of definitions. A number is short for `runs` alone.
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
#[serde(untagged)]
pub enum LimitEntry {
    Runs(u32),
    All(LimitsView),
}

/// An untagged enum would lose the cause of a bad value.
impl<'de> Deserialize<'de> for LimitEntry {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        let entry = match Value::deserialize(from)? {
            all @ Value::Object(_) => serde_path_to_error::deserialize(all).map(Self::All),
            Value::String(text) => {
                let advice = r#"is not a number of runs; write a rate as { rate = "50/s" }"#;
                return Err(D::Error::custom(format!("{text:?} {advice}")));
            }
            runs => serde_path_to_error::deserialize(runs).map(Self::Runs),
        };
        entry.map_err(D::Error::custom)
    }
}

impl From<Limit> for LimitEntry {
    fn from(limit: Limit) -> Self {
        let only_runs = limit.runs.filter(|runs| limit == Limit::runs(*runs));
        only_runs.map_or(Self::All(limit.into()), Self::Runs)
    }
}

impl From<LimitEntry> for Limit {
    fn from(entry: LimitEntry) -> Self {
        match entry {
            LimitEntry::Runs(runs) => Self::runs(runs),
            LimitEntry::All(LimitsView { runs, rate, runs_per_group, rate_per_group }) => {
                Self { runs, rate, runs_per_group, rate_per_group }
            }
        }
    }
}
