//! Builds the WHERE clause of a search.

use crate::db::Db;
use crate::db::value::Encode;

/// Conditions that must all hold. Their values are literals, so that a clause can be used several
/// times in one statement.
#[derive(Clone)]
pub(super) struct Terms<'a, 'db> {
    db: &'a Db<'db>,
    terms: Vec<String>,
}

impl<'a, 'db> Terms<'a, 'db> {
    pub fn new(db: &'a Db<'db>) -> Self {
        Self { db, terms: Vec::new() }
    }

    pub fn when(mut self, applies: bool, term: &str) -> Self {
        self.terms.extend(applies.then(|| format!("({term})")));
        self
    }

    /// Puts the value in place of each `?`. Leaves the term out if there is no value.
    pub fn and(self, term: &str, value: Option<impl Encode>) -> Self {
        let Some(value) = value else { return self };
        let term = term.replace('?', &self.db.literal(value));
        self.when(true, &term)
    }

    pub fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    pub fn sql(&self) -> String {
        if self.is_empty() { "1 = 1".into() } else { self.terms.join(" AND ") }
    }
}

/// A term for [`Terms::and`] that ignores case. The database lowercases both sides, because SQLite
/// lowercases fewer letters than Rust.
pub(super) fn like(db: &Db<'_>, expression: &str) -> String {
    like_lower_case(db, &db.engine.lower_case(expression))
}

/// The same for text that is in lower case already.
pub(super) fn like_lower_case(db: &Db<'_>, expression: &str) -> String {
    let pattern = db.engine.searchable(&db.engine.lower_case("?"));
    format!("{} LIKE {pattern} ESCAPE '!'", db.engine.searchable(expression))
}

/// A term for [`Terms::and`] that compares `typeKey` or `canaryKey` with a name in any case.
pub(super) fn has_name(db: &Db<'_>, column: &str) -> String {
    format!("{column} = {}", db.engine.lower_case("?"))
}

/// The pattern for [`like`] that matches any text which contains `part`.
pub(super) fn containing(part: &str) -> String {
    format!("%{}%", part.replace('!', "!!").replace('%', "!%").replace('_', "!_"))
}
