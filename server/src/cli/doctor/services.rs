//! Checks the services that all apps share: the broker and the lock service.

use std::time::Duration;

use taskbell_backends::broker;
use taskbell_backends::lock::{self, LockError, LockKind, LockScope};
use taskbell_core::name::Name;

use super::result::{CheckResult, with_timeout};
use crate::config::Config;

pub async fn broker(config: &Config, timeout: Duration) -> CheckResult {
    let Some(url) = &config.broker_url else {
        return CheckResult::ok("broker", "none is set, so workers read the database");
    };
    match with_timeout(timeout, broker::probe(url, &config.namespace)).await {
        Ok(address) => {
            CheckResult::ok("broker", format!("RabbitMQ at {address} delivered a message"))
        }
        Err(cause) if cause.contains("permission") => {
            let namespace = &config.namespace;
            let own = format!(r"^{namespace}\.");
            let write = format!(r"^(amq\.default|{namespace}\.nudges.*)$");
            let remedy =
                format!("rabbitmqctl set_permissions -p VHOST USER '{own}' '{write}' '{own}'");
            CheckResult::failed("broker", cause, remedy)
        }
        Err(cause) => CheckResult::failed(
            "broker",
            cause,
            "check broker_url, that its user has permissions in its vhost, and that RabbitMQ runs \
             with no memory or disk alarm",
        ),
    }
}

pub async fn locks(config: &Config, timeout: Duration) -> CheckResult {
    let Some(url) = &config.lock_url else {
        return CheckResult::ok("locks", "no service is set, so each app's database holds its own");
    };
    let trying = async {
        let locks = lock::open(url, lock_scope(config, timeout))?;
        // Another doctor may hold the lock. That also shows that the service works.
        if let Some(held) = locks.try_lock(&Name::fold("taskbell.doctor")).await? {
            locks.release(&held).await?;
        }
        Ok::<_, LockError>(LockKind::of(Some(url))?.as_str())
    };
    match with_timeout(timeout, trying).await {
        Ok(kind) => CheckResult::ok("locks", format!("{kind} took and released a lock")),
        Err(cause) => CheckResult::failed(
            "locks",
            cause,
            "check lock_url and that the service runs; until then, tasks with a mutexId wait",
        ),
    }
}

pub fn lock_scope(config: &Config, timeout: Duration) -> LockScope {
    // Each call to the lock service times out after a third of the TTL.
    LockScope { namespace: config.namespace.clone(), app: "doctor".into(), ttl: 3 * timeout }
}

/// Checks Redis's persistence and eviction settings. Returns nothing if the locks are not in Redis.
pub async fn redis(config: &Config, timeout: Duration) -> Vec<CheckResult> {
    let is_redis = |url: &&_| matches!(LockKind::of(Some(url)), Ok(LockKind::Redis));
    let Some(url) = config.lock_url.as_ref().filter(is_redis) else { return Vec::new() };
    let info = with_timeout(timeout, lock::redis_info(url, timeout)).await;
    let value = |name: &str| {
        info.as_ref().ok()?.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    };
    let unknown =
        info.as_ref().err().map_or("INFO does not say".into(), |error| format!("INFO: {error}"));

    let check = "redis persistence";
    let remedy = "set `appendonly yes` in Redis";
    let persistence = match value("aof_enabled") {
        Some("1") => CheckResult::ok(check, "locks outlive a restart"),
        Some(_) => CheckResult::warning(check, "a restart forgets the locks that are held", remedy),
        None => CheckResult::warning(check, &unknown, remedy),
    };
    let check = "redis eviction";
    let remedy = "set `maxmemory-policy noeviction` in Redis";
    let eviction = match (value("maxmemory_policy"), value("maxmemory")) {
        (Some("noeviction"), _) | (_, Some("0")) => CheckResult::ok(check, "no key is evicted"),
        (Some(policy), _) => {
            CheckResult::warning(check, format!("{policy} can evict a lock that is held"), remedy)
        }
        (None, _) => CheckResult::warning(check, &unknown, remedy),
    };
    vec![persistence, eviction]
}
