//! Escapes the characters in users' text that would control a terminal.

fn is_terminal_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

fn escape_with(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_terminal_control(c) { escaped += &escape(c) } else { escaped.push(c) }
    }
    escaped
}

/// Returns one line, with terminal control characters written as escapes such as `\n` and `\u{1b}`.
pub fn escape_controls(text: &str) -> String {
    escape_with(text, |c| c.escape_default().to_string())
}

/// Like [`escape_controls`], but keeps tabs and line breaks.
pub fn escape_lines(text: &str) -> String {
    escape_with(&text.replace("\r\n", "\n"), |c| match c {
        '\t' | '\n' => c.into(),
        _ => c.escape_default().to_string(),
    })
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
