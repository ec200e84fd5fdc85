//! The services that all apps share.

use std::time::Duration;

use taskbell_backends::broker;
use taskbell_backends::lock::{self, LockError, LockKind, LockScope};
use taskbell_core::name::Name;

use super::finding::{Finding, within};
use crate::config::Config;

pub async fn broker(config: &Config, patience: Duration) -> Finding {
    let Some(url) = &config.broker_url else {
        return Finding::ok("broker", "none is set, so workers read the database");
    };
    match within(patience, broker::probe(url, &config.namespace)).await {
        Ok(address) => Finding::ok("broker", format!("RabbitMQ at {address} passed a message on")),
        Err(cause) if cause.contains("permission") => {
            let namespace = &config.namespace;
            let own = format!(r"^{namespace}\.");
            let write = format!(r"^(amq\.default|{namespace}\.nudges.*)$");
            let remedy =
                format!("rabbitmqctl set_permissions -p VHOST USER '{own}' '{write}' '{own}'");
            Finding::failed("broker", cause, remedy)
        }
        Err(cause) => Finding::failed(
            "broker",
            cause,
            "check broker_url, that its user has permissions in its vhost, and that RabbitMQ runs \
             with no memory or disk alarm",
        ),
    }
}

pub async fn locks(config: &Config, patience: Duration) -> Finding {
    let Some(url) = &config.lock_url else {
        return Finding::ok("locks", "no service is set, so each app's database holds its own");
    };
    let trying = async {
        // A call gets a third of the time to live.
        let (namespace, ttl) = (config.namespace.clone(), 3 * patience);
        let locks = lock::open(url, LockScope { namespace, app: "doctor".into(), ttl })?;
        // Another doctor may hold it, which is an answer too.
        if let Some(held) = locks.try_lock(&Name::normalize("taskbell.doctor")).await? {
            locks.release(&held).await?;
        }
        Ok::<_, LockError>(LockKind::of(Some(url))?.as_str())
    };
    match within(patience, trying).await {
        Ok(kind) => Finding::ok("locks", format!("{kind} took and released a lock")),
        Err(cause) => Finding::failed(
            "locks",
            cause,
            "check lock_url and that the service runs; until then, tasks with a mutexId wait",
        ),
    }
}

/// Empty unless the locks are in Redis.
pub async fn redis(config: &Config, patience: Duration) -> Vec<Finding> {
    let is_redis = |url: &&_| matches!(LockKind::of(Some(url)), Ok(LockKind::Redis));
    let Some(url) = config.lock_url.as_ref().filter(is_redis) else { return Vec::new() };
    let info = within(patience, lock::redis_info(url, patience)).await;
    let value = |name: &str| {
        info.as_ref().ok()?.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    };
    let untold = info.as_ref().err().map_or("INFO does not say".into(), |it| format!("INFO: {it}"));

    let (check, remedy) = ("redis persistence", "set `appendonly yes` in Redis");
    let persistence = match value("aof_enabled") {
        Some("1") => Finding::ok(check, "locks outlive a restart"),
        Some(_) => Finding::warning(check, "a restart forgets the locks that are held", remedy),
        None => Finding::warning(check, &untold, remedy),
    };
    let (check, remedy) = ("redis eviction", "set `maxmemory-policy noeviction` in Redis");
    let eviction = match (value("maxmemory_policy"), value("maxmemory")) {
        (Some("noeviction"), _) | (_, Some("0")) => Finding::ok(check, "no key is evicted"),
        (Some(policy), _) => {
            Finding::warning(check, format!("{policy} can evict a lock that is held"), remedy)
        }
        (None, _) => Finding::warning(check, &untold, remedy),
    };
    vec![persistence, eviction]
}
