//! One shard of an open round.

use serde::{Deserialize, Serialize};

/// Where a run is stored. A task has one open round at most, so this names one run at a time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunKey {
    pub task_id: String,
    pub shard: u32,
}
