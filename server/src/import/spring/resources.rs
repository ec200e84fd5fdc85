//! Finds the files that a location such as `classpath:conf/*.properties` names.

use std::path::{Path, PathBuf};

/// The folders that are the root of the classpath, in a source tree and in a build.
const ROOTS: [&str; 2] = ["resources", "classes"];
/// Stops `**` from following a cycle of links.
const MAX_DEPTH: usize = 10;

/// The folders to search for `classpath:` locations if the user names none.
pub fn likely_classpath(file: &Path) -> Vec<PathBuf> {
    let file = std::path::absolute(file).unwrap_or_default();
    let folders = || file.ancestors().skip(1);
    let named = |names: &[&str]| folders().find(|it| names.iter().any(|name| it.ends_with(name)));
    match (named(&ROOTS), named(&["WEB-INF"])) {
        (Some(root), _) => vec![root.into()],
        (None, Some(web)) => {
            let main = web.ancestors().nth(2).unwrap_or(web);
            vec![web.join("classes"), main.join("resources")]
        }
        (None, None) => folders().take(2).map(Path::to_path_buf).collect(),
    }
}

/// A location with no scheme starts from the folder `beside`. URLs are never fetched.
pub fn find(location: &str, beside: Option<&Path>, classpath: &[PathBuf]) -> Vec<PathBuf> {
    let below = |folder: &Path, pattern: &str| {
        let parts: Vec<_> = pattern.split(['/', '\\']).filter(|part| !part.is_empty()).collect();
        matches(folder, &parts, 0)
    };
    let in_each = |pattern| Vec::from_iter(classpath.iter().map(|root| below(root, pattern)));
    let in_first =
        |pattern| in_each(pattern).into_iter().find(|files| !files.is_empty()).unwrap_or_default();
    match (location.split_once(':'), beside) {
        (Some(("classpath*", pattern)), _) => in_each(pattern).concat(),
        (Some(("classpath", pattern)), _) => in_first(pattern),
        (Some(("file", pattern)), _) => {
            below(Path::new(if pattern.starts_with('/') { "/" } else { "." }), pattern)
        }
        (Some(_), _) => Vec::new(),
        (None, Some(folder)) => below(folder, location),
        (None, None) => in_first(location),
    }
}

fn matches(path: &Path, parts: &[&str], depth: usize) -> Vec<PathBuf> {
    let Some((part, rest)) = parts.split_first() else {
        return Vec::from_iter(path.is_file().then(|| path.to_owned()));
    };
    if !part.contains(['*', '?']) {
        return matches(&path.join(part), rest, depth);
    }
    let entries = path.join(".").read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|it| it.file_name().into_string().ok()).collect();
    names.sort();
    if *part == "**" {
        let deeper = names.iter().filter(|_| depth < MAX_DEPTH);
        let deeper = deeper.flat_map(|name| matches(&path.join(name), parts, depth + 1));
        return matches(path, rest, depth).into_iter().chain(deeper).collect();
    }
    names.retain(|name| fits(part, name));
    names.iter().flat_map(|name| matches(&path.join(name), rest, depth)).collect()
}

/// Whether `name` fits a pattern with `*` and `?`.
fn fits(pattern: &str, name: &str) -> bool {
    let name: Vec<_> = name.chars().collect();
    // For each length, whether the pattern so far fits that much of the name.
    let mut fitting: Vec<_> = (0..=name.len()).map(|length| length == 0).collect();
    for wanted in pattern.chars() {
        let fits_up_to = |length: usize| match wanted {
            '*' => fitting[..=length].contains(&true),
            _ => length > 0 && fitting[length - 1] && [name[length - 1], '?'].contains(&wanted),
        };
        fitting = (0..=name.len()).map(fits_up_to).collect();
    }
    fitting[name.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_found_as_spring_finds_it() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("src/main/resources");
        std::fs::create_dir_all(root.join("spring/jobs")).unwrap();
        for file in ["a.xml", "spring/a.xml", "spring/job-1.xml", "spring/jobs/job-22.xml"] {
            std::fs::write(root.join(file), "").unwrap();
        }
        let web = likely_classpath(&folder.path().join("src/main/webapp/WEB-INF/app.xml"));
        for classpath in [likely_classpath(&root.join("spring/a.xml")), web] {
            for (location, expected) in [
                ("classpath:/a.xml", "a.xml"),
                ("/a.xml", "spring/a.xml"),
                ("classpath*:**/job-*.xml", "spring/job-1.xml spring/jobs/job-22.xml"),
                ("classpath:*/job-?.xml", "spring/job-1.xml"),
                ("classpath:spring", ""),
                ("jar:a.xml", ""),
            ] {
                let found = find(location, Some(&root.join("spring")), &classpath);
                let found =
                    found.iter().map(|it| it.strip_prefix(&root).unwrap().to_str().unwrap());
                assert_eq!(Vec::from_iter(found).join(" "), expected, "{location}");
            }
        }
    }
}
