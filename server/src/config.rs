//! Loads the settings from a TOML file and from `TASKBELL_…` variables, which override the file.

mod access;
mod alerts;
mod characters;
mod handler;
mod placeholder;
mod redact;
mod reload;
mod retention;
mod section;
mod sources;
#[cfg(test)]
mod tests;
mod tls;
mod values;
mod xxl_job;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use jiff::tz::Offset;
use taskbell::Settings;
use taskbell_core::admin::issue::Expectations;
use taskbell_core::duration;
use taskbell_core::limits::{self, MAX_POLL, MIN_LEASE};
use taskbell_core::name::{Name, check_segment};
use taskbell_core::redact::RedactedKeys;
use taskbell_core::secret::Secret;
use taskbell_core::time::zone;

pub use self::access::{Access, Account, TOKEN_PREFIX, check_account_name, role};
pub use self::alerts::{Channel, Encryption, Hook, Mail, Service, Target};
pub use self::characters::{describe_look_alike, without_source_line};
pub use self::handler::{
    Action, CommandConfig, HandlerConfig, HttpConfig, JobConfig, Limits, PING,
};
pub use self::placeholder::{has_placeholder, may_have_placeholder};
pub use self::reload::{LiveConfig, Reloader};
pub use self::retention::Retention;
use self::section::Section;
pub use self::section::VARIABLE_PREFIX;
pub use self::tls::TlsFiles;
pub use self::values::address;
pub use self::xxl_job::{Address, XxlJobConfig};
use crate::paths::Prefix;
pub use taskbell_core::size::Size;

const DEFAULT_PORT: u16 = 8420;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub listen: SocketAddr,
    pub tls: Option<TlsFiles>,
    pub broker_url: Option<Secret>,
    pub lock_url: Option<Secret>,
    pub namespace: String,
    pub poll_interval: Duration,
    pub lease: Duration,
    pub shutdown_grace: Duration,
    pub slots: Option<usize>,
    pub memory_capacity: Option<Size>,
    pub overdue_after: Duration,
    /// Has no trailing `/`.
    pub public_url: Option<String>,
    /// By name, in lower case.
    pub alerts: BTreeMap<String, Channel>,
    /// By name, in lower case.
    pub apps: BTreeMap<String, AppConfig>,
    pub access: Access,
    /// By task type.
    pub handlers: BTreeMap<Name, HandlerConfig>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AppConfig {
    pub database_url: Secret,
    pub column_time_zone: Option<Offset>,
    /// The app's own setting, or else the top-level one.
    pub canary_fallback: Option<Duration>,
    pub retention: Retention,
    /// The app's own keys, and the top-level ones.
    pub redact: RedactedKeys,
    pub gateway_token: Option<Secret>,
    /// Also accepted, so that workers can switch to `gateway_token` gradually.
    pub previous_gateway_token: Option<Secret>,
    pub xxl_job: Option<XxlJobConfig>,
}

impl Config {
    /// Reads the file (if any), the variables, and the secret files they name. It logs nothing and
    /// opens no connection, so it can be called repeatedly to detect edits.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        Self::load_with(path, sources::variables()?)
    }

    /// The configuration with no file and no variables.
    pub fn defaults() -> Result<Self> {
        Self::load_with(None, BTreeMap::new())
    }

    fn load_with(path: Option<&Path>, variables: BTreeMap<String, String>) -> Result<Self> {
        let mut top = sources::read(path, variables)?;
        let canary_fallback = top.parse("canary_fallback", duration::parse)?;
        let retention = Retention::default().overridden_by(&mut top)?;
        let redact = redact::read(&mut top)?;
        let memory_capacity = top.parse("memory_capacity", Size::parse)?;
        let public_url = top.parse("public_url", alerts::public_url)?;
        let mut config = Self {
            listen: top
                .parse("listen", values::address)?
                .unwrap_or((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into()),
            tls: TlsFiles::read(&mut top)?,
            broker_url: top.secret("broker_url", values::broker_url)?,
            lock_url: top.secret("lock_url", values::lock_url)?,
            namespace: top
                .parse("namespace", |text| check_segment(text).map(|()| text.to_owned()))?
                .unwrap_or_else(|| "taskbell".into()),
            poll_interval: top
                .parse("poll_interval", values::between(Duration::from_millis(1), MAX_POLL))?
                .unwrap_or(Duration::from_secs(1)),
            lease: top
                .parse("lease", values::at_least(MIN_LEASE))?
                .unwrap_or(Duration::from_secs(10)),
            shutdown_grace: top
                .parse("shutdown_grace", duration::parse)?
                .unwrap_or(Duration::from_secs(30)),
            slots: top.parse("slots", values::count(limits::SLOTS))?.map(|slots| slots as usize),
            memory_capacity,
            overdue_after: top
                .parse("overdue_after", values::at_least(Duration::from_secs(1)))?
                .unwrap_or(Duration::from_secs(300)),
            public_url: public_url.clone(),
            alerts: BTreeMap::new(),
            apps: (top.sections("apps")?.into_iter())
                .map(|(name, app)| AppConfig::read(name, app, canary_fallback, retention, &redact))
                .collect::<Result<_>>()?,
            access: Access::read(&mut top, public_url.as_deref())?,
            handlers: (top.sections("handlers")?.into_iter())
                .map(|(name, handler)| HandlerConfig::read(&name, handler, memory_capacity))
                .collect::<Result<_>>()?,
        };
        let apps: Vec<_> = config.apps.keys().map(String::as_str).collect();
        config.alerts = (top.sections("alerts")?.into_iter())
            .map(|(name, channel)| Channel::read(name, channel, &apps))
            .collect::<Result<_>>()?;
        top.finish()?;
        Ok(config)
    }

    pub fn prefix(&self) -> Prefix {
        Prefix::of(self.public_url.as_deref())
    }

    /// The SDK's settings for an app.
    pub fn settings(&self, name: &str, app: &AppConfig) -> Settings {
        let settings = Settings::new(app.database_url.expose());
        let settings = settings.app(name).namespace(&self.namespace).lease(self.lease);
        let mut settings = settings.log_limit(app.retention.log_limit.0);
        if let Some(url) = &self.broker_url {
            settings = settings.broker_url(url.expose());
        }
        if let Some(url) = &self.lock_url {
            settings = settings.lock_url(url.expose());
        }
        if let Some(offset) = app.column_time_zone {
            settings = settings.column_time_zone(offset);
        }
        settings
    }

    /// The settings that an app's health check compares against.
    pub fn expectations(&self, app: &str) -> Expectations {
        Expectations {
            app: app.to_owned(),
            namespace: self.namespace.clone(),
            has_broker: self.broker_url.is_some(),
            overdue_after: self.overdue_after,
        }
    }

    /// Finds an app by name, ignoring letter case. Also returns its name as configured.
    pub fn app(&self, name: &str) -> Result<(&str, &AppConfig)> {
        if self.apps.is_empty() {
            bail!(
                "no app is configured: pass --config a file with [apps.NAME] and its \
                 database_url, or set TASKBELL_APPS__NAME__DATABASE_URL"
            );
        }
        let found = self.apps.get_key_value(Name::fold(name).as_str());
        found.map(|(name, app)| (name.as_str(), app)).with_context(|| {
            let known: Vec<_> = self.apps.keys().map(String::as_str).collect();
            format!("no app is named {name:?}; the configuration has {}", known.join(", "))
        })
    }
}

impl AppConfig {
    /// An app with this database, and defaults for all other settings.
    pub fn of_database(database_url: Secret) -> Self {
        Self {
            database_url,
            column_time_zone: None,
            canary_fallback: None,
            retention: Retention::default(),
            redact: RedactedKeys::default(),
            gateway_token: None,
            previous_gateway_token: None,
            xxl_job: None,
        }
    }

    pub fn gateway_tokens(&self) -> impl Iterator<Item = &Secret> {
        self.gateway_token.iter().chain(&self.previous_gateway_token)
    }

    /// Compares everything but the gateway tokens. Changing a token does not require closing the
    /// app's connections.
    pub fn same_but_for_gateway_tokens(&self, other: &Self) -> bool {
        let rest =
            |app: &Self| Self { gateway_token: None, previous_gateway_token: None, ..app.clone() };
        rest(self) == rest(other)
    }

    fn read(
        name: String,
        mut app: Section,
        fallback: Option<Duration>,
        retention: Retention,
        redact: &RedactedKeys,
    ) -> Result<(String, Self)> {
        check_segment(&name).map_err(|cause| anyhow!("apps: the name {cause}"))?;
        let database_url = app.secret("database_url", values::database_url)?;
        let column_time_zone = app.parse("column_time_zone", zone::parse_offset)?;
        let canary_fallback = app.parse("canary_fallback", duration::parse)?.or(fallback);
        let retention = retention.overridden_by(&mut app)?;
        let redact = redact::read(&mut app)?.union(redact);
        let gateway_token = app.secret("gateway_token", access::shared_token)?;
        let previous_gateway_token = app.secret("previous_gateway_token", access::shared_token)?;
        let xxl_job = XxlJobConfig::read(&mut app)?;
        app.finish()?;
        if gateway_token.is_none() && previous_gateway_token.is_some() {
            return Err(app.error("previous_gateway_token needs a gateway_token"));
        }
        let database_url = database_url.ok_or_else(|| app.error("database_url is missing"))?;
        Ok((
            name,
            Self {
                database_url,
                column_time_zone,
                canary_fallback,
                retention,
                redact,
                gateway_token,
                previous_gateway_token,
                xxl_job,
            },
        ))
    }
}
