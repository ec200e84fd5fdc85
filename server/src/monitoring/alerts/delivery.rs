//! A message, its recipients, and the result of sending it.

use std::time::Duration;

use super::alert::Alert;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// True if the alerts are resolved, and false if they are firing.
    pub is_recovery: bool,
    /// The most severe comes first.
    pub alerts: Vec<Alert>,
    pub recipients: Recipients,
}

/// Which of a mail channel's addresses a message is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Recipients {
    AllBut(Vec<String>),
    Only(Vec<String>),
}

impl Recipients {
    pub const ALL: Self = Self::AllBut(Vec::new());

    pub fn include(&self, address: &str) -> bool {
        match self {
            Self::AllBut(others) => others.iter().all(|other| other != address),
            Self::Only(listed) => listed.iter().any(|other| other == address),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delivery {
    Sent {
        /// How many of the alerts fit. The rest go in the next message.
        alerts: usize,
        /// The recipients that failed temporarily, and are to be retried.
        deferred: Vec<String>,
    },
    Failed,
    /// The receiver's rate limit allows no message for this long.
    Postponed(Duration),
}
