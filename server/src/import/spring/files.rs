//! Finds and reads a Spring Boot application's configuration files.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use java_properties::{LineContent, PropertiesIter};

use super::yaml::{self, Entries};
use super::{Document, Properties, active_profiles};
use crate::import::error::{ImportError, invalid};
use crate::import::input::file_or_stdin;

/// If two files differ only in extension, Spring prefers the one that is later in this list.
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "properties"];

pub fn properties(
    files: &[PathBuf],
    profiles: &[String],
    set: &[String],
    note: impl Fn(&str),
) -> Result<Properties> {
    let pair = |text: &String| text.split_once('=').map(|(key, it)| (key.into(), it.into()));
    let entries = set.iter().map(pair).collect::<Option<_>>();
    let entries = entries.ok_or("expected KEY=VALUE").map_err(invalid("--set"))?;
    let typed = Document::of_overrides(entries);

    let mut all = Vec::new();
    for file in files {
        all.extend(documents(file)?);
    }
    let chosen: Vec<_> = profiles.iter().map(|name| name.trim().to_owned()).collect();
    let profiles = active_profiles(&[all.clone(), vec![typed.clone()]].concat(), &chosen);
    let profiles = profiles.map_err(ImportError::Invalid)?;

    reject_other_profiles(files, &profiles)?;

    let mut read: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
    let beside = profiles
        .iter()
        .flat_map(|profile| files.iter().flat_map(move |file| variants(file, profile)));
    for file in beside.filter(|file| file.is_file() && !files.contains(file)) {
        all.extend(documents(&file)?);
        read.push(file.display().to_string());
    }
    // Report the profiles, because production often selects them outside the files.
    note(&format!("read {}; profiles: {}", read.join(", "), profiles.join(", ")));
    all.push(typed);
    Ok(Properties::of(&all, &profiles).map_err(ImportError::Invalid)?)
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

fn documents(path: &Path) -> Result<Vec<Document>> {
    let file = path.display().to_string();
    let text = file_or_stdin(path)?;
    let read = match path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("properties"))
    {
        true => java_properties(&text),
        false => yaml::documents(&text),
    };
    let document = |entries| Document { file: file.clone(), entries };
    Ok(read.map_err(invalid(&file))?.into_iter().map(document).collect())
}

fn java_properties(text: &str) -> Result<Vec<Entries>, String> {
    let mut documents = Vec::new();
    let mut entries = Entries::new();
    let lines: Vec<_> = text.lines().flat_map(|line| line.split('\r')).collect();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        let line = line.map_err(|error| error.to_string())?;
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
                assert_eq!(java_properties(&text).unwrap().len(), documents, "{text:?}");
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
