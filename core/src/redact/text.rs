//! Finds the value after a key in free text: `card=1`, `card: 1`, `"card": "1"` and `<card>1</card>`.

use std::ops::Range;

use super::RedactedKeys;

const SEPARATORS: [char; 4] = [':', '=', '：', '>'];
/// These end a value that has no quotes or brackets.
const DELIMITERS: &str = "\r\n,;&)]}\"'，；。";

/// Returns the positions in order. Brackets and elements may go on over indented lines, and no
/// further if they are never closed.
pub(super) fn values_after_keys(keys: &RedactedKeys, text: &str) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    let mut position = 0;
    while let Some((at, separator)) = text[position..].match_indices(SEPARATORS).next() {
        let name = text[..position + at].trim_end_matches([' ', '\t', '"', '\'', '\\', ']']);
        position += at + separator.len();
        let Some(before) = keys.start_of_last(name) else { continue };
        let rest = &text[position..];
        let value = match separator {
            ">" if before.ends_with('<') => 0..element_length(rest, &name[before.len()..]),
            ">" => continue,
            _ => value_in(rest),
        };
        let span = position + value.start..position + value.end;
        position = span.end;
        // Hiding is repeated on text that was stored hidden, and then cut.
        if !super::MASK.starts_with(&text[span.clone()]) {
            spans.push(span);
        }
    }
    spans
}

/// Whether a line ends at `at`, and the next one does not continue it.
fn is_last_line_break(text: &str, at: usize) -> bool {
    text.as_bytes()[at] == b'\n' && !text[at + 1..].starts_with([' ', '\t', '}', ']', ')', '<'])
}

fn element_length(content: &str, name: &str) -> usize {
    let end_tag = format!("</{name}");
    let mut marks = content.match_indices(['<', '\n']).map(|(at, _)| at);
    let end =
        marks.find(|at| content[*at..].starts_with(&end_tag) || is_last_line_break(content, *at));
    end.unwrap_or(content.len())
}

/// The value at the start of `text`, without its quotes.
fn value_in(text: &str) -> Range<usize> {
    let value = text.trim_start_matches([' ', '\t', '>']);
    let start = text.len() - value.len();
    // JSON inside a JSON string has backslashes before its quotes.
    let unescaped = value.trim_start_matches('\\');
    let backslashes = value.len() - unescaped.len();
    match unescaped.bytes().next() {
        Some(quote @ (b'"' | b'\'')) => {
            let start = start + backslashes + 1;
            start..start + quoted_length(&text[start..], quote, backslashes)
        }
        Some(b'{' | b'[' | b'(') if backslashes == 0 => start..start + length_of_block(value),
        _ => start..start + bare_length(value),
    }
}

/// The length up to a closing quote that has `escapes` backslashes, as the opening one had.
fn quoted_length(text: &str, quote: u8, escapes: usize) -> usize {
    let mut backslashes = 0;
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'\n' => return at,
            _ if byte == quote && backslashes % (2 * escapes + 2) == escapes => {
                return at - escapes;
            }
            b'\\' => backslashes += 1,
            _ => backslashes = 0,
        }
    }
    text.len()
}

fn length_of_block(text: &str) -> usize {
    length_of_enclosed(text, |at| is_last_line_break(text, at))
}

/// The length of the string or the brackets that `text` starts with, and of all that they hold.
pub(super) fn length_of_enclosed(text: &str, ends_early: impl Fn(usize) -> bool) -> usize {
    let mut depth = 0usize;
    let mut at = 0;
    while let Some(byte) = text.as_bytes().get(at).filter(|_| !ends_early(at)) {
        at += 1;
        match byte {
            b'\\' if text[at..].starts_with(['"', '\\']) => at += 1,
            b'"' => {
                at += quoted_length(&text[at..], b'"', 0);
                at += usize::from(text[at..].starts_with('"'));
            }
            b'{' | b'[' | b'(' => depth += 1,
            b'}' | b']' | b')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth == 0 {
            break;
        }
    }
    at
}

/// A value may have spaces, as a card number does, so it ends only at the next `name=`.
fn bare_length(text: &str) -> usize {
    let mut last_space = None;
    for (at, c) in text.char_indices() {
        match c {
            ' ' | '\t' => last_space = Some(at),
            '=' if last_space.is_some() => return last_space.unwrap_or(at),
            // Java prints an object as `Card(number=1)`.
            '(' | '[' | '{' if last_space.is_none() => return at + length_of_block(&text[at..]),
            _ if DELIMITERS.contains(c) => return text[..at].trim_end_matches(['\\', ' ']).len(),
            _ => {}
        }
    }
    text.len()
}
