//! Loads the sources that are another scheduler's database.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use taskbell_backends::store::admin::{MissingTable, QuartzDialect};
use taskbell_backends::store::{Store, StoreError, StoreOptions};
use taskbell_core::name::Name;
use taskbell_core::secret::Secret;
use taskbell_migrations::{Target, is_missing_table};
use url::Url;

use super::LoadedSource;
use crate::import::error::ImportError;
use crate::import::{ImportOptions, input, quartz, xxl_job};

/// Quartz's tables may hold millions of triggers.
const READ_TIMEOUT: Duration = Duration::from_mins(10);

const QUARTZ: Product = Product {
    name: "Quartz",
    variable: "QUARTZ_DATABASE_URL",
    example_database: "quartz",
    runs_on_postgres: true,
};
const XXL_JOB: Product = Product {
    name: "XXL-JOB",
    variable: "XXL_JOB_DATABASE_URL",
    example_database: "xxl_job",
    runs_on_postgres: false,
};

/// The database's URL is `url`, or else the text of `file`, or else an environment variable.
pub struct UrlArgs<'a> {
    pub url: Option<&'a Secret>,
    pub file: Option<&'a Path>,
}

struct Product {
    name: &'static str,
    variable: &'static str,
    example_database: &'static str,
    runs_on_postgres: bool,
}

impl Product {
    fn message(&self, cause: &str) -> String {
        format!("{}'s database: {}", self.name, cause.trim_start_matches("database_url: "))
    }

    fn url(&self, UrlArgs { url: typed, file }: UrlArgs) -> Result<Secret> {
        let Self { name, variable, example_database, runs_on_postgres } = self;
        // The error leaves out the path, in case the URL itself was passed by mistake.
        let unread = |_| anyhow!("--from-file: cannot read it as text");
        let text = file.map(input::file_or_stdin).transpose().map_err(unread)?;
        let url = text.or(std::env::var(variable).ok()).map(Secret::from);
        let url = typed.cloned().or(url).filter(|url| !url.expose().is_empty());
        let advice = format!("name {name}'s database with {variable}, --from-file or --from");
        let url = url.ok_or(ImportError::Invalid(advice))?;

        let lowercase = url.expose().to_lowercase();
        let (schemes, engines): (&[_], _) = match runs_on_postgres {
            true => (
                &["mysql:", "mariadb:", "postgres:", "postgresql:"],
                "MySQL, MariaDB and PostgreSQL",
            ),
            false => (&["mysql:", "mariadb:"], "MySQL and MariaDB"),
        };
        if !schemes.iter().any(|scheme| lowercase.starts_with(scheme)) {
            bail!(ImportError::Invalid(self.message(&format!(
                "expected mysql://user:password@host:3306/{example_database}, with no jdbc: \
                 before it; only {engines} are read"
            ))));
        }
        Target::parse(url.expose())
            .map_err(|error| ImportError::Invalid(self.message(&error.to_string())))?;
        Ok(url)
    }

    fn failure(&self, error: StoreError) -> anyhow::Error {
        let message = self.message(&error.to_string());
        match error {
            StoreError::Database(_) => anyhow!(message),
            _ => ImportError::Unreachable(message).into(),
        }
    }
}

fn store_options() -> StoreOptions {
    StoreOptions::new(1, Duration::ZERO)
}

pub async fn read_xxl_job(
    url: UrlArgs<'_>,
    executors: &[String],
    setup: &ImportOptions,
) -> Result<LoadedSource> {
    let store = Store::unchecked(&XXL_JOB.url(url)?, store_options())?;
    let table = match store.admin().xxl_jobs(&xxl_job::COLUMNS).await {
        Ok(jobs) => jobs.into(),
        Err(StoreError::Database(cause)) if is_missing_table(&cause) => {
            let cause = "it has no xxl_job_info and xxl_job_group";
            bail!(ImportError::NotFound(XXL_JOB.message(cause)))
        }
        Err(error) => return Err(XXL_JOB.failure(error)),
    };
    let mut executors: Vec<_> = executors.iter().map(|name| Name::fold(name)).collect();
    executors.sort();
    let names: Vec<_> = executors.iter().map(Name::as_str).collect();
    let plan = xxl_job::read(&table, &executors, setup);
    Ok(LoadedSource::new(&format!("xxl-job {}", names.join(",")), plan))
}

/// `note` receives remarks for the user.
pub async fn read_quartz(
    url: UrlArgs<'_>,
    table_prefix: &str,
    scheduler: Option<&str>,
    setup: &ImportOptions,
    note: impl Fn(&str),
) -> Result<LoadedSource> {
    let url = QUARTZ.url(url)?;
    let failure = |error| QUARTZ.failure(error);
    // The first query has the usual timeout, so that a wrong address fails soon.
    let store = Store::unchecked(&url, store_options())?;
    let dialect = match Target::parse(url.expose())? {
        Target::Postgres(_) => &QuartzDialect::POSTGRES,
        _ => &QuartzDialect::MYSQL,
    };
    let tables =
        store.admin().quartz_tables(dialect, table_prefix.trim()).await.map_err(failure)?;
    let tables = tables.map_err(missing_table)?;

    let store = Store::unchecked(&url, StoreOptions { timeout: READ_TIMEOUT, ..store_options() })?;
    let names = store.admin().quartz_schedulers(&tables).await.map_err(failure)?;
    let name = choose_scheduler(&names, scheduler)?;
    if names.len() > 1 {
        note("the tables hold several schedulers: give each its own --prefix or --app");
    }
    let rows = store.admin().quartz_rows(&tables, name).await.map_err(failure)?;
    // Spring Boot gives every scheduler the same name.
    let database = Url::parse(url.expose()).map(|url| url.path().to_owned()).unwrap_or_default();
    Ok(LoadedSource::new(&format!("quartz {name}{database}"), quartz::read(&rows, setup)))
}

fn missing_table(MissingTable { name, prefixes }: MissingTable) -> ImportError {
    let advice = match &prefixes[..] {
        [] => "Quartz has tables only with its JDBC job store".into(),
        _ => format!("--table-prefix can be: {}", prefixes.join(", ")),
    };
    ImportError::NotFound(QUARTZ.message(&format!("it has no {name}; {advice}")))
}

/// It never takes all, because a renamed scheduler leaves triggers behind that no longer fire.
fn choose_scheduler<'a>(names: &'a [String], wanted: Option<&str>) -> Result<&'a str, ImportError> {
    let wanted = wanted.map(str::trim).filter(|name| !name.is_empty());
    let found = match (wanted, names) {
        (_, []) => return Err(ImportError::Invalid(QUARTZ.message("its tables hold no job"))),
        (None, [only]) => Some(only),
        (None, _) => None,
        (Some(wanted), _) => (names.iter().find(|name| *name == wanted))
            .or_else(|| names.iter().find(|name| Name::fold(name) == Name::fold(wanted))),
    };
    let advice = || format!("--scheduler: choose one of {}", names.join(", "));
    found.map(String::as_str).ok_or_else(|| ImportError::Invalid(advice()))
}
