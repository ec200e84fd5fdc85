//! An issue, as one channel is notified of it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use taskbell_core::admin::issue::{Issue, Kind};

/// An issue with its text in a channel's language. It is stored as JSON in `TaskMemo`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alert {
    pub kind: Kind,
    pub subject: String,
    /// None for a service that all apps use.
    pub app: Option<String>,
    pub task_type: Option<String>,
    pub tasks: Vec<String>,
    pub count: u64,
    pub happened_at: Option<Timestamp>,
    pub text: String,
}

impl Alert {
    pub fn new(app: Option<&str>, issue: &Issue, text: String) -> Self {
        Self {
            kind: issue.kind,
            subject: issue.subject.clone(),
            app: app.map(str::to_owned),
            task_type: issue.task_type.as_ref().map(ToString::to_string),
            tasks: issue.tasks.clone(),
            count: issue.count,
            happened_at: issue.happened_at,
            text,
        }
    }

    /// Identifies the issue across checks.
    pub(super) fn key(&self) -> String {
        [self.kind.as_str(), self.app.as_deref().unwrap_or_default(), &self.subject].join("\n")
    }

    /// Whether this is worth another message. A new failure or invalid row is, but a longer queue
    /// is not.
    pub(super) fn has_grown_since(&self, earlier: &Self) -> bool {
        // When rows are fixed, other rows become the examples. That is not a new problem.
        let has_others =
            self.count == earlier.count && self.tasks.iter().any(|id| !earlier.tasks.contains(id));
        self.happened_at > earlier.happened_at
            || (self.kind == Kind::Invalid && (self.count > earlier.count || has_others))
    }
}
