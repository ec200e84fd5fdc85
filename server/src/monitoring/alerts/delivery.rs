//! A message, whom it is for, and what came of sending it.

use std::time::Duration;

use super::state::Alert;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// These have ended.
    pub is_recovery: bool,
    /// The gravest first.
    pub alerts: Vec<Alert>,
    pub recipients: Recipients,
}

/// Of a mail channel's addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Recipients {
    AllBut(Vec<String>),
    Only(Vec<String>),
}

impl Recipients {
    pub const ALL: Self = Self::AllBut(Vec::new());

    pub fn include(&self, address: &str) -> bool {
        match self {
            Self::AllBut(others) => others.iter().all(|it| it != address),
            Self::Only(listed) => listed.iter().any(|it| it == address),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delivery {
    Sent {
        /// How many of the alerts it had room for. The rest go in the next message.
        alerts: usize,
        /// The recipients that are to be tried again.
        deferred: Vec<String>,
    },
    Failed,
    /// The receiver's rate limit allows no message for this long.
    Postponed(Duration),
}
