//! Finds the keys and values of JSON by their positions, so that the rest stays as it was written.

use std::borrow::Cow;
use std::ops::Range;

use serde::de::IgnoredAny;

use super::text;

const PUNCTUATION: &str = "{}[],: \t\r\n";

/// Whether it is JSON, or the start of an object or an array.
pub(super) fn is_valid_so_far(text: &str) -> bool {
    let is_cut = |error: serde_json::Error| {
        // A number that ends after its sign or point is reported as invalid.
        let is_at_end = error.is_eof() || error.column() >= text.len();
        is_at_end && text.trim_start().starts_with(['{', '['])
    };
    serde_json::from_str::<IgnoredAny>(text).map_or_else(is_cut, |_| true)
}

/// A string with its quotes, a number, a boolean or null.
pub(super) struct Token {
    pub span: Range<usize>,
    pub is_key: bool,
}

/// It also takes JSON that was cut short.
pub(super) struct Tokens<'a> {
    json: &'a str,
    position: usize,
}

impl<'a> Tokens<'a> {
    pub fn of(json: &'a str) -> Self {
        Self { json, position: 0 }
    }

    /// Passes the value of the key that was returned last, and returns where it is.
    pub fn skip_value(&mut self) -> Range<usize> {
        let value = self.json[self.position..].trim_start_matches([':', ' ', '\t', '\r', '\n']);
        let start = self.json.len() - value.len();
        self.position = start + length_of_value(value);
        start..self.position
    }
}

impl Iterator for Tokens<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        let start =
            self.position + self.json[self.position..].find(|c| !PUNCTUATION.contains(c))?;
        self.position = start + length_of_value(&self.json[start..]);
        let is_key = self.json[self.position..].trim_start().starts_with(':');
        Some(Token { span: start..self.position, is_key })
    }
}

fn length_of_value(json: &str) -> usize {
    match json.starts_with(['"', '{', '[']) {
        true => text::length_of_enclosed(json, |_| false),
        false => json.find(|c| PUNCTUATION.contains(c)).unwrap_or(json.len()),
    }
}

/// A token's text. A string with an invalid escape is taken as it was written.
pub(super) fn unquoted(token: &str) -> Cow<'_, str> {
    serde_json::from_str(token).map_or(token.trim_matches('"').into(), Cow::Owned)
}

pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Spells `text` as it stands inside a string of Python's `json.dumps`.
pub(super) fn ascii_escaped(text: &str) -> String {
    let escape = |c: char| match c.is_ascii() {
        true => c.to_string(),
        false => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    };
    escaped(text).chars().map(escape).collect()
}

pub(super) fn escaped(text: &str) -> String {
    let quoted = quoted(text);
    quoted[1..quoted.len() - 1].to_owned()
}
