//! Translates the causes of refusals. They reach the console as English text, from the same checks
//! that the SDK uses or from the database, so they are matched against patterns.

use std::collections::BTreeMap;
use std::sync::LazyLock;

/// In a pattern, `{}` stands for any text. Its translation names those parts `{0}`, `{1}` and so on.
static PATTERNS: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
    let catalog =
        toml::from_str::<BTreeMap<String, String>>(include_str!("../../locales/zh/causes.toml"));
    let mut patterns = Vec::from_iter(catalog.expect("a test checks that the catalog parses"));
    patterns.sort_by_key(|(english, _)| std::cmp::Reverse(english.len()));
    patterns
});

/// Names of fields may come before the cause, as in `options: timeout: …`.
pub fn translate(text: &str) -> String {
    let whole = |text: &str| {
        PATTERNS.iter().find_map(|(english, chinese)| Some(fill(chinese, &parts(english, text)?)))
    };
    let after_prefix = |(at, _)| Some(format!("{}: {}", &text[..at], whole(&text[at + 2..])?));
    whole(text)
        .or_else(|| text.match_indices(": ").take(3).find_map(after_prefix))
        .unwrap_or_else(|| text.to_owned())
}

/// The texts that the pattern's `{}` stand for, if it matches.
fn parts<'a>(pattern: &str, text: &'a str) -> Option<Vec<&'a str>> {
    let mut literals = pattern.split("{}").peekable();
    let mut rest = text.strip_prefix(literals.next()?)?;
    let mut parts = Vec::new();
    while let Some(literal) = literals.next() {
        let (part, after) = match literals.peek() {
            Some(_) => rest.split_once(literal)?,
            None => (rest.strip_suffix(literal)?, ""),
        };
        parts.push(part);
        rest = after;
    }
    rest.is_empty().then_some(parts)
}

fn fill(template: &str, parts: &[&str]) -> String {
    let piece = |piece: &str| {
        let numbered = piece.split_once('}').and_then(|(index, rest)| {
            Some([*parts.get(index.parse::<usize>().ok()?)?, rest].concat())
        });
        numbered.unwrap_or_else(|| piece.to_owned())
    };
    template.split('{').map(piece).collect()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn source(folder: &Path) -> String {
        let read = |path: std::path::PathBuf| {
            if path.is_dir() { source(&path) } else { std::fs::read_to_string(path).unwrap() }
        };
        std::fs::read_dir(folder).unwrap().map(|entry| read(entry.unwrap().path())).collect()
    }

    #[test]
    fn every_pattern_is_still_in_the_code() {
        let folders = ["src", "../core/src", "../backends/src"];
        let code = folders
            .map(|folder| source(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)))
            .concat();
        let code = String::from_iter(code.split("\\\n").map(str::trim_start)).replace("\\\"", "\"");
        for (english, chinese) in PATTERNS.iter() {
            assert!(english.split("{}").all(|literal| code.contains(literal)), "{english}");
            assert_eq!(english.matches("{}").count(), chinese.matches('{').count(), "{english}");
        }
    }

    #[test]
    fn a_cause_is_translated_after_the_names_of_fields_and_keeps_its_values() {
        assert_eq!(
            translate("options: shards: {0} is not true or false"),
            "options: shards: {0} 不是 true 或 false"
        );
        assert_eq!(
            translate("has no round to cancel; what else"),
            "has no round to cancel; what else"
        );
    }
}
