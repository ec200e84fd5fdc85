//! Hides values in a program's output, which arrives in pieces that may split a value.

use super::Redactor;

/// A longer line is passed on in parts. This is more than a task's data with its escapes.
const MAX_PENDING_BYTES: usize = 256 << 10;

/// Holds back each line until it is complete.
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
        let complete = if end > 0 { self.flush() } else { String::new() };
        self.pending += &piece[end..];
        complete
    }

    /// Returns what is held back.
    pub fn flush(&mut self) -> String {
        self.redactor.text(&std::mem::take(&mut self.pending))
    }
}
