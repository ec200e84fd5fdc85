//! Where the jobs come from.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use taskbell_backends::store::{Store, StoreError, StoreOptions};
use taskbell_core::name::Name;
use taskbell_core::secret::Secret;
use taskbell_migrations::{Target, is_missing_table};

use super::spring;
use crate::cli::exit::Exit;
use crate::cli::input;
use crate::import::crontab::Owner;
use crate::import::{Plan, Setup, crontab, elasticjob, xxl_job};

/// Where cronie, Debian, SUSE and Alpine keep each user's crontab.
const SPOOLS: [&str; 4] = ["spool/cron", "cron/crontabs", "cron/tabs", "etc/crontabs"];
const URL_VARIABLE: &str = "XXL_JOB_DATABASE_URL";

#[derive(clap::Subcommand)]
pub enum Source {
    /// A crontab: each line becomes a task and a command handler
    Crontab {
        /// The file, or - for standard input, as from `crontab -l`
        #[arg(default_value = "-")]
        file: PathBuf,
        /// Each line names a user, as is assumed for /etc/crontab and in /etc/cron.d
        #[arg(long)]
        system: bool,
        /// No line names a user, and commands run as the worker's
        #[arg(long, conflicts_with = "system")]
        no_system: bool,
        /// Whose crontab it is: its commands run as this user
        #[arg(long, value_name = "NAME", conflicts_with = "system")]
        user: Option<String>,
    },
    /// The YAML or properties files of a Spring Boot application that uses ElasticJob
    #[command(alias = "elastic-job")]
    Elasticjob {
        /// Later ones win. An active profile's file beside one is read too
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// In place of spring.profiles.active
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        profile: Vec<String>,
        /// A property or ${PLACEHOLDER} that the application gets from elsewhere
        #[arg(long, value_name = "KEY=VALUE")]
        set: Vec<String>,
    },
    /// XXL-JOB's database: each BEAN job becomes a task for its executor
    #[command(alias = "xxljob")]
    XxlJob {
        /// Its mysql:// URL. Other users can see a flag, so prefer the variable
        /// [env: XXL_JOB_DATABASE_URL]
        #[arg(long, value_name = "URL")]
        from: Option<Secret>,
        /// A file that holds the URL
        #[arg(long, value_name = "FILE", conflicts_with = "from")]
        from_file: Option<PathBuf>,
        /// Only the jobs of the executors with these app names
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        executor: Vec<String>,
    },
}

pub struct Found {
    /// The same each time that the same source is imported.
    pub title: String,
    pub plan: Plan,
}

impl Source {
    pub async fn read(&self, setup: &Setup) -> Result<Found> {
        let name = |file: &Path| file.file_name().unwrap_or_default().display().to_string();
        let (title, plan) = match self {
            Self::Crontab { file, system, no_system, user } => {
                let whole = std::path::absolute(file).unwrap_or_default();
                let user = user.as_deref().map(str::trim).filter(|user| !user.is_empty());
                let owner = match user {
                    Some(user) => Owner::User(user),
                    None if *system => Owner::OnEachLine,
                    None if *no_system => Owner::Worker,
                    None => owner_by_place(&whole),
                };
                let title = format!("crontab {} {}", name(file), user.unwrap_or_default());
                (title, crontab::read(&text_of(file)?, owner, setup))
            }
            Self::Elasticjob { files, profile, set } => {
                let properties = spring::properties(files, profile, set)?;
                let (file, service) = (name(&files[0]), elasticjob::service(&properties));
                (format!("elasticjob {file} {service}"), elasticjob::read(&properties, setup))
            }
            Self::XxlJob { from, from_file, executor } => {
                let table = xxl_table(&xxl_url(from.as_ref(), from_file.as_deref())?).await?;
                let mut executors: Vec<_> =
                    executor.iter().map(|name| Name::normalize(name)).collect();
                executors.sort();
                let names: Vec<_> = executors.iter().map(Name::as_str).collect();
                (format!("xxl-job {}", names.join(",")), xxl_job::read(&table, &executors, setup))
            }
        };
        Ok(Found { title: title.trim_end().to_owned(), plan })
    }

    /// Where its jobs were looked for.
    pub fn whereabouts(&self) -> &'static str {
        match self {
            Self::Crontab { .. } => "in the crontab",
            Self::Elasticjob { .. } => {
                "under elasticjob.jobs, where ElasticJob 3's starter has them"
            }
            Self::XxlJob { .. } => "in xxl_job_info",
        }
    }
}

fn owner_by_place(crontab: &Path) -> Owner<'_> {
    let is_in = |folder| crontab.parent().is_some_and(|parent| parent.ends_with(folder));
    match crontab.file_name().and_then(|name| name.to_str()) {
        Some("-") => Owner::Unknown,
        _ if crontab == Path::new("/etc/crontab") || is_in("/etc/cron.d") => Owner::OnEachLine,
        _ if crontab.ends_with("etc/crontab") || is_in("cron.d") => Owner::LikelySystem,
        Some(user) if SPOOLS.into_iter().any(is_in) => Owner::User(user),
        _ => Owner::Unknown,
    }
}

/// `-` is standard input.
pub fn text_of(path: &Path) -> Result<String> {
    if path != Path::new("-") {
        return input::file(path);
    } else if io::stdin().is_terminal() {
        bail!(Exit::Invalid.because("name a file, or pipe one in"));
    }
    input::text(io::stdin(), "standard input")
}

fn xxl_url(typed: Option<&Secret>, file: Option<&Path>) -> Result<Secret> {
    // The path is not quoted: it may be the URL itself.
    let unread = |_| Exit::Other.because("--from-file: cannot read it as text");
    let text = file.map(text_of).transpose().map_err(unread)?;
    let url = text.or(std::env::var(URL_VARIABLE).ok()).map(Secret::from);
    let url = typed.cloned().or(url).filter(|url| !url.expose().is_empty());
    let advice = format!("name XXL-JOB's database with {URL_VARIABLE}, --from-file or --from");
    Ok(url.ok_or(Exit::Invalid.because(advice))?)
}

async fn xxl_table(url: &Secret) -> Result<xxl_job::Table> {
    let failure = |exit: Exit, cause: String| {
        exit.because(format!("XXL-JOB's database: {}", cause.trim_start_matches("database_url: ")))
    };
    if !["mysql:", "mariadb:"].iter().any(|it| url.expose().to_lowercase().starts_with(it)) {
        let form = "expected mysql://user:password@host:3306/xxl_job, with no jdbc: before it";
        bail!(failure(Exit::Invalid, form.into()));
    }
    Target::parse(url.expose()).map_err(|it| failure(Exit::Invalid, it.to_string()))?;
    let store = Store::unchecked(url, StoreOptions::new(1, Duration::ZERO))?;
    Ok(store.admin().xxl_jobs(&xxl_job::COLUMNS).await.map(xxl_job::Table::from).map_err(
        |error| match &error {
            StoreError::Database(cause) if is_missing_table(cause) => {
                failure(Exit::NotFound, "it has no xxl_job_info and xxl_job_group".into())
            }
            StoreError::Database(_) => failure(Exit::Other, error.to_string()),
            _ => failure(Exit::Unreachable, error.to_string()),
        },
    )?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crontabs_place_says_whose_it_is() {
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
            assert_eq!(owner_by_place(Path::new(path)), owner, "{path}");
        }
    }
}
