//! Groups failures by their cause: the first line of the error, without its ids and numbers.

use std::collections::HashMap;

use crate::limits::truncate;
use crate::run::history::Entry;

const MAX_CHARS: usize = 160;

#[derive(Clone, Debug)]
pub struct Cause {
    /// A `*` stands for any text, as in the history's `error` filter.
    pub pattern: String,
    pub attempts: u64,
    pub latest: Entry,
}

/// Takes failures newest first, and returns the most frequent cause first.
pub fn by_cause(failures: Vec<Entry>) -> Vec<Cause> {
    let mut causes = HashMap::new();
    for entry in failures {
        let pattern = pattern_of(entry.error.as_deref().unwrap_or_default());
        causes
            .entry(pattern.clone())
            .or_insert(Cause { pattern, attempts: 0, latest: entry })
            .attempts += 1;
    }
    let mut causes = Vec::from_iter(causes.into_values());
    causes.sort_by(|a, b| (b.attempts, &a.pattern).cmp(&(a.attempts, &b.pattern)));
    causes
}

/// Replaces each word that has a digit. An HTTP status stays, since it is usually the cause.
fn pattern_of(error: &str) -> String {
    let mut rest = truncate(error.lines().next().unwrap_or_default(), MAX_CHARS);
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    let mut pattern = String::new();
    while let Some(first) = rest.chars().next() {
        let length = rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()).max(first.len_utf8());
        let (word, after) = rest.split_at(length);
        let before = pattern.trim_end_matches([' ', ':', '=']).to_lowercase();
        let is_status = word.len() == 3
            && ["http", "status", "code", "answered", "returned"]
                .iter()
                .any(|end| before.ends_with(end));
        pattern +=
            if word.contains(|c: char| c.is_ascii_digit()) && !is_status { "*" } else { word };
        rest = after;
    }
    pattern
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_numbers_do_not_make_another_cause() {
        for (error, pattern) in [
            ("order o-17 timed out after 30s\n\tat Bank.pay", "order * timed out after *"),
            ("订单123不存在", "订单*不存在"),
            ("order 503: the bank answered 503", "order *: the bank answered 503"),
            ("no row 018f3c2e-7b1a-7c3d-aaaa-0123456789ab", "no row *"),
        ] {
            assert_eq!(pattern_of(error), pattern);
        }
    }
}
