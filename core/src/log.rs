//! An attempt's log: which parts of it are kept, and how they are put together again.
//!
//! A log is a stream of text, and a position in it counts bytes. Past its limit, the first and the
//! last half of that limit remain.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

use crate::size::Size;

pub const DEFAULT_LIMIT: Size = Size(4 << 20);
pub const LIMITS: RangeInclusive<Size> = Size(16 << 10)..=Size(64 << 20);
/// Starts an attempt's `output` if that is only the end of its log.
pub const CUT_MARK: &str = "…\n";

pub const MAX_CHUNK_BYTES: u64 = 32 << 10;

pub fn parse_limit(text: &str) -> Result<Size, String> {
    Size::parse_within(text, LIMITS)
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Chunk {
    pub start: u64,
    pub text: String,
}

impl Chunk {
    pub fn end(&self) -> u64 {
        self.start + self.text.len() as u64
    }
}

/// The part of a log that has not been stored yet.
#[derive(Debug)]
pub struct LogBuffer {
    limit: u64,
    end: u64,
    unstored: VecDeque<Chunk>,
}

impl LogBuffer {
    /// Continues a log that is stored up to `start`.
    pub fn new(limit: Size, start: u64) -> Self {
        Self { limit: limit.0, end: start, unstored: VecDeque::new() }
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn is_past_limit(&self) -> bool {
        self.end > self.limit
    }

    pub fn unstored(&self) -> impl Iterator<Item = &Chunk> {
        self.unstored.iter()
    }

    pub fn unstored_bytes(&self) -> usize {
        self.unstored().map(|chunk| chunk.text.len()).sum()
    }

    /// A chunk that lies wholly in this range is not kept.
    pub fn middle(&self) -> Range<u64> {
        self.limit / 2..self.end.saturating_sub(self.limit / 2)
    }

    pub fn push(&mut self, mut text: &str) {
        let chunk_bytes = MAX_CHUNK_BYTES.min(self.limit / 16) as usize;
        while !text.is_empty() {
            let (piece, rest) = text.split_at(text.floor_char_boundary(chunk_bytes));
            match self.unstored.back_mut() {
                Some(last) if last.text.len() + piece.len() <= chunk_bytes => last.text += piece,
                _ => {
                    self.drop_middle();
                    self.unstored.push_back(Chunk { start: self.end, text: piece.to_owned() });
                }
            }
            self.end += piece.len() as u64;
            text = rest;
        }
    }

    /// Puts another log in front of this one, of which nothing may be stored yet.
    pub fn prepend(&mut self, earlier: Self) {
        self.unstored.iter_mut().for_each(|chunk| chunk.start += earlier.end);
        self.end += earlier.end;
        self.unstored = earlier.unstored.into_iter().chain(self.unstored.drain(..)).collect();
    }

    /// Forgets the text before `position`.
    pub fn mark_stored(&mut self, position: u64) {
        self.unstored.retain(|chunk| chunk.end() > position);
        if let Some(first) = self.unstored.front_mut().filter(|first| first.start < position) {
            first.text.drain(..(position - first.start) as usize);
            first.start = position;
        }
    }

    fn drop_middle(&mut self) {
        let middle = self.middle();
        let first = self.unstored.partition_point(|chunk| chunk.start < middle.start);
        let past = self.unstored.partition_point(|chunk| chunk.end() <= middle.end);
        self.unstored.drain(first..past.max(first));
    }
}

/// Joins chunks from the position `from` on, with a line in place of each gap. Returns the text,
/// and the position after it.
#[cfg(feature = "admin")]
pub fn join(chunks: &[Chunk], from: u64) -> (String, u64) {
    let mut text = String::new();
    let mut position = from;
    for chunk in chunks.iter().filter(|chunk| chunk.end() > from) {
        if chunk.start > position {
            text += &format!("\n… {} bytes were left out …\n", chunk.start - position);
        }
        let known = position.saturating_sub(chunk.start) as usize;
        text += &chunk.text[chunk.text.ceil_char_boundary(known.min(chunk.text.len()))..];
        position = position.max(chunk.end());
    }
    (text, position)
}

#[cfg(all(test, feature = "admin"))]
mod tests {
    use super::*;

    const LIMIT: Size = Size(16 << 10);

    fn lines(count: usize) -> Vec<String> {
        (0..count).map(|number| format!("订单 {number}\n")).collect()
    }

    #[test]
    fn a_log_within_the_limit_is_whole_however_it_was_stored() {
        let mut buffer = LogBuffer::new(LIMIT, 0);
        let mut stored = Vec::new();
        let lines = lines(1400);
        for group in lines.chunks(100) {
            let sent: Vec<_> = buffer.unstored().cloned().collect();
            group.iter().for_each(|line| buffer.push(line));
            buffer.mark_stored(sent.last().map_or(0, Chunk::end));
            stored.extend(sent);
        }
        stored.extend(buffer.unstored().cloned());
        assert!(buffer.end() > 15_000 && !buffer.is_past_limit());
        assert_eq!(join(&stored, 0), (lines.concat(), buffer.end()));
        assert_eq!(join(&stored, 9).0, lines[1..].concat());
    }

    #[test]
    fn a_flood_keeps_its_start_and_its_end_in_bounded_memory() {
        let whole = lines(100_000).concat();
        let mut buffer = LogBuffer::new(LIMIT, 0);
        buffer.push(&whole);
        assert!((16 << 10..20 << 10).contains(&buffer.unstored_bytes()));
        let (text, _) = join(&Vec::from_iter(buffer.unstored().cloned()), 0);
        let left_out = whole.len() - buffer.unstored_bytes();
        let (start, end) =
            text.split_once(&format!("\n… {left_out} bytes were left out …\n")).unwrap();
        assert!(whole.starts_with(start) && whole.ends_with(end));
        assert!(start.len() >= 8 << 10 && end.len() >= 8 << 10);
    }
}
