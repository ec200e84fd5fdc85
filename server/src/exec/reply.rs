//! Keeps the body of an HTTP handler's reply. Past a limit, its start and its end remain.

use std::collections::VecDeque;

use crate::outbound::Secrets;

/// This much is dropped beside a cut, after secrets are hidden. A secret that the cut has split is
/// not recognised.
const MARGIN: usize = 4096;

pub struct Reply {
    /// The most bytes for each of `start` and `end`.
    half: usize,
    start: Vec<u8>,
    end: VecDeque<u8>,
    is_cut: bool,
}

impl Reply {
    pub fn new(max_bytes: usize) -> Self {
        Self { half: max_bytes / 2, start: Vec::new(), end: VecDeque::new(), is_cut: false }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(self.half - self.start.len()));
        self.start.extend(first);
        self.end.extend(rest);
        self.is_cut |= self.end.drain(..self.end.len().saturating_sub(self.half)).len() > 0;
    }

    pub fn into_text(mut self, secrets: &Secrets) -> String {
        let text = |bytes: &[u8]| secrets.redact(&String::from_utf8_lossy(bytes));
        if !self.is_cut {
            self.start.extend(self.end);
            return text(&self.start);
        }
        let (start, end) = (text(&self.start), text(self.end.make_contiguous()));
        let start = &start[..start.floor_char_boundary(start.len().saturating_sub(MARGIN))];
        let end = &end[end.ceil_char_boundary(MARGIN.min(end.len()))..];
        format!("{start}\n… the middle was left out …\n{end}")
    }
}
