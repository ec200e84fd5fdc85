//! The parts that all searches share: a WHERE clause builder and a page of results.

use std::str::FromStr;

use taskbell_core::task::Invalid;

use crate::db::sql::Sql;
use crate::store::Result;

/// A page of results, and the cursor of the next page.
#[derive(Clone, Debug)]
pub struct Page<Item, Cursor> {
    pub items: Vec<Item>,
    pub next: Option<Cursor>,
}

pub fn parse_cursor<Number: FromStr>(text: &str) -> Result<Number, Invalid> {
    text.parse().map_err(|_| Invalid::new("cursor", "is not a page's `next`"))
}

/// A WHERE clause, and its arguments.
#[derive(Default)]
pub(super) struct Terms(Vec<String>, Vec<String>);

impl Terms {
    pub fn always(mut self, term: String) -> Self {
        self.0.push(term);
        self
    }

    /// Leaves the term out if there is no value for its `?`.
    pub fn and(mut self, term: &str, value: Option<&str>) -> Self {
        let Some(value) = value else { return self };
        self.1.push(value.to_owned());
        self.always(term.to_owned())
    }

    pub fn clause(&self) -> String {
        if self.0.is_empty() { String::new() } else { format!("WHERE {}", self.0.join(" AND ")) }
    }

    pub fn bound(&self, statement: String) -> Sql {
        self.1.iter().cloned().fold(Sql::new(statement), Sql::bind)
    }
}
