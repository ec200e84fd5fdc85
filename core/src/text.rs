//! Text as it arrives from a CJK keyboard, a word processor or a web page.

/// The byte order mark, which Windows editors put at the start of a file.
pub const BOM: &str = "\u{feff}";

pub fn strip_bom(text: &str) -> &str {
    text.trim_start_matches(BOM)
}

/// Trims `text`, drops invisible characters, and turns look-alikes into the ASCII they stand for.
pub(crate) fn to_plain(text: &str) -> String {
    let plain: String = text.chars().filter_map(plain_char).collect();
    plain.trim().to_owned()
}

/// Trims invisible padding: spaces, line ends, a BOM and zero-width characters.
pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || plain_char(c).is_none())
}

/// Explains why `text` is not JSON. If a look-alike character is the cause, it is named, because
/// its position alone would not help.
pub(crate) fn not_json(text: &str, error: &serde_json::Error) -> String {
    let is_look_alike = |c: &char| plain_char(*c) != Some(*c) || "“”‘’".contains(*c);
    let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    let found = line[line.floor_char_boundary(error.column().saturating_sub(1))..].chars().next();
    // These two errors point into a string, where look-alikes are allowed.
    let is_in_string = error.is_eof() || error.to_string().starts_with("control character");
    match found.filter(|c| !is_in_string && is_look_alike(c)) {
        Some(found) => format!("not JSON: {error}, where {found:?} is not ASCII; retype it"),
        None => format!("not JSON: {error}"),
    }
}

fn plain_char(typed: char) -> Option<char> {
    const FULL_WIDTH_SHIFT: u32 = '！' as u32 - '!' as u32;
    match typed {
        '\u{200B}'..='\u{200F}' | '\u{2060}' | '\u{FEFF}' => None,
        '\u{A0}' | '\u{3000}' => Some(' '),
        '！'..='～' => char::from_u32(typed as u32 - FULL_WIDTH_SHIFT),
        '\u{2010}'..='\u{2014}' | '\u{2212}' => Some('-'),
        '、' => Some(','),
        _ => Some(typed),
    }
}
