//! Finding and reading a Spring Boot application's files.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use java_properties::{LineContent, PropertiesIter};

use super::source::text_of;
use super::yaml::{self, Entries};
use crate::cli::exit::{Exit, invalid};
use crate::cli::screen;
use crate::import::spring::{Document, Properties, active_profiles};

/// Of two files with one name, Spring lets the later of these win.
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "properties"];

pub fn properties(files: &[PathBuf], profiles: &[String], set: &[String]) -> Result<Properties> {
    let pair = |text: &String| text.split_once('=').map(|(key, it)| (key.into(), it.into()));
    let entries = set.iter().map(pair).collect::<Option<_>>();
    let entries = entries.ok_or("expected KEY=VALUE").map_err(invalid("--set"))?;
    let typed = Document::of_overrides(entries);

    let mut all = Vec::new();
    files.iter().try_for_each(|file| documents(file).map(|read| all.extend(read)))?;
    let chosen: Vec<_> = profiles.iter().map(|name| name.trim().to_owned()).collect();
    let profiles = active_profiles(&[all.clone(), vec![typed.clone()]].concat(), &chosen);
    let profiles = profiles.map_err(|cause| Exit::Invalid.because(cause))?;

    refuse_other_profiles(files, &profiles)?;

    let mut read: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
    let beside =
        profiles.iter().flat_map(|it| files.iter().flat_map(move |file| variants(file, it)));
    for file in beside.filter(|file| file.is_file() && !files.contains(file)) {
        all.extend(documents(&file)?);
        read.push(file.display().to_string());
    }
    // Production often chooses its profile outside the files.
    screen::aside(&format!("note: read {}; profiles: {}", read.join(", "), profiles.join(", ")));
    all.push(typed);
    Ok(Properties::of(&all, &profiles).map_err(|cause| Exit::Invalid.because(cause))?)
}

/// `application*.yml` would lay every profile's file over the others, and the plain one over all.
fn refuse_other_profiles(files: &[PathBuf], profiles: &[String]) -> Result<()> {
    for (place, file) in files.iter().enumerate() {
        for (plain_place, plain) in files.iter().enumerate() {
            if let Some(profile) = profile_of(file, plain)
                && (place < plain_place || !profiles.iter().any(|it| it == profile))
            {
                let advice = format!("name {} alone, and pass --profile", plain.display());
                let cause = format!("belongs to the profile {profile}; {advice}");
                bail!(invalid(&file.display().to_string())(cause));
            }
        }
    }
    Ok(())
}

fn profile_of<'a>(file: &'a Path, plain: &Path) -> Option<&'a str> {
    let rest = file.file_stem()?.to_str()?.strip_prefix(plain.file_stem()?.to_str()?)?;
    rest.strip_prefix('-').filter(|_| file.parent() == plain.parent())
}

/// Such as `application-prod.yml`.
fn variants(file: &Path, profile: &str) -> [PathBuf; 3] {
    let stem = file.file_stem().unwrap_or_default().display();
    EXTENSIONS.map(|extension| file.with_file_name(format!("{stem}-{profile}.{extension}")))
}

fn documents(path: &Path) -> Result<Vec<Document>> {
    let (file, text) = (path.display().to_string(), text_of(path)?);
    let read = match path.extension().is_some_and(|it| it.eq_ignore_ascii_case("properties")) {
        true => java_properties(&text),
        false => yaml::documents(&text),
    };
    let document = |entries| Document { file: file.clone(), entries };
    Ok(read.map_err(invalid(&file))?.into_iter().map(document).collect())
}

fn java_properties(text: &str) -> Result<Vec<Entries>, String> {
    let (mut documents, mut entries) = (Vec::new(), Entries::new());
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

/// To Spring, dashes with a space before them or another comment beside them are a comment.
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
    fn a_profiles_file_may_only_follow_the_plain_one_while_that_profile_is_active() {
        let is_read = |files: [&str; 2]| {
            refuse_other_profiles(&files.map(PathBuf::from), &["prod".into()]).is_ok()
        };
        assert!(is_read(["app.yml", "app-prod.properties"]) && is_read(["jobs-a.yml", "app.yml"]));
        assert!(!is_read(["app.yml", "app-dev.yml"]) && !is_read(["app-prod.yml", "app.yml"]));
    }
}
