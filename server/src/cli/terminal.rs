//! Prints results to a terminal. Anyone who can insert a task controls its text, so all text is
//! escaped: it must not move the cursor, change colours or reorder a line.

use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, bail};
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use serde::Serialize;
use taskbell_core::duration;
use taskbell_core::limits::truncate;

use super::exit::Exit;
use super::print;
use crate::escape::{escape_controls, escape_json, escape_lines};

const MAX_EXCERPT_CHARS: usize = 80;

static ZONE: OnceLock<TimeZone> = OnceLock::new();

pub fn line(text: &str) -> Result<()> {
    print(&escape_controls(text))
}

/// Prints to standard error, so that the text stays out of piped output.
pub fn eprint_line(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", escape_controls(text));
}

/// Prints a remark that is neither a result nor an error.
pub fn note(text: &str) {
    eprint_line(&format!("note: {text}"));
}

pub fn json(value: &impl Serialize) -> Result<()> {
    print(&escape_json(&serde_json::to_string(value)?))
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    columns([header.map(String::from)].into_iter().chain(rows))
}

pub fn columns<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| escape_controls(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    print(&table.trim_fmt())
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn use_zone(zone: TimeZone) {
    let _ = ZONE.set(zone);
}

pub fn time(time: Timestamp) -> String {
    match ZONE.get().map(|zone| zone.to_offset(time)).filter(|offset| *offset != Offset::UTC) {
        Some(offset) => format!("{:.0}", time.display_with_offset(offset)),
        None => format!("{time:.0}"),
    }
}

pub fn millis(millis: Option<u64>) -> String {
    or_dash(millis.map(|millis| duration::roughly(Duration::from_millis(millis))))
}

/// A bar on standard error, if that is a terminal. It appears at its first update, and goes when it
/// is dropped.
pub fn progress(length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len}, {eta} left");
    ProgressBar::new(length).with_style(style.expect("the template is valid"))
}

/// Asks whether to do something, such as "delete them". It fails on a no, or without a terminal.
pub fn require_consent(action: &str) -> Result<()> {
    if !std::io::stdin().is_terminal() {
        bail!(Exit::Invalid.because(format!("nothing was changed; to {action}, pass --yes")));
    }
    write!(std::io::stderr(), "{}? [y/N] ", escape_controls(action))?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        bail!(Exit::Other.because("nothing was changed"));
    }
    Ok(())
}

/// Prints text with its tabs and line breaks. Returns false if the pipe is closed.
pub fn text(text: &str) -> Result<bool> {
    let mut out = std::io::stdout();
    match out.write_all(escape_lines(text).as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => Ok(written.map(|()| true)?),
    }
}

/// Returns the start of the first line, with an ellipsis if anything was cut.
pub fn excerpt(text: &str) -> String {
    let start = truncate(text.lines().next().unwrap_or_default(), MAX_EXCERPT_CHARS);
    format!("{start}{}", if start.len() < text.trim_end().len() { "…" } else { "" })
}
