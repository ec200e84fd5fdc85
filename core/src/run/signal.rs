//! Signals: messages to a task, which its run takes by name.

use jiff::Timestamp;

use super::step::check_name;
use crate::limits::ID_CHARS;
use crate::task::definition::check_id_is_unambiguous;
use crate::task::{Invalid, check_length, valid_json};

/// A signal to send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewSignal {
    pub task_id: String,
    pub name: String,
    /// JSON.
    pub data: Option<String>,
}

impl NewSignal {
    pub fn check(&self) -> Result<(), Invalid> {
        check_length("id", Some(&self.task_id), ID_CHARS)?;
        check_id_is_unambiguous(&self.task_id)?;
        check_name(&self.name).map_err(|cause| Invalid::new("name", cause))?;
        valid_json("data", &self.data).map(drop)
    }
}

/// A row of `TaskSignal`. Its data is not validated, because anyone with SQL access may have
/// written it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signal {
    pub id: u64,
    pub name: String,
    pub data: Option<String>,
    pub sent_at: Timestamp,
}
