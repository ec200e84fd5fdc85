//! Measures what happens to the runs of a worker that is killed or terminated.

use std::time::Duration;

use jiff::Timestamp;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use taskbell_core::time;
use tokio::time::{Instant, sleep};

use super::Results;
use crate::chaos::cluster::{APPS, Cluster};
use crate::chaos::node::{NodeGuard, Role};
use crate::chaos::pings;
use crate::chaos::workload::from_now;
use crate::event_log::{Entry, Event};
use crate::services::DEADLINE;

const APP: &str = APPS[0];
const TASKS: usize = 9;
const KILLS: usize = 3;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub async fn killed(results: &Results<'_>) {
    let (cluster, mut waits) = (results.cluster, Vec::new());
    for kill in 0..KILLS {
        let gate = format!("killed{kill}");
        let (mut guard, runs) = worker_with_runs(cluster, &gate).await;
        let killed_at = Timestamp::now();
        guard.end(Signal::SIGKILL).await;
        let restarts = events(cluster, &gate, Event::Started, 2, runs).await;
        waits.extend(restarts.iter().map(|entry| time::between(killed_at, entry.at)));
        std::fs::write(cluster.folder().join(gate), "").unwrap();
        guard.start().await;
    }
    results.longest("A killed worker's runs start elsewhere", waits, 15);
}

pub async fn terminated(results: &Results<'_>) {
    let (cluster, gate) = (results.cluster, "terminated");
    let (mut guard, runs) = worker_with_runs(cluster, gate).await;
    let (pid, asked) = (guard.process().pid(), Timestamp::now());
    guard.end(Signal::SIGTERM).await;
    let cancels = events(cluster, gate, Event::SawCancel, 1, runs).await;
    let restarts = events(cluster, gate, Event::Started, 2, runs).await;
    std::fs::write(cluster.folder().join(gate), "").unwrap();
    guard.start().await;

    // Allow for a claim that was in progress when the signal arrived.
    let is_new = |entry: &&Entry| {
        entry.pid == pid && entry.scheduled_at > asked + Duration::from_millis(200)
    };
    let claims = cluster.event_log().iter().filter(is_new).count();
    results.report("Claims after SIGTERM", claims, "0", claims == 0);
    let cancelled = cancels.iter().map(|entry| entry.at).min().unwrap();
    let grace = time::between(asked, cancelled);
    results.report("Grace after SIGTERM", format!("{grace:.2?}"), "30 s", grace.as_secs() == 30);
    let waits = restarts.iter().map(|entry| time::between(cancelled, entry.at));
    results.longest("Cancelled runs start elsewhere, though they had one attempt", waits, 1);
}

pub async fn poisoned(results: &Results<'_>) {
    let (cluster, start, mut deaths) = (results.cluster, Instant::now(), 0);
    insert(cluster, ["poison".to_owned()], json!({"do": ["kill_worker"]})).await;
    let status = async || cluster.sql(APP, "SELECT status FROM Task WHERE id = 'poison'").await;
    while status().await != ["4"] && start.elapsed() < DEADLINE * 2 {
        sleep(POLL_INTERVAL).await;
        for worker in cluster.nodes(Role::Worker) {
            let mut guard = worker.lock(cluster).await;
            if guard.has_exited() {
                deaths += 1;
                guard.record_exit();
                guard.start().await;
            }
        }
    }
    let status = status().await.remove(0);
    let value = format!("status {status} after {:.0?} and {deaths} workers", start.elapsed());
    results.report("A task that kills its workers", value, "status 4, failed", status == "4");
}

async fn insert(cluster: &Cluster, ids: impl IntoIterator<Item = String>, script: Value) {
    let rows = ids.into_iter().map(|id| {
        let mut row = pings::row(APP, id, from_now(Duration::ZERO), script.clone());
        row.options = json!({"max_attempts": 1});
        row
    });
    cluster.insert(&rows.collect::<Vec<_>>()).await;
}

/// Starts tasks that wait for `gate`. Returns a worker that runs some of them, and how many.
async fn worker_with_runs<'a>(cluster: &'a Cluster, gate: &str) -> (NodeGuard<'a>, usize) {
    let ids = (0..TASKS).map(|index| format!("{gate}-{index}"));
    insert(cluster, ids, json!({"do": [{"gate": gate}]})).await;
    let starts = events(cluster, gate, Event::Started, 1, TASKS).await;
    for worker in cluster.nodes(Role::Worker) {
        let guard = worker.lock(cluster).await;
        if let runs @ 1.. = starts.iter().filter(|entry| entry.pid == guard.process().pid()).count()
        {
            return (guard, runs);
        }
    }
    unreachable!("some worker started them")
}

/// Waits until the tasks of `gate` have logged `event` at least `count` times in this attempt.
async fn events(
    cluster: &Cluster,
    gate: &str,
    event: Event,
    attempt: u32,
    count: usize,
) -> Vec<Entry> {
    let deadline = Instant::now() + DEADLINE;
    loop {
        // The event log is slow to read, so poll it rarely.
        sleep(POLL_INTERVAL * 3).await;
        let mut entries = cluster.event_log();
        entries.retain(|entry| {
            entry.task.starts_with(gate) && entry.event == event && entry.attempt == attempt
        });
        if entries.len() >= count {
            return entries;
        }
        assert!(Instant::now() < deadline, "{gate}: {} of {count} have {event:?}", entries.len());
    }
}
