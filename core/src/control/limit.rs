//! The limits of one task type.

use serde::{Deserialize, Serialize};

use crate::rate::Rate;
use crate::task::Invalid;

/// How many runs of a type may run at once, and how often they may start. Each limit holds across
/// all workers of the app. `None` means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limit {
    /// The most runs at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs: Option<u32>,
    /// The most starts in any period.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<Rate>,
    /// The most runs at once for each `groupId`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs_per_group: Option<u32>,
    /// The most starts in any period for each `groupId`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_per_group: Option<Rate>,
}

impl Limit {
    /// Limits only the runs at once.
    pub fn runs(runs: u32) -> Self {
        Self { runs: Some(runs), ..Self::default() }
    }

    /// Whether it limits nothing.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    #[doc(hidden)]
    pub fn has_rate(&self) -> bool {
        self.rate.is_some() || self.rate_per_group.is_some()
    }

    #[doc(hidden)]
    pub fn check(&self) -> Result<(), Invalid> {
        for (key, runs) in [("runs", self.runs), ("runs_per_group", self.runs_per_group)] {
            if runs == Some(0) {
                return Err(Invalid::new(key, "must be at least 1; a hold stops a type"));
            }
        }
        Ok(())
    }
}
