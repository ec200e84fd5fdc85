//! Locks in Redis. Each namespace has one hash. Each mutex has a key, and a hash of waiters whose
//! name contains `marks`.

mod connections;
mod master;
mod scripts;
#[cfg(feature = "admin")]
pub mod survey;
mod target;
mod voters;
mod votes;

use std::collections::HashMap;
use std::fmt;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::try_join_all;
use redis::{Cmd, FromRedisValue, Script, ScriptInvocation};
use taskbell_core::name::Name;
use taskbell_core::secret::Secret;

use self::master::{CONFIRMED_FOR, Master, info_field};
use self::scripts::{ADD_WAITER, PRUNE, READ, READ_LOCK, RELEASE, RENEW, REPLACE, TAKE, WRITE};
pub use self::target::Target;
use super::epoch::ServiceState;
use super::expiry::{Entry, Expiry, Sample};
use super::fairness::{LockState, WAITER_TTL_MILLIS, Waiter};
use super::service::{Failure, Service, ServiceResult};
use super::{LockError, LockGrant, LockScope};

/// The entries of dead holders are removed at this interval, once they have been expired this long.
const PRUNE_AFTER: Duration = Duration::from_secs(3600);
/// Pruning waits this long after a clock jump, by when every live holder has renewed.
const MIN_STABLE_CLOCK_TIME: Duration = Duration::from_secs(60);

/// The epoch's record, the server's id, the count of changes and the time.
type RawServiceState = (Option<String>, Option<String>, i64, i64);

/// Returns the master's output of `INFO`.
pub async fn info(url: &Secret, scope: &LockScope) -> Result<String, LockError> {
    Redis::new(url, scope)?.master.info("default").await.map_err(|Failure(cause)| LockError(cause))
}

pub struct Redis {
    master: Master,
    /// The start of every key.
    prefix: String,
    ttl: Duration,
    expiry: Expiry,
    pruned: Mutex<Option<Instant>>,
}

impl Redis {
    pub fn new(url: &Secret, scope: &LockScope) -> Result<Self, LockError> {
        let (target, namespace) = (Target::parse(url)?, &scope.namespace);
        // The braces put all of a namespace's keys in one slot.
        let prefix =
            if target.is_cluster() { format!("{{{namespace}}}") } else { namespace.clone() };
        Ok(Self {
            master: Master::new(target, &prefix, scope.ttl / 3),
            prefix,
            ttl: scope.ttl,
            expiry: Expiry::default(),
            pruned: Mutex::default(),
        })
    }

    fn is_cluster(&self) -> bool {
        self.master.target.is_cluster()
    }

    fn on_namespace(&self, script: &'static Script) -> ScriptInvocation<'static> {
        script.key(format!("{}:locks", self.prefix))
    }

    fn on_mutex(&self, script: &'static Script, mutex: &Name) -> ScriptInvocation<'static> {
        let mut call = self.on_namespace(script);
        if !self.is_cluster() {
            call.key(self.key("lock", mutex));
        }
        call.arg(format!("lock:{mutex}"));
        call
    }

    fn on_lock(&self, script: &'static Script, held: &LockGrant) -> ScriptInvocation<'static> {
        let mut call = self.on_mutex(script, &held.mutex);
        call.arg(&held.owner).arg(self.ttl.as_nanos().div_ceil(1_000_000) as u64);
        call
    }

    fn key(&self, kind: &str, mutex: &Name) -> String {
        format!("{}:{kind}:{mutex}", self.prefix)
    }

    async fn run<T: FromRedisValue>(&self, call: &ScriptInvocation<'_>) -> ServiceResult<T> {
        self.master
            .request(|mut connection| async move { call.invoke_async(&mut connection).await })
            .await
    }

    async fn query<T: FromRedisValue>(&self, command: &Cmd) -> ServiceResult<T> {
        self.master
            .request(|mut connection| async move { command.query_async(&mut connection).await })
            .await
    }

    fn state(&self, (record, server, changes, _): RawServiceState) -> ServiceResult<ServiceState> {
        let overlap = match (self.master.target.is_single(), &server) {
            (true, _) => Duration::ZERO,
            (false, Some(_)) => CONFIRMED_FOR,
            (false, None) => {
                return Err(Failure(
                    "the user must be allowed INFO, which reveals a failover".into(),
                ));
            }
        };
        Ok(ServiceState { record, server, changes, overlap })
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

/// Returns the uptime, or zero after a flush, an eviction or a promotion, since Redis does not say
/// when that was.
fn parse_age(info: &str) -> Duration {
    let value = |name| info_field(info, name);
    let was_promoted = value("master_replid2").is_some_and(|id| id.bytes().any(|it| it != b'0'));
    let flushes = ["cmdstat_flushall", "cmdstat_flushdb", "cmdstat_swapdb"];
    if was_promoted
        || value("evicted_keys") != Some("0")
        || flushes.into_iter().any(|name| value(name).is_some())
    {
        return Duration::ZERO;
    }
    let uptime = value("uptime_in_seconds").and_then(|seconds| seconds.parse::<u64>().ok());
    Duration::from_secs(uptime.unwrap_or(0).saturating_sub(1))
}

#[async_trait]
impl Service for Redis {
    async fn read(&self) -> ServiceResult<ServiceState> {
        let sent = Instant::now();
        let raw: RawServiceState = self.run(&self.on_namespace(&READ)).await?;
        let now = raw.3;
        let stable_for = self.expiry.record_sample(Sample::new(now, sent));
        if stable_for >= MIN_STABLE_CLOCK_TIME && self.is_time_to_prune() {
            let cutoff = now - PRUNE_AFTER.as_millis() as i64;
            self.run::<()>(self.on_namespace(&PRUNE).arg(cutoff)).await?;
        }
        self.state(raw)
    }

    async fn write(&self, old: &str, new: &str) -> ServiceResult<()> {
        self.run(self.on_namespace(&WRITE).arg(old).arg(new)).await
    }

    async fn age(&self) -> Duration {
        parse_age(&self.master.info("all").await.unwrap_or_default())
    }

    async fn read_lock(&self, mutex: &Name) -> ServiceResult<(LockState, ServiceState)> {
        type Seen = (RawServiceState, Option<String>, Option<String>, HashMap<String, String>);
        let sent = Instant::now();
        let (mut call, marks) = (self.on_mutex(&READ_LOCK, mutex), self.key("marks", mutex));
        let (raw, entry, key_owner, waiters): Seen = if self.is_cluster() {
            let waiters = Cmd::hgetall(marks);
            let ((raw, entry, key_owner, _), waiters): (Seen, _) =
                tokio::try_join!(self.run(&call), self.query(&waiters))?;
            (raw, entry, key_owner, waiters)
        } else {
            self.run(call.key(marks)).await?
        };
        let now = raw.3;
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
        Ok((LockState { owner, expired, waiters, now }, self.state(raw)?))
    }

    async fn take(
        &self,
        held: &LockGrant,
        seen: &(LockState, ServiceState),
    ) -> ServiceResult<bool> {
        let (LockState { expired, .. }, ServiceState { record, server, changes, .. }) = seen;
        let mut call = self.on_lock(&TAKE, held);
        for text in [expired, record, server] {
            call.arg(text.as_deref().unwrap_or_default());
        }
        self.run(call.arg(*changes)).await
    }

    async fn replace(&self, owner: &str, held: &LockGrant) -> ServiceResult<bool> {
        self.run(self.on_lock(&REPLACE, held).arg(owner)).await
    }

    async fn renew(&self, held: &[LockGrant]) -> ServiceResult<Vec<bool>> {
        let calls: Vec<_> = held.iter().map(|held| self.on_lock(&RENEW, held)).collect();
        try_join_all(calls.iter().map(|call| self.run::<bool>(call))).await
    }

    async fn release(&self, held: &LockGrant) -> ServiceResult<()> {
        self.run(&self.on_lock(&RELEASE, held)).await
    }

    async fn add_waiter(&self, mutex: &Name, app: &str) -> ServiceResult<()> {
        self.run(ADD_WAITER.key(self.key("marks", mutex)).arg(app).arg(WAITER_TTL_MILLIS)).await
    }

    async fn remove_waiter(&self, mutex: &Name, app: &str) -> ServiceResult<()> {
        self.query(&Cmd::hdel(self.key("marks", mutex), app)).await
    }

    fn validity(&self) -> Duration {
        self.ttl
    }
}

impl fmt::Display for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.master.target.fmt(f)
    }
}
