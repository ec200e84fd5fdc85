//! What a search of the history asks for.

use jiff::Timestamp;
use taskbell_core::name::Name;
use taskbell_core::run::history::Outcome;

use super::terms::{Terms, containing, like};
use crate::db::Db;
use crate::db::batch::listed;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HistoryFilter {
    pub task: Option<String>,
    /// A part of the id. A deleted task is found only by the start of its id.
    pub search: Option<String>,
    pub task_type: Option<Name>,
    /// Matches any of these outcomes. An empty list matches all.
    pub outcomes: Vec<Outcome>,
    /// Leaves out the attempts that were retried.
    pub only_final: bool,
    /// A part of the worker's id.
    pub worker: Option<String>,
    /// A part of the error, in which `*` stands for any text.
    pub error: Option<String>,
    /// It ended at or after this time.
    pub since: Option<Timestamp>,
    /// It started before this time.
    pub started_before: Option<Timestamp>,
    pub ended_before: Option<Timestamp>,
}

impl HistoryFilter {
    /// The terms on columns that the history and its summary share.
    pub(super) fn shared_terms<'a, 'db>(&self, db: &'a Db<'db>) -> Terms<'a, 'db> {
        let outcomes = listed(&self.outcomes, |outcome| db.literal(outcome));
        Terms::new(db)
            .and("h.type = ?", self.task_type.as_ref())
            .when(!self.outcomes.is_empty(), &format!("h.outcome IN ({outcomes})"))
            .and(&like(db, "h.worker"), self.worker.as_deref().map(containing))
    }
}
