//! Who may do what: roles, the role that each operation needs, and credentials.

pub mod credentials;
pub mod sso;

use std::collections::BTreeMap;

use taskbell_core::operation::Operation;
use taskbell_core::words;

words! {
    /// Each role includes the permissions of the roles before it.
    #[derive(PartialOrd, Ord)]
    pub enum Role {
        Viewer = "viewer",
        Operator = "operator",
        Admin = "admin",
    }
}

impl Role {
    /// An operator may do whatever another operation can undo. Deleting a task, and changing how
    /// the whole app runs, need an admin.
    pub fn needed_for(operation: &Operation) -> Self {
        use Operation::*;
        match operation {
            Pause { .. }
            | Resume { .. }
            | RunNow { .. }
            | Retry { .. }
            | Cancel { .. }
            | Rerun { .. }
            | Signal { .. }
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

/// The roles of an account or a group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roles {
    /// The role in every app that `by_app` does not list.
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

    pub fn is_empty(&self) -> bool {
        self.elsewhere.is_none() && self.by_app.is_empty()
    }

    /// The higher of the two roles in each app.
    pub fn highest(&self, other: &Self) -> Self {
        let in_app = |app: &String| Some((app.clone(), self.in_app(app).max(other.in_app(app))?));
        Self {
            elsewhere: self.elsewhere.max(other.elsewhere),
            by_app: self.by_app.keys().chain(other.by_app.keys()).filter_map(in_app).collect(),
        }
    }
}

/// An authenticated user, API token, or person from single sign-on.
#[derive(Clone, Debug)]
pub struct Caller {
    /// The name that the audit trail records.
    pub actor: String,
    pub roles: Roles,
}
