//! The addresses of an app's services, and the settings that must match the server's.

use std::sync::Arc;
use std::time::Duration;

use jiff::tz::Offset;
use taskbell_backends::broker::{self, Broker};
use taskbell_backends::lock::LockKind;
use taskbell_backends::secret_file;
use taskbell_backends::store::{Store, StoreOptions};
use taskbell_core::limits::MIN_LEASE;
use taskbell_core::name::check_segment;
use taskbell_core::secret::Secret;
use taskbell_core::size::Size;
use taskbell_core::time::zone;
use taskbell_core::{duration, log};

use crate::Error;

/// The app's name in logs when no name is configured.
const UNNAMED: &str = "app";

/// How to reach an app's database, broker and locks. The names are those of the server's settings,
/// and the values must match them.
#[derive(Clone, Debug)]
#[must_use]
pub struct Settings {
    pub(crate) database_url: Secret,
    app: Option<String>,
    broker_url: Option<Secret>,
    pub(crate) lock_url: Option<Secret>,
    pub(crate) namespace: String,
    pub(crate) lease: Duration,
    pub(crate) log_limit: Size,
    column_time_zone: Option<Offset>,
    pub(crate) canary: Option<String>,
}

impl Settings {
    /// Uses a `mysql://`, `postgres://` or `sqlite://` database, with no broker and with locks in its
    /// own table.
    pub fn new(database_url: impl Into<String>) -> Self {
        Self {
            database_url: database_url.into().into(),
            app: None,
            broker_url: None,
            lock_url: None,
            namespace: "taskbell".into(),
            lease: Duration::from_secs(10),
            log_limit: log::DEFAULT_LIMIT,
            column_time_zone: None,
            canary: None,
        }
    }

    /// Reads `TASKBELL_DATABASE_URL` and, if they are set and not blank, `TASKBELL_APP`,
    /// `_BROKER_URL`, `_LOCK_URL`, `_NAMESPACE`, `_LEASE`, `_COLUMN_TIME_ZONE` and, for workers,
    /// `_CANARY` and `_LOG_LIMIT`. To read a URL from a file, append `_FILE` to its variable's name and give the
    /// path.
    pub fn from_env() -> Result<Self, Error> {
        Self::from_variables(&Variables(&|name| std::env::var(name).ok()))
    }

    fn from_variables(variables: &Variables) -> Result<Self, Error> {
        let missing = || Error::setting("TASKBELL_DATABASE_URL", "is not set");
        let defaults =
            Self::new(variables.secret("TASKBELL_DATABASE_URL")?.ok_or_else(missing)?.expose());
        Ok(Self {
            app: variables.text("TASKBELL_APP").map(|app| app.to_lowercase()),
            broker_url: variables.secret("TASKBELL_BROKER_URL")?,
            lock_url: variables.secret("TASKBELL_LOCK_URL")?,
            namespace: variables.text("TASKBELL_NAMESPACE").unwrap_or(defaults.namespace),
            lease: variables.parse("TASKBELL_LEASE", duration::parse)?.unwrap_or(defaults.lease),
            column_time_zone: variables.parse("TASKBELL_COLUMN_TIME_ZONE", zone::parse_offset)?,
            log_limit: variables
                .parse("TASKBELL_LOG_LIMIT", log::parse_limit)?
                .unwrap_or(defaults.log_limit),
            canary: variables.text("TASKBELL_CANARY"),
            ..defaults
        })
    }

    /// Sets the app's name, as in the server's configuration. Required with a broker or a lock
    /// service.
    pub fn app(self, name: impl Into<String>) -> Self {
        Self { app: Some(name.into().trim().to_lowercase()), ..self }
    }

    /// Sets the RabbitMQ URL, `amqp://` or `amqps://`. For a cluster, list its nodes, as in
    /// `amqp://user:password@a:5672,b:5672,c:5672/%2f`. Without it, workers poll the database.
    pub fn broker_url(self, url: impl Into<String>) -> Self {
        Self { broker_url: Some(url.into().into()), ..self }
    }

    /// Sets the Redis or ZooKeeper URL, such as:
    ///
    /// - `redis://:password@host:6379/0`
    /// - `redis-sentinel://:password@a:26379,b:26379,c:26379/0?sentinelPassword=other#mymaster`
    /// - `redis-cluster://:password@a:6379,b:6379,c:6379`
    /// - `zk://user:password@a:2181,b:2181,c:2181/root?auth=sasl`
    ///
    /// For TLS, write `rediss` or `zks`. The latter needs the feature `zookeeper-tls`.
    pub fn lock_url(self, url: impl Into<String>) -> Self {
        Self { lock_url: Some(url.into().into()), ..self }
    }

    /// Sets the prefix of queue and lock names. The default is `taskbell`.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into().trim().to_owned(), ..self }
    }

    /// Sets how long an unresponsive worker keeps its runs. The default is 10 seconds.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Sets how many bytes of an attempt's log are kept. Past that, its start and its end remain.
    /// The default is 4 MiB.
    pub fn log_limit(self, bytes: u64) -> Self {
        Self { log_limit: Size(bytes), ..self }
    }

    /// Rejects a database whose `Task` columns use another UTC offset. By default, the offset that
    /// `taskbell migrate` recorded is used.
    pub fn column_time_zone(self, offset: Offset) -> Self {
        Self { column_time_zone: Some(offset), ..self }
    }

    pub(crate) fn app_name(&self) -> &str {
        self.app.as_deref().unwrap_or(UNNAMED)
    }

    /// The app's name in its queue names, or `None` without a broker.
    pub(crate) fn queue_app_name(&self) -> Option<String> {
        self.broker_url.as_ref().and(self.app.clone())
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.app.is_none() && (self.broker_url.is_some() || self.lock_url.is_some()) {
            let remedy = "a broker or lock service needs the app's name, as the server has it; \
                          set TASKBELL_APP or call `Settings::app`";
            return Err(Error::setting("app", remedy));
        }
        check_segment(self.app_name()).map_err(|cause| Error::setting("app", cause))?;
        check_segment(&self.namespace).map_err(|cause| Error::setting("namespace", cause))?;
        if !(MIN_LEASE..=duration::MAX).contains(&self.lease) {
            return Err(Error::setting("lease", "must be from a second to ten years"));
        }
        if !log::LIMITS.contains(&self.log_limit) {
            let (min, max) = log::LIMITS.into_inner();
            return Err(Error::setting("log_limit", format!("must be from {min} to {max}")));
        }
        LockKind::of(self.lock_url.as_ref())?;
        Ok(())
    }

    pub(crate) async fn open_store(&self, connections: usize) -> Result<Store, Error> {
        let options = StoreOptions::new(connections, self.lease);
        Ok(Store::open(&self.database_url, self.column_time_zone, options).await?)
    }

    pub(crate) fn open_broker(&self) -> Result<Option<Arc<dyn Broker>>, Error> {
        Ok(self.broker_url.as_ref().map(|url| broker::open(url, &self.namespace)).transpose()?)
    }
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    fn text(&self, name: &str) -> Option<String> {
        self.0(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    fn parse<T>(
        &self,
        name: &str,
        parse: fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Error> {
        self.text(name).map(|text| parse(&text)).transpose().map_err(|e| Error::setting(name, e))
    }

    fn secret(&self, name: &str) -> Result<Option<Secret>, Error> {
        let file_name = format!("{name}_FILE");
        match (self.text(name), self.text(&file_name)) {
            (Some(_), Some(_)) => Err(Error::setting(name, format!("{file_name} is set too"))),
            (None, Some(path)) => {
                secret_file::read(path).map(Some).map_err(|error| Error::setting(&file_name, error))
            }
            (text, None) => Ok(text.map(Secret::from)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> Result<Settings, String> {
        let find = |name: &str| pairs.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        let settings = Settings::from_variables(&Variables(&find));
        settings.and_then(|it| it.check().map(|()| it)).map_err(|error| error.to_string())
    }

    const DATABASE: (&str, &str) = ("TASKBELL_DATABASE_URL", "mysql://u:hunter2@db/shop");

    #[test]
    fn blank_and_padded_variables_read_as_clean_ones() {
        let settings =
            read(&[DATABASE, ("TASKBELL_APP", " Shop\r"), ("TASKBELL_BROKER_URL", " ")]).unwrap();
        assert_eq!((settings.app_name(), &settings.broker_url), ("shop", &None));
        assert!(!format!("{settings:?}").contains("hunter2"));
    }

    #[test]
    fn an_error_names_the_setting() {
        assert_eq!(read(&[]).unwrap_err(), "TASKBELL_DATABASE_URL: is not set");
        for (variable, named) in [
            (("TASKBELL_LEASE", "10"), "TASKBELL_LEASE: "),
            (("TASKBELL_LEASE", "10ms"), "lease: "),
            (("TASKBELL_NAMESPACE", "a.b"), "namespace: "),
            (("TASKBELL_BROKER_URL", "amqp://u:hunter2@mq"), "app: "),
            (("TASKBELL_LOCK_URL_FILE", "no such file"), "TASKBELL_LOCK_URL_FILE: "),
        ] {
            let error = read(&[DATABASE, variable]).unwrap_err();
            assert!(error.starts_with(named) && !error.contains("hunter2"), "{error}");
        }
    }
}
