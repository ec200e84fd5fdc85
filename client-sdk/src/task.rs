//! The trait that ties a Rust type to a task type.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The data of one type of task, which is stored as JSON in `dataMap`.
///
/// Rows outlive releases, so give new fields a `#[serde(default)]`.
pub trait Task: Serialize + DeserializeOwned + Send + 'static {
    /// The value of the row's `type`. It is explicit, so renaming the Rust type strands no rows.
    const TYPE: &'static str;
}
