//! Values written into a statement. A prepared statement has a fixed number of parameters, so
//! those that write many rows cannot be prepared; see `batch`.

use std::fmt::Write;

use serde_json::Value;

use super::engine::Engine;

/// A text with any byte that could matter to a parser is left to the engine.
pub(crate) fn push_text(sql: &mut String, text: &[u8], engine: &dyn Engine) {
    match str::from_utf8(text) {
        Ok(plain) if text.iter().all(is_inert) => sql.extend(["'", plain, "'"]),
        _ => sql.push_str(&engine.odd_text(text)),
    }
}

pub(crate) fn text(text: &[u8], engine: &dyn Engine) -> String {
    let mut sql = String::new();
    push_text(&mut sql, text, engine);
    sql
}

pub(crate) fn push(sql: &mut String, value: &Value, engine: &dyn Engine) {
    match value {
        Value::Null => sql.push_str("NULL"),
        Value::Number(_) | Value::Bool(_) => _ = write!(sql, "{value}"),
        Value::String(text) => push_text(sql, text.as_bytes(), engine),
        json => push_text(sql, json.to_string().as_bytes(), engine),
    }
}

fn is_inert(byte: &u8) -> bool {
    matches!(byte, b' '..=b'~') && !matches!(byte, b'\'' | b'\\')
}
