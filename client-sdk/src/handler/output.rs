//! Buffers what a handler reports while it runs: its log, its output and its progress.
//!
//! The history and `TaskRun` keep the end of the log. Only a log that does not fit there is also
//! written to `TaskLog`.

use std::borrow::Cow;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use taskbell_backends::store::{LogEnd, LogWrite, ProgressUpdate};
use taskbell_core::limits::{OUTPUT_CHARS, tail, truncate};
use taskbell_core::log::{CUT_MARK, Chunk, DEFAULT_LIMIT, LogBuffer};
use taskbell_core::redact::{LineRedactor, Redactor};
use taskbell_core::size::Size;

use crate::Timestamp;

/// Stops one long line from pushing all the others out of the history.
const MAX_LINE_CHARS: usize = 1000;
/// Holds `OUTPUT_CHARS` of any characters.
const RECENT_BYTES: usize = 4 * OUTPUT_CHARS;

pub(crate) struct OutputBuffer(Mutex<State>);

struct State {
    limit: Size,
    /// Set if the app has keys whose values are hidden.
    hiding: Option<Box<LineRedactor>>,
    /// The whole log while it fits in the history, and then its end.
    recent: String,
    /// The number of characters in `recent`, while that is the whole log.
    chars: usize,
    /// Set once the log no longer fits in the history.
    long: Option<LogBuffer>,
    takeovers: u32,
    /// The output from before a takeover, while it is unknown how much of the log `TaskLog` has.
    /// Nothing is written meanwhile, because that could replace what is stored.
    before_takeover: Option<String>,
    output: Option<String>,
    /// What the history keeps instead of the log's end.
    excerpt: Option<String>,
    has_ended: bool,
    progress: Option<(u64, u64)>,
    waiting_for: Option<String>,
    unsent_since: Option<Instant>,
}

/// The part of a log that `TaskLog` does not have yet.
#[derive(Default)]
pub(crate) struct Unstored {
    pub bytes: usize,
    pub end: u64,
    pub is_past_limit: bool,
}

impl Default for OutputBuffer {
    fn default() -> Self {
        Self::new(DEFAULT_LIMIT)
    }
}

impl State {
    fn redacted<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.hiding.as_ref().map_or(text.into(), |lines| lines.redactor.text(text).into())
    }

    /// `shown` stands for `text` in the history, if the log is too long for it.
    fn append(&mut self, text: &str, shown: &str) {
        if self.has_ended {
            return;
        }
        if self.long.is_none() {
            self.chars += text.chars().take(OUTPUT_CHARS + 1).count();
            if self.chars <= OUTPUT_CHARS {
                return self.recent.push_str(text);
            }
            self.long.insert(LogBuffer::new(self.limit, 0)).push(&self.recent);
        }
        self.long.iter_mut().for_each(|log| log.push(text));
        self.recent += &shown[shown.ceil_char_boundary(shown.len().saturating_sub(RECENT_BYTES))..];
        if self.recent.len() > 2 * RECENT_BYTES {
            self.recent.drain(..self.recent.floor_char_boundary(self.recent.len() - RECENT_BYTES));
        }
    }

    /// The log followed by the output, cut to what the history keeps.
    fn kept_text(&self) -> Option<String> {
        let text =
            [&self.recent, tail(self.output.as_deref().unwrap_or(""), OUTPUT_CHARS + 1)].concat();
        if self.long.is_none() && tail(&text, OUTPUT_CHARS) == text {
            return (!text.is_empty()).then_some(text);
        }
        let end = tail(&text, OUTPUT_CHARS - CUT_MARK.len());
        let whole_lines = end.split_once('\n').map(|(_, rest)| rest);
        let whole_lines = whole_lines.filter(|rest| end != text && rest.len() > end.len() / 2);
        Some([CUT_MARK, whole_lines.unwrap_or(end)].concat())
    }
}

impl OutputBuffer {
    pub fn new(limit: Size) -> Self {
        Self(Mutex::new(State {
            limit,
            hiding: None,
            recent: String::new(),
            chars: 0,
            long: None,
            takeovers: 0,
            before_takeover: None,
            output: None,
            excerpt: None,
            has_ended: false,
            progress: None,
            waiting_for: None,
            unsent_since: None,
        }))
    }

    /// Call it before anything is logged.
    pub fn hide_with(&self, redactor: &Redactor) {
        if !redactor.hides_nothing() {
            self.state().hiding = Some(LineRedactor::new(redactor.clone()).into());
        }
    }

    pub fn log(&self, at: Timestamp, text: &str) {
        let mut line = format!("{at:.3} ");
        let prefix = line.len();
        let mut state = self.modify();
        let text = state.redacted(text);
        for text in text.lines().chain(text.is_empty().then_some("")) {
            line.truncate(prefix);
            line.extend([text, "\n"]);
            match text.len() > MAX_LINE_CHARS && truncate(text, MAX_LINE_CHARS) != text {
                true => {
                    state.append(&line, &format!("{}…\n", truncate(&line, prefix + MAX_LINE_CHARS)))
                }
                false => state.append(&line, &line),
            }
        }
    }

    /// Adds text as it is, without a time.
    pub fn write(&self, text: &str) {
        let mut state = self.modify();
        let text = state.hiding.as_mut().map_or(Cow::from(text), |lines| lines.push(text).into());
        state.append(&text, &text);
    }

    /// Continues the log of an attempt that was taken over. `output` is its end, and `stored` how
    /// much of it `TaskLog` has.
    pub fn continue_from(&self, output: &str, stored: Option<LogEnd>) {
        let mut state = self.state();
        state.chars = output.chars().count();
        state.recent =
            output.strip_prefix(CUT_MARK).filter(|_| stored.is_some()).unwrap_or(output).to_owned();
        state.long = stored.map(|end| LogBuffer::new(state.limit, end.position));
        state.takeovers = stored.map_or(0, |end| end.takeovers) + 1;
    }

    /// Like [`continue_from`](Self::continue_from), when the stored end cannot be read yet. The log
    /// stays in memory until [`set_stored_end`](Self::set_stored_end) says where it goes.
    pub fn continue_without_stored_end(&self, output: &str) {
        self.continue_from(output, Some(LogEnd { position: 0, takeovers: 0 }));
        self.state().before_takeover = Some(output.to_owned());
    }

    pub fn needs_stored_end(&self) -> bool {
        self.state().before_takeover.is_some()
    }

    pub fn set_stored_end(&self, stored: Option<LogEnd>) {
        let mut state = self.state();
        let Some(output) = state.before_takeover.take() else { return };
        let mut earlier = LogBuffer::new(state.limit, stored.map_or(0, |end| end.position));
        match stored {
            Some(end) => state.takeovers = end.takeovers + 1,
            None => earlier.push(&output),
        }
        if let Some(log) = &mut state.long {
            log.prepend(earlier);
        }
    }

    #[cfg(feature = "remote")]
    pub fn redacted(&self, text: &str) -> String {
        self.state().redacted(text).into_owned()
    }

    /// Empties the log. What follows replaces whatever is stored.
    #[cfg(feature = "remote")]
    pub fn restart(&self) {
        let mut state = self.state();
        (state.chars, state.long, state.before_takeover) = (0, None, None);
        state.recent.clear();
    }

    #[cfg(feature = "remote")]
    pub fn set_waiting_for(&self, cause: Option<&str>) {
        let cause = cause.map(|cause| self.redacted(cause));
        let cause = cause.as_deref().map(|cause| truncate(cause, MAX_LINE_CHARS));
        if self.state().waiting_for.as_deref() != cause {
            self.modify().waiting_for = cause.map(str::to_owned);
        }
    }

    pub fn set_output(&self, text: &str) {
        let mut state = self.modify();
        state.output = Some(state.redacted(text).into_owned());
    }

    pub fn set_excerpt(&self, text: &str) {
        let mut state = self.modify();
        state.excerpt = Some(state.redacted(text).into_owned());
    }

    pub fn set_progress(&self, done: u64, total: u64) {
        let fit = |count: u64| count.min(i64::MAX as u64);
        let progress = Some((fit(done), fit(total)));
        if self.state().progress != progress {
            self.modify().progress = progress;
        }
    }

    /// Ends the log with the output. Returns whether it is too long for the history.
    pub fn end(&self) -> bool {
        let mut state = self.state();
        if let Some(last_line) = state.hiding.as_mut().map(|lines| lines.flush()) {
            state.append(&last_line, &last_line);
        }
        if let Some(output) = state.output.take() {
            state.append(&output, &output);
        }
        state.has_ended = true;
        state.long.is_some()
    }

    /// Returns the progress, and the text that the history keeps.
    pub fn snapshot(&self) -> ProgressUpdate {
        let state = self.state();
        ProgressUpdate {
            output: state.excerpt.clone().or_else(|| state.kept_text()),
            log_bytes: state.output.is_some().then_some(state.recent.len() as u64),
            progress: state.progress,
            waiting_for: state.waiting_for.clone(),
        }
    }

    pub fn unstored(&self) -> Unstored {
        let of = |log: &LogBuffer| Unstored {
            bytes: log.unstored_bytes(),
            end: log.end(),
            is_past_limit: log.is_past_limit(),
        };
        self.state().long.as_ref().map(of).unwrap_or_default()
    }

    /// Returns the next chunks to store, up to about `max_bytes`.
    pub fn next_write(&self, token: u64, max_bytes: usize) -> Option<LogWrite> {
        let state = self.state();
        let log = state.long.as_ref().filter(|_| state.before_takeover.is_none())?;
        let mut bytes = 0;
        let has_room = |chunk: &&Chunk| {
            bytes += chunk.text.len();
            bytes - chunk.text.len() < max_bytes
        };
        let mut chunks: Vec<_> = log.unstored().take_while(has_room).cloned().collect();
        if chunks.is_empty() && state.has_ended {
            chunks.push(Chunk { start: log.end(), text: String::new() });
        }
        let is_last = state.has_ended && chunks.last()?.end() == log.end();
        Some(LogWrite { token, takeovers: state.takeovers, chunks, is_last, middle: log.middle() })
    }

    pub fn mark_stored(&self, write: &LogWrite) {
        if let Some((log, last)) = self.state().long.as_mut().zip(write.chunks.last()) {
            log.mark_stored(last.end());
        }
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
mod tests;
