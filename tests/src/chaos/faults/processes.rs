//! Kills, freezes and restarts processes and services, and flushes Redis.

use fastrand::Rng;
use jiff::Timestamp;
use nix::sys::signal::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::chaos::cluster::{Cluster, Service};
use crate::chaos::node::Node;
use crate::chaos::record::{FaultWindow, Freeze};

pub async fn end(cluster: &Cluster, node: &Node, signal: Signal, mut rng: Rng) -> String {
    let mut guard = node.lock(cluster).await;
    let pid = guard.process().pid();
    guard.end(signal).await;
    let downtime = cluster.options.lease.mul_f64(rng.f64() / 2.0);
    sleep(downtime).await;
    guard.start().await;
    format!("{} (pid {pid}), away for {downtime:.1?}", node.name)
}

pub async fn freeze(cluster: &Cluster, node: &Node, leases: f64, mut rng: Rng) -> String {
    let mut guard = node.lock(cluster).await;
    if guard.has_exited() {
        return format!("{}, which had crashed", node.name);
    }
    let length = cluster.options.lease.mul_f64(leases * (0.75 + rng.f64() / 2.0));
    let (pid, from) = (guard.process().pid(), Timestamp::now());
    guard.process().signal(Signal::SIGSTOP);
    sleep(length).await;
    guard.process().signal(Signal::SIGCONT);
    cluster.record().freezes.push(Freeze { pid, from, until: Timestamp::now() });
    format!("{} (pid {pid}), for {length:.1?}", node.name)
}

pub async fn restart(cluster: &Cluster, service: Service, verb: &str) -> String {
    let _down = cluster.uptime(service).write().await;
    let from = Timestamp::now();
    cluster.control(verb, service).await;
    cluster.control("start", service).await;
    let until = Timestamp::now();
    cluster.record().fault_windows.push(FaultWindow { pid: None, from, until });
    format!("back after {:.1?}", until.duration_since(from).unsigned_abs())
}

/// Redis loses its keys but keeps its connections, so its clients get no error.
pub async fn flush_redis(cluster: &Cluster) -> String {
    let _up = cluster.uptime(Service::Locks).read().await;
    let (url, from) = (cluster.url(Service::Locks), Timestamp::now());
    let mut redis = TcpStream::connect(url.trim_start_matches("redis://")).await.unwrap();
    redis.write_all(b"FLUSHALL\r\n").await.unwrap();
    assert_eq!(redis.read_u8().await.unwrap(), b'+', "Redis refused FLUSHALL");
    cluster.record().fault_windows.push(FaultWindow { pid: None, from, until: Timestamp::now() });
    "all keys".into()
}
