//! Drains a worker and enables it again, as an operator would.

use fastrand::Rng;
use taskbell::{Client, Settings, WorkerState};
use tokio::time::sleep;

use crate::chaos::cluster::{Cluster, Service};
use crate::chaos::node::Node;

pub async fn drain(cluster: &Cluster, node: &Node, mut rng: Rng) -> Option<String> {
    let guard = node.lock(cluster).await;
    let _up = cluster.uptime(Service::Database).read().await;
    let settings = Settings::new(cluster.database_url(node.apps[0]));
    let operator = Client::connect(settings).await.unwrap().operator("chaos");
    let (pid, workers) = (guard.process().pid(), operator.workers().await.unwrap());
    let id = workers
        .into_iter()
        .find(|worker| worker.pid == pid && worker.state != WorkerState::Gone)?
        .id;

    let length = cluster.options.lease.mul_f64(rng.f64());
    operator.drain_worker(&id).await.unwrap();
    sleep(length).await;
    operator.enable_worker(&id).await.unwrap();
    Some(format!("{} (pid {pid}), for {length:.1?}", node.name))
}
