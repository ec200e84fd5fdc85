//! Putting results on a terminal. Anyone who can insert a task chooses its text, so none of it may
//! move the cursor, colour the screen or reorder a line.

use std::io::Write;

use anyhow::Result;
use comfy_table::{Table, presets};
use jiff::Timestamp;
use serde::Serialize;
use taskbell_core::limits::truncate;

use super::print;

const EXCERPT_CHARS: usize = 80;

fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

fn escaping(text: &str, escape: impl Fn(char) -> String) -> String {
    text.chars().map(|c| if steers(c) { escape(c) } else { c.into() }).collect()
}

/// One line, with escapes such as `\n` and `\u{1b}` for what a terminal would obey.
pub fn plain(text: &str) -> String {
    escaping(text, |c| c.escape_default().to_string())
}

pub fn line(text: &str) -> Result<()> {
    print(&plain(text))
}

/// Goes to standard error, so that it stays out of a pipe.
pub fn aside(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", plain(text));
}

pub fn json(value: &impl Serialize) -> Result<()> {
    print(&plain_json(&serde_json::to_string(value)?))
}

/// The same value on one line. JSON has raw tabs and line ends only outside its strings, and
/// the rest only inside.
pub fn plain_json(json: &str) -> String {
    escaping(json, |c| match c {
        '\t' | '\n' | '\r' => " ".into(),
        _ => format!("\\u{:04x}", c as u32),
    })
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
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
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

/// The start of the first line.
pub fn excerpt(text: &str) -> String {
    let start = truncate(text.lines().next().unwrap_or_default(), EXCERPT_CHARS);
    format!("{start}{}", if start.len() < text.trim_end().len() { "…" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "对账\u{1b}[2J\u{9b}31m\r\n\u{202e}\u{7f}";

    #[test]
    fn what_a_terminal_would_obey_is_spelled_out() {
        assert_eq!(plain(HOSTILE), r"对账\u{1b}[2J\u{9b}31m\r\n\u{202e}\u{7f}");
    }

    #[test]
    fn json_keeps_its_meaning() {
        let shown = plain_json(&format!("[\r\n\t{}]", serde_json::json!(HOSTILE)));
        assert!(!shown.contains(steers), "{shown:?}");
        assert_eq!(serde_json::from_str::<[String; 1]>(&shown).unwrap(), [HOSTILE]);
    }
}
