//! Loads Spring's XML files, with the files that they import and those that fill in their
//! placeholders.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use encoding_rs::Encoding;

use super::xml::{self, Element};
use super::{Document, Properties, resources};
use crate::import::error::invalid;
use crate::import::{FILE_NOT_FOUND, Note, input, properties_file};

const MAX_FILES: usize = 200;
/// Stops a cycle of parents.
const MAX_PARENTS: usize = 20;
const CONFIGURERS: [&str; 2] = ["PlaceholderConfigurer", "PropertyConfigurer"];

/// An element directly below `<beans>`.
#[derive(Clone, Debug)]
pub struct Bean {
    pub file: String,
    pub element: Element,
}

/// The bean called `name`, and then its parents. A later bean replaces an earlier one.
pub fn lineage<'a>(beans: &'a [Bean], name: &str) -> Vec<&'a Element> {
    let named = |name: &str| {
        let mut elements = beans.iter().rev().map(|bean| &bean.element);
        elements.find(|element| {
            let names = element.attribute("name").unwrap_or_default().split([',', ';', ' ']);
            names.chain(element.attribute("id")).any(|own| !own.is_empty() && own == name)
        })
    };
    let parent = |element: &&Element| named(element.attribute("parent")?);
    std::iter::successors(named(name), parent).take(MAX_PARENTS).collect()
}

/// The element and its parents, or nothing if it is abstract.
pub fn with_parents<'a>(beans: &'a [Bean], element: &'a Element) -> Vec<&'a Element> {
    if element.attribute("abstract") == Some("true") {
        return Vec::new();
    }
    let parents = element.attribute("parent").map(|parent| lineage(beans, parent));
    [vec![element], parents.unwrap_or_default()].concat()
}

pub fn class_of<'a>(lineage: &[&'a Element]) -> Option<&'a str> {
    lineage.iter().find_map(|element| element.attribute("class"))
}

/// The documents that one placeholder configurer reads.
pub(super) struct Placeholders {
    pub documents: Vec<Document>,
    /// They win over the application's other properties.
    pub overrides: bool,
    order: i64,
}

pub(super) struct Loader<'a> {
    /// The properties that Spring has before it reads any XML.
    pub environment: &'a Properties,
    pub profiles: &'a [String],
    pub classpath: Vec<PathBuf>,
    pub loaded: Loaded,
}

#[derive(Default)]
pub(super) struct Loaded {
    pub beans: Vec<Bean>,
    pub notes: Vec<Note>,
    pub files: Vec<String>,
    pub bytes: usize,
    seen: HashSet<PathBuf>,
}

impl Loader<'_> {
    /// Does nothing if the file is already loaded.
    pub fn load(&mut self, path: &Path, bytes: &[u8]) -> Result<()> {
        let file = path.display().to_string();
        if !self.loaded.seen.insert(path.canonicalize().unwrap_or_else(|_| path.into())) {
            return Ok(());
        } else if self.loaded.seen.len() > MAX_FILES {
            Err(invalid(&file)(format!("more than {MAX_FILES} XML files are imported")))?;
        }
        let root = xml::parse(bytes).map_err(invalid(&file))?;
        self.loaded.files.push(file);
        self.loaded.bytes += bytes.len();
        self.add(root, path)
    }

    fn add(&mut self, element: Element, path: &Path) -> Result<()> {
        let file = path.display().to_string();
        if element.is_springs("import") {
            let location = element.attribute("resource").unwrap_or_default();
            for found in self.find(location, path.parent(), &file) {
                self.load(&found, &input::bytes(&found)?)?;
            }
        } else if !element.is_springs("beans") {
            self.loaded.beans.push(Bean { file, element });
        } else if let Some(profiles) = element.attribute("profile").filter(|it| !self.accepts(it)) {
            let reason = "is not active, so its beans are left out; --profile chooses";
            self.loaded.notes.push(Note::new(&file, &format!("profile {profiles}"), reason));
        } else {
            element.children.into_iter().try_for_each(|child| self.add(child, path))?;
        }
        Ok(())
    }

    /// Any one of the listed profiles is enough.
    fn accepts(&self, list: &str) -> bool {
        let is_active = |name: &str| self.profiles.iter().any(|profile| profile == name);
        let mut names = list.split([',', ';', ' ']).filter(|name| !name.is_empty());
        names.any(|name| name.strip_prefix('!').map_or(is_active(name), |name| !is_active(name)))
    }

    /// A missing file is only noted, because many are in a library's jar and have no jobs.
    fn find(&mut self, location: &str, beside: Option<&Path>, file: &str) -> Vec<PathBuf> {
        let found = self.environment.resolve(location).and_then(|resolved| {
            let files = resources::find(resolved.text.trim(), beside, &self.classpath);
            if files.is_empty() { Err(FILE_NOT_FOUND.into()) } else { Ok(files) }
        });
        found.unwrap_or_else(|reason| {
            // A URL may hold a password.
            let shown = location.rsplit('@').next().and_then(|rest| rest.split('?').next());
            self.loaded.notes.push(Note::new(file, shown.unwrap_or_default(), reason));
            Vec::new()
        })
    }

    /// By their `order`, and then in that of the files. The first configurer that knows a key fills it in.
    pub fn placeholders(&mut self) -> Result<Vec<Placeholders>> {
        let beans = std::mem::take(&mut self.loaded.beans);
        let mut all = Vec::new();
        for Bean { file, element } in &beans {
            let own = with_parents(&beans, element);
            let class = class_of(&own).unwrap_or_default();
            if element.is_springs("property-placeholder")
                || CONFIGURERS.iter().any(|ending| class.ends_with(ending))
            {
                all.push(self.configurer(&own, &beans, file)?);
            }
        }
        self.loaded.beans = beans;
        all.sort_by_key(|configurer| configurer.order);
        Ok(all)
    }

    fn configurer(&mut self, own: &[&Element], beans: &[Bean], file: &str) -> Result<Placeholders> {
        if values(own, &["placeholderPrefix"]).iter().any(|prefix| prefix != "${") {
            Err(invalid(file)("placeholderPrefix: only placeholders in ${…} are filled in"))?;
        }
        let properties = property(own, "properties");
        let reference = values(own, &["properties-ref"]).pop();
        let reference = reference.as_deref().or(properties.and_then(|it| it.attribute("ref")));
        let referred = reference.map(|name| lineage(beans, name)).unwrap_or_default();
        let mut documents = Vec::new();
        for source in [&referred[..], own] {
            let entries = source.iter().rev().flat_map(|element| element.props()).collect();
            documents.push(Document { file: file.into(), entries });
            let label = values(source, &["file-encoding", "fileEncoding"]).pop();
            let encoding = label.and_then(|label| Encoding::for_label(label.as_bytes()));
            for location in values(source, &["location", "locations"]) {
                for found in self.find(&location, None, file) {
                    documents.push(read_properties(&found, encoding)?);
                    self.loaded.files.push(found.display().to_string());
                }
            }
        }
        let overrides = values(own, &["local-override", "localOverride"]) == ["true"];
        let order = values(own, &["order"]).pop().and_then(|text| text.parse().ok());
        Ok(Placeholders { documents, overrides, order: order.unwrap_or(i64::MAX) })
    }
}

fn property<'a>(lineage: &[&'a Element], name: &str) -> Option<&'a Element> {
    let mut children = lineage.iter().flat_map(|element| &element.children);
    children.find(|child| child.name == "property" && child.attribute("name") == Some(name))
}

/// The items of a bean's setting, which is an attribute or a `<property>` with any of `names`.
fn values(lineage: &[&Element], names: &[&str]) -> Vec<String> {
    let of_one = |element: &Element, name| match element.attribute(name) {
        Some(value) => Some(vec![value.to_owned()]),
        None => {
            let property = property(&[element], name)?;
            let listed = property.descendants().into_iter().filter(|it| it.name == "value");
            let listed = listed.map(|value| value.text.as_str());
            Some(listed.chain(property.attribute("value")).map(str::to_owned).collect())
        }
    };
    let found = lineage.iter().find_map(|it| names.iter().find_map(|&name| of_one(it, name)));
    let items = found.iter().flatten().flat_map(|value| value.split(',')).map(str::trim);
    items.filter(|item| !item.is_empty()).map(str::to_owned).collect()
}

/// Spring reads Latin-1 unless it is told otherwise, so a file with GBK comments is valid.
fn read_properties(path: &Path, encoding: Option<&'static Encoding>) -> Result<Document> {
    let file = path.display().to_string();
    let bytes = input::bytes(path)?;
    let text = match encoding.unwrap_or(encoding_rs::UTF_8).decode(&bytes) {
        (_, _, true) if encoding.is_none() => encoding_rs::mem::decode_latin1(&bytes),
        (text, ..) => text,
    };
    let entries = properties_file::entries(&text).map_err(invalid(&file))?;
    Ok(Document { file, entries })
}
