//! A statement with its parameters.

use super::value::{Encode, Value};

/// A column and the value to write to it. Make one with [`set`].
pub type Assignment = (&'static str, Value);

pub fn set(column: &'static str, value: impl Encode) -> Assignment {
    (column, value.encode())
}

/// Each `?` in the text, outside quotes, stands for the next parameter.
pub struct Sql {
    pub(super) text: String,
    pub(super) parameters: Vec<Value>,
}

impl Sql {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), parameters: Vec::new() }
    }

    /// An INSERT of one row.
    pub fn insert(table: &str, row: impl IntoIterator<Item = Assignment>) -> Self {
        let (columns, parameters): (Vec<_>, Vec<_>) = row.into_iter().unzip();
        let placeholders = vec!["?"; columns.len()].join(", ");
        let text = format!("INSERT INTO {table} ({}) VALUES ({placeholders})", columns.join(", "));
        Self { text, parameters }
    }

    /// The start of an UPDATE. Add its WHERE clause with [`then`](Self::then).
    pub fn update(table: &str, assignments: impl IntoIterator<Item = Assignment>) -> Self {
        let (columns, parameters): (Vec<_>, Vec<_>) = assignments.into_iter().unzip();
        Self { text: format!("UPDATE {table} SET {} = ?", columns.join(" = ?, ")), parameters }
    }

    /// Appends to the statement's text.
    pub fn then(mut self, text: &str) -> Self {
        self.text.push_str(text);
        self
    }

    /// Supplies the value of the next `?`.
    pub fn bind(mut self, value: impl Encode) -> Self {
        self.parameters.push(value.encode());
        self
    }
}
