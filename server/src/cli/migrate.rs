//! `taskbell migrate`: creates or upgrades Taskbell's tables, or adopts an existing `Task` table.

use std::env;

use anyhow::{Context, Result, anyhow, bail};
use jiff::tz::Offset;
use taskbell_core::secret::Secret;
use taskbell_core::time::zone::parse_offset;
use taskbell_migrations::{Plan, apply, plan, zone_name};

use super::terminal::eprint_line;
use super::{ConfigFile, print};
use crate::config::AppConfig;
use crate::logging;

const URL_VARIABLE: &str = "TASKBELL_DATABASE_URL";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// Migrate only this app from the configuration
    #[arg(long, value_name = "NAME")]
    app: Option<String>,
    /// Migrate this database, instead of those in a configuration
    #[arg(long, env = URL_VARIABLE, hide_env_values = true, value_name = "URL")]
    database_url: Option<Secret>,
    /// The zone of the times in Task: UTC, or an offset such as +08:00
    #[arg(long, value_name = "OFFSET", allow_hyphen_values = true, value_parser = parse_offset)]
    column_time_zone: Option<Offset>,
    /// Confirm adopting or copying a Task table that has rows
    #[arg(long, short)]
    yes: bool,
    /// Change nothing, and print the statements for a DBA to apply
    #[arg(long)]
    print_sql: bool,
    // Catches a URL given without its flag. clap's own error would print it, including the
    // password.
    #[arg(hide = true)]
    stray: Vec<Secret>,
}

struct Database {
    title: String,
    url: Secret,
    zone: Option<Offset>,
}

pub async fn run(args: Args) -> Result<()> {
    if !args.stray.is_empty() {
        bail!("unexpected argument; name the database with --database-url, --config or --app");
    }
    let databases = args.databases()?;
    if let [database] = &databases[..] {
        let done = match args.print_sql {
            true => database.print_sql().await,
            false => database.migrate(args.yes).await,
        };
        return done.context(database.title.clone());
    }
    if args.print_sql {
        bail!("--print-sql prints the statements for one database; choose it with --app");
    }
    // A failure in one app does not stop the others from being migrated.
    let mut failed = Vec::new();
    for database in &databases {
        if let Err(error) = database.migrate(args.yes).await {
            eprint_line(&format!("error: {}: {}", database.title, logging::one_line(&error)));
            failed.push(database.title.as_str());
        }
    }
    if failed.is_empty() { Ok(()) } else { Err(anyhow!("not migrated: {}", failed.join(", "))) }
}

impl Args {
    fn databases(&self) -> Result<Vec<Database>> {
        if let Some(url) = self.standalone_url()? {
            let zone = self.column_time_zone;
            return Ok(vec![Database { title: "database".into(), url, zone }]);
        }
        let config = self.config.load()?;
        match &self.app {
            Some(name) => Ok(vec![self.database_of(config.app(name)?)?]),
            None if config.apps.is_empty() => {
                bail!(
                    "no database to migrate: pass --database-url, or --config a file with [apps.NAME]"
                )
            }
            None => config.apps.iter().map(|(name, app)| self.database_of((name, app))).collect(),
        }
    }

    /// The database URL to use instead of a configuration, if any. A flag overrides a variable.
    fn standalone_url(&self) -> Result<Option<Secret>> {
        let Some(url) = self.database_url.as_ref().filter(|url| !url.expose().is_empty()) else {
            return Ok(None);
        };
        let url_is_typed = env::var(URL_VARIABLE).ok().map(Secret::from).as_ref() != Some(url);
        let config_is_typed = self.app.is_some()
            || self.config.path().is_some() && self.config.config != env::var_os("TASKBELL_CONFIG");
        match (url_is_typed, config_is_typed) {
            (true, true) => bail!("give --database-url, or --config and --app, but not both"),
            (false, _) if self.app.is_some() || self.config.path().is_some() => Ok(None),
            _ => Ok(Some(url.clone())),
        }
    }

    fn database_of(&self, (name, app): (&str, &AppConfig)) -> Result<Database> {
        if app.column_time_zone.zip(self.column_time_zone).is_some_and(|(file, flag)| file != flag)
        {
            bail!("--column-time-zone differs from apps.{name}.column_time_zone");
        }
        Ok(Database {
            title: format!("app {name}"),
            url: app.database_url.clone(),
            zone: app.column_time_zone.or(self.column_time_zone),
        })
    }
}

impl Database {
    async fn migrate(&self, confirmed: bool) -> Result<()> {
        let Self { title, url, zone } = self;
        let plan = plan(url.expose(), *zone).await?;
        let summary = self.summary(&plan);
        if !summary.is_empty() {
            print(&summary.join("\n"))?;
        }
        if plan.blocks_app() && !confirmed {
            bail!("nothing was changed; pass --yes to go ahead, or --print-sql to see how");
        }
        let done = apply(url.expose(), *zone).await?;
        let outcome = if done.is_empty() { "already up to date" } else { "migrated" };
        print(&format!("{title}: {outcome}; times in Task are {}", zone_name(done.zone)))
    }

    async fn print_sql(&self) -> Result<()> {
        let plan = plan(self.url.expose(), self.zone).await?;
        if plan.is_empty() {
            return print(&format!("-- {}: already up to date", self.title));
        }
        for line in self.summary(&plan).join("\n").lines() {
            print(&format!("-- {line}"))?;
        }
        print(&plan.script())
    }

    /// Describes the changes to existing tables, for the user to read first.
    fn summary(&self, plan: &Plan) -> Vec<String> {
        let title = &self.title;
        let mut lines = Vec::new();
        if let Some(adoption) = &plan.adoption {
            lines.push(format!("{title}: there is a Task table to adopt\n{adoption}"));
        } else if !plan.differences.is_empty() {
            lines.push(format!("{title}: the tables differ from what this release needs"));
            lines.extend(plan.differences.iter().map(|difference| format!("  {difference}")));
        }
        if !plan.copies.is_empty() {
            lines.push("Each of these is copied once, and writes to it wait meanwhile:".into());
            lines.extend(plan.copies.iter().map(|copy| format!("  {copy}")));
        }
        lines
    }
}
