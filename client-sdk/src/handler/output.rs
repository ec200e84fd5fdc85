//! Buffers what a handler reports while it runs: its last log lines, its output and its progress.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use taskbell_backends::store::ProgressUpdate;
use taskbell_core::limits::{OUTPUT_CHARS, tail, truncate};

use crate::Timestamp;

/// Stops one long line from pushing out all the others.
const MAX_LINE_CHARS: usize = 1000;
const CUT_MARK: &str = "…\n";

#[derive(Default)]
pub(crate) struct OutputBuffer(Mutex<State>);

#[derive(Default)]
struct State {
    lines: VecDeque<String>,
    line_chars: usize,
    was_cut: bool,
    output: Option<String>,
    progress: Option<(u64, u64)>,
    unsent_since: Option<Instant>,
}

impl OutputBuffer {
    pub fn log(&self, at: Timestamp, text: &str) {
        let mut state = self.modify();
        for line in text.lines().chain(text.is_empty().then_some("")) {
            let kept = truncate(line, MAX_LINE_CHARS);
            let line = format!("{at:.3} {kept}{}\n", if kept == line { "" } else { "…" });
            state.line_chars += line.chars().count();
            state.lines.push_back(line);
            while state.line_chars + CUT_MARK.len() > OUTPUT_CHARS
                && let Some(oldest) = state.lines.pop_front()
            {
                state.line_chars -= oldest.chars().count();
                state.was_cut = true;
            }
        }
    }

    /// Replaces the lines with the output that was saved before this attempt was taken over.
    pub fn continue_from(&self, output: &str) {
        let mut state = self.state();
        state.lines = output.lines().map(|line| format!("{line}\n")).collect();
        state.line_chars = state.lines.iter().map(|line| line.chars().count()).sum();
    }

    pub fn set_output(&self, text: &str) {
        self.modify().output = Some(tail(text, OUTPUT_CHARS).to_owned());
    }

    pub fn set_progress(&self, done: u64, total: u64) {
        let fit = |count: u64| count.min(i64::MAX as u64);
        let progress = Some((fit(done), fit(total)));
        if self.state().progress != progress {
            self.modify().progress = progress;
        }
    }

    /// Returns the progress, and the lines followed by the output, cut to what the history keeps.
    pub fn snapshot(&self) -> ProgressUpdate {
        let state = self.state();
        let parts = state.lines.iter().chain(&state.output).map(String::as_str);
        let text: String = state.was_cut.then_some(CUT_MARK).into_iter().chain(parts).collect();
        let output = (!text.is_empty()).then(|| tail(&text, OUTPUT_CHARS).to_owned());
        ProgressUpdate { output, progress: state.progress }
    }

    /// The time of the oldest change that has not been sent to the database.
    pub fn unsent_since(&self) -> Option<Instant> {
        self.state().unsent_since
    }

    /// Returns a snapshot and marks it as sent.
    pub fn take_unsent(&self) -> ProgressUpdate {
        self.state().unsent_since = None;
        self.snapshot()
    }

    pub fn mark_unsent(&self) {
        self.state().unsent_since.get_or_insert_with(Instant::now);
    }

    /// Locks the state for a change, which marks it as unsent.
    fn modify(&self) -> MutexGuard<'_, State> {
        let mut state = self.state();
        state.unsent_since.get_or_insert_with(Instant::now);
        state
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The logged lines in an attempt's output, without their times.
#[cfg(feature = "testing")]
pub(crate) fn lines_in(output: &str) -> Vec<String> {
    let parts = output.lines().filter_map(|line| line.split_once(' '));
    parts.filter(|(at, _)| at.parse::<Timestamp>().is_ok()).map(|(_, text)| text.into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT: Timestamp = Timestamp::UNIX_EPOCH;

    #[test]
    fn each_line_has_its_time_and_the_output_follows() {
        let buffer = OutputBuffer::default();
        buffer.set_output("3 rows");
        buffer.log(AT, "one\r\ntwo\n");
        let expected = "1970-01-01T00:00:00.000Z one\n1970-01-01T00:00:00.000Z two\n3 rows";
        assert_eq!(buffer.snapshot().output.unwrap(), expected);
    }

    #[test]
    fn a_flood_keeps_its_last_whole_lines() {
        let buffer = OutputBuffer::default();
        (0..10_000).for_each(|number| buffer.log(AT, &format!("订单 {number}")));
        buffer.log(AT, &"长".repeat(1_000_000));
        let output = buffer.snapshot().output.unwrap();
        assert!((4000..=OUTPUT_CHARS).contains(&output.chars().count()), "{output}");
        assert!(output.starts_with("…\n1970-") && output.ends_with("长…\n"), "{output}");
        assert!(output.contains("Z 订单 9999\n"), "{output}");
    }

    #[test]
    fn only_a_change_is_sent() {
        let buffer = OutputBuffer::default();
        assert_eq!(buffer.unsent_since(), None);
        buffer.set_progress(1, u64::MAX);
        assert!(buffer.unsent_since().is_some());
        assert_eq!(buffer.take_unsent().progress, Some((1, i64::MAX as u64)));
        buffer.set_progress(1, u64::MAX);
        assert_eq!(buffer.unsent_since(), None);
    }
}
