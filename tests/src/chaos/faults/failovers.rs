//! Makes a clustered broker or lock service fail over, and measures how long that takes.

use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::json;
use taskbell_core::route::Route;
use taskbell_core::time;
use tokio::time::{Instant, sleep};

use crate::chaos::cluster::{APPS, Cluster, NAMESPACE, Service};
use crate::chaos::node::PING;
use crate::chaos::pings;
use crate::chaos::record::{Failover, FaultWindow};
use crate::chaos::workload::{Row, after};
use crate::services::{DEADLINE, eventually};
use crate::stack::{addresses, node_at};

const PING_INTERVAL: Duration = Duration::from_millis(250);
/// Delivery has returned once this many pings in a row have come by queue in every app.
const PINGS_IN_A_ROW: usize = 4;
/// Longer than publishers take to go back to a node that has returned.
const RETURN_TIME: Duration = Duration::from_secs(13);
/// For this long before a promotion, the old master's writes reach no replica.
const UNREPLICATED_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum BrokerNode {
    /// The one through which the servers publish and the workers consume.
    InUse,
    /// The one that holds an app's queue of pings.
    Home,
}

/// Applies `verb` to a node: `kill`, `stop` or `freeze`.
pub async fn lose_broker_node(
    cluster: &Cluster,
    which: BrokerNode,
    verb: &str,
    mut rng: Rng,
) -> String {
    let _down = cluster.uptime(Service::Broker).write().await;
    let (service, url) = (cluster.options.broker.as_str(), cluster.url(Service::Broker));
    // At the start of a run, the queues are still being declared.
    delivery_returns(cluster, Timestamp::now()).await;
    let in_use = node_at(&url, addresses(&url)[0]);
    let node = match which {
        BrokerNode::InUse => in_use,
        BrokerNode::Home => {
            let mut homes = ping_homes(cluster).await;
            rng.shuffle(&mut homes);
            homes.into_iter().find(|home| *home != in_use).unwrap_or(in_use)
        }
    };
    let lost = Timestamp::now();
    cluster.stack(&[verb, service, &node]).await;
    let took = delivery_returns(cluster, lost).await;
    cluster.stack(&[undo(verb), service, &node]).await;
    sleep(RETURN_TIME).await;
    let back = delivery_returns(cluster, Timestamp::now()).await;
    cluster.record().broker_failovers.extend([
        Failover { event: format!("{verb} node {node}"), took },
        Failover { event: format!("node {node} has been back for {RETURN_TIME:?}"), took: back },
    ]);
    format!("node {node}; delivery by queue returned after {took:.1?}")
}

fn due_ping(cluster: &Cluster, app: &'static str, id: &str) -> Row {
    pings::row(app, id.to_owned(), after(cluster.database_time(), Duration::ZERO), json!({}))
}

fn undo(verb: &str) -> &'static str {
    if verb == "freeze" { "thaw" } else { "start" }
}

async fn ping_homes(cluster: &Cluster) -> Vec<String> {
    let queues = cluster.stack(&["rabbitmqctl", "list_queues", "name", "pid"]).await;
    let home = |app| {
        let start = format!("{}\t<taskbell", Route::new(PING, None).queue_name(NAMESPACE, app));
        Some(queues.lines().find_map(|line| line.strip_prefix(&start))?.split('@').next()?.into())
    };
    APPS.into_iter().filter_map(home).collect()
}

/// Inserts pings until they come by queue, and returns how long after `since` the first of those
/// started. Gives up after `DEADLINE`.
async fn delivery_returns(cluster: &Cluster, since: Timestamp) -> Duration {
    let prefix = format!("broker-ping-{}-", since.as_millisecond());
    let json_array = cluster.dialect().json_array;
    let delay = (cluster.dialect().microseconds_between)("scheduledAt", "startedAt");
    let by_queue = format!(
        "SELECT {json_array}(taskId, ABS({delay})) \
         FROM TaskHistory WHERE taskId LIKE '{prefix}%' AND via = 'queue'"
    );
    let mut sent = Vec::new();
    while time::between(since, Timestamp::now()) < DEADLINE {
        let id = format!("{prefix}{}", sent.len());
        sent.push((id.clone(), time::between(since, Timestamp::now())));
        let ping = |app| due_ping(cluster, app, &id);
        cluster.add(APPS.map(ping).into()).await;
        sleep(PING_INTERVAL).await;
        let mut delays = Vec::new();
        for app in APPS {
            let rows = cluster.sql(app, &by_queue).await;
            let delay = |row: &String| serde_json::from_str::<(String, u64)>(row).unwrap();
            delays.push(rows.iter().map(delay).collect::<HashMap<_, _>>());
        }
        let started = |(id, due): &(String, Duration)| {
            let micros = delays.iter().try_fold(0, |most, app| Some(most.max(*app.get(id)?)))?;
            Some(*due + Duration::from_micros(micros))
        };
        let came = |row: &&[_]| row.iter().all(|ping| started(ping).is_some());
        if let Some(took) = sent.windows(PINGS_IN_A_ROW).find(came).and_then(|row| started(&row[0]))
        {
            return took;
        }
    }
    DEADLINE
}

/// Applies `verb` to Redis's master or ZooKeeper's leader: `kill` or `freeze`.
pub async fn lose_lock_leader(cluster: &Cluster, verb: &str) -> String {
    let service = cluster.options.locks.as_str();
    let lose = async |leader: &str| _ = cluster.stack(&[verb, service, leader]).await;
    let restore = async |leader: &str| _ = cluster.stack(&[undo(verb), service, leader]).await;
    replace_lock_leader(cluster, verb, lose, restore).await
}

/// Promotes a replica that lacks the last writes. Under sentinels, the old master goes on serving
/// its clients.
pub async fn promote_stale_replica(cluster: &Cluster) -> String {
    let service = cluster.options.locks.as_str();
    let lose = async |_: &str| {
        cluster.stack(&["cut-replicas", service]).await;
        sleep(UNREPLICATED_TIME).await;
        cluster.stack(&["promote", service]).await;
    };
    let restore = async |_: &str| _ = cluster.stack(&["rejoin", service]).await;
    replace_lock_leader(cluster, "replace", lose, restore).await
}

async fn replace_lock_leader(
    cluster: &Cluster,
    verb: &str,
    lose: impl AsyncFn(&str),
    restore: impl AsyncFn(&str),
) -> String {
    let _down = cluster.uptime(Service::Locks).write().await;
    locks_return(cluster).await;
    let leader = async || cluster.stack(&["leader", &cluster.options.locks]).await;
    let (old, from, start) = (leader().await, Timestamp::now(), Instant::now());
    lose(&old).await;
    let new = eventually("the lock service has a new leader", async || {
        Some(leader().await).filter(|new| *new != old)
    })
    .await;
    locks_return(cluster).await;
    let took = start.elapsed();
    // Let the workers use the new leader for a while before the old one is back.
    sleep(cluster.options.lease).await;
    restore(&old).await;
    let mut record = cluster.record();
    record.fault_windows.push(FaultWindow { pid: None, from, until: Timestamp::now() });
    record.lock_failovers.push(Failover { event: format!("{verb} node {old}"), took });
    format!("node {new} replaced node {old}; locks were granted again after {took:.1?}")
}

/// Waits until a new task with a mutex has run in every app, or for `DEADLINE`.
async fn locks_return(cluster: &Cluster) {
    let (id, start) = (format!("lock-ping-{}", Timestamp::now().as_millisecond()), Instant::now());
    let ping = |app| {
        let mut row = due_ping(cluster, app, &id);
        row.plan.mutex = Some(id.clone());
        row
    };
    cluster.add(APPS.map(ping).into()).await;
    let ran = format!("SELECT taskId FROM TaskHistory WHERE taskId = '{id}'");
    for app in APPS {
        while start.elapsed() < DEADLINE && cluster.sql(app, &ran).await.is_empty() {
            sleep(PING_INTERVAL).await;
        }
    }
}
