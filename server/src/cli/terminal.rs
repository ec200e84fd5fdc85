//! Prints results to a terminal. Anyone who can insert a task controls its text, so all text is
//! escaped: it must not move the cursor, change colours or reorder a line.

use std::io::Write;

use anyhow::Result;
use comfy_table::{Table, presets};
use jiff::Timestamp;
use serde::Serialize;
use taskbell_core::limits::truncate;

use super::print;
use crate::escape::{escape_controls, escape_json};

const MAX_EXCERPT_CHARS: usize = 80;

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

pub fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// Returns the start of the first line, with an ellipsis if anything was cut.
pub fn excerpt(text: &str) -> String {
    let start = truncate(text.lines().next().unwrap_or_default(), MAX_EXCERPT_CHARS);
    format!("{start}{}", if start.len() < text.trim_end().len() { "…" } else { "" })
}
