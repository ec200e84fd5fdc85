//! Finds copies of the values that a task's data has under the keys.

use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::MASK;
use super::json::{Tokens, ascii_escaped, escaped, unquoted};

/// A shorter value, such as a month, would match too much else.
const MIN_VALUE_BYTES: usize = 3;
/// A shorter value is hidden only as a whole word.
const MIN_INFIX_BYTES: usize = 6;
/// Values are looked for in parts of this length, so that a copy which was cut is found too.
const PART_BYTES: usize = 8;
/// The parts of a longer value follow each other, instead of starting at every character.
const MAX_OVERLAPPED_BYTES: usize = 256;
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
        let mut values: Vec<_> = found.iter().flat_map(|value| spellings(value)).collect();
        values.retain(|value| value.len() >= MIN_VALUE_BYTES && value != MASK);
        let parts = BTreeSet::from_iter(values.iter().flat_map(|value| parts_of(value)));
        parts.first()?;
        // This kind is the quickest to build, and most are used only once.
        let finder =
            AhoCorasick::builder().kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(parts);
        values.sort();
        Some(Self { sorted: values, finder: finder.expect("a task's data is small enough") })
    }

    /// They may overlap.
    pub fn copies_in(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let copies = self.finder.find_overlapping_iter(text).map(|copy| copy.range());
        copies.filter(move |span| {
            span.len() >= MIN_INFIX_BYTES
                || !(continues_word(text[..span.start].chars().rev())
                    || continues_word(text[span.end..].chars()))
        })
    }

    /// Finds the start of a value at the end of an excerpt.
    pub fn cut_copy_in(&self, text: &str) -> Option<Range<usize>> {
        let text = text.trim_end_matches('…');
        let begins_value = |end: &str| {
            let next = self.sorted.partition_point(|value| value.as_str() <= end);
            self.sorted.get(next).is_some_and(|value| value.starts_with(end))
        };
        let first = text.len().saturating_sub(PART_BYTES);
        let mut starts = first..=text.len().checked_sub(MIN_CUT_BYTES)?;
        starts
            .find(|start| text.get(*start..).is_some_and(begins_value))
            .map(|start| start..text.len())
    }
}

/// A date or a time is one word, so that a card's year is not hidden in every line of a log.
fn continues_word(mut neighbours: impl Iterator<Item = char>) -> bool {
    match neighbours.next() {
        Some('-' | ':' | '.') => neighbours.next().is_some_and(|c| c.is_ascii_digit()),
        next => next.is_some_and(|c| c.is_ascii_alphanumeric()),
    }
}

fn parts_of(value: &str) -> impl Iterator<Item = &str> {
    let step = if value.len() > MAX_OVERLAPPED_BYTES { PART_BYTES } else { 1 };
    let last = value.len().saturating_sub(PART_BYTES);
    (0..last).step_by(step).chain([last]).map(|start| {
        &value[value.floor_char_boundary(start)
            ..value.ceil_char_boundary(value.len().min(start + PART_BYTES))]
    })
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
