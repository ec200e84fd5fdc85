//! Text as it arrives from a CJK keyboard, a word processor or a web page.

/// Trims `text`, drops invisible characters, and turns look-alikes into the ASCII they stand for.
pub(crate) fn to_plain(text: &str) -> String {
    let plain: String = text.chars().filter_map(plain_char).collect();
    plain.trim().to_owned()
}

fn plain_char(typed: char) -> Option<char> {
    const FULL_WIDTH_SHIFT: u32 = '！' as u32 - '!' as u32;
    match typed {
        '\u{200B}'..='\u{200F}' | '\u{2060}' | '\u{FEFF}' => None,
        '！'..='～' => char::from_u32(typed as u32 - FULL_WIDTH_SHIFT),
        '\u{2010}'..='\u{2014}' | '\u{2212}' => Some('-'),
        '、' => Some(','),
        _ => Some(typed),
    }
}
