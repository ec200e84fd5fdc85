//! Finds and reads a Spring application's configuration files.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use java_properties::LineContent;

use super::beans::{Bean, Loaded, Loader, Placeholders};
use super::yaml::{self, Entries};
use super::{Document, Properties, active_profiles, resources};
use crate::import::error::{ImportError, invalid};
use crate::import::{input, properties_file};

/// If two files differ only in extension, Spring prefers the one that is later in this list.
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "properties"];

/// What the user says about the application, beyond its files.
pub struct Choices<'a> {
    pub profiles: &'a [String],
    /// Each is `KEY=VALUE`.
    pub overrides: &'a [String],
    pub classpath: &'a [PathBuf],
}

/// Returns the application's properties, and the beans of its XML files.
pub fn read(
    files: &[PathBuf],
    choices: &Choices,
    note: impl Fn(&str),
) -> Result<(Properties, Vec<Bean>)> {
    let pair = |text: &String| text.split_once('=').map(|(key, it)| (key.into(), it.into()));
    let entries = choices.overrides.iter().map(pair).collect::<Option<_>>();
    let entries = entries.ok_or("expected KEY=VALUE").map_err(invalid("--set"))?;
    let typed = vec![Document::of_overrides(entries)];

    let (mut all, mut plain_files, mut xml_files) = (Vec::new(), Vec::new(), Vec::new());
    for file in files {
        let bytes = input::bytes_or_stdin(file)?;
        if is_xml(file, &bytes) {
            xml_files.push((file, bytes));
        } else {
            all.extend(documents(file, &input::text(&bytes, file)?)?);
            plain_files.push(file.clone());
        }
    }
    let files = plain_files;
    let chosen: Vec<_> = choices.profiles.iter().map(|name| name.trim().to_owned()).collect();
    let profiles = active_profiles(&[&all[..], &typed].concat(), &chosen);
    let profiles = profiles.map_err(ImportError::Invalid)?;

    reject_other_profiles(&files, &profiles)?;

    let mut read: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
    let beside =
        profiles.iter().flat_map(|profile| files.iter().flat_map(|file| variants(file, profile)));
    for file in beside.filter(|file| file.is_file() && !files.contains(file)) {
        all.extend(documents(&file, &input::file(&file)?)?);
        read.push(file.display().to_string());
    }
    let merged = |layers: &[&[Document]]| {
        Properties::of(&layers.concat(), &profiles).map_err(ImportError::Invalid)
    };

    let classpath = match (choices.classpath, xml_files.first()) {
        ([], Some((file, _))) => resources::likely_classpath(file),
        (named, _) => named.to_vec(),
    };
    if let Some(missing) = choices.classpath.iter().find(|folder| !folder.is_dir()) {
        bail!(invalid("--classpath")(format!("{} is not a folder", missing.display())));
    }
    let environment = &merged(&[&all, &typed])?;
    let mut loader =
        Loader { environment, profiles: &profiles, classpath, loaded: Loaded::default() };
    xml_files.iter().try_for_each(|(file, bytes)| loader.load(file, bytes))?;
    let mut properties = merged(&[&all, &typed])?;
    for Placeholders { documents, overrides, .. } in loader.placeholders()?.into_iter().rev() {
        let entries = Vec::from_iter(documents.into_iter().flat_map(|document| document.entries));
        properties.bytes += entries.iter().map(|(key, it)| key.len() + it.len()).sum::<usize>();
        if overrides { &mut properties.overriding } else { &mut properties.fallbacks }
            .extend(entries);
    }
    let typed = Properties::of_one(&typed[0]);
    properties.overriding.retain(|key, _| typed.in_documents(key).is_none());
    let Loaded { beans, notes, files: more, bytes, .. } = loader.loaded;
    properties.notes.extend(notes);
    properties.bytes += bytes;
    // Report the profiles, because production often selects them outside the files.
    note(&format!("read {}; profiles: {}", [read, more].concat().join(", "), profiles.join(", ")));
    Ok((properties, beans))
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// A piped file has no extension.
fn is_xml(path: &Path, bytes: &[u8]) -> bool {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    has_extension(path, "xml")
        || ["<?xml", "<beans", "<!"].iter().any(|start| text.trim_start().starts_with(start))
}

/// Catches a glob such as `application*.yml`, which would apply every profile's file and then
/// override them with the base file.
fn reject_other_profiles(files: &[PathBuf], profiles: &[String]) -> Result<()> {
    for (index, file) in files.iter().enumerate() {
        for (base_index, base) in files.iter().enumerate() {
            if let Some(profile) = profile_of(file, base)
                && (index < base_index || !profiles.iter().any(|active| active == profile))
            {
                let advice = format!("name {} alone, and pass --profile", base.display());
                let cause = format!("belongs to the profile {profile}; {advice}");
                bail!(invalid(&file.display().to_string())(cause));
            }
        }
    }
    Ok(())
}

fn profile_of<'a>(file: &'a Path, base: &Path) -> Option<&'a str> {
    let rest = file.file_stem()?.to_str()?.strip_prefix(base.file_stem()?.to_str()?)?;
    rest.strip_prefix('-').filter(|_| file.parent() == base.parent())
}

/// The possible names of a profile's file, such as `application-prod.yml`.
fn variants(file: &Path, profile: &str) -> [PathBuf; 3] {
    let stem = file.file_stem().unwrap_or_default().display();
    EXTENSIONS.map(|extension| file.with_file_name(format!("{stem}-{profile}.{extension}")))
}

fn documents(path: &Path, text: &str) -> Result<Vec<Document>> {
    let file = path.display().to_string();
    let read = match has_extension(path, "properties") {
        true => properties_documents(text),
        false => yaml::documents(text),
    };
    let document = |entries| Document { file: file.clone(), entries };
    Ok(read.map_err(invalid(&file))?.into_iter().map(document).collect())
}

fn properties_documents(text: &str) -> Result<Vec<Entries>, String> {
    let mut documents = Vec::new();
    let mut entries = Entries::new();
    let lines: Vec<_> = text.lines().flat_map(|line| line.split('\r')).collect();
    for line in properties_file::lines(text)? {
        let index = line.line_number() - 1;
        match line.consume_content() {
            LineContent::KVPair(key, value) => entries.push((key, value)),
            LineContent::Comment(_) if is_separator(&lines, index) => {
                documents.push(std::mem::take(&mut entries));
            }
            LineContent::Comment(_) => {}
        }
    }
    documents.push(entries);
    Ok(documents)
}

/// Whether the line separates documents. Spring treats it as a comment if it is indented or next to
/// another comment.
fn is_separator(lines: &[&str], index: usize) -> bool {
    let line = |index: usize| lines.get(index).copied().unwrap_or_default();
    let beside = [line(index.wrapping_sub(1)), line(index + 1)];
    ['#', '!'].into_iter().any(|mark| {
        line(index).trim_end().strip_prefix(mark) == Some("---")
            && !beside.iter().any(|line| line.trim_start().starts_with(mark))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_springs_separator_ends_a_document() {
        for (between, documents) in [
            ("#---", 2),
            ("# note\n\n!--- ", 2),
            ("# ---", 1),
            (" #---", 1),
            ("#---\n# jobs\n#---", 1),
        ] {
            for line_end in ["\n", "\r\n", "\r"] {
                let text = format!("a=1\\\n  2\n{between}\nb=2").replace('\n', line_end);
                assert_eq!(properties_documents(&text).unwrap().len(), documents, "{text:?}");
            }
        }
    }

    #[test]
    fn a_profile_file_must_be_active_and_follow_the_base_file() {
        let is_read = |files: [&str; 2]| {
            reject_other_profiles(&files.map(PathBuf::from), &["prod".into()]).is_ok()
        };
        assert!(is_read(["app.yml", "app-prod.properties"]) && is_read(["jobs-a.yml", "app.yml"]));
        assert!(!is_read(["app.yml", "app-dev.yml"]) && !is_read(["app-prod.yml", "app.yml"]));
    }
}
