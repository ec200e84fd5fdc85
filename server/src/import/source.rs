//! Loads each kind of source from its files or database, and converts it to a plan.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use taskbell_backends::store::{Store, StoreError, StoreOptions};
use taskbell_core::name::Name;
use taskbell_core::secret::Secret;
use taskbell_migrations::{Target, is_missing_table};

use super::crontab::Owner;
use super::error::ImportError;
use super::{ImportOptions, Plan, crontab, elasticjob, input, spring, xxl_job};

/// Where cronie, Debian, SUSE and Alpine keep each user's crontab.
const SPOOLS: [&str; 4] = ["spool/cron", "cron/crontabs", "cron/tabs", "etc/crontabs"];
const URL_VARIABLE: &str = "XXL_JOB_DATABASE_URL";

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

/// `files` must not be empty. `overrides` are `KEY=VALUE`, and `note` receives remarks for the
/// user.
pub fn read_elasticjob(
    files: &[PathBuf],
    profiles: &[String],
    overrides: &[String],
    setup: &ImportOptions,
    note: impl Fn(&str),
) -> Result<LoadedSource> {
    let properties = spring::files::properties(files, profiles, overrides, note)?;
    let title = format!("elasticjob {} {}", file_name(&files[0]), elasticjob::service(&properties));
    Ok(LoadedSource::new(&title, elasticjob::read(&properties, setup)))
}

/// The database's URL is `url`, or else the text of `url_file`, or else an environment variable.
pub async fn read_xxl_job(
    url: Option<&Secret>,
    url_file: Option<&Path>,
    executors: &[String],
    setup: &ImportOptions,
) -> Result<LoadedSource> {
    let table = xxl_table(&xxl_url(url, url_file)?).await?;
    let mut executors: Vec<_> = executors.iter().map(|name| Name::fold(name)).collect();
    executors.sort();
    let names: Vec<_> = executors.iter().map(Name::as_str).collect();
    let plan = xxl_job::read(&table, &executors, setup);
    Ok(LoadedSource::new(&format!("xxl-job {}", names.join(",")), plan))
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

fn xxl_url(typed: Option<&Secret>, file: Option<&Path>) -> Result<Secret> {
    // The error leaves out the path, in case the URL itself was passed by mistake.
    let unread = |_| anyhow!("--from-file: cannot read it as text");
    let text = file.map(input::file_or_stdin).transpose().map_err(unread)?;
    let url = text.or(std::env::var(URL_VARIABLE).ok()).map(Secret::from);
    let url = typed.cloned().or(url).filter(|url| !url.expose().is_empty());
    let advice = format!("name XXL-JOB's database with {URL_VARIABLE}, --from-file or --from");
    Ok(url.ok_or(ImportError::Invalid(advice))?)
}

async fn xxl_table(url: &Secret) -> Result<xxl_job::Table> {
    let message =
        |cause: &str| format!("XXL-JOB's database: {}", cause.trim_start_matches("database_url: "));
    let lowercase = url.expose().to_lowercase();
    if !["mysql:", "mariadb:"].iter().any(|scheme| lowercase.starts_with(scheme)) {
        let form = "expected mysql://user:password@host:3306/xxl_job, with no jdbc: before it";
        bail!(ImportError::Invalid(message(form)));
    }
    Target::parse(url.expose())
        .map_err(|error| ImportError::Invalid(message(&error.to_string())))?;
    let store = Store::unchecked(url, StoreOptions::new(1, Duration::ZERO))?;
    match store.admin().xxl_jobs(&xxl_job::COLUMNS).await {
        Ok(jobs) => Ok(jobs.into()),
        Err(StoreError::Database(cause)) if is_missing_table(&cause) => {
            bail!(ImportError::NotFound(message("it has no xxl_job_info and xxl_job_group")))
        }
        Err(error @ StoreError::Database(_)) => bail!(message(&error.to_string())),
        Err(error) => bail!(ImportError::Unreachable(message(&error.to_string()))),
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
