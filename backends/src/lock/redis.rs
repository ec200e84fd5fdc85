//! Locks in Redis: one hash for the namespace, and for each mutex a key and a hash of marks.

mod scripts;

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::try_join_all;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, FromRedisValue, IntoConnectionInfo, RedisError,
    RedisResult, Script, ScriptInvocation,
};
use taskbell_core::name::Name;
use taskbell_core::secret::Secret;

use self::scripts::{LOOK, MARK, PRUNE, READ, RELEASE, RENEW, REPLACE, TAKE, WRITE};
use super::epoch::Reading;
use super::expiry::{Entry, Expiry, Sample};
use super::link::Link;
use super::service::Service;
use super::turn::{Line, MARK_MILLIS, Mark};
use super::{Held, LockError, LockScope};
use crate::connect;

/// How often the entries of holders that died are removed, and how long after their expiry.
const PRUNE_AFTER: Duration = Duration::from_secs(3600);
/// Every live holder has renewed since a step of the clock that is this long ago.
const STEADY_FOR_PRUNING: Duration = Duration::from_secs(60);

/// The epoch's record, the server's id, the count of changes and the time.
type RawReading = (Option<String>, Option<String>, i64, i64);

pub fn parse(url: &Secret) -> Result<Client, LockError> {
    connect::check_credentials(url.expose()).map_err(LockError)?;
    let explain = |error: RedisError| {
        LockError(format!("{error}; expected redis://user:password@host:6379/database"))
    };
    let info = url.expose().into_connection_info().map_err(explain)?;
    if matches!(info.addr(), ConnectionAddr::TcpTls { insecure: true, .. }) {
        return Err(LockError(
            "#insecure is not supported; name the server's authority in SSL_CERT_FILE".into(),
        ));
    }
    Client::open(info.set_tcp_settings(TcpSettings::default().set_nodelay(true))).map_err(explain)
}

/// What `INFO` says. Hosted services that refuse `CONFIG GET` mostly allow this.
pub async fn info(url: &Secret, patience: Duration) -> Result<String, LockError> {
    let client = parse(url)?;
    connect::choose_tls_provider();
    let asking =
        async { redis::cmd("INFO").query_async(&mut connect(client, patience).await?.inner).await };
    asking.await.map_err(|error: RedisError| LockError(error.to_string()))
}

pub struct Redis {
    client: Client,
    link: Link<Connection, RedisError>,
    namespace: String,
    ttl: Duration,
    expiry: Expiry,
    pruned: Mutex<Option<Instant>>,
}

#[derive(Clone)]
struct Connection {
    inner: MultiplexedConnection,
    failed: Arc<AtomicBool>,
}

impl Redis {
    pub fn new(url: &Secret, scope: &LockScope) -> Result<Self, LockError> {
        let client = parse(url)?;
        if matches!(client.get_connection_info().addr(), ConnectionAddr::TcpTls { .. }) {
            connect::choose_tls_provider();
        }
        let (namespace, (expiry, pruned)) = (scope.namespace.clone(), Default::default());
        Ok(Self { client, link: Link::new(), namespace, ttl: scope.ttl, expiry, pruned })
    }

    fn on_namespace(&self, script: &'static Script) -> ScriptInvocation<'static> {
        script.key(format!("{}:locks", self.namespace))
    }

    fn on_mutex(&self, script: &'static Script, mutex: &Name) -> ScriptInvocation<'static> {
        let mut call = self.on_namespace(script);
        call.key(self.key("lock", mutex)).arg(format!("lock:{mutex}"));
        call
    }

    fn on_lock(&self, script: &'static Script, held: &Held) -> ScriptInvocation<'static> {
        let mut call = self.on_mutex(script, &held.mutex);
        call.arg(&held.owner).arg(self.ttl.as_nanos().div_ceil(1_000_000) as u64);
        call
    }

    fn key(&self, kind: &str, mutex: &Name) -> String {
        format!("{}:{kind}:{mutex}", self.namespace)
    }

    /// Tries twice if the connection had died, as idle ones do.
    async fn ask<T, F>(&self, request: impl Fn(MultiplexedConnection) -> F) -> RedisResult<T>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let mut retried = false;
        loop {
            let usable = |connection: &Connection| !connection.failed.load(Ordering::Relaxed);
            let connect = || connect(self.client.clone(), self.ttl / 3);
            let Connection { inner, failed } = self.link.get(usable, connect).await?;
            let error = match request(inner).await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            // Whatever the error: after a failover the old server answers, but only READONLY.
            failed.store(true, Ordering::Relaxed);
            if std::mem::replace(&mut retried, true) || !error.is_connection_dropped() {
                return Err(first_cause(error));
            }
        }
    }

    async fn run<T: FromRedisValue>(&self, call: &ScriptInvocation<'_>) -> RedisResult<T> {
        self.ask(|mut to| async move { call.invoke_async(&mut to).await }).await
    }

    fn is_time_to_prune(&self) -> bool {
        let mut pruned = self.pruned.lock().unwrap();
        let is_due = pruned.is_none_or(|at| at.elapsed() >= PRUNE_AFTER);
        if is_due {
            *pruned = Some(Instant::now());
        }
        is_due
    }
}

async fn connect(client: Client, patience: Duration) -> RedisResult<Connection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(patience))
        .set_response_timeout(Some(patience));
    let inner = client.get_multiplexed_async_connection_with_config(&config).await?;
    Ok(Connection { inner, failed: Arc::default() })
}

/// A pipeline repeats a refusal for each of its commands.
fn first_cause(error: RedisError) -> RedisError {
    let first = error.clone().into_server_errors().and_then(|errors| errors.first().cloned());
    first.map_or(error, |(_, cause)| cause.into())
}

fn read_mark((app, times): (String, String)) -> Option<Mark> {
    let (first, latest) = times.split_once(' ')?;
    Some(Mark { app, first: first.parse().ok()?, latest: latest.parse().ok()? })
}

/// With its owner.
fn read_entry(text: &str) -> Option<(String, Entry)> {
    let mut parts = text.split(' ');
    let (owner, expires) = (parts.next()?.to_owned(), parts.next()?.parse().ok()?);
    let ttl = Duration::from_millis(parts.next()?.parse().ok()?);
    Some((owner, Entry { version: text.to_owned(), expires, ttl }))
}

/// The uptime, unless keys have been flushed or evicted in it: Redis does not say when.
fn age_in(info: &str) -> Duration {
    let value = |name| info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    let flushes = ["cmdstat_flushall", "cmdstat_flushdb", "cmdstat_swapdb"];
    if value("evicted_keys") != Some("0") || flushes.into_iter().any(|it| value(it).is_some()) {
        return Duration::ZERO;
    }
    let uptime = value("uptime_in_seconds").and_then(|seconds| seconds.parse::<u64>().ok());
    Duration::from_secs(uptime.unwrap_or(0).saturating_sub(1))
}

#[async_trait]
impl Service for Redis {
    type Error = RedisError;

    async fn read(&self) -> RedisResult<Reading> {
        let sent = Instant::now();
        let (record, server, changes, now): RawReading =
            self.run(&self.on_namespace(&READ)).await?;
        let steady_for = self.expiry.note(Sample::new(now, sent));
        if steady_for >= STEADY_FOR_PRUNING && self.is_time_to_prune() {
            let cutoff = now - PRUNE_AFTER.as_millis() as i64;
            self.run::<()>(self.on_namespace(&PRUNE).arg(cutoff)).await?;
        }
        Ok(Reading { record, server, changes })
    }

    async fn write(&self, old: &str, new: &str) -> RedisResult<()> {
        self.run(self.on_namespace(&WRITE).arg(old).arg(new)).await
    }

    async fn age(&self) -> Duration {
        let info = self.ask(|mut to| async move {
            redis::cmd("INFO").arg("all").query_async::<String>(&mut to).await
        });
        age_in(&info.await.unwrap_or_default())
    }

    async fn look(&self, mutex: &Name) -> RedisResult<(Line, Reading)> {
        type Seen = (RawReading, Option<String>, Option<String>, HashMap<String, String>);
        let sent = Instant::now();
        let ((record, server, changes, now), entry, keyed, marks): Seen =
            self.run(self.on_mutex(&LOOK, mutex).key(self.key("marks", mutex))).await?;
        let (owner, expired) = match entry.as_deref().and_then(read_entry) {
            Some((listed, it)) if self.expiry.has_expired(mutex, &it, Sample::new(now, sent)) => {
                (keyed.filter(|keyed| *keyed != listed), entry)
            }
            Some((listed, _)) => (Some(listed), None),
            None => (keyed, entry),
        };
        let marks = marks.into_iter().filter_map(read_mark).collect();
        Ok((Line { owner, expired, marks, now }, Reading { record, server, changes }))
    }

    async fn take(&self, held: &Held, seen: &(Line, Reading)) -> RedisResult<bool> {
        let (Line { expired, .. }, Reading { record, server, changes }) = seen;
        let mut call = self.on_lock(&TAKE, held);
        for text in [expired, record, server] {
            call.arg(text.as_deref().unwrap_or_default());
        }
        self.run(call.arg(*changes)).await
    }

    async fn replace(&self, owner: &str, held: &Held) -> RedisResult<bool> {
        self.run(self.on_lock(&REPLACE, held).arg(owner)).await
    }

    async fn renew(&self, held: &[Held]) -> RedisResult<Vec<bool>> {
        let calls: Vec<_> = held.iter().map(|held| self.on_lock(&RENEW, held)).collect();
        try_join_all(calls.iter().map(|call| self.run::<bool>(call))).await
    }

    async fn release(&self, held: &Held) -> RedisResult<()> {
        self.run(&self.on_lock(&RELEASE, held)).await
    }

    async fn mark(&self, mutex: &Name, app: &str) -> RedisResult<()> {
        self.run(MARK.key(self.key("marks", mutex)).arg(app).arg(MARK_MILLIS)).await
    }

    async fn unmark(&self, mutex: &Name, app: &str) -> RedisResult<()> {
        let command = &redis::Cmd::hdel(self.key("marks", mutex), app);
        self.ask(|mut to| async move { command.query_async(&mut to).await }).await
    }

    fn validity(&self) -> Duration {
        self.ttl
    }
}

impl fmt::Display for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Redis at {}", self.client.get_connection_info().addr())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        for (url, cause) in [
            ("redis://:hunter2@h:port", "expected redis://"),
            ("redis://:hunter2@", "expected redis://"),
            ("redis://:hunter2@h/shop", "database number"),
            ("redis://u:12/hunter2@h", "%2F"),
            ("rediss://:hunter2@h/#insecure", "SSL_CERT_FILE"),
        ] {
            let error = parse(&url.into()).map(drop).unwrap_err().to_string();
            assert!(error.starts_with("lock_url: ") && error.contains(cause), "{url}: {error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
