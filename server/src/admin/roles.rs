//! Who may do what.

use std::collections::BTreeMap;

use taskbell_core::control::operation::Operation;
use taskbell_core::words;

pub use super::sign_outs::list::SignOuts;

words! {
    /// Each may do all that the ones before it may.
    #[derive(PartialOrd, Ord)]
    pub enum Role {
        Viewer = "viewer",
        Operator = "operator",
        Admin = "admin",
    }
}

impl Role {
    /// An operator does what another operation can undo. Deleting, and deciding how the whole app
    /// runs, are an admin's.
    pub fn needed_for(operation: &Operation) -> Self {
        use Operation::*;
        match operation {
            Pause { .. }
            | Resume { .. }
            | RunNow { .. }
            | Cancel { .. }
            | Rerun { .. }
            | Backfill { .. }
            | SetShard { .. }
            | Hold { .. }
            | Release { .. }
            | SetWorker { .. }
            | SetHost { .. } => Self::Operator,
            Delete { .. }
            | SetLimit { .. }
            | SetCalendar { .. }
            | RollOut { .. }
            | EndRollout { .. }
            | SetVerdict { .. } => Self::Admin,
        }
    }
}

/// One account's roles.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roles {
    /// In each app that `by_app` does not name.
    pub elsewhere: Option<Role>,
    pub by_app: BTreeMap<String, Role>,
}

impl Roles {
    pub fn everywhere(role: Role) -> Self {
        Self { elsewhere: Some(role), by_app: BTreeMap::new() }
    }

    pub fn in_app(&self, app: &str) -> Option<Role> {
        self.by_app.get(app).copied().or(self.elsewhere)
    }
}
