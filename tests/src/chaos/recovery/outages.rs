//! Measures how each kind of outage delays the pings.

use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Results, SETTLE_TIME, timed};
use crate::chaos::cluster::{APPS, Service};
use crate::chaos::node::Role;
use crate::chaos::pings;
use crate::chaos::workload::from_now;
use crate::event_log::Event;
use crate::proxy::Proxy;
use crate::services::eventually;
use crate::sql::column;

/// Longer than a lease, and than the timeout of any call.
const OUTAGE: Duration = Duration::from_secs(15);
const DOWNTIME: Duration = Duration::from_secs(3);
/// The delay, in seconds, that still counts as on time.
const ON_TIME: u64 = 1;

pub async fn none(results: &Results<'_>) {
    results.delay("Delay with no fault", &APPS, &[timed(async {}, OUTAGE).await], ON_TIME).await;
}

pub async fn one_process_at_a_time(results: &Results<'_>) {
    let cluster = results.cluster;
    let (mut rng, mut without_server) = (Rng::with_seed(cluster.options.seed), Vec::new());
    let (start, from, mut kills) = (Instant::now(), Timestamp::now(), 0);
    for role in [Role::Server, Role::Worker].into_iter().cycle() {
        let mut guard = rng.choice(cluster.nodes(role)).unwrap().lock(cluster).await;
        let downtime = timed(guard.end(Signal::SIGKILL), DOWNTIME).await;
        without_server.extend((role == Role::Server).then_some(downtime));
        guard.start().await;
        kills += 1;
        sleep(Duration::from_millis(rng.u64(1000..2000))).await;
        if start.elapsed() >= cluster.options.duration {
            break;
        }
    }
    let whole = |time: Timestamp| Timestamp::from_second(time.as_second()).unwrap();
    let all = whole(from)..whole(Timestamp::now());
    // Wait until the pings that a killed worker had claimed have started elsewhere.
    sleep(OUTAGE).await;
    results.delay("Delay when a server is killed", &APPS, &without_server, 2).await;

    let pings = pings::during(cluster, &[all]);
    let seconds = pings::seconds(&pings);
    let good = seconds.iter().filter(|good| **good).count();
    let prompt = pings.iter().filter(|ping| ping.was_on_time()).count();
    let value = format!(
        "{good} of {} over both apps, with {kills} kills; {prompt} of {} pings were prompt",
        seconds.len(),
        pings.len()
    );
    results.report(
        "Seconds in which a ping could run",
        value,
        "99.9%",
        good * 1000 >= seconds.len() * 999,
    );
}

pub async fn broker(results: &Results<'_>) {
    let cluster = results.cluster;
    let down = timed(cluster.control("stop", Service::Broker), OUTAGE).await;
    let starting = timed(cluster.control("start", Service::Broker), Duration::ZERO).await;
    queue_returns(results, "Back on the queue after RabbitMQ starts").await;
    results.delay("Delay with RabbitMQ down", &APPS, &[down, starting], 3).await;

    let limit = async |share| {
        _ = cluster.stack(&["rabbitmqctl", "set_vm_memory_high_watermark", share]).await
    };
    let blocked = timed(limit("0"), OUTAGE).await;
    let swept = count_since(results, "sweep", blocked.start).await;
    limit("0.4").await;
    queue_returns(results, "Back on the queue after the block ends").await;
    results.report("Pings that bypassed the blocked queue", swept, "some", swept > 0);
    results.delay("Delay with RabbitMQ blocking publishers", &APPS, &[blocked], 3).await;
}

async fn queue_returns(results: &Results<'_>, name: &str) {
    let (start, since) = (Instant::now(), Timestamp::now());
    eventually(name, async || (count_since(results, "queue", since).await > 0).then_some(())).await;
    results.longest(name, [start.elapsed()], 15);
}

async fn count_since(results: &Results<'_>, via: &str, since: Timestamp) -> usize {
    let since = column(since);
    let sql =
        format!("SELECT COUNT(*) FROM TaskHistory WHERE via = '{via}' AND scheduledAt > '{since}'");
    results.cluster.sql(APPS[0], &sql).await[0].parse().unwrap()
}

pub async fn lock_service(results: &Results<'_>) {
    const TASKS: usize = 20;
    let cluster = results.cluster;
    let rows = (0..TASKS).map(|index| {
        let mut row =
            pings::row(APPS[0], format!("mutex-{index}"), from_now(Duration::ZERO), json!({}));
        row.plan.mutex = Some(format!("m{}", index % 5));
        row
    });
    let started = || {
        let starts = cluster.event_log().into_iter().filter(|entry| entry.event == Event::Started);
        starts.filter(|entry| entry.task.starts_with("mutex-")).count()
    };
    cluster.control("stop", Service::Locks).await;
    let down = timed(cluster.insert(&rows.collect::<Vec<_>>()), OUTAGE).await;
    let early = started();
    cluster.control("start", Service::Locks).await;
    results.delay("Delay of other tasks with the lock service down", &APPS, &[down], ON_TIME).await;
    sleep(SETTLE_TIME).await;
    let late = started() - early;
    let value = format!("{early} while it was down, {late} after");
    results.report(
        "Mutex tasks that started",
        value,
        &format!("0, then {TASKS}"),
        (early, late) == (0, TASKS),
    );
}

pub async fn one_database(results: &Results<'_>) {
    let [other, affected] = APPS;
    let links = || {
        let links =
            results.cluster.nodes.iter().flat_map(|node| node.apps.iter().zip(&node.databases));
        links.filter(|(app, _)| **app == affected).map(|(_, link)| link)
    };
    for (state, how) in [("down", Proxy::cut as fn(&Proxy)), ("hanging", Proxy::stall)] {
        let outage = timed(async { links().for_each(how) }, OUTAGE).await;
        links().for_each(Proxy::restore);
        let name = format!("Delay with another app's database {state}");
        results.delay(&name, &[other], &[outage], ON_TIME).await;
    }
}
