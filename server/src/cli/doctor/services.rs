//! Checks the services that all apps share: the broker and the lock service.

use std::time::Duration;

use taskbell_backends::broker::{self, NodeProbe};
use taskbell_backends::lock::{self, LockError, LockKind, LockScope, Problem};
use taskbell_core::name::Name;

use super::result::{CheckResult, with_timeout};
use crate::config::Config;

pub async fn broker(config: &Config, timeout: Duration) -> Vec<CheckResult> {
    let Some(url) = &config.broker_url else {
        return vec![CheckResult::ok("broker", "none is set, so workers read the database")];
    };
    let nodes = match broker::probe(url, &config.namespace, timeout).await {
        Ok(nodes) => nodes,
        Err(cause) => return vec![CheckResult::failed("broker", cause, "correct broker_url")],
    };
    let is_any_reachable = nodes.iter().any(|node| node.is_reachable);
    let is_any_down = nodes.iter().any(|node| !node.is_reachable);
    let check = |NodeProbe { address, is_reachable, result }: &NodeProbe| {
        let Err(cause) = result else {
            return CheckResult::ok("broker", format!("RabbitMQ at {address} delivered a message"));
        };
        let message = format!("RabbitMQ at {address}: {cause}");
        if cause.contains("permission") {
            CheckResult::failed("broker", message, permissions_command(&config.namespace))
        } else if !is_reachable && is_any_reachable {
            CheckResult::warning("broker", message, "start that node, or correct broker_url")
        } else if *is_reachable && is_any_down {
            let remedy =
                "a cluster declares no queue while another node is silent; see to that one";
            CheckResult::warning("broker", message, remedy)
        } else {
            CheckResult::failed(
                "broker",
                message,
                "check broker_url, that its user has permissions in its vhost, and that RabbitMQ \
                 runs with no memory or disk alarm",
            )
        }
    };
    let mut results: Vec<_> = nodes.iter().map(check).collect();
    if nodes.len() == 2 {
        results.push(CheckResult::warning(
            "broker nodes",
            "broker_url lists two nodes, and a cluster of two can stop when either does",
            "run three, and list them all",
        ));
    }
    results
}

fn permissions_command(namespace: &str) -> String {
    let own = format!(r"^{namespace}\.");
    let write = format!(r"^(amq\.default|{namespace}\.nudges.*)$");
    format!("rabbitmqctl set_permissions -p VHOST USER '{own}' '{write}' '{own}'")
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

/// Checks each server of a lock service that has several, or that has a login.
pub async fn lock_servers(config: &Config, timeout: Duration) -> Vec<CheckResult> {
    let check = "lock servers";
    let Some(url) = &config.lock_url else { return Vec::new() };
    let Ok(Some(survey)) = lock::survey(url, &lock_scope(config, timeout)).await else {
        return Vec::new();
    };
    if survey.problems.is_empty() {
        return vec![CheckResult::ok(check, survey.summary)];
    }
    let result = |Problem { is_unsafe, cause, remedy }| match is_unsafe {
        true => CheckResult::failed(check, cause, remedy),
        false => CheckResult::warning(check, cause, remedy),
    };
    survey.problems.into_iter().map(result).collect()
}

pub fn lock_scope(config: &Config, timeout: Duration) -> LockScope {
    // Each call to the lock service times out after a third of the TTL.
    LockScope { namespace: config.namespace.clone(), app: "doctor".into(), ttl: 3 * timeout }
}

/// Checks Redis's persistence and eviction settings. Returns nothing if the locks are not in Redis.
pub async fn redis(config: &Config, timeout: Duration) -> Vec<CheckResult> {
    let is_redis = |url: &&_| matches!(LockKind::of(Some(url)), Ok(LockKind::Redis));
    let Some(url) = config.lock_url.as_ref().filter(is_redis) else { return Vec::new() };
    let info = with_timeout(timeout, lock::redis_info(url, &lock_scope(config, timeout))).await;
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
