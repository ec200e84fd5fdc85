//! Finds copies of the values that a task's data has under the keys.

use std::ops::Range;

use aho_corasick::AhoCorasick;

use super::MASK;
use super::json::{Tokens, ascii_escaped, escaped, unquoted};

/// A shorter value, such as a month, would match too much else.
const MIN_VALUE_BYTES: usize = 3;
/// A shorter value is hidden only as a whole word.
const MIN_INFIX_BYTES: usize = 6;
/// How much of a value a text must end in, to count as cut in the middle of it.
const MIN_CUT_BYTES: usize = 4;

#[derive(Clone)]
pub(super) struct KnownValues {
    sorted: Vec<String>,
    finder: AhoCorasick,
}

impl KnownValues {
    /// Each of `found` is JSON or plain text. Returns `None` if they hold nothing to look for.
    pub fn of(found: &[String]) -> Option<Self> {
        let mut sorted: Vec<_> = found.iter().flat_map(|value| spellings(value)).collect();
        sorted.retain(|value| value.len() >= MIN_VALUE_BYTES && value != MASK);
        sorted.sort();
        sorted.dedup();
        sorted.first()?;
        let finder = AhoCorasick::new(&sorted).expect("a task's data is small enough");
        Some(Self { sorted, finder })
    }

    /// They may overlap.
    pub fn copies_in(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let is_in_word = |c: char| c.is_ascii_alphanumeric();
        let copies = self.finder.find_overlapping_iter(text).map(|copy| copy.range());
        copies.filter(move |span| {
            span.len() >= MIN_INFIX_BYTES
                || !(text[..span.start].ends_with(is_in_word)
                    || text[span.end..].starts_with(is_in_word))
        })
    }

    /// Finds the start of a value at the end of an excerpt.
    pub fn cut_copy_in(&self, text: &str) -> Option<Range<usize>> {
        let text = text.trim_end_matches('…');
        let begins_value = |end: &str| {
            let next = self.sorted.partition_point(|value| value.as_str() <= end);
            self.sorted.get(next).is_some_and(|value| value.starts_with(end))
        };
        let first = text.len().saturating_sub(self.finder.max_pattern_len());
        let mut starts = first..=text.len().checked_sub(MIN_CUT_BYTES)?;
        starts
            .find(|start| text.get(*start..).is_some_and(begins_value))
            .map(|start| start..text.len())
    }
}

/// The ways in which the strings and numbers in `value` may appear in a log.
fn spellings(value: &str) -> Vec<String> {
    let parts: Vec<_> = match value.starts_with(['"', '{', '[']) {
        true => Tokens::of(value).filter(|it| !it.is_key).map(|it| &value[it.span]).collect(),
        false => vec![value],
    };
    let mut spellings = Vec::new();
    for part in parts.into_iter().filter(|part| !["true", "false", "null"].contains(part)) {
        let text = unquoted(part);
        // A log may put a time in front of each line.
        spellings.extend(text.lines().map(|line| line.trim().to_owned()));
        if text.trim().len() >= MIN_VALUE_BYTES {
            spellings.extend([part.trim_matches('"').into(), escaped(&text), ascii_escaped(&text)]);
        }
    }
    spellings
}
