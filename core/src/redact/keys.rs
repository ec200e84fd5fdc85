//! The keys whose values are hidden, and how they are matched.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::json;

const MAX_KEYS: usize = 200;
const MAX_KEY_CHARS: usize = 100;

/// A key matches the last words of a name, ignoring letter case, `_` and `-`. It is cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub struct RedactedKeys(Option<Arc<Keys>>);

#[derive(Debug, PartialEq, Eq)]
struct Keys {
    /// As they were configured.
    names: Vec<String>,
    /// Each name folded and reversed, and likewise with JSON's escapes for what is not ASCII.
    endings: Vec<Vec<char>>,
}

impl RedactedKeys {
    pub fn check_name(name: &str) -> Result<String, String> {
        if name.chars().count() > MAX_KEY_CHARS || folded(name).next().is_none() {
            return Err(format!("a key has 1 to {MAX_KEY_CHARS} characters"));
        }
        if name.contains(['*', '?']) {
            return Err(format!("{name:?} is a pattern; list each key in full"));
        }
        match name.contains('.') {
            true => {
                Err(format!("{name:?} is a path; list one key of it, which matches at any depth"))
            }
            false => Ok(name.to_owned()),
        }
    }

    pub fn check_count(self) -> Result<Self, String> {
        match self.names().len() > MAX_KEYS {
            true => Err(format!("lists over {MAX_KEYS} keys")),
            false => Ok(self),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn names(&self) -> &[String] {
        self.0.as_ref().map_or(&[], |keys| &keys.names)
    }

    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        [self.names(), other.names()].concat().into()
    }

    /// Whether the last word of `text` is one of the keys.
    pub(super) fn is_at_end_of(&self, text: &str) -> bool {
        self.start_of_last(text).is_some()
    }

    /// If `text` ends in one of the keys, returns what comes before it.
    pub(super) fn start_of_last<'a>(&self, text: &'a str) -> Option<&'a str> {
        let before = |ending: &Vec<char>| {
            let mut rest = text.chars();
            let mut first = ' ';
            for wanted in ending {
                first = rest.rfind(|c| !is_ignored(*c))?;
                (lower_case(first) == *wanted).then_some(())?;
            }
            starts_word(rest.as_str(), first).then_some(rest.as_str())
        };
        self.0.as_ref()?.endings.iter().find_map(before)
    }
}

impl From<Vec<String>> for RedactedKeys {
    fn from(mut names: Vec<String>) -> Self {
        names.retain(|name| folded(name).next().is_some());
        names.sort();
        names.dedup();
        let spellings = names.iter().flat_map(|name| [name.clone(), json::ascii_escaped(name)]);
        let mut endings: Vec<Vec<_>> = spellings.map(|it| folded(&it).rev().collect()).collect();
        endings.dedup();
        Self((!names.is_empty()).then(|| Arc::new(Keys { names, endings })))
    }
}

impl From<RedactedKeys> for Vec<String> {
    fn from(keys: RedactedKeys) -> Self {
        keys.names().to_vec()
    }
}

/// Whether `first` starts a word, as in `db_password` and `dbPassword`. Chinese has no spaces between
/// words, and `\n` is an escaped line break.
fn starts_word(before: &str, first: char) -> bool {
    let Some(last) = before.chars().next_back() else { return true };
    !first.is_ascii()
        || !last.is_ascii_alphanumeric()
        || (first.is_ascii_uppercase() && !last.is_ascii_uppercase())
        || ["\\n", "\\r", "\\t"].iter().any(|escape| before.ends_with(escape))
}

fn folded(name: &str) -> impl DoubleEndedIterator<Item = char> {
    name.chars().filter(|c| !is_ignored(*c)).map(lower_case)
}

fn is_ignored(c: char) -> bool {
    c == '_' || c == '-'
}

fn lower_case(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}
