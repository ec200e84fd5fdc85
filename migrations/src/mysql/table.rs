//! A table as the information schema describes it.

use super::column::Column;
use crate::catalog::TASK;

pub struct ExistingTable {
    /// Empty for a view.
    pub engine: String,
    pub collation: String,
    pub comment: String,
    pub columns: Vec<Column>,
    /// Pairs of an index's name and one of its columns, in index order.
    pub key_parts: Vec<(String, String)>,
}

impl ExistingTable {
    /// Whether the table's comment marks it as Taskbell's.
    pub fn is_marked(&self) -> bool {
        self.comment.starts_with("Taskbell:")
    }

    pub fn has_all(&self, names: &[&str]) -> bool {
        names.iter().all(|name| self.column(name).is_some())
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name))
    }

    /// Returns an index's columns, separated by commas. It is empty if there is no such index.
    pub fn key(&self, index: &str) -> String {
        let parts = self.key_parts.iter().filter(|(name, _)| name.eq_ignore_ascii_case(index));
        parts.map(|(_, column)| column.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// Whether this table, whose name is in lower case, appears to be Taskbell's table `name`.
    pub fn resembles(&self, name: &str) -> bool {
        match name {
            TASK => self.has_all(&["nextTriggerTime", "mutexId", "canaryVersion"]),
            _ => self.is_marked(),
        }
    }
}
