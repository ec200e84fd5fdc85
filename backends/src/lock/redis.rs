//! Locks in Redis. Each namespace has one hash. Each mutex has a key, and a hash of waiters whose
//! name contains `marks`.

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

use self::scripts::{ADD_WAITER, PRUNE, READ, READ_LOCK, RELEASE, RENEW, REPLACE, TAKE, WRITE};
use super::epoch::ServiceState;
use super::expiry::{Entry, Expiry, Sample};
use super::fairness::{LockState, WAITER_TTL_MILLIS, Waiter};
use super::lazy_connection::LazyConnection;
use super::service::Service;
use super::{LockError, LockGrant, LockScope};
use crate::connect;

/// The entries of dead holders are removed at this interval, once they have been expired this long.
const PRUNE_AFTER: Duration = Duration::from_secs(3600);
/// Pruning waits this long after a clock jump, by when every live holder has renewed.
const MIN_STABLE_CLOCK_TIME: Duration = Duration::from_secs(60);

/// The epoch's record, the server's id, the count of changes and the time.
type RawServiceState = (Option<String>, Option<String>, i64, i64);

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

/// Returns the output of `INFO`. Hosted services that refuse `CONFIG GET` usually allow this.
pub async fn info(url: &Secret, timeout: Duration) -> Result<String, LockError> {
    let client = parse(url)?;
    connect::choose_tls_provider();
    let request =
        async { redis::cmd("INFO").query_async(&mut connect(client, timeout).await?.inner).await };
    request.await.map_err(|error: RedisError| LockError(error.to_string()))
}

pub struct Redis {
    client: Client,
    connection: LazyConnection<Connection, RedisError>,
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
        Ok(Self {
            client,
            connection: LazyConnection::new(),
            namespace: scope.namespace.clone(),
            ttl: scope.ttl,
            expiry: Expiry::default(),
            pruned: Mutex::default(),
        })
    }

    fn on_namespace(&self, script: &'static Script) -> ScriptInvocation<'static> {
        script.key(format!("{}:locks", self.namespace))
    }

    fn on_mutex(&self, script: &'static Script, mutex: &Name) -> ScriptInvocation<'static> {
        let mut call = self.on_namespace(script);
        call.key(self.key("lock", mutex)).arg(format!("lock:{mutex}"));
        call
    }

    fn on_lock(&self, script: &'static Script, held: &LockGrant) -> ScriptInvocation<'static> {
        let mut call = self.on_mutex(script, &held.mutex);
        call.arg(&held.owner).arg(self.ttl.as_nanos().div_ceil(1_000_000) as u64);
        call
    }

    fn key(&self, kind: &str, mutex: &Name) -> String {
        format!("{}:{kind}:{mutex}", self.namespace)
    }

    /// Sends a request. Retries once if the connection was dropped, as idle connections often are.
    async fn request_with_retry<T, F>(
        &self,
        request: impl Fn(MultiplexedConnection) -> F,
    ) -> RedisResult<T>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let mut retried = false;
        loop {
            let usable = |connection: &Connection| !connection.failed.load(Ordering::Relaxed);
            let connect = || connect(self.client.clone(), self.ttl / 3);
            let Connection { inner, failed } = self.connection.get(usable, connect).await?;
            let error = match request(inner).await {
                Ok(result) => return Ok(result),
                Err(error) => error,
            };
            // Reconnect after any error. After a failover, the old server still responds, but only
            // with READONLY.
            failed.store(true, Ordering::Relaxed);
            if std::mem::replace(&mut retried, true) || !error.is_connection_dropped() {
                return Err(first_cause(error));
            }
        }
    }

    async fn run<T: FromRedisValue>(&self, call: &ScriptInvocation<'_>) -> RedisResult<T> {
        self.request_with_retry(
            |mut connection| async move { call.invoke_async(&mut connection).await },
        )
        .await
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

async fn connect(client: Client, timeout: Duration) -> RedisResult<Connection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(timeout))
        .set_response_timeout(Some(timeout));
    let inner = client.get_multiplexed_async_connection_with_config(&config).await?;
    Ok(Connection { inner, failed: Arc::default() })
}

/// Returns only the first server error, since a pipeline repeats it for each of its commands.
fn first_cause(error: RedisError) -> RedisError {
    let first = error.clone().into_server_errors().and_then(|errors| errors.first().cloned());
    first.map_or(error, |(_, cause)| cause.into())
}

fn parse_waiter((app, times): (String, String)) -> Option<Waiter> {
    let (first, latest) = times.split_once(' ')?;
    Some(Waiter { app, first: first.parse().ok()?, latest: latest.parse().ok()? })
}

/// Parses a lock's entry in the namespace's hash, and returns the owner with it.
fn parse_entry(text: &str) -> Option<(String, Entry)> {
    let mut parts = text.split(' ');
    let owner = parts.next()?.to_owned();
    let expires = parts.next()?.parse().ok()?;
    let ttl = Duration::from_millis(parts.next()?.parse().ok()?);
    Some((owner, Entry { version: text.to_owned(), expires, ttl }))
}

/// Returns the uptime, or zero if keys have been flushed or evicted, since Redis does not say when.
fn parse_age(info: &str) -> Duration {
    let value = |name| info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    let flushes = ["cmdstat_flushall", "cmdstat_flushdb", "cmdstat_swapdb"];
    if value("evicted_keys") != Some("0") || flushes.into_iter().any(|name| value(name).is_some()) {
        return Duration::ZERO;
    }
    let uptime = value("uptime_in_seconds").and_then(|seconds| seconds.parse::<u64>().ok());
    Duration::from_secs(uptime.unwrap_or(0).saturating_sub(1))
}

#[async_trait]
impl Service for Redis {
    type Error = RedisError;

    async fn read(&self) -> RedisResult<ServiceState> {
        let sent = Instant::now();
        let (record, server, changes, now): RawServiceState =
            self.run(&self.on_namespace(&READ)).await?;
        let stable_for = self.expiry.record_sample(Sample::new(now, sent));
        if stable_for >= MIN_STABLE_CLOCK_TIME && self.is_time_to_prune() {
            let cutoff = now - PRUNE_AFTER.as_millis() as i64;
            self.run::<()>(self.on_namespace(&PRUNE).arg(cutoff)).await?;
        }
        Ok(ServiceState { record, server, changes })
    }

    async fn write(&self, old: &str, new: &str) -> RedisResult<()> {
        self.run(self.on_namespace(&WRITE).arg(old).arg(new)).await
    }

    async fn age(&self) -> Duration {
        let info = self.request_with_retry(|mut connection| async move {
            redis::cmd("INFO").arg("all").query_async::<String>(&mut connection).await
        });
        parse_age(&info.await.unwrap_or_default())
    }

    async fn read_lock(&self, mutex: &Name) -> RedisResult<(LockState, ServiceState)> {
        type Seen = (RawServiceState, Option<String>, Option<String>, HashMap<String, String>);
        let sent = Instant::now();
        let ((record, server, changes, now), entry, key_owner, waiters): Seen =
            self.run(self.on_mutex(&READ_LOCK, mutex).key(self.key("marks", mutex))).await?;
        let (owner, expired) = match entry.as_deref().and_then(parse_entry) {
            Some((hash_owner, parsed))
                if self.expiry.has_expired(mutex, &parsed, Sample::new(now, sent)) =>
            {
                (key_owner.filter(|key_owner| *key_owner != hash_owner), entry)
            }
            Some((hash_owner, _)) => (Some(hash_owner), None),
            None => (key_owner, entry),
        };
        let waiters = waiters.into_iter().filter_map(parse_waiter).collect();
        Ok((LockState { owner, expired, waiters, now }, ServiceState { record, server, changes }))
    }

    async fn take(&self, held: &LockGrant, seen: &(LockState, ServiceState)) -> RedisResult<bool> {
        let (LockState { expired, .. }, ServiceState { record, server, changes }) = seen;
        let mut call = self.on_lock(&TAKE, held);
        for text in [expired, record, server] {
            call.arg(text.as_deref().unwrap_or_default());
        }
        self.run(call.arg(*changes)).await
    }

    async fn replace(&self, owner: &str, held: &LockGrant) -> RedisResult<bool> {
        self.run(self.on_lock(&REPLACE, held).arg(owner)).await
    }

    async fn renew(&self, held: &[LockGrant]) -> RedisResult<Vec<bool>> {
        let calls: Vec<_> = held.iter().map(|held| self.on_lock(&RENEW, held)).collect();
        try_join_all(calls.iter().map(|call| self.run::<bool>(call))).await
    }

    async fn release(&self, held: &LockGrant) -> RedisResult<()> {
        self.run(&self.on_lock(&RELEASE, held)).await
    }

    async fn add_waiter(&self, mutex: &Name, app: &str) -> RedisResult<()> {
        self.run(ADD_WAITER.key(self.key("marks", mutex)).arg(app).arg(WAITER_TTL_MILLIS)).await
    }

    async fn remove_waiter(&self, mutex: &Name, app: &str) -> RedisResult<()> {
        let command = &redis::Cmd::hdel(self.key("marks", mutex), app);
        self.request_with_retry(|mut connection| async move {
            command.query_async(&mut connection).await
        })
        .await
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
            let error = parse(&url.into()).map(|_| ()).unwrap_err().to_string();
            assert!(error.starts_with("lock_url: ") && error.contains(cause), "{url}: {error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
