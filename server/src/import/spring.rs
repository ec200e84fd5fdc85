//! Spring Boot's configuration model: merged documents, with relaxed matching of keys.

pub mod beans;
pub(crate) mod files;
mod placeholders;
mod profiles;
mod resources;
pub mod xml;
mod yaml;

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};

pub use self::profiles::active_profiles;
use super::Note;

/// Ten times the maximum number of profiles. Placeholders could otherwise expand to millions of
/// items.
const MAX_LIST_ITEMS: usize = 1000;

/// A key's parts, normalized as by Spring's relaxed binding.
pub(super) type Path = Vec<String>;

/// One document of a YAML or properties file, as keys such as `a.b[0]` and their values.
#[derive(Clone, Debug, Default)]
pub struct Document {
    pub file: String,
    pub entries: Vec<(String, String)>,
}

#[derive(Clone, Debug)]
pub(super) struct Property {
    /// The key's parts as they were typed.
    pub spelling: Vec<String>,
    pub value: String,
    /// The index of the first document that sets the property.
    pub document: usize,
}

#[derive(Debug, Default)]
pub struct Properties {
    by_path: BTreeMap<Path, Property>,
    /// The values by their keys' original spelling, which some placeholders must match exactly.
    by_spelling: HashMap<Vec<String>, String>,
    /// What the files of XML's placeholder configurers set, by exact key. These win over the documents.
    overriding: HashMap<String, String>,
    /// Likewise, for the configurers that the documents win over.
    fallbacks: HashMap<String, String>,
    documents: usize,
    /// The total size of all keys and values.
    bytes: usize,
    /// The total size of the text that placeholders have expanded to so far.
    bytes_expanded: Cell<usize>,
    pub(super) notes: Vec<Note>,
}

impl Document {
    /// A document for the application's arguments and environment variables. `A_B` also sets `a.b`.
    pub fn of_overrides(mut entries: Vec<(String, String)>) -> Self {
        let variables = entries.iter().filter(|(key, _)| *key == variable_name(key));
        let dotted = variables.map(|(key, it)| (key.to_lowercase().replace('_', "."), it.clone()));
        entries.extend(dotted.collect::<Vec<_>>());
        Self { file: "--set".into(), entries }
    }
}

fn variable_name(key: &str) -> String {
    key.to_uppercase().replace(['.', '-'], "_")
}

fn is_index(part: &str) -> bool {
    part.parse::<u32>().is_ok()
}

/// Splits a key at dots. Text in brackets is one part, even if it contains dots.
fn parts(key: &str) -> Vec<String> {
    let pieces = key.split(['[', ']']).enumerate();
    let parts = pieces.flat_map(|(at, piece)| piece.split(move |c| c == '.' && at % 2 == 0));
    parts.map(str::trim).filter(|part| !part.is_empty()).map(str::to_owned).collect()
}

pub(super) fn path(key: &str) -> Path {
    parts(key).iter().map(|part| part.replace(['-', '_'], "").to_lowercase()).collect()
}

impl Properties {
    /// Merges the documents that are active under `profiles`. Later ones override earlier ones.
    pub fn of(documents: &[Document], profiles: &[String]) -> Result<Self, String> {
        let mut all = Self::default();
        let platform = profiles::platform(documents);
        for document in documents {
            let own = Self::of_one(document);
            let file = &document.file;
            let mut skip = |setting: &str, reason| {
                if own.below(&path("elasticjob")).next().is_some() {
                    all.notes.push(Note::new(file, setting, reason));
                }
            };
            if !profiles::holds(&own, profiles).map_err(|cause| format!("{file}: {cause}"))? {
                let setting = format!("profile {}", profiles::condition(&own).join(", "));
                skip(&setting, "is not active, so its settings are left out; --profile chooses");
            } else if !profiles::is_for(&own, &platform) {
                let reason = "its settings are left out; --set spring.main.cloud-platform chooses";
                skip("on-cloud-platform", reason);
            } else {
                if !own.list("spring.config.import").is_empty() {
                    let reason = "is not followed; name those files too, if they set jobs";
                    all.notes.push(Note::new(file, "spring.config.import", reason));
                }
                all.merge(&own);
            }
        }
        Ok(all)
    }

    pub(super) fn of_one(document: &Document) -> Self {
        let mut own = Self::default();
        for (key, value) in &document.entries {
            let property = Property { spelling: parts(key), value: value.clone(), document: 0 };
            own.by_path.insert(path(key), property);
            own.by_spelling.insert(parts(key), value.clone());
            own.bytes += key.len() + value.len();
        }
        own
    }

    /// Applies a later document. A list is replaced as a whole, whether it is written with commas
    /// or indexes.
    fn merge(&mut self, later: &Self) {
        let lists = later.by_path.keys().map(|path| match path.split_last() {
            Some((last, list)) if is_index(last) => list,
            _ => path,
        });
        for list in lists {
            // Spring's indexes have no gaps.
            let mut items = (0u32..).map(|index| [list, &[index.to_string()]].concat());
            while items.next().is_some_and(|item| self.by_path.remove(&item).is_some()) {}
            if !later.by_path.contains_key(list) {
                self.by_path.remove(list);
            }
        }
        for (path, property) in &later.by_path {
            let new = || Property { document: self.documents, ..property.clone() };
            self.by_path.entry(path.clone()).or_insert_with(new).value.clone_from(&property.value);
        }
        self.by_spelling.extend(later.by_spelling.clone());
        self.documents += 1;
        self.bytes += later.bytes;
    }

    /// The property at `start`, and those within it.
    pub(super) fn below(&self, start: &Path) -> impl Iterator<Item = (&Path, &Property)> {
        self.by_path.range(start.clone()..).take_while(|(path, _)| path.starts_with(start))
    }

    /// Returns a list, which may be written with commas or with indexes.
    pub(super) fn list(&self, key: &str) -> Vec<String> {
        self.list_in(self, key)
    }

    /// Returns the list in `document`, with its placeholders resolved against `self`.
    fn list_in(&self, document: &Self, key: &str) -> Vec<String> {
        let start = path(key);
        let values = document
            .below(&start)
            .filter(|(it, _)| it[start.len()..].iter().all(|part| is_index(part)));
        let mut items = Vec::new();
        for (_, Property { value, .. }) in values {
            let text = self.resolve(value).map_or(value.clone(), |resolved| resolved.text);
            let own = text.split(',').map(str::trim).filter(|item| !item.is_empty());
            items.extend(own.map(str::to_owned).take(MAX_LIST_ITEMS - items.len()));
        }
        items
    }
}
