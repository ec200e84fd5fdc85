//! What a handler says while it runs: the end of its lines, its output and its progress.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use taskbell_backends::store::ProgressUpdate;
use taskbell_core::limits::{OUTPUT_CHARS, tail, truncate};

use crate::Timestamp;

/// So that one line cannot push out all the others.
const LINE_CHARS: usize = 1000;
const CUT_MARK: &str = "…\n";

#[derive(Default)]
pub(crate) struct Journal(Mutex<Pages>);

#[derive(Default)]
struct Pages {
    lines: VecDeque<String>,
    line_chars: usize,
    was_cut: bool,
    output: Option<String>,
    progress: Option<(u64, u64)>,
    unsent_since: Option<Instant>,
}

impl Journal {
    pub fn log(&self, at: Timestamp, text: &str) {
        let mut pages = self.change();
        for line in text.lines().chain(text.is_empty().then_some("")) {
            let kept = truncate(line, LINE_CHARS);
            let line = format!("{at:.3} {kept}{}\n", if kept == line { "" } else { "…" });
            pages.line_chars += line.chars().count();
            pages.lines.push_back(line);
            while pages.line_chars + CUT_MARK.len() > OUTPUT_CHARS
                && let Some(oldest) = pages.lines.pop_front()
            {
                pages.line_chars -= oldest.chars().count();
                pages.was_cut = true;
            }
        }
    }

    /// Starts with what another server had written for this attempt.
    pub fn continue_from(&self, output: &str) {
        let mut pages = self.pages();
        pages.lines = output.lines().map(|line| format!("{line}\n")).collect();
        pages.line_chars = pages.lines.iter().map(|line| line.chars().count()).sum();
    }

    pub fn set_output(&self, text: &str) {
        self.change().output = Some(tail(text, OUTPUT_CHARS).to_owned());
    }

    pub fn set_progress(&self, done: u64, total: u64) {
        let fit = |count: u64| count.min(i64::MAX as u64);
        let progress = Some((fit(done), fit(total)));
        if self.pages().progress != progress {
            self.change().progress = progress;
        }
    }

    /// The lines and then the output, or as much of their end as the history keeps.
    pub fn bulletin(&self) -> ProgressUpdate {
        let pages = self.pages();
        let parts = pages.lines.iter().chain(&pages.output).map(String::as_str);
        let text: String = pages.was_cut.then_some(CUT_MARK).into_iter().chain(parts).collect();
        let output = (!text.is_empty()).then(|| tail(&text, OUTPUT_CHARS).to_owned());
        ProgressUpdate { output, progress: pages.progress }
    }

    /// Since when it has had something that the database lacks.
    pub fn unsent_since(&self) -> Option<Instant> {
        self.pages().unsent_since
    }

    pub fn send(&self) -> ProgressUpdate {
        self.pages().unsent_since = None;
        self.bulletin()
    }

    pub fn send_again(&self) {
        drop(self.change());
    }

    fn change(&self) -> MutexGuard<'_, Pages> {
        let mut pages = self.pages();
        pages.unsent_since.get_or_insert_with(Instant::now);
        pages
    }

    fn pages(&self) -> MutexGuard<'_, Pages> {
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
        let journal = Journal::default();
        journal.set_output("3 rows");
        journal.log(AT, "one\r\ntwo\n");
        let expected = "1970-01-01T00:00:00.000Z one\n1970-01-01T00:00:00.000Z two\n3 rows";
        assert_eq!(journal.bulletin().output.unwrap(), expected);
    }

    #[test]
    fn a_flood_keeps_its_last_whole_lines() {
        let journal = Journal::default();
        (0..10_000).for_each(|number| journal.log(AT, &format!("订单 {number}")));
        journal.log(AT, &"长".repeat(1_000_000));
        let output = journal.bulletin().output.unwrap();
        assert!((4000..=OUTPUT_CHARS).contains(&output.chars().count()), "{output}");
        assert!(output.starts_with("…\n1970-") && output.ends_with("长…\n"), "{output}");
        assert!(output.contains("Z 订单 9999\n"), "{output}");
    }

    #[test]
    fn only_a_change_is_sent() {
        let journal = Journal::default();
        assert_eq!(journal.unsent_since(), None);
        journal.set_progress(1, u64::MAX);
        assert!(journal.unsent_since().is_some());
        assert_eq!(journal.send().progress, Some((1, i64::MAX as u64)));
        journal.set_progress(1, u64::MAX);
        assert_eq!(journal.unsent_since(), None);
    }
}
