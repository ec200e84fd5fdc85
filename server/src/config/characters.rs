//! Explains TOML errors, including those caused by characters that only look like ASCII.

/// Removes the source line that the TOML parser quotes after a `|`, as it may hold a password.
pub fn without_source_line(message: &str) -> String {
    let is_quoted = |line: &&str| {
        line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|')
    };
    let (quoted, explanation): (Vec<_>, Vec<_>) = message.lines().partition(is_quoted);
    match quoted.concat().chars().find_map(describe_look_alike) {
        Some(kind) => {
            format!("{}; the line holds {kind}, so type it again", explanation.join(": "))
        }
        None => explanation.join(": "),
    }
}

/// Describes a character that looks like ASCII punctuation or a space, but is not. These come from
/// web pages and CJK keyboards.
pub fn describe_look_alike(typed: char) -> Option<&'static str> {
    match typed {
        '‘' | '’' | '“' | '”' => Some("a curly quote"),
        '！'..='～' => Some("a full-width character"),
        '\u{200B}' | '\u{FEFF}' => Some("an invisible character"),
        _ if typed.is_whitespace() && !typed.is_ascii() => Some("a no-break or wide space"),
        _ => None,
    }
}
