//! Hides values in a program's output, which arrives in pieces that may split a value.

use super::{Redactor, text};

/// A longer line is passed on in parts. This is more than a task's data with its escapes.
const MAX_PENDING_BYTES: usize = 256 << 10;
/// A value of several lines is held back up to this size.
const MAX_BLOCK_BYTES: usize = 16 << 10;

/// Holds back each line until it is complete, and so are the brackets after a key.
#[derive(Default)]
pub struct LineRedactor {
    pub redactor: Redactor,
    pending: String,
}

impl LineRedactor {
    pub fn new(redactor: Redactor) -> Self {
        Self { redactor, pending: String::new() }
    }

    /// Returns the lines that `piece` completes.
    pub fn push(&mut self, piece: &str) -> String {
        let is_full = self.pending.len() + piece.len() > MAX_PENDING_BYTES;
        let after_last = |ends: &[char]| piece.rfind(ends).map(|at| at + 1);
        let end = match after_last(&['\n', '\r']) {
            Some(end) => end,
            None if is_full => after_last(&[',', '&', ';']).unwrap_or(piece.len()),
            None => 0,
        };
        self.pending += &piece[..end];
        let complete = if end > 0 && !self.is_in_value() { self.flush() } else { String::new() };
        self.pending += &piece[end..];
        complete
    }

    /// Whether an indented line that came next would be part of a hidden value.
    fn is_in_value(&self) -> bool {
        self.pending.len() <= MAX_BLOCK_BYTES && {
            let continued = format!("{} ", self.pending);
            let values = text::values_after_keys(&self.redactor.keys, &continued);
            values.last().is_some_and(|span| span.end == continued.len())
        }
    }

    /// Returns what is held back.
    pub fn flush(&mut self) -> String {
        self.redactor.text(&std::mem::take(&mut self.pending))
    }
}
