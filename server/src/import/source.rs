//! Loads each kind of source from its files or database, and converts it to a plan.

pub mod databases;

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::crontab::Owner;
use super::spring::files::Choices;
use super::{ImportOptions, Plan, crontab, elasticjob, input, spring};

/// Where cronie, Debian, SUSE and Alpine keep each user's crontab.
const SPOOLS: [&str; 4] = ["spool/cron", "cron/crontabs", "cron/tabs", "etc/crontabs"];

pub struct LoadedSource {
    /// Identifies the source. It is the same each time that source is imported.
    pub title: String,
    pub plan: Plan,
}

impl LoadedSource {
    fn new(title: &str, plan: Plan) -> Self {
        Self { title: title.trim_end().to_owned(), plan }
    }
}

/// Without an `owner`, it is guessed from the file's path.
pub fn read_crontab(
    file: &Path,
    owner: Option<Owner>,
    setup: &ImportOptions,
) -> Result<LoadedSource> {
    let user = match owner {
        Some(Owner::User(user)) => user,
        _ => "",
    };
    let absolute = std::path::absolute(file).unwrap_or_default();
    let owner = owner.unwrap_or_else(|| owner_from_path(&absolute));
    let plan = crontab::read(&input::file_or_stdin(file)?, owner, setup);
    Ok(LoadedSource::new(&format!("crontab {} {user}", file_name(file)), plan))
}

/// `files` must not be empty. `note` receives remarks for the user.
pub fn read_elasticjob(
    files: &[PathBuf],
    choices: &Choices,
    setup: &ImportOptions,
    note: impl Fn(&str),
) -> Result<LoadedSource> {
    let (properties, beans) = spring::files::read(files, choices, note)?;
    let service = elasticjob::service(&properties, &beans);
    let title = format!("elasticjob {} {service}", file_name(&files[0]));
    Ok(LoadedSource::new(&title, elasticjob::read(&properties, &beans, setup)))
}

fn file_name(file: &Path) -> String {
    file.file_name().unwrap_or_default().display().to_string()
}

fn owner_from_path(crontab: &Path) -> Owner<'_> {
    let is_in = |folder| crontab.parent().is_some_and(|parent| parent.ends_with(folder));
    match crontab.file_name().and_then(|name| name.to_str()) {
        Some("-") => Owner::Unknown,
        _ if crontab == Path::new("/etc/crontab") || is_in("/etc/cron.d") => Owner::OnEachLine,
        _ if crontab.ends_with("etc/crontab") || is_in("cron.d") => Owner::LikelySystem,
        Some(user) if SPOOLS.into_iter().any(is_in) => Owner::User(user),
        _ => Owner::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crontabs_path_determines_its_owner() {
        for (path, owner) in [
            ("/etc/crontab", Owner::OnEachLine),
            ("/srv/shop/etc/crontab", Owner::LikelySystem),
            ("/srv/etc/cron.d/reports", Owner::LikelySystem),
            ("/etc/crontabs/ops", Owner::User("ops")),
            ("/etc/cron.d/reports", Owner::OnEachLine),
            ("/etc/cron.d/-", Owner::Unknown),
            ("/var/spool/cron/ops", Owner::User("ops")),
            ("/var/spool/cron/crontabs/ops", Owner::User("ops")),
            ("/home/ops/crontab", Owner::Unknown),
        ] {
            assert_eq!(owner_from_path(Path::new(path)), owner, "{path}");
        }
    }
}
