//! Translation into Simplified Chinese. The code contains the English text, which is also the key
//! into the catalogs in `locales/`.

mod causes;

use std::collections::HashMap;
use std::sync::LazyLock;

use taskbell_core::sentence::Sentence;

static CHINESE: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
    let catalogs = [
        include_str!("../locales/zh/alerts.toml"),
        include_str!("../locales/zh/console.toml"),
        include_str!("../locales/zh/reasons.toml"),
    ];
    let read = |text| {
        toml::from_str::<HashMap<_, _>>(text).expect("a test checks that the catalogs parse")
    };
    catalogs.into_iter().flat_map(read).collect()
});

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Language {
    #[default]
    English,
    Chinese,
}

impl Language {
    /// Parses a language tag such as `en` or `zh-CN`.
    pub fn from_tag(tag: &str) -> Option<Self> {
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

    /// Translates a text that has no placeholders.
    pub fn t(self, english: &'static str) -> &'static str {
        match self {
            Self::English => english,
            Self::Chinese => CHINESE.get(english).map_or(english, String::as_str),
        }
    }

    /// Translates a sentence and fills in its placeholders.
    pub fn say(self, sentence: &Sentence) -> String {
        let mut sentence = sentence.clone();
        for (_, cause) in sentence.values.iter_mut().filter(|(name, _)| *name == "cause") {
            *cause = self.cause(cause);
        }
        sentence.fill(self.t(sentence.template))
    }

    /// Translates the cause of a refusal. One from a library or a database stays as it is.
    pub fn cause(self, english: &str) -> String {
        match self {
            Self::English => english.to_owned(),
            Self::Chinese => causes::translate(english),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::path::Path;

    use super::*;

    /// Collects the literal after each `say!(` and `.t(` in the non-test code under `folder`.
    fn collect_texts(folder: &Path, texts: &mut BTreeSet<String>) {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                collect_texts(&path, texts);
            } else if !path.ends_with("tests.rs") && !path.ends_with("sentence.rs") {
                let text = std::fs::read_to_string(&path).unwrap();
                let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
                let calls = code.split("say!(").skip(1).chain(code.split(".t(").skip(1));
                let literals = calls.filter_map(|call| call.trim_start().strip_prefix('"'));
                for literal in literals.map(|rest| rest.split('"').next().unwrap()) {
                    texts.insert(literal.split("\\\n").map(str::trim_start).collect());
                }
            }
        }
    }

    #[test]
    fn the_catalogs_translate_exactly_the_texts_in_the_code_with_the_same_placeholders() {
        let mut texts = BTreeSet::new();
        for folder in ["src", "../core/src"] {
            collect_texts(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), &mut texts);
        }
        let translated: BTreeSet<_> = CHINESE.keys().cloned().collect();
        let missing = &texts - &translated;
        let unused = &translated - &texts;
        assert!(
            missing.is_empty() && unused.is_empty(),
            "missing {missing:#?}\nunused {unused:#?}"
        );
        let placeholders = |text: &str| -> BTreeSet<String> {
            text.split('{').skip(1).map(|rest| rest.split('}').next().unwrap().into()).collect()
        };
        for (english, chinese) in CHINESE.iter() {
            assert_eq!(placeholders(english), placeholders(chinese), "{english}");
        }
    }
}
