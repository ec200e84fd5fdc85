//! Hides the values under the keys that an app names in its `redact` setting.
//!
//! A value is found in two ways: by the key in front of it, and as a copy of what the task's data
//! has under such a key. The second catches an error such as "card 6222… was declined".

mod json;
mod keys;
mod lines;
mod records;
#[cfg(test)]
mod tests;
mod text;
mod values;

use std::ops::Range;

pub use self::keys::RedactedKeys;
pub use self::lines::LineRedactor;
use self::values::KnownValues;

/// Replaces each hidden value.
pub const MASK: &str = "***";

/// Hides values in text and in JSON. The default hides nothing.
#[derive(Clone, Default)]
pub struct Redactor {
    keys: RedactedKeys,
    values: Option<KnownValues>,
}

impl Redactor {
    /// `sources` is JSON, such as a task's data. Its values under `keys` are hidden wherever they
    /// appear.
    pub fn new<'a>(keys: &RedactedKeys, sources: impl IntoIterator<Item = &'a str>) -> Self {
        let by_key = Self { keys: keys.clone(), values: None };
        let mut found = Vec::new();
        for source in sources.into_iter().filter(|_| !keys.is_empty()) {
            by_key.hide_in_any(source, &mut found);
        }
        Self { values: KnownValues::of(&found), ..by_key }
    }

    pub fn hides_nothing(&self) -> bool {
        self.keys.is_empty()
    }

    /// For an error or a log.
    pub fn text(&self, text: &str) -> String {
        self.hide_in_text(text, true, &mut Vec::new())
    }

    /// Valid JSON stays valid, and keeps its layout. It may be cut short, and anything else is taken
    /// as text.
    pub fn json(&self, json: &str) -> String {
        self.hide_in_any(json, &mut Vec::new())
    }

    pub fn hide_text(&self, text: &mut String) {
        if !self.hides_nothing() {
            *text = self.text(text);
        }
    }

    pub fn hide_json(&self, json: &mut String) {
        if !self.hides_nothing() {
            *json = self.json(json);
        }
    }

    /// Adds each value that follows a key to `found`.
    fn hide_in_any(&self, text: &str, found: &mut Vec<String>) -> String {
        if !json::is_valid_so_far(text) {
            return self.hide_in_text(text, true, found);
        }
        let mut edits = Vec::new();
        let mut tokens = json::Tokens::of(text);
        while let Some(token) = tokens.next() {
            let written = &text[token.span.clone()];
            let value = json::unquoted(written);
            if token.is_key && self.keys.is_at_end_of(&value) {
                let span = tokens.skip_value();
                found.push(text[span.clone()].to_owned());
                edits.push((span, json::quoted(MASK)));
                continue;
            }
            // A string may hold more JSON, a query or a command line. Each level is shorter, so the
            // recursion ends.
            let hidden = match value.trim_start().starts_with(['{', '[']) {
                true if value.len() < written.len() => self.hide_in_any(&value, found),
                _ => self.hide_in_text(&value, token.span.end == text.len(), found),
            };
            if hidden != value {
                edits.push((token.span, json::quoted(&hidden)));
            }
        }
        edited(text, edits)
    }

    fn hide_in_text(&self, text: &str, may_be_cut: bool, found: &mut Vec<String>) -> String {
        let mut spans = text::values_after_keys(&self.keys, text);
        found.extend(spans.iter().map(|span| text[span.clone()].to_owned()));
        if let Some(values) = &self.values {
            spans.extend(values.copies_in(text));
            spans.extend(may_be_cut.then(|| values.cut_copy_in(text)).flatten());
        }
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|next, last| {
            let overlaps = next.start <= last.end;
            last.end = if overlaps { last.end.max(next.end) } else { last.end };
            overlaps
        });
        edited(text, spans.into_iter().map(|span| (span, MASK.to_owned())))
    }
}

/// The edits are in order, and do not overlap.
fn edited(text: &str, edits: impl IntoIterator<Item = (Range<usize>, String)>) -> String {
    let mut result = String::with_capacity(text.len());
    let mut copied = 0;
    for (span, replacement) in edits {
        result.extend([&text[copied..span.start], &replacement]);
        copied = span.end;
    }
    result + &text[copied..]
}
