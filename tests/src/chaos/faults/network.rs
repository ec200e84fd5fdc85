//! Cuts or stalls the connections between a process and its services.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::select_all;
use tokio::time::{sleep, timeout};

use crate::chaos::cluster::{Cluster, Service};
use crate::chaos::dialect::CommitText;
use crate::chaos::node::{Node, Role};
use crate::chaos::workload::{Kind, REFUND};
use crate::proxy::Proxy;

const MAX_OUTAGE_IN_LEASES: f64 = 1.6;
const COMMIT_TIME: Duration = Duration::from_millis(100);
/// The language's other worker takes some of them.
const TASKS_FOR_A_COMMIT: usize = 6;

pub async fn disturb(
    cluster: &Cluster,
    node: &Node,
    services: &[Service],
    how: fn(&Proxy),
    mut rng: Rng,
) -> String {
    let _guard = node.lock(cluster).await;
    let links = || services.iter().flat_map(|service| node.links(*service));
    let length = cluster.options.lease.mul_f64(rng.f64() * MAX_OUTAGE_IN_LEASES);
    links().for_each(how);
    sleep(length).await;
    links().for_each(Proxy::restore);
    format!("{}, for {length:.1?}", node.name)
}

/// Cuts the connection between a COMMIT and its reply. Returns `None` if the process sent no such
/// COMMIT within one lease length.
pub async fn lose_reply(
    cluster: &Cluster,
    node: &Node,
    (half, commit): CommitText,
    mut rng: Rng,
) -> Option<String> {
    let _guard = node.lock(cluster).await;
    if let Role::Gateway(language) = node.role {
        // The workload may be paused by now.
        let (batch, now, lease) = (rng.u32(..), cluster.database_time(), cluster.options.lease);
        let rows = (0..TASKS_FOR_A_COMMIT).map(|index| {
            let kind = Kind { handler: rng.choice(language.handlers()), ..REFUND };
            kind.row(language.app(), format!("refund-lost-{batch}-{index}"), now, lease, &mut rng)
        });
        cluster.add(rows.collect()).await;
    }
    let stalls = node.databases.iter().map(|link| Box::pin(link.stall_at(half, commit)));
    let stalled = timeout(cluster.options.lease, select_all(stalls)).await.ok();
    if let Some(((), index, _)) = stalled {
        sleep(COMMIT_TIME).await;
        node.databases[index].cut();
    }
    node.databases.iter().for_each(Proxy::restore);
    stalled.map(|_| node.name.clone())
}
