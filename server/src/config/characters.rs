//! Handles characters that mislead a reader: look-alike punctuation and terminal controls.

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

fn is_terminal_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

fn escape_with(text: &str, escape: impl Fn(char) -> String) -> String {
    text.chars().map(|c| if is_terminal_control(c) { escape(c) } else { c.into() }).collect()
}

/// Returns one line, with terminal control characters written as escapes such as `\n` and `\u{1b}`.
pub fn escape_controls(text: &str) -> String {
    escape_with(text, |c| c.escape_default().to_string())
}

/// Returns equivalent JSON on one line, without terminal control characters. Raw tabs and line
/// breaks can occur only outside JSON strings, and the other control characters only inside them.
pub fn escape_json(json: &str) -> String {
    escape_with(json, |c| match c {
        '\t' | '\n' | '\r' => " ".into(),
        _ => format!("\\u{:04x}", c as u32),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "对账\u{1b}[2J\u{9b}31m\r\n\u{202e}\u{7f}";

    #[test]
    fn terminal_controls_are_escaped() {
        assert_eq!(escape_controls(HOSTILE), r"对账\u{1b}[2J\u{9b}31m\r\n\u{202e}\u{7f}");
    }

    #[test]
    fn escaped_json_has_the_same_value() {
        let shown = escape_json(&format!("[\r\n\t{}]", serde_json::json!(HOSTILE)));
        assert!(!shown.contains(is_terminal_control), "{shown:?}");
        assert_eq!(serde_json::from_str::<[String; 1]>(&shown).unwrap(), [HOSTILE]);
    }
}
