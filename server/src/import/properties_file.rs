//! Parses the text of a Java properties file.

use java_properties::{Line, LineContent, PropertiesIter};

const ESCAPE_BYTES: usize = r"\uD83D".len();

pub(super) fn lines(text: &str) -> Result<Vec<Line>, String> {
    let text = without_surrogates(text);
    let lines = PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8);
    lines.collect::<Result<_, _>>().map_err(|error| error.to_string())
}

pub(super) fn entries(text: &str) -> Result<Vec<(String, String)>, String> {
    let entries = lines(text)?.into_iter().filter_map(|line| match line.consume_content() {
        LineContent::KVPair(key, value) => Some((key, value)),
        LineContent::Comment(_) => None,
    });
    Ok(entries.collect())
}

/// Java writes an emoji or a rare Chinese character as two escapes, and the library reads each
/// escape alone.
fn without_surrogates(mut text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    while let Some(start) = text.find('\\') {
        plain.push_str(&text[..start]);
        text = &text[start..];
        let length = match surrogate_pair(text) {
            Some(character) => {
                plain.push(character);
                2 * ESCAPE_BYTES
            }
            None => {
                let escape = if text.starts_with(r"\\") { r"\\" } else { r"\" };
                plain.push_str(escape);
                escape.len()
            }
        };
        text = &text[length..];
    }
    plain + text
}

fn surrogate_pair(text: &str) -> Option<char> {
    let unit = |start| {
        let digits = text.get(start..start + ESCAPE_BYTES)?.strip_prefix(r"\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let character = char::decode_utf16([unit(0)?, unit(ESCAPE_BYTES)?]).next()?.ok()?;
    (character.len_utf16() == 2).then_some(character)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_escapes_can_make_one_character() {
        let read = entries(r"a\:b=\u5bf9\uD83D\uDE00\\uD83D\\\uD842\uDFB7").unwrap();
        assert_eq!(read, [("a:b".into(), r"对😀\uD83D\𠮷".into())]);
        assert!(entries(r"a=\uD83D").is_err());
    }
}
