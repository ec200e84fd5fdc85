//! Detects stalls of the machine, so that the checker does not count them as Taskbell's delays.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use taskbell_core::time;

use super::cluster::Cluster;
use super::node::Node;

/// Runs `work` and records a stall. Its length is the time by which `work` exceeded `expected`, or
/// the longest that a thread of a server or worker waited for a CPU meanwhile, whichever is
/// greater.
pub async fn record_during<T>(
    cluster: &Cluster,
    expected: Duration,
    work: impl Future<Output = T>,
) -> T {
    let (from, before) = (Timestamp::now(), cpu_waits(cluster));
    let done = work.await;
    let (until, after) = (Timestamp::now(), cpu_waits(cluster));
    let length = time::between(from, until);
    let waits =
        after.iter().filter_map(|(thread, total)| Some(total.saturating_sub(*before.get(thread)?)));
    let stall = waits.max().unwrap_or_default().clamp(length.saturating_sub(expected), length);
    cluster.record().stalls.push(until - stall..until);
    done
}

/// Returns the total time that each thread has spent waiting for a CPU.
fn cpu_waits(cluster: &Cluster) -> HashMap<PathBuf, Duration> {
    let pids = cluster.nodes.iter().filter_map(Node::pid);
    let threads = pids.filter_map(|pid| fs::read_dir(format!("/proc/{pid}/task")).ok()).flatten();
    let waits = threads.filter_map(|thread| {
        let path = thread.ok()?.path().join("schedstat");
        let nanoseconds: u64 = fs::read_to_string(&path).ok()?.split(' ').nth(1)?.parse().ok()?;
        Some((path, Duration::from_nanos(nanoseconds)))
    });
    waits.collect()
}
