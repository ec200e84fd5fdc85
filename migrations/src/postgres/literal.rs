//! Values and names as SQL text. No session setting can change their meaning.

use std::fmt::Write;

use crate::driver::Value;

/// PostgreSQL's text cannot hold NUL, so this takes its place.
pub const NUL_REPLACEMENT: char = char::REPLACEMENT_CHARACTER;

pub fn push_text(sql: &mut String, text: &str) {
    sql.push_str(if text.contains('\\') { "E'" } else { "'" });
    for piece in text.split_inclusive(['\'', '\\', '\0']) {
        match piece.strip_suffix('\0') {
            Some(before) => _ = write!(sql, "{before}{NUL_REPLACEMENT}"),
            None if piece.ends_with(['\'', '\\']) => sql.extend([piece, &piece[piece.len() - 1..]]),
            None => sql.push_str(piece),
        }
    }
    sql.push('\'');
}

pub fn text(text: &str) -> String {
    let mut sql = String::new();
    push_text(&mut sql, text);
    sql
}

/// `time` is in UTC.
pub fn push_time(sql: &mut String, time: &str) {
    sql.push_str("timestamptz ");
    push_text(sql, &[time, "+00"].concat());
}

/// Quotes a name. The result has no character that a driver could take for a placeholder.
pub fn identifier(name: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "_-".contains(c);
    if name.chars().all(is_plain) {
        return format!("\"{name}\"");
    }
    let escape = |c: char| if is_plain(c) { c.into() } else { format!("\\+{:06X}", c as u32) };
    format!("U&\"{}\"", name.chars().map(escape).collect::<String>())
}

/// Puts the next value in place of each `?` outside quotes.
pub fn with_values(sql: String, values: &[Value]) -> String {
    if values.is_empty() {
        return sql;
    }
    let mut values = values.iter();
    let mut result = String::with_capacity(sql.len());
    let mut is_quoted = false;
    for piece in sql.split_inclusive(['\'', '?']) {
        is_quoted ^= piece.ends_with('\'');
        let placeholder = piece.strip_suffix('?').filter(|_| !is_quoted);
        match placeholder.and_then(|before| Some((before, values.next()?))) {
            Some((before, value)) => {
                result.push_str(before);
                push_value(&mut result, value);
            }
            None => result.push_str(piece),
        }
    }
    result
}

pub fn push_value(sql: &mut String, value: &Value) {
    match value {
        Value::Null(_) => sql.push_str("NULL"),
        Value::Int(number) => _ = write!(sql, "{}", (*number).min(i64::MAX.into())),
        Value::Bool(flag) => _ = write!(sql, "{flag}"),
        Value::Text(text) => push_text(sql, text),
        Value::Time(time) => push_time(sql, time),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_placeholders_outside_quotes_take_values() {
        let values = [Value::Text("a'?\\\0".into()), Value::Int(7)];
        let sql = with_values(format!("SELECT {}, ?, ?", text("\\'?")), &values);
        assert_eq!(sql, "SELECT E'\\\\''?', E'a''?\\\\\u{fffd}', 7");
    }

    #[test]
    fn a_name_has_no_placeholder() {
        assert_eq!(identifier("Jobs_2"), "\"Jobs_2\"");
        assert_eq!(identifier("a?\""), r#"U&"a\+00003F\+000022""#);
    }
}
