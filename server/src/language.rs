//! English and Simplified Chinese. Code says things in English, and `locales/` has the rest.

use std::collections::HashMap;
use std::sync::LazyLock;

use taskbell_core::sentence::Sentence;

static CHINESE: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
    let catalogs = [
        include_str!("../locales/zh/alerts.toml"),
        include_str!("../locales/zh/console.toml"),
        include_str!("../locales/zh/reasons.toml"),
    ];
    let read = |text| toml::from_str::<HashMap<_, _>>(text).expect("a test reads the catalogs");
    catalogs.into_iter().flat_map(read).collect()
});

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Language {
    #[default]
    English,
    Chinese,
}

impl Language {
    /// Reads a tag such as `en` or `zh-CN`.
    pub fn of_tag(tag: &str) -> Option<Self> {
        match tag.trim().to_lowercase().split(['-', '_']).next()? {
            "en" => Some(Self::English),
            "zh" => Some(Self::Chinese),
            _ => None,
        }
    }

    pub fn tag(self) -> &'static str {
        match self {
            Self::English => "en",
            Self::Chinese => "zh-CN",
        }
    }

    /// Translates a text that has no values.
    pub fn t(self, english: &'static str) -> &'static str {
        match self {
            Self::English => english,
            Self::Chinese => CHINESE.get(english).map_or(english, String::as_str),
        }
    }

    pub fn say(self, sentence: &Sentence) -> String {
        sentence.fill(self.t(sentence.template))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::path::Path;

    use super::*;

    /// The literal that follows each `say!(` and `.t(` in the code under `folder`, tests aside.
    fn said_in(folder: &Path, said: &mut BTreeSet<String>) {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                said_in(&path, said);
            } else if !path.ends_with("tests.rs") && !path.ends_with("sentence.rs") {
                let text = std::fs::read_to_string(&path).unwrap();
                let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
                let calls = code.split("say!(").skip(1).chain(code.split(".t(").skip(1));
                let literals = calls.filter_map(|it| it.trim_start().strip_prefix('"'));
                for literal in literals.map(|it| it.split('"').next().unwrap()) {
                    said.insert(literal.split("\\\n").map(str::trim_start).collect());
                }
            }
        }
    }

    #[test]
    fn the_catalogs_hold_exactly_what_is_said_with_the_same_values() {
        let mut said = BTreeSet::new();
        for folder in ["src", "../core/src"] {
            said_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), &mut said);
        }
        let translated: BTreeSet<_> = CHINESE.keys().cloned().collect();
        let (missing, unused) = (&said - &translated, &translated - &said);
        assert!(missing.is_empty() && unused.is_empty(), "lack {missing:#?}\nspare {unused:#?}");
        let names = |text: &str| -> BTreeSet<String> {
            text.split('{').skip(1).map(|it| it.split('}').next().unwrap().into()).collect()
        };
        for (english, chinese) in CHINESE.iter() {
            assert_eq!(names(english), names(chinese), "{english}");
        }
    }
}
