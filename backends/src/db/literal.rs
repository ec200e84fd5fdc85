//! Values written into a statement's text. A prepared statement has a fixed number of parameters,
//! so scripts and statements that write many rows use these instead.

use std::fmt::Write;

use super::Db;
use super::sql::Sql;
use super::value::{Encode, Value};

impl Db<'_> {
    pub fn literal(&self, value: impl Encode) -> String {
        let mut sql = String::new();
        self.push_literal(&mut sql, &value.encode());
        sql
    }

    /// Returns a statement as text for a script. Every `?` in it must be a placeholder.
    pub fn with_literals(&self, Sql { text, parameters }: Sql) -> String {
        let mut parts = text.split('?');
        let mut sql = parts.next().unwrap_or_default().to_owned();
        for (value, part) in parameters.iter().zip(parts) {
            self.push_literal(&mut sql, value);
            sql.push_str(part);
        }
        sql
    }

    /// Returns a literal for text that was read from the database and may not be UTF-8.
    #[cfg(feature = "scheduler")]
    pub fn text_literal(&self, text: &[u8]) -> String {
        let mut sql = String::new();
        self.push_text(&mut sql, text);
        sql
    }

    pub(super) fn push_literal(&self, sql: &mut String, value: &Value) {
        match value {
            Value::Null(_) => sql.push_str("NULL"),
            Value::Int(number) => _ = write!(sql, "{number}"),
            Value::Bool(flag) => sql.push_str(self.engine.bool_literal(*flag)),
            Value::Text(text) => self.push_text(sql, text.as_bytes()),
            Value::Time(time) => self.engine.push_time_literal(sql, time),
        }
    }

    fn push_text(&self, sql: &mut String, text: &[u8]) {
        match plain_text(text) {
            Some(plain) => sql.extend(["'", plain, "'"]),
            None => sql.push_str(&self.engine.escaped_text(text)),
        }
    }
}

/// Returns the text if it can be put between quotes without escaping.
pub(super) fn plain_text(text: &[u8]) -> Option<&str> {
    let is_safe = |byte: &u8| matches!(byte, b' '..=b'~') && !matches!(byte, b'\'' | b'\\');
    str::from_utf8(text).ok().filter(|_| text.iter().all(is_safe))
}
