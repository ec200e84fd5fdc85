//! The flags that choose a server or a database. A flag overrides any environment variable.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use taskbell_backends::secret_file;
use taskbell_core::name::Name;
use taskbell_core::secret::Secret;
use taskbell_migrations::Target;

use super::Transport;
use crate::cli::exit::{Exit, invalid};
use crate::config::{AppConfig, Config};

/// The app's name when only a database URL is given.
const UNNAMED_APP: &str = "default";

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionArgs {
    /// The server, such as http://127.0.0.1:8420 [env: TASKBELL_URL]
    #[arg(long, global = true, value_name = "URL")]
    url: Option<Secret>,
    /// The server's API token. Other users can see flags, so prefer the variable [env:
    /// TASKBELL_TOKEN]
    #[arg(long, global = true)]
    token: Option<Secret>,
    /// A file that holds the token [env: TASKBELL_TOKEN_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Use the databases in this configuration, with no server [env: TASKBELL_CONFIG]
    #[arg(long, short, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Use this database, with no server [env: TASKBELL_DATABASE_URL]
    #[arg(long, global = true, value_name = "URL")]
    database_url: Option<Secret>,
    /// The app, if there are several [env: TASKBELL_APP]
    #[arg(long, global = true, value_name = "NAME")]
    pub app: Option<String>,
    /// The zone in which times are shown, and read if they have no offset: a name such as
    /// Asia/Shanghai, an offset, or `local` [env: TASKBELL_TIME_ZONE] [default: UTC]
    #[arg(
        long,
        alias = "tz",
        global = true,
        value_name = "ZONE",
        allow_hyphen_values = true,
        help_heading = "Output"
    )]
    time_zone: Option<String>,
    /// Print JSON
    #[arg(long, global = true, help_heading = "Output")]
    pub json: bool,
}

enum Destination {
    Server(Secret),
    Config(PathBuf),
    Database(Secret),
}

fn variable<T: From<String>>(name: &str) -> Option<T> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty()).map(T::from)
}

impl ConnectionArgs {
    pub(super) fn app(&self) -> Option<String> {
        let app = self.app.clone().or_else(|| variable("TASKBELL_APP"));
        app.map(|name| Name::fold(&name).to_string())
    }

    /// The name of the zone for times, if one was chosen.
    pub fn zone_name(&self) -> Option<String> {
        let name = self.time_zone.clone().or_else(|| variable("TASKBELL_TIME_ZONE"))?;
        if !name.trim().eq_ignore_ascii_case("local") {
            return Some(name);
        }
        let local = TimeZone::system();
        Some(
            local
                .iana_name()
                .map_or_else(|| local.to_offset(Timestamp::now()).to_string(), str::to_owned),
        )
    }

    /// The same without the variable, which must not change the zone of a task that a script stores.
    pub fn zone_flag(&self) -> Option<String> {
        self.time_zone.as_ref().and(self.zone_name())
    }

    pub(super) fn transport(&self) -> Result<Transport> {
        if self.app().is_some_and(|name| name.is_empty()) {
            bail!(Exit::Invalid.because("--app: is blank"));
        }
        let config = match self.destination()? {
            Some(Destination::Server(url)) => return Transport::to_server(&url, self.token()?),
            Some(Destination::Config(path)) => Config::load(Some(&path))?,
            Some(Destination::Database(url)) => self.config_of(url)?,
            None => Config::load(None)?,
        };
        if config.apps.is_empty() {
            bail!(
                "no app to work on: pass --url a server, --config a file with [apps.NAME], or \
                 --database-url"
            );
        }
        Transport::in_process(config)
    }

    fn destination(&self) -> Result<Option<Destination>> {
        let given = |url: Option<_>, config: Option<_>, database: Option<_>| {
            let destinations = [
                url.map(Destination::Server),
                config.map(Destination::Config),
                database.map(Destination::Database),
            ];
            destinations.into_iter().flatten()
        };
        let mut from_flags =
            given(self.url.clone(), self.config.clone(), self.database_url.clone());
        let mut from_variables = given(
            variable("TASKBELL_URL"),
            variable("TASKBELL_CONFIG"),
            variable("TASKBELL_DATABASE_URL"),
        );
        let destination = from_flags.next().or(from_variables.next());
        if from_flags.next().is_some() {
            bail!(Exit::Invalid.because("give only one of --url, --config and --database-url"));
        }
        // A user who passes a token expects its role to apply, but direct database access would
        // make them an admin.
        let has_token = self.token.is_some() || self.token_file.is_some();
        if has_token && !matches!(destination, Some(Destination::Server(_))) {
            bail!(Exit::Invalid.because("a token is for a server; name it with --url"));
        }
        Ok(destination)
    }

    fn token(&self) -> Result<Secret> {
        let (token, file) = match (&self.token, &self.token_file) {
            (None, None) => (variable("TASKBELL_TOKEN"), variable("TASKBELL_TOKEN_FILE")),
            (token, file) => (token.clone(), file.clone()),
        };
        match (token, file) {
            (Some(token), None) => Ok(token),
            (None, Some(file)) => secret_file::read(file).context("cannot read the token file"),
            (Some(_), Some(_)) => {
                bail!(Exit::Invalid.because("give a token or its file, not both"))
            }
            (None, None) => {
                bail!(Exit::Refused.because("no token: set TASKBELL_TOKEN, or pass --token-file"))
            }
        }
    }

    fn config_of(&self, database_url: Secret) -> Result<Config> {
        Target::parse(database_url.expose()).map_err(invalid("--database-url"))?;
        let mut config = Config::load(None)?;
        // Broker messages are addressed by the app's name, so skip the broker if that is unknown.
        config.broker_url.take_if(|_| self.app().is_none());
        let name = self.app().unwrap_or(UNNAMED_APP.into());
        config.apps = [(name, AppConfig::of_database(database_url))].into();
        Ok(config)
    }
}
